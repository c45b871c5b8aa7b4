"""Decides whether an audit without a violation is a pass, and computes its resolution."""

import functools
import math
from dataclasses import dataclass, replace

from dpaudit.auditing.excess import TRACE_ADVICE, format_run_advice
from dpaudit.base.text import format_bound
from dpaudit.claims import GaussianDP
from dpaudit.claims.epsilon_delta import EpsilonDelta
from dpaudit.options import ERRORS, VALUES
from dpaudit.power.noise import GAUSSIAN, get_default_noise
from dpaudit.power.resolution import (
    CONFIRMATION_ALPHA_SHARE,
    CONFIRMATION_RUN_SHARE,
    FINAL_TEST_SHARE,
    MU_TOLERANCE,
    NOISE_TEST_SHARE,
    ExperimentDesign,
    Resolution,
    compute_allowed_mu,
    compute_allowed_shift,
    compute_resolution,
    estimate_runs_to_expose,
    estimate_runs_to_pass,
    is_refutable,
)
from dpaudit.result import Inconclusive, Witness
from dpaudit.search.survey import PILOT_RUN_COUNT, Survey
from dpaudit.verify import Finding, Verifier

# Above these shares of failed runs or datasets, too little of the mechanism ran for a pass.
_MAX_FAILED_RUN_SHARE, _MAX_FAILED_DATASET_SHARE = 0.75, 0.5
# On fresh runs: a significant z-score, and an expected z-score that almost surely reaches it.
_SIGNIFICANT_Z, _DETECTABLE_Z = 4.0, 8.0


