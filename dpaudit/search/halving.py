"""Successive halving: each round takes fewer candidates to a higher rung (runs per dataset)."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from dpaudit.claims import Claim
from dpaudit.events.threshold import AnyScore
from dpaudit.execution.sampler import get_next_sample_size
from dpaudit.neighbors import Dataset, Pair
from dpaudit.options import VALUES
from dpaudit.search.estimation.estimate import Estimate, Goal
from dpaudit.search.estimation.forecast import Forecast
from dpaudit.search.samples import Samples

# The last rung, as a share of the search's runs.
_LAST_RUNG_SHARE = 1 / 14
# Fewer runs than this place a threshold so poorly that a small search keeps only two pairs.
_MIN_LAST_RUNG = 400
# A new pair is compared with the best one only at rungs where the best event has this many hits.
_MIN_COMPARISON_HITS = 15
# A side channel is pursued only if it may give this many times the bound from the values.
_SIDE_CHANNEL_GAIN = 1.2


@dataclass(eq=False)
class Candidate:
    pair: Pair
    tactic: str
    run_count: int = 0
    estimated_run_count: int = 0
    """The value of `run_count` when `estimates` was computed."""
    effect: float = 0.0
    """The effect size per step of distance."""
    estimates: dict[Goal, Estimate] = field(default_factory=dict)
    fingerprint: object = None
    """A value that is equal for candidates with equivalent outputs."""
    is_shift: bool = False
    """True if the paired runs differ by a constant, so that `effect` is exact."""

    @property
    def scores(self) -> list[AnyScore]:
        estimates = (e for best in self.estimates.values() for e in (best, best.alternative) if e)
        return [thresholds.score for thresholds in dict.fromkeys(e.thresholds for e in estimates)]

    def get_limits(self, goal: Goal) -> tuple[float, float]:
        estimate = self.estimates.get(goal)
        return (estimate.low, estimate.high) if estimate else (0.0, 0.0)


def plan_rungs(run_budget: float, first: int) -> list[int]:
    """Return the rung of each round, starting at `first`, for a search of `run_budget` runs."""
    last = int(max(run_budget * _LAST_RUNG_SHARE, min(run_budget / 4, _MIN_LAST_RUNG), first))
    rungs = _list_rungs_below(first, last)
    return rungs if last < 1.3 * rungs[-1] else [*rungs, last]


def plan_entry_rungs(last: int, best: Candidate) -> list[int]:
    """Return up to three rungs, ending at `last`, at which new pairs are compared with `best`."""
    rates = next((estimate.rates for estimate in best.estimates.values() if estimate.high), None)
    min_rung = _MIN_COMPARISON_HITS * (rates.runs / rates.hits if rates else last)
    return [*[rung for rung in _list_rungs_below(2, last) if rung >= min_rung][-2:], last]


def _list_rungs_below(first: int, last: int) -> list[int]:
    rungs = [first]
    while get_next_sample_size(rungs[-1]) <= last * 0.6:
        rungs.append(get_next_sample_size(rungs[-1]))
    return rungs


def select_goals(candidates: Sequence[Candidate], claim: Claim) -> list[Goal]:
    """Return the headline parameter on the values, then the goals that may add information."""
    main = Goal(VALUES, claim.headline)
    others = sorted({goal for candidate in candidates for goal in candidate.estimates} - {main})

    def get_max_low(parameter: str) -> float:
        return max(candidate.get_limits(Goal(VALUES, parameter))[0] for candidate in candidates)

    def is_informative(goal: Goal) -> bool:
        if goal.channel == VALUES:
            return get_max_low(goal.parameter) > 0
        high = max(candidate.get_limits(goal)[1] for candidate in candidates)
        return _has_relevant_size(goal, claim) and high > _SIDE_CHANNEL_GAIN * get_max_low(
            goal.parameter
        )

    return [main, *filter(is_informative, others)]


def _has_relevant_size(goal: Goal, claim: Claim) -> bool:
    """Return whether the size of the goal's bound matters. Any δ > 0 refutes a pure claim."""
    return goal.parameter == claim.headline or claim.claimed[goal.parameter] > 0


def sort_by_lower_bound(candidates: Iterable[Candidate], goal: Goal) -> list[Candidate]:
    """Sort `candidates` by lower limit, upper limit and effect size, descending."""
    return sorted(candidates, key=lambda c: (*c.get_limits(goal), c.effect), reverse=True)


def rank_candidates(candidates: Sequence[Candidate], claim: Claim) -> list[Candidate]:
    """Interleave the orders of `candidates` by lower limit, by upper limit and by effect size.

    Rare events have weak evidence at first, so the lower limits alone would drop them.
    """
    by_low, by_high = [], []
    for goal in select_goals(candidates, claim):
        if _has_relevant_size(goal, claim):
            highs = {c: high for c in candidates if (high := c.get_limits(goal)[1])}
            by_low.append([c for c in sort_by_lower_bound(highs, goal) if c.get_limits(goal)[0]])
            by_high.append(sorted(highs, key=highs.__getitem__, reverse=True))
    orders: list[Sequence[Candidate | None]] = [*by_low, *by_high]
    by_effect = sorted((c for c in candidates if c.effect), key=lambda c: -c.effect)
    if any(orders):  # Once there are estimates, the effect size gets only every third turn.
        orders.append([entry for candidate in by_effect for entry in (candidate, None, None)])
    else:
        orders += [by_effect, candidates]
    interleaved = itertools.chain(*itertools.zip_longest(*orders), candidates)
    return list(dict.fromkeys(filter(None, interleaved)))


def find_quickest_refutation(
    candidates: Sequence[Candidate], forecast: Forecast
) -> tuple[int, Candidate, Goal, Estimate] | None:
    """Return the minimum predicted runs to refute the claim, and the event that achieves them."""
    refutations = (
        (run_count, candidate, goal, estimate)
        for candidate in candidates
        for goal, best in candidate.estimates.items()
        if goal.parameter == forecast.claim.headline
        for estimate in (best, best.support_edge)
        if estimate and (run_count := estimate.estimate_runs_to_refute(forecast))
    )
    return min(
        refutations,
        key=lambda entry: entry[0] * (1 if entry[2].channel == VALUES else _SIDE_CHANNEL_GAIN),
        default=None,
    )


def take_within_budget(
    pairs: Iterable[Pair], samples: Samples, rung: int, run_budget: float, min_count: int = 0
) -> list[Pair]:
    """Return the first `pairs` that `run_budget` can take to `rung`, and at least `min_count`."""
    selected: list[Pair] = []
    datasets: set[Dataset] = set()
    for pair in pairs:
        cost = samples.count_missing_runs(pair.key - datasets, rung)
        if cost > run_budget and len(selected) >= min_count:
            break
        run_budget -= cost
        datasets |= pair.key
        selected.append(pair)
    return selected
