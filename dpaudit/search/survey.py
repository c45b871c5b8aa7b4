"""Runs on distant datasets, which show whether the data has any effect, and the type of noise.

Datasets that are k steps apart behave like direct neighbours with k times less noise.
"""

import itertools
from dataclasses import dataclass
from random import Random

import numpy as np

from dpaudit.bounds.rates import Rates
from dpaudit.claims import Claim
from dpaudit.claims.epsilon_delta import EpsilonDelta
from dpaudit.events import Threshold
from dpaudit.events.sums import Sum, Term
from dpaudit.events.tolerance import compute_sum_tolerance
from dpaudit.learners.discriminant import fit_discriminant
from dpaudit.neighbors import Pair
from dpaudit.options import MAX_SEARCH_DISTANCE
from dpaudit.power.noise import NoiseDistribution
from dpaudit.power.noise_classification import (
    MIN_CONFIRMING_RUNS,
    NoiseClassification,
    classify_noise,
)
from dpaudit.power.resolution import (
    MIN_CLASSIFICATION_RUNS,
    MIN_IDENTIFICATION_BUDGET,
    NOISE_TEST_SHARE,
    can_classify_noise,
    choose_noise_test_distance,
    compute_allowed_mu,
)
from dpaudit.search.estimation.estimate import estimate_pair
from dpaudit.search.estimation.forecast import Forecast
from dpaudit.search.hypotheses import Proposal
from dpaudit.search.samples import Samples
from dpaudit.search.tactics import deduplicate_pairs
from dpaudit.verify import Hypothesis, Prediction

# Without a true effect, the best of all the events that a search tries stays below this z-score.
_SIGNIFICANT_Z_SCORE = 5.5
PILOT_RUN_COUNT, _FAR_PAIR_COUNT = 64, 4
# Each dataset gets this share of the budget, up to these numbers of runs and of output values.
_BUDGET_SHARE, _MAX_SIDE_RUNS, _MAX_SIDE_VALUES = 0.01, 3_000, 10**6
# Gaussian noise is tested only if its estimated μ exceeds this share of the allowed μ.
_MIN_TESTED_MU_SHARE = 0.8


@dataclass
class Survey:
    noises: tuple[NoiseDistribution, ...] = ()
    """The noise models that the runs do not rule out; empty if no output varied."""
    has_effect: bool = False
    """True if some two datasets gave significantly different outputs."""
    max_compared_distance: int = 0
    """The longest distance at which two datasets were compared on `PILOT_RUN_COUNT` runs each."""
    noise_test: Proposal | None = None
    """An event that bounds the μ of Gaussian noise."""
    noise_test_distance: int = 0
    """That test's distance, even if it was not needed; 0 unless it would cover all the noise."""