@dataclass
class Assessment:
    verifier: Verifier
    findings: list[Finding]
    survey: Survey
    is_complete: bool
    """False if a violation ended the audit before its final test."""
    min_listed_pair_runs: int | None = None
    """The minimum number of runs that a listed pair had before the search dropped it."""

    def __post_init__(self) -> None:
        self.claim, self.sampler = self.verifier.claim, self.verifier.sampler
        self._noise_witness: Witness | None = None
        candidates = []
        for witness, _, hypothesis in self.findings:
            if self.survey.noise_test and hypothesis is self.survey.noise_test.hypothesis:
                self._noise_witness = witness
            elif witness.method != "secret":
                candidates.append(witness)
        self._main_witness = max(
            candidates, key=lambda w: (w.channel == VALUES, w.total_runs), default=None
        )

    @functools.cached_property
    def design(self) -> ExperimentDesign:
        """The test that the main hypothesis had, or would have had in a complete audit."""
        main, budget = self._main_witness, self.sampler.budget
        distances = (1,) if main is None else (1, main.distance)
        if main is not None and self.is_complete:
            return ExperimentDesign(main.total_runs, main.alpha, distances)
        run_count = 0 if budget.has_timed_out else budget.runs
        alpha = CONFIRMATION_ALPHA_SHARE * self.verifier.alpha
        return ExperimentDesign(max(CONFIRMATION_RUN_SHARE * run_count, 2), alpha, distances)

    def compute_resolution(self) -> Resolution:
        claim, noises, design = self.claim, self.survey.noises, self.design
        if self.verifier.options.stop_early:
            # A mechanism just over the claim triggers early tests, which take runs from the final
            # one.
            final_runs = CONFIRMATION_RUN_SHARE * FINAL_TEST_SHARE * self.sampler.budget.runs
            design = replace(design, runs=max(min(design.runs, final_runs), 2))
        noise_test = None
        if (witness := self._noise_witness) is not None and self.survey.noise_test_distance:
            noise_test = ExperimentDesign(witness.total_runs, witness.alpha, (witness.distance,))
        elif not self.survey.noise_test and (distance := self.survey.noise_test_distance):
            # The noise was far within the claim. Less noise would have had this test.
            share = 1 if distance in design.distances[-1:] else NOISE_TEST_SHARE
            noise_test = ExperimentDesign(share * design.runs, design.alpha, (distance,))
        resolution = compute_resolution(claim, noises, design, noise_test)
        if self.min_listed_pair_runs is None:
            return resolution
        # A pair that is worse than the rest must stand out in the runs that it had.
        screening = ExperimentDesign(max(self.min_listed_pair_runs, 2), 0.5)
        epsilon = max(resolution.epsilon, compute_resolution(claim, noises, screening).epsilon)
        return Resolution(epsilon, resolution.delta, resolution.noise)

    def find_inconclusive_reason(self, expects_effect: bool) -> Inconclusive | None:
        """Return the reason why the audit is not a pass, or None if it is one."""
        return (
            self.verifier.cache_inconclusive
            or self._check_failures()
            or self._check_gaussian_noise()
            or self._check_run_count()
            or (self._check_effect() if expects_effect else None)
        )

    def _check_failures(self) -> Inconclusive | None:
        sampler = self.sampler
        failing_datasets = sampler.always_failing_datasets
        dataset_count = len(failing_datasets) + len(sampler.successful_datasets)
        has_many_failing = len(failing_datasets) > _MAX_FAILED_DATASET_SHARE * dataset_count
        if sampler.failed_runs > _MAX_FAILED_RUN_SHARE * sampler.counted_runs:
            extent = f"{sampler.failed_runs:,} of {sampler.counted_runs:,} runs"
        elif has_many_failing or (failing_datasets and not self.findings):
            extent = f"every run on {len(failing_datasets):,} of {dataset_count:,} datasets"
        else:
            return None
        failures = [sampler.failures[d] for d in sampler.failures if d in failing_datasets]
        failure = sampler.runner.job.describe_failure((failures or [*sampler.failures.values()])[0])
        ignored_clause = (
            ", and errors are ignored" if ERRORS in self.verifier.options.ignore else ""
        )
        return Inconclusive(
            "failures",
            f"The mechanism raised an error in {extent}{ignored_clause}, so little of it ran. "
            f"The first was {failure}.",
            "Fix that error, or narrow the relation to the datasets that it accepts. If it keeps "
            "state, such as a privacy budget, make it start afresh on each call.",
        )

    def _check_gaussian_noise(self) -> Inconclusive | None:
        witness, claim = self._noise_witness, self.claim
        if witness is None or (region := witness.region()) is None:
            return None
        assert isinstance(claim, EpsilonDelta)
        mu = region.compute_bound(GaussianDP(0), "mu", witness.distance)
        limit = compute_allowed_mu(claim)
        if mu <= MU_TOLERANCE * limit:
            return None
        epsilon = float(GAUSSIAN.compute_true_value(claim, mu + 0 * region.rate[:1])[0])
        implied = f"ε ≥ {format_bound(epsilon, 3)} at δ = {claim.delta:g}"
        allowed = f", where the claim allows {limit:.3g}" if claim.delta else ""
        return Inconclusive(
            "gaussian-noise",
            f"The noise looks Gaussian and too small: μ ≥ {format_bound(mu, 3)}{allowed}. If the "
            f"tails are Gaussian too, {implied if claim.delta else 'no pure ε holds'}. Sampling "
            "cannot reach those tails, so this is an estimate and not a violation.",
            "Check the scale of the noise against the sensitivity. `dpaudit trace` gives the "
            "exact ε that the noise spends, and an audit under GaussianDP or ZCDP can refute it.",
        )

    def _check_run_count(self) -> Inconclusive | None:
        main = self._main_witness
        is_separated = main is not None and main.hits == main.runs and not main.neighbor_hits
        if main is not None and is_separated and is_refutable(self.claim, main.distance):
            # The output seems to have no noise, and its actual test still refuted nothing.
            return self._make_too_few_runs()
        design = replace(self.design, distances=(1,))
        if design.runs and design.can_detect_event(self.claim, 1.0):
            return None
        return self._make_too_few_runs()

    def _make_too_few_runs(self) -> Inconclusive:
        main, budget, alpha = self._main_witness, self.sampler.budget, self.verifier.alpha
        required_runs = max(estimate_runs_to_expose(self.claim, alpha), 2 * budget.used_runs)
        runs_to_pass = estimate_runs_to_pass(self.claim, alpha, self.verifier.options.max_excess)
        if math.isfinite(runs_to_pass):
            required_runs = max(required_runs, runs_to_pass)
        confirmed = f"only {main.total_runs:,}" if main else "no"
        reason = (
            f"The audit confirmed its best event on {confirmed} runs, too few to refute this "
            "claim even for a mechanism with no noise at all."
        )
        if math.isinf(required_runs):
            advice = "No number of runs can: audit the same code with a smaller privacy budget."
        else:
            advice = format_run_advice(required_runs, budget.seconds_per_run)
        return Inconclusive("too-few-runs", reason, f"{advice} {TRACE_ADVICE}")

    def _check_effect(self) -> Inconclusive | None:
        witnesses = [finding.witness for finding in self.findings]
        if self.survey.has_effect or any(map(_is_significant, witnesses)):
            return None
        if self._main_witness is None and not self.survey.max_compared_distance:
            return self._make_too_few_runs()
        # Outputs that never vary have no noise that could hide a faint effect.
        noise = get_default_noise(self.claim)
        shift = compute_allowed_shift(self.claim, noise)
        shift = math.inf if shift and not self.survey.noises else shift
        tests = (
            (self.design.runs, self.design.distances[-1]),
            (2 * PILOT_RUN_COUNT, self.survey.max_compared_distance),
        )
        expected_z_scores = (
            min(shift * distance, 2.5) * math.sqrt(run_count) / 2.5
            for run_count, distance in tests
            if distance
        )
        if max(expected_z_scores) < _DETECTABLE_Z and not math.isinf(shift):
            return None
        return Inconclusive(
            "no-effect",
            "The data was never seen to matter: no two datasets gave measurably different outputs, "
            "though the claim allows a difference that these runs would have shown.",
            "Check that the mechanism returns what it releases, and that the relation's records "
            "are ones that it uses. If it needs particular data, give that with Pairs or `around`.",
        )


def _is_significant(witness: Witness) -> bool:
    if witness.method == "secret":
        return witness.hits > 0
    return float(witness.rates.compute_z_score()) > _SIGNIFICANT_Z
