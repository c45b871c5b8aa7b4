"""Weighted sums of columns: raw, clipped between the two medians, and differenced."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dpaudit.base.arrays import Array
from dpaudit.events.sums import Sum, Term
from dpaudit.learners.contrast import Contrast, Effort, compute_z_scores
from dpaudit.learners.discriminant import fit_discriminant
from dpaudit.learners.rounding import round_to_scale
from dpaudit.outputs import Column

_MAX_JOINT_FEATURES = 48
# Medians and standard errors are estimated from at most this many runs.
_MAX_SUBSAMPLE_RUNS = 20_000
# Differences of columns are harder to read, so their fit is multiplied by this factor.
_DIFFERENCE_DISCOUNT = 0.85


class _Feature(NamedTuple):
    column: Column
    subtrahend: Column | None = None


class _Basis(NamedTuple):
    """Features that are clipped to [`low`, `high`] and scaled to [0, 1] on both sides."""

    features: list[_Feature]
    low: Array
    high: Array
    sides: list[Array]
    z_scores: Array


def learn_weighted_sums(contrast: Contrast, effort: Effort) -> Iterator[Sum]:
    indices = sorted(contrast.ranking_without_sums)
    if len(indices) < 2 or contrast.run_count < 8:
        return
    fits = []
    for basis in _generate_bases(contrast, indices, effort):
        if basis.features:
            weights, chi_square = _fit_joint_weights(basis)
            discount = 1 if basis.features[-1].subtrahend is None else _DIFFERENCE_DISCOUNT
            fits.append((discount * chi_square, basis, weights))
    for _, basis, weights in sorted(fits, key=lambda fit: -fit[0])[: 2 if effort else 1]:
        if weights is not None:
            yield _build_sum(basis, weights)
        if weights is None or len(basis.features) > _MAX_JOINT_FEATURES:
            yield from _build_marginal_sums(basis)
        best = np.abs(basis.z_scores).argmax()
        if effort and basis.features[best].subtrahend is not None:
            # A single difference reveals noise that two columns share.
            is_best = np.arange(len(basis.features)) == best
            yield _build_sum(basis, np.sign(basis.z_scores) * is_best)


def _generate_bases(contrast: Contrast, indices: list[int], effort: Effort) -> Iterator[_Basis]:
    columns = [contrast.columns[index] for index in indices]
    features = list(map(_Feature, columns))
    sides = [side[indices] for side in contrast.sides]
    low, median, high = (limit[indices] for limit in contrast.ranges)
    magnitude = np.maximum(-low, high)
    # NaN is clipped to the lower limit, which must then be well below every real value.
    has_nan = np.isnan(sides[0]).any(axis=1) | np.isnan(sides[1]).any(axis=1)
    yield _build_basis(features, sides, low - has_nan * (high - low + 1), high, magnitude)
    # The other bases need a column with at least 5 distinct values in its first 16 runs.
    first_runs = np.sort(sides[0][:, :16], axis=1)
    if (first_runs[:, 1:] > first_runs[:, :-1]).sum(axis=1).max() < 4:
        return
    yield _clip_between_medians(features, sides, magnitude)
    differences = [np.vstack([side[:1], np.diff(side, axis=0)]) for side in sides]
    difference_features = [features[0], *map(_Feature, columns[1:], columns, strict=False)]
    operand_magnitude = np.maximum(magnitude, np.roll(magnitude, 1))
    yield _clip_between_medians(difference_features, differences, operand_magnitude)
    if effort:
        halves = np.concatenate([low, median]), np.concatenate([median, high])
        doubled = [np.vstack([side, side]) for side in sides]
        yield _build_basis(features * 2, doubled, *halves, np.tile(magnitude, 2))


def _clip_between_medians(features: list[_Feature], sides: list[Array], magnitude: Array) -> _Basis:
    """Return the basis that is linear in the log-likelihood ratio of Laplace noise."""
    ordered = [np.sort(side[:, :_MAX_SUBSAMPLE_RUNS], axis=1) for side in sides]
    medians = [side[:, side.shape[1] // 2] for side in ordered]
    return _build_basis(features, sides, np.minimum(*medians), np.maximum(*medians), magnitude)


def _build_basis(
    features: list[_Feature], sides: list[Array], low: Array, high: Array, magnitude: Array
) -> _Basis:
    # A range as narrow as a rounding error would move float bits into the values channel.
    indices = np.flatnonzero(np.isfinite(high - low) & (high - low > 2**-26 * magnitude))
    low, high = (round_to_scale(limit[indices], (high - low)[indices]) for limit in (low, high))
    scaled = []
    for side in sides:
        values = (side if len(indices) == len(side) else side[indices]) - low[:, None]
        values /= (high - low)[:, None]
        scaled.append(np.minimum(np.fmax(values, 0, out=values), 1, out=values))
    features = [features[index] for index in indices.tolist()]
    return _Basis(features, low, high, scaled, compute_z_scores(*scaled))


def _fit_joint_weights(basis: _Basis) -> tuple[Array | None, float]:
    """Return Fisher's weights (None if runs are too few), and χ² minus its degrees of freedom."""
    top = np.argsort(-np.abs(basis.z_scores), kind="stable")[:_MAX_JOINT_FEATURES]
    run_count = min(side.shape[1] for side in basis.sides)
    marginal_chi_squares = basis.z_scores**2 - 1
    if run_count < 2 * len(top):
        return None, float(marginal_chi_squares.sum())
    first, second = (side[top, :run_count] for side in basis.sides)
    shrinkage = len(top) / run_count / 4 + 1e-4
    fitted, covariance = fit_discriminant([first, second], lambda c: shrinkage * np.diag(c) + 5e-8)
    # On paired runs, the difference of the means has a much smaller error than either mean.
    differences, precision = first - second, np.linalg.inv(covariance)
    variances = (precision @ differences[:, :_MAX_SUBSAMPLE_RUNS]).var(axis=1)
    weights = np.zeros(len(basis.features))
    weights[top] = _shrink_weights(
        fitted, np.sqrt((variances + np.diag(precision) / 25) / run_count)
    )
    joint_chi_square = float(fitted @ differences.mean(axis=1)) * run_count / 2 - len(top)
    return weights, joint_chi_square + float(np.delete(marginal_chi_squares, top).sum())