def run_survey(
    samples: Samples, claim: Claim, best_pair: Pair | None, rng: Random, expects_violation: bool
) -> Survey:
    """Survey the mechanism, starting from the search's `best_pair` if there is one."""
    survey, budget = Survey(), samples.sampler.budget
    if (pair := _find_far_pair(samples, claim, best_pair, rng, survey)) is None:
        return survey
    max_runs = min(_MAX_SIDE_RUNS, _MAX_SIDE_VALUES // samples.sampler.max_output_width)
    run_count = min(int(_BUDGET_SHARE * budget.runs), max_runs)
    classification = _classify_pair(samples, claim, pair, 0 if pair is best_pair else run_count)
    if (
        not classification
        and pair.distance > 1
        and (half := samples.relation.stretch(pair, 0, pair.distance // 2))
    ):
        # Both ends may give constant outputs, as probabilities of 0 and 1 do.
        pair, classification = half, _classify_pair(samples, claim, half, run_count)
    if classification and classification.is_undecided and not expects_violation:
        run_count = (
            MIN_CONFIRMING_RUNS
            * min(budget.runs, MIN_IDENTIFICATION_BUDGET)
            // MIN_IDENTIFICATION_BUDGET
        )
        classification = _classify_pair(samples, claim, pair, min(run_count, max_runs))
    if classification:
        survey.noises = classification.noises
        is_testable = isinstance(claim, EpsilonDelta) and can_classify_noise(budget.runs)
        if classification.columns and is_testable:
            _plan_gaussian_test(samples, claim, pair, survey)
    return survey


def classify_sampled_noise(
    samples: Samples, claim: Claim, pair: Pair
) -> tuple[NoiseDistribution, ...]:
    """Classify the noise from the existing runs on `pair`, for an audit that had no survey."""
    if samples.count_runs(pair) < PILOT_RUN_COUNT:
        return ()
    classification = _classify_pair(samples, claim, pair, 0)
    return classification.noises if classification else ()


def _classify_pair(
    samples: Samples, claim: Claim, pair: Pair, run_count: int
) -> NoiseClassification | None:
    """Take `pair` to at least `run_count` runs, and classify the noise of the successful ones."""
    samples.draw_runs([pair], run_count)
    tables = samples.get_successful_tables(pair)
    return classify_noise(tables, claim, pair.distance) if tables else None


def _find_far_pair(
    samples: Samples, claim: Claim, start: Pair | None, rng: Random, survey: Survey
) -> Pair | None:
    """Extend `start` until its outputs differ significantly, or else find any pair whose do."""
    generator, budget = samples.generator, samples.sampler.budget
    run_limit = budget.used_runs + budget.remaining_runs // 4
    forecast = Forecast(claim, budget.runs, 0.01)

    def detect_effect(pair: Pair) -> bool:
        if samples.count_missing_runs(pair.sides, PILOT_RUN_COUNT) <= run_limit - budget.used_runs:
            samples.draw_runs([pair], PILOT_RUN_COUNT)
        if samples.count_runs(pair) < 2:
            return False
        if samples.count_runs(pair) >= PILOT_RUN_COUNT:
            survey.max_compared_distance = max(survey.max_compared_distance, pair.distance)
        estimates = estimate_pair(pair, samples.get_tables(pair), samples.channels, forecast)
        has_effect = any(e.z_score > _SIGNIFICANT_Z_SCORE for e in estimates.values())
        survey.has_effect |= has_effect
        return has_effect

    best = start if start and samples.count_runs(start) >= 2 else None
    if best and detect_effect(best):
        paths = {column.path for table in samples.get_tables(best) for column in table.columns}
        if len(paths) <= 1:
            return best
    while best:
        extended = generator.extend_pair(best, min(8 * best.distance, MAX_SEARCH_DISTANCE))
        if not extended or extended.distance <= best.distance:
            break
        has_effect = detect_effect(extended)
        if not samples.get_successful_tables(extended):
            break
        best = extended
        if has_effect:
            break
    for distance in (64, MAX_SEARCH_DISTANCE):
        proposals = itertools.islice(generator.generate_pairs([distance], rng), 8 * _FAR_PAIR_COUNT)
        unique = deduplicate_pairs(proposals, MAX_SEARCH_DISTANCE)
        for other in itertools.islice(unique, _FAR_PAIR_COUNT):
            if not survey.has_effect and detect_effect(other):
                best = other
    return best if best and samples.get_successful_tables(best) else None


def _plan_gaussian_test(samples: Samples, claim: Claim, far_pair: Pair, survey: Survey) -> None:
    """Classify the noise on more runs, and set `survey.noise_test` if its μ may be too large."""
    budget = samples.sampler.budget
    distance = choose_noise_test_distance(claim, samples.max_distance, budget.runs)
    if distance < far_pair.distance:
        test_pair = samples.relation.stretch(far_pair, 0, distance)
    else:
        test_pair = samples.generator.extend_pair(far_pair, distance) or far_pair
    if test_pair is None or test_pair.distance > samples.max_distance:
        return
    # More runs distinguish Gaussian noise from a sum of a few Laplace draws.
    run_count = max(MIN_CLASSIFICATION_RUNS // 2, int(4 * _BUDGET_SHARE * budget.runs))
    max_runs = min(5 * _MAX_SIDE_RUNS, _MAX_SIDE_VALUES // samples.sampler.max_output_width)
    training_pair = far_pair if far_pair.distance >= test_pair.distance else test_pair
    classification = _classify_pair(samples, claim, training_pair, min(run_count, max_runs))
    if classification is None:
        return
    survey.noises = classification.noises
    if not classification.columns:
        return
    survey.noise_test_distance = test_pair.distance if classification.is_linear_gaussian else 0
    score, mu = _fit_gaussian_score(classification)
    if mu / training_pair.distance > _MIN_TESTED_MU_SHARE * compute_allowed_mu(claim):
        survey.noise_test = _propose_midpoint_test(samples, test_pair, score)


def _propose_midpoint_test(samples: Samples, pair: Pair, score: Sum) -> Proposal | None:
    """Propose a test of μ whose threshold is halfway between the two means of `score`."""
    samples.draw_runs([pair], 4 * PILOT_RUN_COUNT)
    if not (tables := samples.get_successful_tables(pair)):
        return None
    means = [float(score.compute_values(table).mean()) for table in tables]
    cut = float(f"{sum(means) / 2:.6g}")
    event = Threshold(score, cut, means[0] > means[1], compute_sum_tolerance(score, tables, 2))
    first, second = ((event.count_hits(table), table.run_count) for table in tables)
    prediction = Prediction(event, Rates(*first, *second))
    weight = NOISE_TEST_SHARE / (1 - NOISE_TEST_SHARE)
    return Proposal(Hypothesis(pair.sides, (prediction,), "mu", weight), pair, tables)


def _fit_gaussian_score(classification: NoiseClassification) -> tuple[Sum, float]:
    """Return the best linear score for Gaussian noise, and its estimated μ."""
    sides = classification.sides
    means = sides[0].mean(axis=1)
    gaps = means - sides[1].mean(axis=1)
    centred = np.hstack([side - side.mean(axis=1, keepdims=True) for side in sides])
    variances = centred.var(axis=1)
    # With too few runs to estimate a covariance, the columns are assumed to be independent.
    weights = gaps / variances
    if len(gaps) ** 2 <= centred.shape[1]:
        weights, _ = fit_discriminant(sides, lambda _: 1e-4 * variances)
    weights /= np.abs(weights).max()
    # A term needs a clipping range, and this one is wide enough to clip nothing.
    radii = np.abs(gaps) + 50 * np.sqrt(variances)
    terms = [
        Term(float(f"{weight:.3g}"), column, float(f"{mean - r:.9g}"), float(f"{mean + r:.9g}"))
        for weight, column, mean, r in zip(
            weights, classification.columns, means, radii, strict=True
        )
    ]
    return Sum(terms), float(weights @ gaps / (weights @ centred).std())
