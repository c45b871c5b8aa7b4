"""The largest violation that an audit can miss, and the runs needed to detect a given one."""

import functools
import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np
from scipy.special import ndtri

from dpaudit import limits
from dpaudit.base.arrays import Array, Reals
from dpaudit.base.text import format_bound, format_number
from dpaudit.bounds.rates import compute_wilson_limit
from dpaudit.bounds.region import compute_lower_limit, compute_upper_limit
from dpaudit.claims import ApproxDP, Claim, GaussianDP
from dpaudit.claims.claim import compute_clamped_log
from dpaudit.claims.epsilon_delta import EpsilonDelta
from dpaudit.options import MAX_SEARCH_DISTANCE
from dpaudit.power.noise import (
    GAUSSIAN,
    LOGISTIC_CHOICE,
    NoiseDistribution,
    describe_noises,
    get_default_noise,
    is_pure,
)

# The standard errors of adverse sampling error that "nearly always" allows for.
POWER_Z_SCORE = 1.5
# The resolution is half of the excess that is nearly always detected, times this model margin.
_MARGIN = 1.15
# This margin applies if the loss grows in the tail, where the search misses the optimal event.
_TAIL_MARGIN = 2.5
# Sums of many small noises look Gaussian and still meet a pure claim, so it is given this δ.
_DELTA_FOR_PURE = 1e-12
# Gaussian noise has no finite pure ε. As one of several candidates, it gets its ε at this δ.
_CANDIDATE_DELTA = 1e-9
# Discrete noise separates neighbours slightly better than its standard deviation implies.
MU_TOLERANCE = 1.02
# The shares of an audit's runs and alpha that confirm its best event.
CONFIRMATION_RUN_SHARE, CONFIRMATION_ALPHA_SHARE = 0.55, 0.25
# The share of the confirmation runs that goes to the test of Gaussian noise.
NOISE_TEST_SHARE = 0.25
# Advised runs aim at this share of the allowed excess, since the resolution varies with the seed.
_TARGET_EXCESS_SHARE = 0.9
# The share of the runs that early tests must leave for the final one.
FINAL_TEST_SHARE = 0.25
MIN_CLASSIFICATION_RUNS = 1_000
# An audit with at least this budget makes all the runs that identify its noise.
MIN_IDENTIFICATION_BUDGET = 16_000
ANY_NOISE = "noise of any kind"
# The shares of a test's runs that its first dataset may get.
_SIDE_SHARES = np.array([0.1, 0.25, 0.5])[:, None, None]

type PowerModel = Callable[[Claim, NoiseDistribution, Array], Array]
"""Returns, for each shift, whether an audit of the claim would nearly always not pass."""


