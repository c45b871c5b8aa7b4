"""Confidence regions for an event's two rates, and the bounds that they give a claim."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import betainc, betainccinv, betaincinv, ndtr, ndtri

from dpaudit.base.arrays import Array, Reals
from dpaudit.claims import Claim

_MIN_STEPS, _MAX_STEPS = 256, 2048
# These are the steps per block in each pass of `compute_joint_bounds`. Each divides the previous.
_BLOCK_LENGTHS = (64, 8, 1)
# Raising a z-score only widens the region, and below this one the quantiles lose precision.
_MIN_Z_SCORE = -15
# Quantile functions and logarithms are not exact, so every corner moves out by this share.
ROUNDING_MARGIN = 1e-9
# An upper tail is computed from 1 − x, which is rounded by less than a quarter of this.
_COMPLEMENT_MARGIN = 2.0**-51
_MIN_RATE = 1e-300


class Region(NamedTuple):
    """A staircase, which covers if a corner has rate ≤ the true rate and other ≥ the true other."""

    rate: Array
    log_other: Array

    def compute_bound(self, claim: Claim, parameter: str, distance: int) -> float:
        return float(claim.lower_bound(parameter, self.rate, self.log_other, distance).min())

    def compute_bounds(self, claim: Claim, distance: int) -> dict[str, float]:
        return {
            parameter: self.compute_bound(claim, parameter, distance) for parameter in claim.claimed
        }


def compute_lower_limit(hits: Reals, run_count: Reals, z_score: Reals) -> Array:
    """Return the Clopper–Pearson limit, with Pr[true rate < limit] ≤ Φ(−`z_score`)."""
    has_hits = np.greater(hits, 0)
    a, b = np.where(has_hits, hits, 1.0), run_count - hits + 1.0
    return np.where(has_hits, _compute_outer_quantile(a, b, -z_score, side=-1), 0.0)


def compute_upper_limit(hits: Reals, run_count: Reals, z_score: Reals) -> Array:
    """Return the Clopper–Pearson limit, with Pr[true rate > limit] ≤ Φ(−`z_score`)."""
    has_misses = np.less(hits, run_count)
    a, b = hits + 1.0, np.where(has_misses, run_count - hits, 1.0)
    return np.where(has_misses, _compute_outer_quantile(a, b, z_score, side=1), 1.0)


class _BetaLevel(NamedTuple):
    """A level of the Beta(a, b) distribution, given by the nearer tail, where it is exact."""

    a: Array
    b: Array
    tail: Array
    is_upper: Array

    def compute_excess(self, x: Array) -> Array:
        """Return the CDF at `x` minus this level."""
        a, b, tail, is_upper = self
        x = np.minimum(np.maximum(x, 0), 1)
        mass = betainc(*np.where(is_upper, (b, a, 1 - x), (a, b, x)))
        return np.asarray(np.where(is_upper, tail - mass, mass - tail))

    def compute_half_margin(self, x: Array) -> Array:
        min_margin = np.where(self.is_upper, _COMPLEMENT_MARGIN / 2, _MIN_RATE)
        return np.asarray(x * (ROUNDING_MARGIN / 2) + min_margin)


def _compute_outer_quantile(a: Reals, b: Reals, z_score: Reals, side: int) -> Array:
    """Return a value just below (`side` −1) or above (1) the Φ(`z_score`) quantile of Beta(a, b).

    SciPy's inverse is only an initial estimate: each release is far off at some shapes, such as
    1000 or 1028 beside 10⁹. Its CDF is accurate, and verifies the result. Half of the margin covers
    the rounding of the estimate, and half covers that of the CDF.
    """
    a, b, z_score = np.broadcast_arrays(a, b, z_score)
    tail, is_upper = ndtr(-np.abs(z_score)), z_score >= 0
    estimate = np.empty(z_score.shape)
    for inverse, mask in ((betaincinv, ~is_upper), (betainccinv, is_upper)):
        estimate[mask] = inverse(a[mask], b[mask], tail[mask])
    level = _BetaLevel(a, b, tail, is_upper)
    step = side * level.compute_half_margin(estimate)
    slack = side * level.compute_excess(estimate + step)
    limit = np.asarray(estimate + 2 * step)
    is_close = (slack >= 0) & (slack <= tail / 100)
    if not is_close.all():
        inexact_level = _BetaLevel(*(part[~is_close] for part in level))
        end = _bisect_quantile(inexact_level, estimate[~is_close], side)
        limit[~is_close] = end + side * inexact_level.compute_half_margin(end)
    return np.asarray(np.minimum(np.maximum(limit, 0), 1))


def _bisect_quantile(level: _BetaLevel, estimate: Array, side: int) -> Array:
    """Return one end of a narrow interval around the quantile. Bisect if `estimate` is wrong."""
    margin = level.compute_half_margin(estimate)
    low, high = estimate - margin, estimate + margin
    low = np.where((low > 0) & (level.compute_excess(low) <= 0), low, 0.0)
    high = np.where((high < 1) & (level.compute_excess(high) >= 0), high, 1.0)
    while (is_wide := high - low > 3 * level.compute_half_margin(high)).any():
        middle = np.sqrt(np.maximum(low, _MIN_RATE)) * np.sqrt(high)
        # A NaN moves the inner end, so the end that is returned has always passed the check.
        is_outside = side * level.compute_excess(middle) >= 0
        is_high = is_outside == (side > 0)
        low = np.where(is_wide & ~is_high, middle, low)
        high = np.where(is_wide & is_high, middle, high)
    return high if side > 0 else low


def compute_joint_region(
    hits: float, runs: float, other_hits: float, other_runs: float, alpha: float, weight: float
) -> Region:
    """Return a region that covers both rates with probability 1 − `alpha`.

    `weight` is in (0, 1), and must be fixed before the runs.
    """
    z_scores, other_z_scores = _compute_corner_scores(min(hits, other_hits), alpha, weight)
    other_limits = compute_upper_limit(other_hits, other_runs, other_z_scores)
    return Region(compute_lower_limit(hits, runs, z_scores), np.log(other_limits))


def compute_joint_bounds(
    claim: Claim, counts: tuple[int, int, int, int], alpha: float, weight: float
) -> dict[str, float]:
    """Return the bounds of `compute_joint_region` at distance 1, skipping non-minimal corners."""
    hits, runs, other_hits, other_runs = counts
    z_scores, other_z_scores = _compute_corner_scores(min(hits, other_hits), alpha, weight)

    def compute_corners(steps: Array, other_steps: Array) -> Region:
        other_z_score = other_z_scores.take(other_steps, mode="clip")
        rates = compute_lower_limit(hits, runs, z_scores.take(steps, mode="clip"))
        return Region(rates, np.log(compute_upper_limit(other_hits, other_runs, other_z_score)))

    starts = np.arange(0, len(z_scores), _BLOCK_LENGTHS[0])
    for length, next_length in pairwise(_BLOCK_LENGTHS):
        # Both rates rise along a block, so no corner is below its first rate with its last other.
        blocks = compute_corners(starts, starts + np.array([[0], [length - 1]]))
        is_candidate = np.zeros(len(starts), dtype=bool)
        for parameter in claim.claimed:
            first, floor = claim.lower_bound(parameter, *blocks, 1)
            is_candidate |= floor < first.min()
            is_candidate[first.argmin()] = True
        starts = np.add.outer(starts[is_candidate], np.arange(0, length, next_length)).ravel()
    return compute_corners(starts, starts).compute_bounds(claim, 1)


def _compute_corner_scores(min_hits: float, alpha: float, weight: float) -> tuple[Array, Array]:
    other_weight = np.sqrt(1 - weight**2)
    side_limit = -ndtri(alpha / 100)
    joint_limit = -ndtri(alpha - 2 * alpha / 100)
    min_z_score = (joint_limit - other_weight * side_limit) / weight
    # Any staircase is valid. Large counts make steps slow, and need fewer for the same precision.
    step_count = np.clip(20_000 / np.sqrt(min_hits + 1), _MIN_STEPS, _MAX_STEPS)
    z_scores = np.linspace(side_limit, min_z_score, int(step_count) + 1)
    other_z_scores = (joint_limit - weight * z_scores) / other_weight
    # Each step takes the lower rate of its two ends and the higher other rate.
    return np.maximum(z_scores[:-1], _MIN_Z_SCORE), np.maximum(other_z_scores[1:], _MIN_Z_SCORE)


def compute_secret_region(
    hits: int, run_count: int, log_probability: float, alpha: float
) -> Region:
    """Return the region of an event with mean rate ≤ e^`log_probability` without the secret.

    A hundredth of `alpha` goes to Markov's inequality over the draw of the secret.
    """
    rate = compute_lower_limit(hits, run_count, -ndtri(alpha * 0.99))
    log_other = min(log_probability - np.log(alpha / 100) + ROUNDING_MARGIN, 0.0)
    return Region(np.atleast_1d(rate), np.array([log_other]))
