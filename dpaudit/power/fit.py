"""Goodness of fit of Gaussian, logistic and Laplace noise, also after rounding or clipping.

Values are counted in bins whose edges lie between distinct values and whose outer two are
open-ended, so rounding and clipping do not change the counts. A noise distribution F fits two
samples if F⁻¹ of their cumulative rates is linear in the edges, with one slope for both.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, expit, logit, ndtri

from dpaudit.base.arrays import Array, Mask

_EDGE_COUNT = 15
# An outer bin holds at least this number of values, and at least this share of them.
_MIN_TAIL_COUNT, _MIN_TAIL_RATE = 5, 0.001
# Fewer edges than this leave no degree of freedom to test a fit with.
_MIN_EDGE_COUNT = 4
# The probability that the true noise distribution is rejected on at least one column.
_REJECTION_RATE = 2e-4


class NoiseFit(NamedTuple):
    """Minimum χ² statistics. Each array has one value for each output column."""

    gaussian: Array
    logistic: Array
    laplace: Array
    kurtotic: Array
    """The statistic of Gaussian noise with a free kurtosis, which has one more parameter."""
    edge_count: Array

    @property
    def is_testable(self) -> Mask:
        return self.edge_count >= _MIN_EDGE_COUNT

    def is_rejected(self, statistic: Array) -> Mask:
        """Return, for each column, whether `statistic` is too large for sampling error."""
        limit = chdtri(np.maximum(self.edge_count - 1, 1), _REJECTION_RATE / len(statistic))
        return np.asarray(self.is_testable & (statistic > limit))


def fit_noise(samples: list[Array]) -> NoiseFit:
    """Fit two samples, each with one row for each output column and one value for each run.

    NaN counts as lower than every value, as when a threshold drops a noisy count.
    """
    ordered = [np.sort(np.where(np.isnan(s), -np.inf, s), axis=1) for s in samples]
    # From here on the axes are column, sample and edge.
    edges, ranks = (np.stack(x, axis=1) for x in zip(*map(_find_edges, ordered), strict=True))
    edges -= edges[:, :, :1]
    edges = np.nan_to_num(edges / edges.max(axis=(1, 2), keepdims=True))
    run_counts = np.array([[sample.shape[1]] for sample in samples])
    rates = ranks / run_counts
    masses = np.diff(rates, prepend=0, append=1)
    edge_counts = (masses > 0).sum(axis=2) - 1
    # The samples may share their seeds and so their errors. Two then count as one.
    sample_count = np.maximum((edge_counts >= _MIN_EDGE_COUNT).sum(axis=1), 1)
    # A repeated edge makes an empty bin, which gets no weight.
    weights = np.sqrt(run_counts / np.where(masses > 0, masses, np.inf))
    intercepts = np.eye(2)[:, :, None]

    def minimize_statistic(quantiles: Array, densities: Array, *regressors: Array) -> Array:
        terms = np.array([densities * x for x in (*intercepts, edges, *regressors, quantiles)])
        by_bin = (weights * np.diff(terms, prepend=0, append=0)).reshape(len(terms), len(edges), -1)
        design, target = np.split(by_bin.transpose(1, 2, 0), [-1], axis=2)
        residuals = target - design @ (np.linalg.pinv(design, 1e-9) @ target)
        return np.asarray((residuals**2).sum(axis=(1, 2)) / sample_count)

    z_scores, tails = ndtri(rates), np.minimum(rates, 1 - rates)
    normal_densities = np.exp(-(z_scores**2) / 2) / np.sqrt(2 * np.pi)
    signs = np.where(rates > 0.5, 1.0, -1.0)
    # Geometric noise has Laplace tails, and more mass between them.
    central_step = signs * (_is_on_grid(ordered[0]) | _is_on_grid(ordered[1]))[:, None, None]
    return NoiseFit(
        gaussian=minimize_statistic(z_scores, normal_densities),
        logistic=minimize_statistic(logit(rates), rates * (1 - rates)),
        laplace=minimize_statistic(-signs * np.log(2 * tails), tails, central_step),
        kurtotic=minimize_statistic(z_scores, normal_densities, z_scores**3),
        edge_count=edge_counts.max(axis=1),
    )


def _find_edges(ordered: Array) -> tuple[Array, Array]:
    """Return the bin edges of each sorted row, and the number of values below each edge."""
    run_count = ordered.shape[1]
    lowest_rate = min(max(_MIN_TAIL_COUNT / run_count, _MIN_TAIL_RATE), 0.5)
    levels = expit(np.linspace(1, -1, _EDGE_COUNT) * logit(lowest_rate))
    # A rank is a boundary if a finite value is followed by a larger one.
    gaps = np.diff(ordered, axis=1)
    is_boundary = np.isfinite(gaps) & (gaps > 0)
    ranks = np.arange(1, run_count)
    is_boundary &= np.minimum(ranks, run_count - ranks) >= _MIN_TAIL_COUNT
    previous = np.maximum.accumulate(np.where(is_boundary, ranks, 0), axis=1)
    following = np.minimum.accumulate(np.where(is_boundary, ranks, run_count)[:, ::-1], axis=1)
    indices = np.clip(np.rint(levels * run_count).astype(int), 1, run_count - 1) - 1
    previous, following = previous[:, indices], following[:, ::-1][:, indices]
    # Each level moves to the boundary on the side of the median, or else to the other one.
    is_previous = np.where(levels > 0.5, previous > 0, following == run_count)
    cuts = np.sort(np.clip(np.where(is_previous, previous, following), 1, run_count - 1), axis=1)
    below, above = (np.take_along_axis(ordered, cuts - step, axis=1) for step in (1, 0))
    return np.nan_to_num(below / 2 + above / 2, posinf=0, neginf=0), cuts


def _is_on_grid(ordered: Array) -> Mask:
    """Return, for each sorted row, whether over half of its inner values repeat an earlier one."""
    is_inner = (ordered > ordered[:, :1]) & (ordered < ordered[:, -1:])
    is_repeat = (np.diff(ordered, axis=1) == 0) & is_inner[:, 1:]
    return np.asarray(2 * is_repeat.sum(axis=1) > is_inner.sum(axis=1))
