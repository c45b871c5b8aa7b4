"""Bounds from one training run, in which a fair coin decided whether each canary took part.

docs/scores.md has the proofs, and defines the certificate g and the penalty ψ.
"""

import functools
import math
from bisect import bisect_left
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtri

# On single numbers, these are several times as fast as the array functions.
from scipy.special.cython_special import betainc, expit

from dpaudit.bounds.region import ROUNDING_MARGIN
from dpaudit.claims import Claim

# With an adaptive guess count, this share of alpha covers sampling error and the rest covers δ.
_EPSILON_SAMPLING_SHARE, _MU_SAMPLING_SHARE = 0.5, 0.2
# These are the number of segments of ψ, and the smallest guess count that they are designed for.
_SEGMENT_COUNT, _MIN_GUESS_COUNT = 16, 10
# Below this binomial tail, a difference of two tails may underflow.
_MIN_TAIL = 1e-100

_normal_quantile = NormalDist().inv_cdf


class Guesses(NamedTuple):
    canary_count: int
    guess_count: int
    correct_count: int
    is_adaptive: bool = False
    """True if `guess_count` may depend on the trained model, beyond `canary_count` and alpha."""


def compute_guess_bounds(claim: Claim, guesses: Guesses, alpha: float) -> dict[str, float]:
    """Return bounds for an (ε, δ) or Gaussian `claim` that hold together at level `alpha`."""
    bounds = {claim.headline: find_strongest_guesses(claim, [guesses], alpha, 1e-6)[1]}
    if "delta" in claim.claimed:
        bounds["delta"] = compute_delta_bound(guesses, claim.claimed["epsilon"], alpha)
    return bounds


def find_strongest_guesses(
    claim: Claim, candidates: Sequence[Guesses], alpha: float, tolerance: float
) -> tuple[int, float]:
    """Return the index that rejects the highest headline parameter, and that value (or 0)."""
    best_index, low, high = 0, 0.0, math.inf
    while high - low > tolerance * max(low, 0.01):
        value = 2 * low + 1 if math.isinf(high) else (low + high) / 2
        for index in range(best_index, len(candidates)):
            if is_rejected(claim, value, candidates[index], alpha):
                best_index, low = index, value
                break
        else:
            high = value
    return best_index, low


def is_rejected(claim: Claim, value: float, guesses: Guesses, alpha: float) -> bool:
    """Return whether `guesses` refute `claim` with `value` as its ε or μ."""
    if claim.headline != "mu":
        return compute_delta_bound(guesses, value, alpha) > claim.claimed["delta"]
    test = _has_gaussian_certificate if guesses.is_adaptive else _is_mu_rejected
    return guesses.correct_count > 0 and test(guesses, value, alpha * (1 - ROUNDING_MARGIN))


def compute_delta_bound(guesses: Guesses, epsilon: float, alpha: float) -> float:
    """Return the δ below which `guesses` reject (`epsilon`, δ)-DP at level `alpha`."""
    canary_count, guess_count, correct_count, is_adaptive = guesses
    alpha *= 1 - ROUNDING_MARGIN
    # This is rounded up: near 1, its last bit changes the tail by more than ROUNDING_MARGIN.
    accuracy = math.nextafter(expit(float(epsilon)), 1, steps=2)
    tail = _compute_binomial_tail(correct_count, guess_count, accuracy)
    sampling_alpha = _EPSILON_SAMPLING_SHARE * alpha if is_adaptive else alpha
    if tail >= sampling_alpha:
        return 0.0
    # With an adaptive count, the bound on ε and the bound on δ each pay for their own δ.
    delta_alpha = (alpha - sampling_alpha) / 2 if is_adaptive else alpha - tail
    if correct_count == guess_count or tail < _MIN_TAIL:
        relative_mass = _sum_relative_masses(correct_count, guess_count, epsilon)
        max_certificate = (1 - tail) * relative_mass / correct_count
    else:
        mass = tail - _compute_binomial_tail(correct_count + 1, guess_count, accuracy)
        max_certificate = tail * (1 - tail) / (correct_count * mass)
    return delta_alpha / (canary_count * max_certificate * (1 + ROUNDING_MARGIN))


def _compute_binomial_tail(correct_count: int, guess_count: int, accuracy: float) -> float:
    """Return Pr[B ≥ `correct_count`] for B ~ Binomial(`guess_count`, `accuracy`)."""
    if not correct_count:
        return 1.0
    return float(betainc(float(correct_count), guess_count - correct_count + 1.0, accuracy))


def _sum_relative_masses(correct_count: int, guess_count: int, epsilon: float) -> float:
    """Return Pr[B ≥ c] / Pr[B = c] for binomial B, where c = `correct_count` is above its mean.

    Term k is at most exp(−k(k − 1) / (2 · wrong_count)), so the omitted terms are below
    ROUNDING_MARGIN.
    """
    wrong_count = guess_count - correct_count
    steps = np.arange(min(wrong_count, 10 * math.isqrt(wrong_count) + 10))
    ratios = (wrong_count - steps) * math.exp(epsilon) / (correct_count + 1 + steps)
    return 1 + float(ratios.cumprod().sum())


