"""One run: guess that the highest-scoring canaries were in, or the lowest out, or both.

A ladder's guess counts depend only on the number of canaries. The split's count depends on a pilot,
and through the pilot's scores on the trained model, so its guesses are adaptive.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from dpaudit.bounds.one_run import Guesses, compute_guess_bounds, find_strongest_guesses
from dpaudit.bounds.region import compute_lower_limit
from dpaudit.claims import Claim
from dpaudit.events import Statement
from dpaudit.power.noise import NoiseDistribution
from dpaudit.power.one_run import compute_one_run_resolution
from dpaudit.power.resolution import Resolution
from dpaudit.result.witness import Witness, to_bound_fields
from dpaudit.scores.sample import WITH, WITHOUT, Scores, list_geometric_counts

_PILOT_SHARE = 0.3
_PILOT_Z_SCORE = 1.1
_PILOT_RATIO = 1.4
_MIN_GUESS_COUNT = 8
_MIN_SPLIT_CANARIES = 200
_MAX_MU_LADDER_CANARIES = 2000
_MAX_DELTA_LOAD = 0.25


class _GuessPlan(NamedTuple):
    """The number of highest scores that are guessed "in", and of lowest that are guessed "out"."""

    highest: int
    lowest: int


class _GuessResult(NamedTuple):
    witness: Witness
    guesses: Guesses


class _Ranking:
    """Canaries from the lowest score to the highest.

    `draw(members, others, count)` gives the members among the first `count` canaries of a tie.
    """

    def __init__(self, scores: Scores, draw: Callable[[int, int, int], int]) -> None:
        self.scores, self._draw = scores, draw
        self.pooled = np.concatenate(scores)
        self.pooled.sort(kind="stable")  # Merges the two sorted runs.

    def count_guesses(self, plans: list[_GuessPlan]) -> list[Guesses]:
        size = self.scores.size
        cuts = {cut for plan in plans for cut in (plan.lowest, size - plan.highest)}
        members = self._count_members_before(sorted(cuts | {size}))
        return [
            Guesses(
                size,
                highest + lowest,
                members[size] - members[size - highest] + lowest - members[lowest],
            )
            for highest, lowest in plans
        ]

    def _count_members_before(self, cuts: list[int]) -> dict[int, int]:
        """Count the members below each cut, drawing only what a shuffle of each tie decides."""
        values = self.pooled[np.maximum(np.array(cuts) - 1, 0)]
        ends = [
            side.searchsorted(values, end).tolist()
            for end in ("left", "right")
            for side in (self.pooled, self.scores.inside)
        ]
        members_by_cut, index, members = {}, 0, 0
        for cut, start, members_at_start, end, members_at_end in zip(cuts, *ends, strict=True):
            if index < start:
                index, members = start, members_at_start
            tied_members = members_at_end - members
            tied_others = end - index - tied_members
            members += int(self._draw(tied_members, tied_others, cut - index))
            members_by_cut[cut], index = members, cut
        return members_by_cut


def find_one_run_witnesses(
    scores: Scores,
    claim: Claim,
    alpha: float,
    rng: np.random.Generator,
    noises: Sequence[NoiseDistribution] = (),
) -> tuple[list[Witness], Resolution]:
    """Return witnesses whose bounds hold together, and the best resolution of their methods."""
    share = _choose_ladder_share(claim, scores.size, alpha)
    results = []
    if share > 0:
        plans = _list_ladder_plans(scores.size, alpha * share, has_split=share < 1)
        results.append(_test_ladder(scores, claim, plans, alpha * share, rng))
    if share < 1:
        results.append(_test_split(scores, claim, alpha * (1 - share), rng))
    resolutions = [
        compute_one_run_resolution(
            claim, noises, guesses.canary_count, witness.alpha, guesses.is_adaptive
        )
        for witness, guesses in results
    ]
    resolution = Resolution(
        min(r.epsilon for r in resolutions), min(r.delta for r in resolutions), resolutions[0].noise
    )
    return [witness for witness, _ in results], resolution


def _choose_ladder_share(claim: Claim, canary_count: int, alpha: float) -> float:
    if canary_count < _MIN_SPLIT_CANARIES:
        return 1.0
    if claim.headline == "mu":
        # This test loses much at a small share of alpha, but a small pilot misses a rare leak.
        return 1 / 3 if canary_count <= _MAX_MU_LADDER_CANARIES else 0.0
    # Each rung pays for δ in full, so small shares are cheap only while that cost is far below α.
    return 1.0 if claim.claimed["delta"] * canary_count <= _MAX_DELTA_LOAD * alpha else 0.0


def _test_ladder(
    scores: Scores, claim: Claim, plans: list[_GuessPlan], alpha: float, rng: np.random.Generator
) -> _GuessResult:
    """Test a fixed list of `plans`, each with an equal share of `alpha`."""
    ranking = _Ranking(scores, rng.hypergeometric)
    candidates = ranking.count_guesses(plans)
    best = _select_best_index(claim, candidates, alpha / len(plans))
    return _build_result(ranking, claim, plans[best], candidates[best], alpha / len(plans))


def _test_split(
    scores: Scores, claim: Claim, alpha: float, rng: np.random.Generator
) -> _GuessResult:
    """Select one plan on a pilot, and test it on the remaining canaries."""
    pilot, holdout = scores.split_pilot(_PILOT_SHARE, rng)
    growth = holdout.size / pilot.size
    plans = _list_pilot_plans(pilot.size, _MIN_GUESS_COUNT / growth)
    pilot_guesses = _Ranking(pilot, _compute_expected_draw).count_guesses(plans)
    _, guess_counts, correct_counts, _ = np.array(pilot_guesses).T
    accuracy = compute_lower_limit(correct_counts, guess_counts, _PILOT_Z_SCORE)
    plans = [_GuessPlan(int(highest * growth), int(lowest * growth)) for highest, lowest in plans]
    forecasts = [
        Guesses(holdout.size, sum(plan), round(sum(plan) * share), is_adaptive=True)
        for plan, share in zip(plans, accuracy.tolist(), strict=True)
    ]
    plan = plans[_select_best_index(claim, forecasts, alpha)]
    ranking = _Ranking(holdout, rng.hypergeometric)
    (guesses,) = ranking.count_guesses([plan])
    return _build_result(ranking, claim, plan, guesses._replace(is_adaptive=True), alpha)


def _compute_expected_draw(members: int, others: int, count: int) -> int:
    """Return the mean draw. Only the pilot uses it, so that it does not select a lucky shuffle."""
    return round(count * members / max(members + others, 1))


def _select_best_index(claim: Claim, candidates: list[Guesses], alpha: float) -> int:
    """Return the index of the highest bound, or of the highest z-score if no bound is positive."""
    z_scores = [
        (2 * correct_count - guess_count) / math.sqrt(guess_count + 1)
        for _, guess_count, correct_count, _ in candidates
    ]
    order = sorted(range(len(candidates)), key=z_scores.__getitem__, reverse=True)
    return order[find_strongest_guesses(claim, [candidates[i] for i in order], alpha, 2e-3)[0]]


def _list_ladder_plans(canary_count: int, alpha: float, has_split: bool) -> list[_GuessPlan]:
    """Return plans that are densest among the highest scores, where a rare leak usually shows."""
    # This many correct guesses in a row are just significant at a typical rung's share of alpha.
    streak = math.log2(10 / alpha)

    def list_rungs(share: float, streaks: float, ratio: float) -> list[int]:
        """Return counts from `share` of the canaries down to `streaks` streaks, `ratio` apart."""
        min_count = streaks * streak
        max_count = min(max(share * canary_count, min_count), canary_count // 2)
        steps = max(round(math.log(max_count / min_count, ratio)), 0)
        span = min_count / max_count
        return [int(max_count * span ** (n / max(steps, 1))) for n in range(steps + 1)]

    plans = [
        _GuessPlan(canary_count // 2, canary_count // 2),
        *(_GuessPlan(n, n) for n in list_rungs(share=0.3, streaks=4, ratio=4)),
        *(_GuessPlan(n, 0) for n in list_rungs(share=0.125, streaks=2.4, ratio=2)),
        *(_GuessPlan(0, n) for n in list_rungs(share=0.125, streaks=3.5, ratio=4)),
    ]
    # A pilot sees any leak that needs more guesses than this.
    max_guesses = 6 * streak if has_split else canary_count
    return [plan for plan in dict.fromkeys(plans) if sum(plan) <= max_guesses]


def _list_pilot_plans(canary_count: int, min_count: float) -> list[_GuessPlan]:
    counts = list_geometric_counts(max(canary_count // 2, 1), _PILOT_RATIO).tolist()[::-1]
    counts = [count for count in counts if count >= min_count] or counts[:1]
    return [plan for n in counts for plan in (_GuessPlan(n, n), _GuessPlan(n, 0), _GuessPlan(0, n))]


def _build_result(
    ranking: _Ranking, claim: Claim, plan: _GuessPlan, guesses: Guesses, alpha: float
) -> _GuessResult:
    bounds = compute_guess_bounds(claim, guesses, alpha)
    high = ranking.pooled[-plan.highest] if plan.highest else np.inf
    low = ranking.pooled[plan.lowest - 1] if plan.lowest else -np.inf
    parts = (
        f"the {count:,} with the {end} scores were {side}"
        for count, end, side in zip(plan, _GuessPlan._fields, ("in", "out"), strict=True)
        if count
    )
    witness = Witness(
        dataset=WITH,
        neighbor=WITHOUT,
        distance=1,
        channel="values",
        event=Statement(f"guess that, of {guesses.canary_count:,} canaries, {' and '.join(parts)}"),
        hits=guesses.correct_count,
        runs=guesses.guess_count,
        neighbor_hits=guesses.guess_count - guesses.correct_count,
        neighbor_runs=guesses.guess_count,
        violated=claim.is_refuted_by(bounds),
        method="guesses",
        alpha=alpha,
        profile=ranking.scores.build_profile(
            lambda score: (score > high) | (score < low), [low, high]
        ),
        **to_bound_fields(bounds),
    )
    return _GuessResult(witness, guesses)