class Resolution(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The excess over the claim that an audit can detect, or infinity if there is none.

    If every call adds `noise`, scaled so that the claim's headline parameter is exceeded by twice
    `epsilon`, the same audit would nearly always not pass. `delta` is the excess rate at which it
    would detect an event that never occurs on the neighbour.

    If `noise` is None, as in results of format 1, `epsilon` is only a best case: the excess that
    is detected in randomized response.
    """

    epsilon: float
    delta: float
    noise: str | None = None


def get_max_excess(claim: Claim, max_excess: float | None) -> float:
    """Return `max_excess`, or its default for `claim` if it is None."""
    return max_excess or max(5 * claim.claimed[claim.headline], 1)


def format_largest_passing(claim: Claim, resolution: Resolution) -> str | None:
    """Return the claim plus twice the resolution, rounded up; None if that is infinite."""
    claimed, excess = claim.claimed[claim.headline], 2 * resolution.epsilon
    if not math.isfinite(largest := claimed + excess):
        return None
    # Use the fewest digits that overstate the excess by at most 25%.
    rounded = (-float(format_bound(-largest, digits)) for digits in range(2, 16))
    return format_number(next((r for r in rounded if r - claimed <= 1.25 * excess), largest))


@dataclass(frozen=True)
class ExperimentDesign:
    """A fixed-size test: its runs on both sides together, its alpha, and its possible distances."""

    runs: float
    alpha: float
    distances: tuple[int, ...] = (1,)

    def can_refute(self, claim: Claim, noise: NoiseDistribution, shifts: Array) -> Array:
        """Return, for each of `shifts`, whether the test would nearly always refute `claim`."""
        z_score = (POWER_Z_SCORE - ndtri(self.alpha)) / math.sqrt(2)
        first, second = self.runs * _SIDE_SHARES, self.runs * (1 - _SIDE_SHARES)
        is_refuted = np.zeros(len(shifts), bool)
        for distance in self.distances:
            rate, log_other = noise.compute_event_rates(distance * shifts)
            low = compute_wilson_limit(rate * first, first, -z_score)
            high = compute_wilson_limit(np.exp(log_other) * second, second, z_score)
            is_refuted |= _exceeds_claim(claim, low, high, distance).any(axis=(0, 2))
        return is_refuted

    def can_detect_event(self, claim: Claim, rate: Reals) -> Array:
        """Return whether an event with `rate`, and rate 0 on the neighbour, refutes `claim`."""
        z_score, side_runs = -ndtri(self.alpha) / math.sqrt(2), self.runs / 2
        low = compute_lower_limit(rate * side_runs, side_runs, z_score)
        high = compute_upper_limit(0.0, side_runs, z_score)
        return _exceeds_claim(claim, low, high, min(self.distances))


@functools.lru_cache(256)
def compute_resolution(
    claim: Claim,
    noises: tuple[NoiseDistribution, ...],
    design: ExperimentDesign,
    noise_test: ExperimentDesign | None = None,
) -> Resolution:
    """Return the resolution of `design` under the worst of `noises`, which may be empty.

    `noise_test` is the test that bounds the μ of Gaussian noise, if the audit has one.
    """
    claimed_delta = claim.claimed.get("delta", 0.0)
    adjacent = replace(design, distances=(1,))
    delta = find_min_value(
        lambda excess: adjacent.can_detect_event(claim, np.minimum(claimed_delta + excess, 1)),
        1e-14,
        1,
    )

    def is_detected(claim: Claim, noise: NoiseDistribution, shifts: Array) -> Array:
        is_refuted = design.can_refute(claim, noise, shifts)
        if noise_test is None or noise != GAUSSIAN:
            return is_refuted
        limit = GaussianDP(MU_TOLERANCE * compute_allowed_mu(claim))
        return np.asarray(is_refuted | noise_test.can_refute(limit, noise, shifts))

    return compute_worst_resolution(claim, noises, is_detected, delta)


def compute_worst_resolution(
    claim: Claim, noises: Sequence[NoiseDistribution], is_detected: PowerModel, delta: float
) -> Resolution:
    """Return the largest resolution over `noises`, or an infinite one if there are none."""
    if not noises:
        return Resolution(math.inf, delta, ANY_NOISE)
    gaussian_claim = _relax_pure_claim(claim, _CANDIDATE_DELTA) if len(noises) > 1 else claim
    epsilon = max(
        _compute_epsilon(gaussian_claim if noise == GAUSSIAN else claim, noise, is_detected)
        for noise in noises
    )
    return Resolution(epsilon, delta, describe_noises(noises))


def _compute_epsilon(claim: Claim, noise: NoiseDistribution, is_detected: PowerModel) -> float:
    start = max(compute_allowed_shift(claim, noise), 1e-7)
    # Beyond this shift, the neighbour's rates approach the underflow limit of a float.
    limit = 600 * math.sqrt(noise.answers)
    shift = start + find_min_value(
        lambda increments: is_detected(claim, noise, start + increments), 1e-5 * start, limit
    )
    if math.isinf(shift):
        return shift
    true_value = float(noise.compute_true_value(claim, np.array([shift]))[0])
    excess = true_value - claim.claimed[claim.headline]
    margin = _TAIL_MARGIN if noise.is_choice or noise.answers > 1 else _MARGIN
    return float(f"{max(excess, 0) / 2 * margin:.3g}")


def _relax_pure_claim(claim: Claim, delta: float) -> Claim:
    return ApproxDP(claim.claimed["epsilon"], delta) if is_pure(claim) else claim


@functools.lru_cache(256)
def compute_allowed_shift(claim: Claim, noise: NoiseDistribution) -> float:
    """Return the shift at which `noise` exactly meets `claim`."""
    claimed = claim.claimed[claim.headline]
    shift = find_min_value(
        lambda shifts: noise.compute_true_value(claim, shifts) > claimed, 1e-9, 1e3, rounds=6
    )
    return 0.0 if shift <= 1e-9 else min(shift, 1e3)


def compute_allowed_mu(claim: Claim) -> float:
    """Return the largest μ of Gaussian noise that meets `claim`."""
    return compute_allowed_shift(_relax_pure_claim(claim, _DELTA_FOR_PURE), GAUSSIAN)


def is_refutable(claim: Claim, distance: int) -> bool:
    """Return whether `claim` forbids disjoint outputs on datasets `distance` steps apart."""
    return bool(_exceeds_claim(claim, np.ones(1), np.zeros(1), distance)[0])


def choose_noise_test_distance(claim: Claim, max_distance: int, runs: float) -> int:
    """Return the distance at which `runs` best measure Gaussian noise that just meets `claim`."""
    # The gap is in standard deviations. With few runs, a wide gap cannot be measured.
    gap = min(math.log10(runs / 50), 3)
    return min(max(round(gap / max(compute_allowed_mu(claim), 1e-3)), 1), max_distance)


def predict_resolution(
    claim: Claim,
    noises: tuple[NoiseDistribution, ...],
    runs: float,
    alpha: float,
    max_distance: int,
) -> Resolution:
    """Return the resolution of a whole audit whose witnesses may span `max_distance` steps."""
    max_distance = min(max_distance, claim.max_distance or max_distance)
    distances = 1, min(max(round(claim.telling_distance), 1), max_distance)
    design = ExperimentDesign(
        CONFIRMATION_RUN_SHARE * runs, CONFIRMATION_ALPHA_SHARE * alpha, distances
    )
    if not (noises == (GAUSSIAN,) and isinstance(claim, EpsilonDelta) and can_classify_noise(runs)):
        return compute_resolution(claim, noises, design)
    distance = choose_noise_test_distance(claim, max_distance, runs)
    share = NOISE_TEST_SHARE if distance > 1 else 1
    noise_test = ExperimentDesign(share * design.runs, design.alpha, (distance,))
    return compute_resolution(claim, noises, design, noise_test)


def can_classify_noise(runs: float) -> bool:
    """Return whether a budget of `runs` is enough to identify Gaussian noise."""
    return runs >= 4 * MIN_CLASSIFICATION_RUNS


def find_min_runs(is_enough: Callable[[float], bool]) -> float:
    """Return the minimum sufficient run count to three digits, or infinity above `MAX_RUNS`."""
    runs = find_min_value(np.vectorize(is_enough), 2, limits.MAX_RUNS, points=3, rounds=13)
    return runs if math.isinf(runs) else math.ceil(float(f"{runs * 1.005:.3g}"))


@functools.lru_cache(256)
def estimate_runs_to_expose(claim: Claim, alpha: float) -> float:
    """Return the runs that a whole audit needs to refute a mechanism without noise."""
    # A small audit spends a larger share on the search, and on other hypotheses.
    test_runs = find_min_runs(
        lambda n: bool(ExperimentDesign(n, alpha / 10).can_detect_event(claim, 1.0))
    )
    return float(f"{4 * test_runs + 140:.2g}")


def estimate_runs_to_resolve(
    claim: Claim,
    noises: tuple[NoiseDistribution, ...],
    alpha: float,
    distance: int,
    start: float,
    excess: float,
) -> float:
    """Return the minimum `start * 2**n` runs whose pass rules out an excess above `excess`.

    The result is infinite if it exceeds the limit on runs. Witnesses may be `distance` steps apart.
    """

    def is_enough(run_count: float) -> bool:
        resolution = predict_resolution(claim, noises, run_count, alpha, distance)
        return 2 * resolution.epsilon <= _TARGET_EXCESS_SHARE * excess

    counts = [start * 2**n for n in range(40) if start * 2**n <= limits.MAX_RUNS]
    return [*counts, math.inf][bisect_left(counts, True, key=is_enough)]


@functools.lru_cache(256)
def estimate_runs_to_pass(claim: Claim, alpha: float, max_excess: float | None) -> float:
    """Return the runs that one noisy answer needs to pass, even with its noise unidentified."""
    noises = (get_default_noise(claim), LOGISTIC_CHOICE)
    start, excess = estimate_runs_to_expose(claim, alpha), get_max_excess(claim, max_excess)
    return estimate_runs_to_resolve(claim, noises, alpha, MAX_SEARCH_DISTANCE, start, excess)


def find_min_value(
    predicate: Callable[[Array], Array], low: float, high: float, points: int = 10, rounds: int = 4
) -> float:
    """Return the minimum in [`low`, `high`] that meets a monotone `predicate`, or infinity."""
    exponents = np.linspace(0, 1, points)
    for _ in range(rounds):
        grid = low ** (1 - exponents) * high**exponents
        with np.errstate(all="ignore"):
            is_met = predicate(grid)
        first = int(is_met.argmax())
        if not is_met[first]:
            return math.inf
        low, high = grid[max(first - 1, 0)], grid[first]
    return float(high)


def _exceeds_claim(claim: Claim, rate: Array, other_rate: Array, distance: int) -> Array:
    bound = claim.lower_bound(claim.headline, rate, compute_clamped_log(other_rate), distance)
    return bound > claim.claimed[claim.headline]
