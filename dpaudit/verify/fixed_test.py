"""A test whose runs are all planned before the first is drawn, with a few interim analyses."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from dpaudit.claims.claim import compute_clamped_log
from dpaudit.events import HoldsSecret, Threshold
from dpaudit.neighbors import Dataset
from dpaudit.options import ERRORS
from dpaudit.outputs import Table
from dpaudit.verify.allocation import Comparison, Experiment, allocate_experiments
from dpaudit.verify.counting import EventCounter, EventCounts
from dpaudit.verify.hypothesis import Finding
from dpaudit.verify.hypothesis_test import HypothesisTest
from dpaudit.verify.independence.constancy import ConstantColumnFinder
from dpaudit.verify.rounding import RoundingGuard
from dpaudit.verify.validation import ValidatedHypothesis
from dpaudit.verify.witnesses import build_witness, compute_comparison_bounds

# Fractions of the runs after which bounds are also valid, and the share of alpha for each look.
# A test that cannot stop early uses its looks only after Ctrl-C or the time limit.
_LOOKS, _STOPPING_LOOKS = (1 / 16, 1 / 4, 1 / 2), (1 / 16, 1 / 8, 1 / 5, 1 / 3, 1 / 2, 3 / 4)
_LOOK_SHARE, _STOPPING_LOOK_SHARE = 0.01, 0.08
_FIRST_FUTILITY_LOOK = 1 / 5
_MIN_BATCHED_CHUNKS = 8
_PILOT_SHARE, _MIN_PILOT_RUNS, _MAX_PILOT_RUNS = 1 / 64, 4, 256

CountsByComparison = dict[Comparison, tuple[EventCounts, EventCounts]]
"""The counts of each comparison, with the side on which its event is likelier first."""


@dataclass(eq=False)
class FixedTest(HypothesisTest):
    """Each interim look gets a small share of every comparison's alpha, and the last the rest."""

    stops_for_futility: bool
    """If true, the test stops once the observed rates are within the claim."""
    has_drifted: bool = False
    _has_run: bool = False
    _guards: dict[int, RoundingGuard] = field(default_factory=dict)

    @property
    def _can_stop_early(self) -> bool:
        return self.options.stop_early or self.stops_for_futility

    def run_hypotheses(self, hypotheses: Sequence[ValidatedHypothesis], max_runs: int) -> None:
        """Test `hypotheses` on at most `max_runs` fresh runs, and set `findings`."""
        assert not self._has_run, "The alpha of this test is already spent."
        self._has_run, budget = True, self.sampler.budget
        reserved_runs = self.cache_guard.compute_reserve(
            hypotheses, min(max_runs, budget.remaining_runs), self.alpha
        )
        max_runs = min(max_runs, budget.remaining_runs - reserved_runs)
        run_limit = budget.used_runs + max_runs
        widened = self._widen_events(hypotheses, max_runs // max(len(hypotheses), 1))
        experiments = allocate_experiments(
            widened, self.claim, run_limit - budget.used_runs, self.alpha, self.sampler
        )
        counts: CountsByComparison = defaultdict(lambda: (EventCounts(), EventCounts()))
        last_look: tuple[CountsByComparison, float] = {}, 0.0
        completed = 0.0
        try:
            for fraction, alpha_share in self._plan_looks(experiments):
                for experiment in experiments:
                    sizes = [int(n * fraction) - int(n * completed) for n in experiment.run_counts]
                    self._draw_runs(experiment, sizes, counts)
                # Counts between looks depend on the stopping time, so they never get a bound.
                last_look, completed = (dict(counts), alpha_share), fraction
                if fraction == 1 or not self._can_stop_early:
                    continue
                if self._is_futile(counts):
                    if self.stops_for_futility and fraction >= _FIRST_FUTILITY_LOOK:
                        return
                elif any(finding.witness.violated for finding in self._build_findings(*last_look)):
                    return
        finally:
            # This also runs after Ctrl-C or the time limit.
            self.findings = self._build_findings(*last_look)

    def _is_futile(self, counts: CountsByComparison) -> bool:
        """Return whether the observed rates are within the claim. Such a stop needs no alpha."""
        parameter = self.claim.headline
        for comparison, (first, second) in counts.items():
            if type(comparison.prediction.event) is not Threshold:
                return False
            rate = first.hits / first.run_count
            log_other = compute_clamped_log(second.hits / second.run_count)
            distance = comparison.validated.pair.distance
            estimate = self.claim.lower_bound(parameter, rate, log_other, distance)
            if estimate > self.claim.claimed[parameter]:
                return False
        return True

    def _widen_events(
        self, hypotheses: Sequence[ValidatedHypothesis], runs_per_hypothesis: int
    ) -> list[ValidatedHypothesis]:
        """Give each event the slack that is measured on pilot runs, which no bound uses."""
        sampler = self.sampler
        size = int(np.clip(runs_per_hypothesis * _PILOT_SHARE, _MIN_PILOT_RUNS, _MAX_PILOT_RUNS))
        pilots: dict[Dataset, Table] = {}
        widened = []
        for validated in hypotheses:
            predictions, guards_by_score, sides = [], {}, validated.pair.sides
            for prediction in validated.predictions:
                event = prediction.event
                if not isinstance(event, HoldsSecret) and self._needs_rounding_guard(event.score):
                    if (key := id(event.score)) not in guards_by_score:
                        missing = {dataset: size for dataset in sides if dataset not in pilots}
                        if sum(missing.values()) > sampler.budget.remaining_runs:
                            continue
                        for dataset, tables in sampler.draw_tables(missing).items():
                            pilots[dataset] = Table.concatenate(tables)
                        pilot = [pilots[dataset] for dataset in sides]
                        guards_by_score[key] = RoundingGuard.from_pilot(event.score, pilot)
                    event = guards_by_score[key].widen_event(event)
                    self._guards[id(event)] = guards_by_score[key]
                predictions.append(prediction._replace(event=event))
            if predictions:
                widened.append(replace(validated, predictions=tuple(predictions)))
        return widened

    def _plan_looks(self, experiments: list[Experiment]) -> list[tuple[float, float]]:
        """Return the fraction of the runs and the share of alpha for each look."""
        fractions = _STOPPING_LOOKS if self._can_stop_early else _LOOKS
        share = _STOPPING_LOOK_SHARE if self._can_stop_early else _LOOK_SHARE
        min_runs = min((min(experiment.run_counts) for experiment in experiments), default=0)
        interim = [(fraction, share) for fraction in fractions if min_runs * fraction >= 2]
        return [*interim, (1.0, 1 - share * len(interim))]

    def _draw_runs(
        self, experiment: Experiment, run_counts: list[int], counts: CountsByComparison
    ) -> None:
        """Run both datasets of `experiment`, and add the results to `counts`."""
        sampler, sides, is_single = (
            self.sampler,
            experiment.pair.sides,
            experiment.uses_single_calls,
        )
        events = (comparison.prediction.event for comparison in experiment.comparisons)
        counters = [EventCounter(event, self._guards.get(id(event))) for event in events]
        min_chunks = _MIN_BATCHED_CHUNKS if sampler.is_batched and not is_single else 1
        columns = frozenset(column for counter in counters for column in counter.list_columns())
        readers = (*counters, ConstantColumnFinder(columns))
        failure_count = 0
        for task, result in sampler.count_events(sides, run_counts, readers, is_single, min_chunks):
            for dataset, side_result in zip(sides, result.dataset_results, strict=True):
                self.cache_guard.constancy.record_constants(
                    dataset, columns, side_result.content[-1]
                )
                failure_count += side_result.failed_count
            for index, comparison in enumerate(experiment.comparisons):
                order = (0, 1) if comparison.validated.pair.sides == sides else (1, 0)
                totals = []
                for total, side in zip(counts[comparison], order, strict=True):
                    side_result, size = result.dataset_results[side], task.run_counts[side]
                    (chunk, unknown), failed = side_result.content[index], side_result.failed_count
                    if failed and result.is_batched and not task.uses_single_calls:
                        # These runs failed together, so they are not independent misses.
                        chunk, unknown, failed = 0 * chunk, size, 0
                    totals.append(total.add_chunk(chunk, size, unknown, failed))
                counts[comparison] = totals[0], totals[1]
        # The mechanism may reject a long secret although it accepted the search's short one.
        validated = experiment.comparisons[0].validated
        may_fail = validated.channel == ERRORS or validated.secret_count
        if failure_count == sum(run_counts) >= 30 and not may_fail:
            job, failure = sampler.runner.job, result.dataset_results[0].first_failure
            assert failure is not None
            raise job.make_mechanism_error(
                f"raised {job.describe_failure(failure)} on every run of the confirmation. If it "
                "keeps state, such as a privacy budget, make it start afresh on each call",
                sides,
            )

    def _build_findings(self, counts: CountsByComparison, alpha_share: float) -> list[Finding]:
        """Select each hypothesis's best comparison. All bounds hold together, so any is valid."""
        claim, relation, candidates = self.claim, self.sampler.relation, defaultdict(list)
        for comparison, sides in counts.items():
            alpha, validated = comparison.alpha * alpha_share, comparison.validated
            bounds, details = compute_comparison_bounds(comparison, *sides, alpha, claim)
            is_refuted = claim.is_refuted_by(bounds)
            self._check_drift(comparison, sides, is_refuted)
            strength = is_refuted, bounds.get(validated.hypothesis.parameter, 0.0)
            candidates[validated].append((strength, comparison, bounds, details))
        findings = []
        for validated, entries in candidates.items():
            _, best, bounds, details = max(entries, key=lambda entry: entry[0])
            witness = build_witness(
                validated, best.prediction.event, counts[best], claim, bounds, relation, **details
            )
            findings.append(Finding(witness, validated.pair, validated.hypothesis))
        return findings

    def _check_drift(
        self, comparison: Comparison, sides: Sequence[EventCounts], is_refuted: bool
    ) -> None:
        if not any(side.has_drift for side in sides):
            return
        self.has_drifted = True
        if is_refuted and self.sampler.is_batched:
            raise self.sampler.runner.job.make_mechanism_error(
                "drifts from call to call, or shares noise between the outputs of one batch, so "
                "its runs are not independent. Draw fresh noise for each of the `size` outputs",
                comparison.validated.pair.sides,
            )
