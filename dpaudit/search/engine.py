"""The search: tactics propose pairs, effect sizes screen them, and successive halving picks one."""

import contextlib
import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from random import Random

import numpy as np

from dpaudit.base.arrays import Array
from dpaudit.claims import Claim
from dpaudit.events.threshold import AnyScore
from dpaudit.execution.budget import SEARCH_DEADLINE
from dpaudit.execution.sampler import get_next_sample_size
from dpaudit.learners import Effort
from dpaudit.neighbors import Pair
from dpaudit.options import VALUES
from dpaudit.search import tactics
from dpaudit.search.effect import Effect, NoiseReference, hash_paired_runs, measure_effect
from dpaudit.search.estimation.estimate import Goal, estimate_pair
from dpaudit.search.estimation.forecast import Forecast
from dpaudit.search.estimation.nested_thresholds import extrapolate_estimate
from dpaudit.search.halving import (
    Candidate,
    plan_entry_rungs,
    plan_rungs,
    rank_candidates,
    sort_by_lower_bound,
    take_within_budget,
)
from dpaudit.search.samples import Samples

MAX_DISTANCE_TACTIC = "far"
# Runs per dataset that measure an effect, and that fingerprint a pair's behaviour.
_PAIRED_EFFECT_RUNS, _UNPAIRED_EFFECT_RUNS, _MAX_EFFECT_RUNS = 2, 6, 162
_FINGERPRINT_RUNS = 18
# Shares of the search's runs: for generated initial pairs, for listed ones, and per screening.
_INITIAL_SHARE, _LISTED_SHARE, _SCREENING_SHARE = 0.2, 0.7, 0.12
_MAX_SCREENING_PASSES = 4
# New pairs get this share of each round's runs, in this many generations of this size.
_REFINEMENT_SHARE, _GENERATIONS, _MAX_NEW_PAIRS = 0.4, 2, 12
# The learners are run again on this many top candidates, and the tactics vary them.
_TOP_COUNT = 4
_REDUCTION_FACTOR = 3
# With fewer candidates than this, their estimates are extrapolated into the tails.
_EXTRAPOLATION_LIMIT = 24
_MAX_STORED_VALUES = 30_000_000
# A larger dataset is not screened if one call would take this long, or return this many values.
_MAX_CALL_SECONDS, _MAX_OUTPUT_WIDTH = 0.25, 5_000

type _PairsByTactic = Mapping[str, Iterable[Pair | None]]


@dataclass
class TacticStatistics:
    """The runs that one tactic used, the pairs that it added, and their best predicted bound."""

    run_count: int = 0
    pair_count: int = 0
    best_bound: float = 0.0