def _is_mu_rejected(guesses: Guesses, mu: float, alpha: float) -> bool:
    """Run the test of Mahloujifar, Melis and Chaudhuri (2025), which needs a fixed guess count.

    If `correct_count` were likelier than `alpha`, the claim would force so much mass onto the lower
    counts that one canary's probability of a correct or a wrong guess exceeds that of any guess.
    """
    canary_count, guess_count, correct_count, _ = guesses
    correct_mass = alpha * correct_count / canary_count
    wrong_mass = alpha * (guess_count - correct_count) / canary_count
    for count in range(correct_count - 1, -1, -1):
        min_wrong_mass = math.erfc((mu - _normal_quantile(correct_mass)) / math.sqrt(2)) / 2
        if min_wrong_mass <= wrong_mass:
            return False
        correct_mass += count * (min_wrong_mass - wrong_mass) / (guess_count - count)
        wrong_mass = min_wrong_mass
        if correct_mass + wrong_mass > guess_count / canary_count:
            return True
    return False


class _Penalty(NamedTuple):
    """The convex function ψ: `values[i] + slopes[i] * (g - knots[i])` up to `knots[i + 1]`."""

    knots: list[float]
    values: list[float]
    slopes: list[float]

    def evaluate_at(self, certificate: float) -> float:
        """Return ψ(`certificate`), for a certificate in (0, `knots[-1]`]."""
        index = bisect_left(self.knots, certificate, hi=len(self.slopes)) - 1
        return self.values[index] + self.slopes[index] * (certificate - self.knots[index])

    def solve_fixed_point(
        self, correct_count: int, wrong_count: int, target: float
    ) -> float | None:
        """Return the smallest g with `correct_count * g - wrong_count * ψ(g) >= target`, if any."""
        knots, values, slopes = self
        for index, slope in enumerate(slopes):
            if correct_count * knots[index + 1] - wrong_count * values[index + 1] >= target:
                deficit = target - correct_count * knots[index] + wrong_count * values[index]
                return knots[index] + deficit / (correct_count - wrong_count * slope)
        return None


@functools.lru_cache(256)
def _build_gaussian_penalty(mu: float, canary_count: int, alpha: float) -> _Penalty:
    """Build ψ from (ε, δ) guarantees that `mu`-GDP implies, at a total cost of `alpha`.

    Segment i uses the guarantee whose tight event has probability `rates[i]`. These span the
    rates at which a guess count between `canary_count` and `_MIN_GUESS_COUNT` is tested.
    """
    min_share = min(_MIN_GUESS_COUNT / canary_count, 1)
    rates = np.minimum(2 * alpha * np.geomspace(1, min_share, _SEGMENT_COUNT), 0.5)
    depths = -ndtri(rates)
    epsilons = mu * depths + mu**2 / 2
    deltas = rates * (1 + ROUNDING_MARGIN) - np.exp(epsilons + log_ndtr(-depths - mu))
    lengths = alpha / (_SEGMENT_COUNT * canary_count * deltas)
    # No guess count can distinguish a slope of e^600 from a larger one.
    slopes = np.exp(np.minimum(epsilons, 600))
    knots, values = (
        np.cumulative_sum(x, include_initial=True) for x in (lengths, lengths * slopes)
    )
    return _Penalty(knots.tolist(), values.tolist(), slopes.tolist())


def _has_gaussian_certificate(guesses: Guesses, mu: float, alpha: float) -> bool:
    """Return whether a certificate rejects `mu`-GDP, which is valid for an adaptive guess count.

    It computes the smallest g(count) for each count, downwards from a constant at the top.
    """
    canary_count, guess_count, correct_count, _ = guesses
    sampling_alpha = _MU_SAMPLING_SHARE * alpha
    penalty = _build_gaussian_penalty(mu, canary_count, alpha - sampling_alpha)
    # Any start is valid, and a higher one than this is hardly tighter.
    start = min(correct_count + 2 * math.isqrt(guess_count - correct_count) + 2, guess_count)
    certificate = penalty.solve_fixed_point(start, guess_count - start, 1 - sampling_alpha)
    if certificate is None:
        return False
    for count in range(start - 1, -1, -1):
        cost = (guess_count - count) * penalty.evaluate_at(certificate)
        required = (count >= correct_count) - sampling_alpha + cost
        if required <= 0:
            return True
        # Below `correct_count`, a certificate that has stopped falling grows without limit.
        if required >= count * (penalty.knots[-1] if count >= correct_count else certificate):
            return False
        certificate = required / count
    return False
