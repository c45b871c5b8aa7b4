"""Runs the stages of an audit (search, test, shrink), and decides when to stop early."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from random import Random
from typing import Any

from dpaudit.auditing.excess import enforce_max_excess
from dpaudit.auditing.harness import Harness
from dpaudit.base import checks
from dpaudit.base.settings import use_auditor_settings
from dpaudit.claims import Claim
from dpaudit.errors import AuditInterrupted, UsageError
from dpaudit.execution.sampler import Progress, get_next_sample_size
from dpaudit.neighbors import Pair, Relation
from dpaudit.options import ERRORS, MAX_SEARCH_DISTANCE, Options, resolve_seed
from dpaudit.power.noise_classification import classify_noise
from dpaudit.power.resolution import FINAL_TEST_SHARE
from dpaudit.result import Result
from dpaudit.search import shrinking
from dpaudit.search.betting.strategy import BettingStrategy
from dpaudit.search.engine import MAX_DISTANCE_TACTIC, Search
from dpaudit.search.estimation.forecast import Forecast
from dpaudit.search.generators import create_generator
from dpaudit.search.halving import Candidate, find_quickest_refutation
from dpaudit.search.hypotheses import Proposal, build_proposals, select_best_estimates
from dpaudit.search.outlier import try_outlier
from dpaudit.search.samples import Samples
from dpaudit.search.secrets import SecretSearch
from dpaudit.search.survey import classify_sampled_noise, run_survey
from dpaudit.search.tactics import generate_initial_pairs

# Shares of the remaining runs for the search, for secret records, and for shrinking.
_SEARCH_SHARE, _SECRET_SHARE, _SHRINK_SHARE = 0.35, 0.1, 0.15
_SUFFICIENT_SHRINK_RUNS = 20_000
# Shares of alpha. The final test gets all that is unused.
_EARLY_ALPHA, _SHRINK_ALPHA, _MIN_FINAL_ALPHA = 0.04, 0.02, 0.25
# To stop early, the search is repeated with more runs, while those are a small share of the budget.
_FIRST_RUNS, _GROWTH_FACTOR, _EARLY_SHARE = 40, 3, 1 / 16
# A candidate that is predicted to refute the claim within _HORIZON times the used runs gets more
# runs, up to _FOLLOW_UP_SHARE of all. It is tested once that costs _MAX_TEST_RATIO times its runs.
_HORIZON, _MAX_TEST_RATIO, _FOLLOW_UP_SHARE = 20, 12, 0.5
# The weight of the Gaussian noise test when it matters only if a predicted violation fails.
_FALLBACK_WEIGHT = 0.03
# With this few pairs there is nothing to search, and bets are the fastest way to a verdict.
_MAX_BETTING_PAIRS, _BETTING_ALPHA = 3, 0.6


@use_auditor_settings()
def run_audit(
    mechanism: Any,
    claim: Claim,
    neighbors: Relation,
    options: Options,
    *,
    isolate: bool = False,
    progress: Progress | None = None,
) -> Result:
    """Run an audit. With `isolate`, the mechanism is loaded and run only in other processes."""
    checks.check_instance("claim", claim, Claim, "PureDP(1.0) or ApproxDP(1.0, 1e-6)")
    checks.check_instance("neighbors", neighbors, Relation, "AddRemove(Floats(0, 1))")
    options = replace(options, seed=resolve_seed(options.seed))
    rng = Random(options.seed)
    # The search may learn from datasets that are too far apart to be a witness.
    distance = claim.max_distance or MAX_SEARCH_DISTANCE
    if not (pairs := generate_initial_pairs(create_generator(neighbors), claim, distance, rng)):
        raise UsageError(f"{neighbors!r} has no two different datasets that are neighbours.")
    harness = Harness("audit", mechanism, claim, neighbors, pairs, options, progress)
    auditor = _Auditor(harness, pairs, distance, rng)
    try:
        result = harness.run(auditor.run_stages, isolate)
    except AuditInterrupted as interruption:
        if interruption.result is not None:
            interruption.result = _apply_max_excess(interruption.result, harness)
        raise
    # With `around`, the process is silent until the harness has closed its session.
    if options.verbose:
        print(auditor.format_tactic_statistics(), file=sys.stderr)
    return _apply_max_excess(result, harness)


def _apply_max_excess(result: Result, harness: Harness) -> Result:
    """A log stores its results without this step, so `max_excess` may change between calls."""
    noises, seconds_per_run = harness.survey.noises, harness.budget.seconds_per_run
    return enforce_max_excess(result, harness.options.max_excess, noises, seconds_per_run)


class _Auditor:
    def __init__(
        self, harness: Harness, pairs: list[Pair], search_distance: int, rng: Random
    ) -> None:
        self.harness, self.claim, self.budget = harness, harness.claim, harness.budget
        self.verifier, self.stop_early = harness.verifier, harness.options.stop_early
        self.max_distance = min(harness.options.max_distance or search_distance, search_distance)
        self.samples = Samples(harness.sampler, harness.options, self.max_distance)
        self.secret_search = SecretSearch(self.samples, self.claim, self.verifier.alpha / 2)
        self.search = Search(self.samples, self.claim, pairs, search_distance, rng)
        self._early_alpha = _EARLY_ALPHA * self.verifier.alpha
        self._follow_up_runs = 0
        self._outlier: Proposal | None = None
        self._handled_run_counts: dict[Candidate, set[int]] = defaultdict(set)

    def run_stages(self) -> None:
        if not self._run_bets() and not any(map(self._run_search, self._iter_search_budgets())):
            if self._outlier:
                self._test_outlier(self._outlier)
            else:
                self._run_final_test()
        self.budget.freeze_run_count()
        self._shrink_violation()
        survey = self.harness.survey
        if not survey.noises and (violations := self.verifier.violations):
            survey.noises = classify_sampled_noise(self.samples, self.claim, violations[0].pair)

    def _run_bets(self) -> bool:
        """Run a sequential test if it suits the audit, and return whether it refuted the claim."""
        pairs = self.search.initial_pairs
        if not self.stop_early or len(pairs) > _MAX_BETTING_PAIRS:
            return False
        test = self.verifier.open_bets(_BETTING_ALPHA)
        if test and (
            proposal := BettingStrategy(self.samples, pairs, self.verifier, test).run_bets()
        ):
            self.verifier.close_bets(test, self.harness.register_hypothesis(proposal))
        return bool(self.verifier.violations)

    def _iter_search_budgets(self) -> Iterator[int]:
        """Yield each search's run count. Only the last depends on the budget, once it is timed."""
        budget, first_pairs, run_count = self.budget, self.search.initial_pairs[:1], _FIRST_RUNS
        self.samples.draw_runs(first_pairs, 2)
        while budget.reserve_runs(int(run_count / _EARLY_SHARE)):
            if self.stop_early:
                yield run_count
            elif run_count < 100 * _FIRST_RUNS:
                self.samples.draw_runs(first_pairs, get_next_sample_size(run_count // 30))
            run_count *= _GROWTH_FACTOR
        budget.freeze_run_count()
        run_count = int((_SEARCH_SHARE + self._secret_share) * budget.remaining_runs)
        run_limit, test_runs = budget.used_runs + run_count, budget.remaining_runs - run_count
        forecast = Forecast(self.claim, max(test_runs, 2), self.verifier.alpha / 2)
        if outlier := try_outlier(self.samples, first_pairs[0], forecast):
            self.search.candidates.insert(0, outlier.candidate)
            self._outlier = outlier.proposal
        if self._outlier is None:
            yield max(run_limit - budget.used_runs, 0)

    def _run_search(self, run_count: int) -> bool:
        """Search with `run_count` runs, and return whether an early test refuted the claim."""
        budget, secret_search = self.budget, self.secret_search
        secret_share = self._secret_share / (_SEARCH_SHARE + _SECRET_SHARE)
        secret_search.run_trials(int(secret_share * run_count))
        if self.stop_early and self._has_spare_alpha:
            required_runs = secret_search.estimate_runs_to_refute(self._early_alpha)
            if required_runs and budget.reserve_runs(2 * budget.used_runs + required_runs):
                proposals = secret_search.build_proposals(with_ladder=False)
                self.harness.test_proposals(proposals, required_runs, _EARLY_ALPHA)
        run_count = int((1 - secret_share) * run_count)
        test_runs = budget.remaining_runs - run_count if budget.is_frozen else 8 * run_count
        alpha = self.verifier.alpha / 3
        self.forecast = Forecast(self.claim, max(test_runs, 2), alpha, self.max_distance)
        rounds = self.search.run_rounds(run_count, self.forecast)
        return bool(self.verifier.violations) or any(
            self.stop_early and self._run_early_tests() for _ in rounds
        )

    @property
    def _secret_share(self) -> float:
        return _SECRET_SHARE if self.secret_search.plantings else 0.0

    @property
    def _has_spare_alpha(self) -> bool:
        return self.verifier.remaining_alpha_share - _EARLY_ALPHA >= _MIN_FINAL_ALPHA

    @property
    def _spare_runs(self) -> int:
        """The runs that an early test may use without starving the search or the final test."""
        reserved_share = FINAL_TEST_SHARE if self.budget.is_frozen else 2 * FINAL_TEST_SHARE
        return self.budget.remaining_runs - int(reserved_share * self.budget.runs)

    def _run_early_tests(self) -> bool:
        """Follow up the quickest predicted refutations, and return whether one was confirmed."""
        budget, search = self.budget, self.search
        while self._has_spare_alpha and not self.verifier.violations:
            max_runs = max(min(_HORIZON * (budget.used_runs + _FIRST_RUNS), self._spare_runs), 2)
            forecast = Forecast(self.claim, max_runs, self._early_alpha / 10, self.max_distance)
            untested = [
                candidate
                for candidate in search.candidates
                if candidate.run_count not in self._handled_run_counts[candidate]
                and (self.stop_early or candidate.tactic == MAX_DISTANCE_TACTIC)
            ]
            if not (refutation := find_quickest_refutation(untested, forecast)):
                break
            required_runs, candidate, goal, estimate = refutation
            is_ready = required_runs <= _MAX_TEST_RATIO * candidate.run_count
            cost = required_runs if is_ready else 4 * candidate.run_count
            follow_up_limit = _FOLLOW_UP_SHARE * (budget.used_runs + cost) + 100
            is_allowed = is_ready or self._follow_up_runs + cost < follow_up_limit
            if not (is_allowed and budget.reserve_runs(budget.used_runs + int(1.5 * cost))):
                break
            self._handled_run_counts[candidate].add(candidate.run_count)
            if not is_ready:
                self._follow_up_runs += cost
                search.advance_candidate(candidate, forecast)
            elif self.samples.confirm_chain(estimate.pair):
                forecast = replace(forecast, runs=2 * required_runs)
                proposals = build_proposals({goal: estimate}, self.samples, forecast)
                run_count = min(3 * required_runs, max_runs)
                self.harness.test_proposals(proposals, run_count, _EARLY_ALPHA)
        return bool(self.verifier.violations)

    def _run_final_test(self) -> None:
        harness, samples, forecast = self.harness, self.samples, self.forecast
        estimates = select_best_estimates(self.search.candidates, samples, forecast)
        proposals = build_proposals(estimates, samples, forecast)
        refuting_pairs = [
            estimate.pair
            for estimate in estimates.values()
            if forecast.can_refute(
                estimate.rates, estimate.pair.distance, shrinking.REFUTATION_MARGIN
            )
        ]
        if not refuting_pairs:
            # No violation is predicted, so a pair at the maximum distance is tried first.
            self.search.add_max_distance_candidate(self.budget.remaining_runs, forecast)
            if self._run_early_tests() and self.stop_early:
                return
        pairs = [*(estimate.pair for estimate in estimates.values()), *self.search.best_pairs, None]
        survey = run_survey(samples, self.claim, pairs[0], self.search.rng, bool(refuting_pairs))
        harness.survey = survey
        if survey.noise_test:
            if refuting_pairs:
                survey.noise_test = survey.noise_test.replace_weight(_FALLBACK_WEIGHT)
            proposals.append(survey.noise_test)
        run_count, alpha_share = self.budget.remaining_runs, self.verifier.remaining_alpha_share
        if any(shrinking.list_simpler_pairs(samples.generator, pair) for pair in refuting_pairs):
            sufficient_runs = max(_SUFFICIENT_SHRINK_RUNS, 0.02 * run_count)
            run_count -= int(min(_SHRINK_SHARE * run_count, sufficient_runs))
            alpha_share -= _SHRINK_ALPHA
        self._record_search_limits()
        proposals += self.secret_search.build_proposals()
        harness.test_proposals(proposals, run_count, alpha_share, is_final=True)

    def _test_outlier(self, outlier: Proposal) -> None:
        """Spend all runs on `outlier`. It needs no shrinking, and row counts need no survey."""
        harness = self.harness
        classification = classify_noise(outlier.tables, self.claim, outlier.pair.distance)
        harness.survey.noises = classification.noises if classification else ()
        run_count, alpha_share = self.budget.remaining_runs, self.verifier.remaining_alpha_share
        harness.test_proposals([outlier], run_count, alpha_share, is_final=True)
        if not self.verifier.violations:
            harness.notes.append(
                "The first pair tried seemed to leak more than the claim allows, so all the runs "
                "went to it. More runs would try other pairs too."
            )

    def _shrink_violation(self) -> None:
        verifier, alpha_share = self.verifier, self.verifier.remaining_alpha_share
        violations = [f for f in verifier.violations if f.witness.method != "secret"]
        if not violations or alpha_share < 1e-3 or self.budget.get_remaining_seconds() < 0:
            return
        best = max(violations, key=lambda finding: finding.witness.bound(self.claim.headline))
        run_count = self.budget.remaining_runs
        if self.stop_early:
            run_count = min(run_count, max(self.budget.used_runs // 2, 120))
        forecast = Forecast(self.claim, max(2 * run_count // 3, 2), alpha_share * verifier.alpha)
        if proposal := shrinking.shrink_violation(self.samples, best, forecast, run_count // 3):
            self.harness.test_proposals([proposal], forecast.runs, 1)

    def _record_search_limits(self) -> None:
        """Add notes on the datasets and listed pairs that the search could not cover."""
        harness, search, notes = self.harness, self.search, self.harness.notes
        failing_datasets = harness.sampler.always_failing_datasets
        if failing_datasets and ERRORS not in self.samples.channels:
            notes.append(
                f"Errors were ignored, so {len(failing_datasets):,} datasets on which every run "
                "raised one were left out."
            )
        if (size := self.samples.min_slow_size) is not None:
            notes.append(
                f"Datasets of {size:,} records or more were too slow for the time limit, and had "
                "few runs or none."
            )
        if harness.relation.is_listed:
            candidates = [search.tried_candidates.get(pair.key) for pair in search.initial_pairs]
            dropped = (c for c in candidates if c not in search.candidates)
            run_counts = [c.run_count if c else 0 for c in dropped if not (c and c.is_shift)]
            harness.min_listed_pair_runs = 2 * min(run_counts) if run_counts else None
            if untried := run_counts.count(0):
                notes.append(f"The budget was too small to try {untried:,} of the listed pairs.")

    def format_tactic_statistics(self) -> str:
        lines = [f"{'tactic':<12}{'runs':>12}{'pairs':>8}  best predicted bound"]
        for name, entry in self.search.tactic_statistics.items():
            lines.append(
                f"{name:<12}{entry.run_count:>12,}{entry.pair_count:>8,}  {entry.best_bound:.4g}"
            )
        return "\n".join(lines)
