"""Output distributions of the sparse vector mechanisms in `sniper`.

The answers are independent given the threshold, so the probability of each answer pattern is one
integral over the threshold. Released values are grouped into bins.
"""

from functools import cache, reduce
from itertools import product

import numpy as np

from dpaudit_mechanisms.arrays import Array
from dpaudit_mechanisms.suites.sniper import STOPPED

# The grid is fine over the range of the answers, and extends until the noise density is negligible.
_EDGES = 8 * np.sinh(np.linspace(-5, 5, 321))
_THRESHOLDS = (_EDGES[1:] + _EDGES[:-1]) / 2
_STRIDE = 8


@cache
def list_patterns(length: int, cutoff: int | None) -> Array:
    """Return every possible output row: 0 below the threshold, 1 above it, or `STOPPED`."""
    patterns = np.array(list(product((0, 1), repeat=length)))
    if cutoff is not None:
        patterns[patterns.cumsum(axis=1) - patterns >= cutoff] = STOPPED
    return np.unique(patterns, axis=0)


def compute_answer_pmf(
    data: Array, *, threshold_scale: float, scale: float, cutoff: int | None, threshold: float = 1.0
) -> Array:
    """Return the distribution of `run_sparse_vector` at `scale` > 0, in `list_patterns` order."""
    patterns = list_patterns(len(data), cutoff)
    gaps = (_THRESHOLDS - data[:, None]) / scale
    log_probabilities = (patterns == 0) @ np.log(_compute_laplace_cdf(gaps)) + (
        patterns == 1
    ) @ np.log(_compute_laplace_cdf(-gaps))
    return np.asarray(
        np.exp(log_probabilities) @ _compute_bin_pmf(_EDGES, threshold, threshold_scale)
    )


def compute_value_pmf(data: Array, *, scale: float, cutoff: int) -> Array:
    """Return the distribution of `release_compared_values`.

    The threshold lies above each suppressed value and below each released value.
    """
    patterns = list_patterns(len(data), cutoff)
    below_probabilities = np.exp(
        (patterns == 0) @ np.log(_compute_laplace_cdf((_THRESHOLDS - data[:, None]) / scale))
    )
    cumulative_by_pattern = np.cumsum(below_probabilities * _compute_bin_pmf(_EDGES, 1, 20), axis=1)
    bin_pmfs = [_compute_bin_pmf(_EDGES[::_STRIDE], answer, scale) for answer in data]
    probabilities = []
    for pattern, cumulative in zip(patterns, cumulative_by_pattern, strict=True):
        released = [bin_pmfs[query] for query in np.flatnonzero(pattern == 1)]
        at_midpoints = cumulative[_STRIDE // 2 - 1 :: _STRIDE]
        # `cumulative` is increasing, so the lowest released value determines the threshold's mass.
        threshold_mass = reduce(np.minimum.outer, [at_midpoints] * len(released), cumulative[-1])
        probabilities.append(
            np.ravel(reduce(np.multiply.outer, released, np.ones(())) * threshold_mass)
        )
    return np.concatenate(probabilities)


def compute_fresh_value_pmf(data: Array) -> Array:
    """Return the distribution of `run_numerical_sparse_vector`.

    Outside the range of the answers the likelihood ratio is constant, so one bin per tail suffices.
    """
    bin_pmfs = [_compute_bin_pmf(np.linspace(-12, 12, 13), answer, 60) for answer in data]
    answer_pmf = compute_answer_pmf(data, threshold_scale=30, scale=120, cutoff=2)
    probabilities = [
        reduce(
            np.multiply.outer,
            [bin_pmfs[query] for query in np.flatnonzero(pattern == 1)],
            probability,
        )
        for pattern, probability in zip(list_patterns(len(data), 2), answer_pmf, strict=True)
    ]
    return np.concatenate([np.ravel(block) for block in probabilities])


def _compute_bin_pmf(edges: Array, center: float, scale: float) -> Array:
    """Return the Laplace probability of each bin. The first and last bins include the tails."""
    return np.diff(_compute_laplace_cdf((edges[1:-1] - center) / scale), prepend=0, append=1)


def _compute_laplace_cdf(x: Array) -> Array:
    tail = np.exp(-np.abs(x)) / 2
    return np.asarray(np.where(x < 0, tail, 1 - tail))