def _shrink_weights(weights: Array, errors: Array) -> Array:
    """Zero the insignificant `weights`, and shrink the rest to a common size (James-Stein)."""
    sizes = np.abs(weights)
    is_nonzero = sizes >= errors * min(2.3, (sizes / errors).max() / 2.5)
    mean = np.average(sizes[is_nonzero], weights=errors[is_nonzero] ** -2)
    chi_square = float((((sizes - mean) / errors)[is_nonzero] ** 2).sum())
    factor = max(1 - 1.6 * (is_nonzero.sum() - 1) / chi_square, 0) if chi_square > 1e-9 else 0
    return np.asarray(np.sign(weights) * is_nonzero * (mean + factor * (sizes - mean)))


def _build_marginal_sums(basis: _Basis) -> Iterator[Sum]:
    """Weight each feature by its own z-score, for when there are too many to fit jointly."""
    sizes = np.abs(basis.z_scores)
    is_significant = sizes >= max(0.6 * sizes.max(), min(sizes.max(), 3))
    yield _build_sum(basis, np.sign(basis.z_scores) * is_significant)
    deviations = basis.sides[0].std(axis=1) + basis.sides[1].std(axis=1) + 1e-3
    yield _build_sum(basis, np.tanh(basis.z_scores / 2) / deviations)


def _build_sum(basis: _Basis, weights: Array) -> Sum:
    indices = np.flatnonzero(np.abs(weights) >= 0.02 * np.abs(weights).max())
    unscaled = weights[indices] / (basis.high - basis.low)[indices]
    unscaled /= max(np.abs(unscaled).max(initial=0), 1e-300)
    low, high = basis.low.tolist(), basis.high.tolist()
    terms = []
    for index, weight in zip(indices.tolist(), unscaled.tolist(), strict=True):
        column, subtrahend = basis.features[index]
        terms.append(Term(float(f"{weight:.3g}"), column, low[index], high[index], subtrahend))
    return Sum(terms)