class Search:
    """Runs the tactics, and implements their `Context`. Later searches reuse earlier runs."""

    def __init__(
        self, samples: Samples, claim: Claim, initial: list[Pair], max_distance: int, rng: Random
    ) -> None:
        self.samples, self.claim, self.initial_pairs, self.rng = samples, claim, initial, rng
        self.relation, self.generator = samples.relation, samples.generator
        self.max_distance, self.max_record_count = max_distance, 0
        self.is_exact = False
        self.candidates: list[Candidate] = []
        """The candidates of the latest round, in the order of `rank_candidates`."""
        self.tried_candidates: dict[object, Candidate] = {}
        self.tactic_statistics: dict[str, TacticStatistics] = defaultdict(TacticStatistics)
        self._goal = Goal(VALUES, claim.headline)
        self._budget = samples.sampler.budget
        self._noise_reference: NoiseReference | None = None
        self._effects: dict[object, Effect] = {}
        # A rung is a number of runs per dataset.
        self._rung = self._screening_rung = self._screening_run_limit = 0

    @property
    def best_pairs(self) -> list[Pair]:
        return [candidate.pair for candidate in self.candidates[:_TOP_COUNT]]

    @property
    def remaining_datasets(self) -> int:
        return max(self._screening_run_limit - self._budget.used_runs, 0) // self._screening_rung

    def measure_effects(self, pairs: Sequence[Pair]) -> Array:
        rung, samples, sampler = self._screening_rung, self.samples, self.samples.sampler
        max_seconds = max(_MAX_CALL_SECONDS, 4 * sampler.costs.min_seconds_per_run)
        can_grow = sampler.max_output_width < max(_MAX_OUTPUT_WIDTH, 2 * self._initial_width)
        cheap_pairs = (
            pair
            for pair in pairs
            if max(map(sampler.estimate_run_seconds, pair.sides)) <= max_seconds
            and (can_grow or max(map(self.relation.record_count, pair.sides)) <= self._initial_size)
        )
        run_budget = self.remaining_datasets * rung
        samples.draw_runs(take_within_budget(cheap_pairs, samples, rung, run_budget), rung)
        effects = [
            self._get_effect(pair, rung) if samples.count_runs(pair) >= rung else (np.nan,) * 3
            for pair in pairs
        ]
        return np.array(effects).reshape(-1, len(Effect._fields))

    def run_rounds(self, run_budget: int, forecast: Forecast) -> Iterator[None]:
        """Use about `run_budget` more runs, and yield whenever `candidates` has new estimates."""
        run_budget = min(run_budget, _MAX_STORED_VALUES // self.samples.sampler.max_output_width)
        run_limit = self._budget.used_runs + run_budget
        self._screen_pairs(run_budget)
        self.samples.sampler.check_any_success()
        rungs = self._start_halving(max(run_limit - self._budget.used_runs, 0))
        for index, rung in enumerate(rungs):
            round_budget = max(run_limit - self._budget.used_runs, 0) / (len(rungs) - index)
            if index == len(rungs) - 1 or self._budget.get_remaining_seconds(SEARCH_DEADLINE) < 0:
                self._promote_candidates(rung, round_budget)
                self._update_estimates(self.candidates, forecast, Effort.FULL)
                yield
                return
            self._promote_candidates(rung, round_budget * (1 - _REFINEMENT_SHARE))
            self._update_estimates(self.candidates, forecast, Effort.HIGH)
            yield
            for _ in range(_GENERATIONS):
                if self._refine_pairs(round_budget * _REFINEMENT_SHARE / _GENERATIONS, forecast):
                    yield

    def advance_candidate(self, candidate: Candidate, forecast: Forecast) -> None:
        """Take `candidate` alone to its next rung."""
        rung = get_next_sample_size(candidate.run_count)
        with self._attribute_runs(candidate.tactic):
            self.samples.draw_runs([candidate.pair], rung)
        candidate.run_count = min(self.samples.count_runs(candidate.pair), rung)
        self._update_estimates([candidate], forecast, Effort.HIGH)

    def add_max_distance_candidate(self, run_budget: int, forecast: Forecast) -> None:
        """Add the best pair, extended to the largest distance at which `run_budget` can refute.

        Truncated noise differs from untruncated noise only at such distances.
        """
        max_loss = math.log(max(run_budget / (1.5 * forecast.z_score**2), 1))
        distance = min(int(max_loss * self.claim.telling_distance / 2), self.samples.max_distance)
        self._rung = min(self._rung, _MAX_EFFECT_RUNS)
        pairs = [self.generator.extend_pair(pair, distance) for pair in self.best_pairs[:1]]
        for pair in filter(None, pairs):
            self.tried_candidates.pop(pair.key, None)
            self.candidates = [c for c in self.candidates if c.pair.distance != pair.distance]
        added = self._add_pairs({MAX_DISTANCE_TACTIC: pairs}, run_budget / 20, 1)
        self._update_estimates(added, forecast, Effort.LOW)

    def _screen_pairs(self, run_budget: int) -> None:
        """Measure the effects of the initial pairs and of the screening tactics' proposals."""
        samples, first_pair = self.samples, self.initial_pairs[0]
        if not self._screening_rung:
            samples.draw_runs([first_pair], _PAIRED_EFFECT_RUNS)
            self.is_exact = samples.count_runs(first_pair) > 0 and samples.is_repeatable(first_pair)
            self._initial_width = samples.sampler.max_output_width
        rung = _PAIRED_EFFECT_RUNS if self.is_exact else _UNPAIRED_EFFECT_RUNS
        if not self.is_exact and run_budget > 1000 * rung:
            rung = get_next_sample_size(rung)
        self._screening_rung = self._rung = rung
        self.max_record_count = min(3 * run_budget, 100_000)
        previous_best, self.candidates = self.candidates[:_TOP_COUNT], []
        self.tried_candidates = {candidate.pair.key: candidate for candidate in previous_best}
        self._add_candidates(previous_best)
        share = _LISTED_SHARE if self.relation.is_listed else _INITIAL_SHARE
        self._add_pairs(
            {"initial": self.initial_pairs}, share * run_budget, len(self.initial_pairs), 5
        )
        if not self.candidates:
            return
        best_pairs = self.best_pairs
        self._initial_size = max(self.relation.record_count(d) for p in best_pairs for d in p.sides)
        if run_budget >= 600 and self._noise_reference is None:
            samples.draw_runs(best_pairs[:1], get_next_sample_size(_FINGERPRINT_RUNS))
            table = samples.get_tables(best_pairs[0], _MAX_EFFECT_RUNS)[1]
            self._noise_reference, self._effects = NoiseReference(table, self.is_exact), {}
        screening = [tactic for tactic in tactics.TACTICS if tactic.is_screening]
        tactic_budget = _SCREENING_SHARE * run_budget
        for index, tactic in enumerate(screening * _MAX_SCREENING_PASSES):
            # Screening repeats while no pair has any effect, since halving would be wasted.
            if index >= len(screening) and any(c.effect for c in self.candidates):
                break
            self._screening_run_limit = self._budget.used_runs + int(tactic_budget)
            with self._attribute_runs(tactic.name):
                pairs = list(tactic.propose(self))
            self._add_pairs({tactic.name: pairs}, tactic_budget / 2, _MAX_NEW_PAIRS, 2)

    def _start_halving(self, run_budget: int) -> list[int]:
        """Take the screened candidates to the first rung, and return the rung of each round."""
        first = _FINGERPRINT_RUNS if run_budget >= 8 * _FINGERPRINT_RUNS else _UNPAIRED_EFFECT_RUNS
        rungs = plan_rungs(run_budget, first)
        if not self._budget.is_frozen:
            # A later search continues from here, and runs stay paired only at the standard rungs.
            rungs = list(dict.fromkeys([*rungs[:-1], get_next_sample_size(rungs[-1] // 2)]))
        self._promote_candidates(first, run_budget / max(len(rungs), 3))
        # Skip each round after which every candidate could be promoted.
        datasets = {dataset for candidate in self.candidates for dataset in candidate.pair.sides}
        while len(rungs) > 3:
            if self.samples.count_missing_runs(datasets, rungs[1]) > run_budget / (len(rungs) - 1):
                break
            del rungs[0]
        return rungs

    def _refine_pairs(self, run_budget: float, forecast: Forecast) -> bool:
        """Let the tactics vary the best pairs, and return whether that added a candidate."""
        if not (top := self.candidates[:_TOP_COUNT]):
            return False
        known_scores = [score for candidate in top for score in candidate.scores][:_TOP_COUNT]
        # An event that never occurs on the neighbour gives a k times larger bound in one step than
        # in k steps. It is also rarer there, so the shortened pair enters at the current rung.
        estimates = filter(None, (candidate.estimates.get(self._goal) for candidate in top))
        one_sided = (e.pair for e in estimates if e.high and not e.rates.other_hits)
        shortened = (
            self.generator.shorten_pair(p, max(p.distance // 3, 1), [1]) for p in one_sided
        )
        new = self._add_pairs(
            {"distances": itertools.chain(*shortened)}, run_budget / 2, _TOP_COUNT, 1
        )
        self._update_estimates(new, forecast, Effort.LOW, known_scores)

        # Most proposals are clearly worse than the best pair, so they are halved separately first.
        proposals = {t.name: t.propose(self) for t in tactics.TACTICS if not t.is_screening}
        rungs = plan_entry_rungs(self._rung, self.candidates[0])
        rung_budget = run_budget / len(rungs)
        new = self._select_new_pairs(proposals, rungs[0], rung_budget, _MAX_NEW_PAIRS * len(rungs))
        for rung, next_rung in itertools.pairwise(rungs):
            new = self._measure_candidates(new, rung)
            for candidate in new:
                pair, scores = candidate.pair, [*candidate.scores, *known_scores]
                tables = self.samples.get_tables(pair, rung)
                candidate.estimates = estimate_pair(
                    pair, tables, [VALUES], forecast, Effort.LOW, scores, selection_penalty=0
                )
            new = sort_by_lower_bound(new, self._goal)[: math.ceil(len(new) / _REDUCTION_FACTOR)]
            new = self._take_candidates(new, next_rung, rung_budget)
        new = self._add_candidates(new)
        self._update_estimates(new, forecast, Effort.LOW, known_scores)
        return bool(new)

    def _add_pairs(
        self, proposals: _PairsByTactic, run_budget: float, max_count: int, min_count: int = 0
    ) -> list[Candidate]:
        new = self._select_new_pairs(proposals, self._rung, run_budget, max_count, min_count)
        return self._add_candidates(new)

    def _select_new_pairs(
        self,
        proposals: _PairsByTactic,
        rung: int,
        run_budget: float,
        max_count: int,
        min_count: int = 0,
    ) -> list[Candidate]:
        """Return the new pairs that `run_budget` can take to `rung`, round-robin over tactics."""
        labelled = (zip(itertools.repeat(name), pairs) for name, pairs in proposals.items())
        interleaved = itertools.chain.from_iterable(itertools.zip_longest(*labelled))
        new: dict[object, Candidate] = {}
        for name, pair in filter(None, interleaved):
            if pair and pair.distance <= self.max_distance and self._is_new(pair):
                new.setdefault(pair.key, Candidate(pair, name))
            if len(new) >= max_count:
                break
        selected = self._take_candidates(list(new.values()), rung, run_budget, min_count)
        for candidate in selected:
            self.tried_candidates[candidate.pair.key] = candidate
            self.tactic_statistics[candidate.tactic].pair_count += 1
        if self.is_exact and rung > _FINGERPRINT_RUNS:
            # Most new pairs behave like an existing one, which a few paired runs reveal.
            return self._measure_candidates(selected, _FINGERPRINT_RUNS)
        return selected

    def _is_new(self, pair: Pair) -> bool:
        """Return whether `pair` is untried, or was dropped at a lower rung than the current one."""
        tried = self.tried_candidates.get(pair.key)
        return tried is None or (tried not in self.candidates and tried.run_count < self._rung)

    def _take_candidates(
        self, candidates: list[Candidate], rung: int, run_budget: float, min_count: int = 1
    ) -> list[Candidate]:
        pairs = (candidate.pair for candidate in candidates)
        return candidates[
            : len(take_within_budget(pairs, self.samples, rung, run_budget, min_count))
        ]

    def _promote_candidates(self, rung: int, run_budget: float) -> None:
        promoted = self._take_candidates(self.candidates, rung, run_budget)
        self.candidates, self._rung = [], rung
        self.samples.trim_memory([c.pair for c in promoted], _MAX_STORED_VALUES // 3)
        self._add_candidates(promoted)

    def _add_candidates(self, new: list[Candidate]) -> list[Candidate]:
        new = self._measure_candidates(new, self._rung)
        self.candidates = rank_candidates([*self.candidates, *new], self.claim)
        return new

    def _measure_candidates(self, candidates: list[Candidate], rung: int) -> list[Candidate]:
        """Take `candidates` to `rung`, and return those that got runs and are not duplicates."""
        for tactic, group in itertools.groupby(candidates, lambda candidate: candidate.tactic):
            with self._attribute_runs(tactic):
                self.samples.draw_runs((candidate.pair for candidate in group), rung)
        unique: list[Candidate] = []
        for candidate in candidates:
            pair, previous_count = candidate.pair, candidate.run_count
            candidate.run_count = min(self.samples.count_runs(pair), max(rung, previous_count))
            if candidate.run_count < 2:
                continue
            if previous_count < _MAX_EFFECT_RUNS or rung < previous_count:
                effect = self._get_effect(pair, min(rung, _MAX_EFFECT_RUNS))
                # Rounding makes equivalent pairs tie, so the earlier and simpler one ranks first.
                candidate.effect = float(f"{sum(effect) / pair.distance:.4g}")
            if self.is_exact and candidate.run_count >= _FINGERPRINT_RUNS:
                tables = self.samples.get_tables(pair, _FINGERPRINT_RUNS)
                digest, candidate.is_shift = hash_paired_runs(tables, self.samples.channels)
                candidate.fingerprint = digest and (digest, pair.distance)
                fingerprints = (other.fingerprint for other in (*self.candidates, *unique))
                if digest and candidate.fingerprint in fingerprints:
                    continue
            unique.append(candidate)
        return unique

    def _update_estimates(
        self,
        candidates: list[Candidate],
        forecast: Forecast,
        max_effort: Effort,
        known_scores: Sequence[AnyScore] = (),
    ) -> None:
        for rank, candidate in enumerate(candidates):
            effort = max_effort if rank < _TOP_COUNT / 2 else Effort.LOW
            if candidate.estimated_run_count == candidate.run_count and effort < Effort.FULL:
                continue
            candidate.estimated_run_count = candidate.run_count
            # Below the top ranks, the learners see only half of the unestimated candidates.
            uses_learners = rank < 2 * _TOP_COUNT or (not candidate.estimates and rank % 4 < 2)
            candidate.estimates = estimates = estimate_pair(
                candidate.pair,
                self.samples.get_tables(candidate.pair, candidate.run_count),
                self.samples.channels,
                forecast,
                effort if uses_learners else None,
                [*candidate.scores, *known_scores],
            )
            if len(self.candidates) < _EXTRAPOLATION_LIMIT and self._goal in estimates:
                estimates[self._goal] = extrapolate_estimate(estimates[self._goal], forecast)
            statistics = self.tactic_statistics[candidate.tactic]
            lows = (e.low for goal, e in estimates.items() if goal.parameter == self.claim.headline)
            statistics.best_bound = max([statistics.best_bound, *lows])
        self.candidates = rank_candidates(self.candidates, self.claim)

    def _get_effect(self, pair: Pair, rung: int) -> Effect:
        if (key := (pair.key, rung)) not in self._effects:
            tables, channels = self.samples.get_tables(pair, rung), self.samples.channels
            self._effects[key] = measure_effect(tables, channels, self._noise_reference)
        return self._effects[key]

    @contextlib.contextmanager
    def _attribute_runs(self, tactic: str) -> Iterator[None]:
        used_runs = self._budget.used_runs
        yield
        self.tactic_statistics[tactic].run_count += self._budget.used_runs - used_runs
