"""Effect sizes: how much a pair changes the output relative to its noise, from a few runs.

On paired runs, additive noise cancels, so two runs give the exact shift.
"""

import hashlib
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from dpaudit.base.arrays import Array
from dpaudit.options import FLOAT_BITS
from dpaudit.outputs import Column, Table

# Standard errors subtracted from each difference, so that many noisy columns sum to about 0.
_Z_MARGIN = 2.0
# The effect size assigned to a shift in a column without noise.
_NOISELESS_EFFECT = 1e3
# With fewer runs than this, the noise scales come from a `NoiseReference`.
_MIN_SCALE_RUNS = 50


class Effect(NamedTuple):
    """Differences between two samples, summed over columns, in units of each column's noise."""

    location: float = 0.0
    spread: float = 0.0
    presence: float = 0.0
    """The difference in the rates of keys, labels and errors."""


class NoiseReference(NamedTuple):
    """Many runs on one dataset, which measure the noise scales better than a pair's few runs."""

    table: Table
    is_paired: bool

    def estimate_scales(self, columns: Sequence[Column], observed: Array, run_count: int) -> Array:
        """Return the scales of a pair whose first `run_count` runs have `observed` deviations."""
        matrix = self.table.to_matrix(columns)
        scales = _compute_deviations(matrix).mean(axis=1)
        # Columns often share one scale, whose separate estimates would vary more than the shifts.
        median = np.median(scales[scales > 0]) if (scales > 0).any() else 0
        is_typical = np.abs(np.log(scales / median)) < 3 / np.sqrt(self.table.run_count)
        scales = np.where(is_typical, median, scales)
        if self.is_paired:
            # The reference drew the same noise in these runs, so the ratio is exact.
            ratio = observed / _compute_deviations(matrix[:, :run_count]).mean(axis=1)
            scales = scales * np.where(np.isfinite(ratio) & (ratio > 0), ratio, 1)
        return np.where(scales > 0, scales, observed)


@np.errstate(all="ignore")
def measure_effect(
    tables: Sequence[Table], channels: Collection[str], reference: NoiseReference | None
) -> Effect:
    """Return the effect size between two `tables` with equal run counts."""
    columns, run_count = _list_compared_columns(tables, channels), tables[0].run_count
    if not columns:
        return Effect()
    first, second = (table.to_matrix(columns) for table in tables)
    is_flag = np.array([column.is_flag for column in columns])[:, None]
    is_present = [np.where(is_flag, side > 0, np.isfinite(side)) for side in (first, second)]
    presence = _compute_shrunk_means(np.subtract(*is_present, dtype=float))
    if any(table.failure_mask is not None and table.failure_mask.any() for table in tables):
        # The columns that a failed run lacks add no information to the failure itself.
        presence = np.where([column.kind == "error" for column in columns], presence, 0)

    numeric = np.flatnonzero(np.isfinite(first + second).all(axis=1) & ~is_flag[:, 0])
    first, second = first[numeric], second[numeric]
    deviations = _compute_deviations(first), _compute_deviations(second)
    scale = observed = (deviations[0] + deviations[1]).mean(axis=1) / 2
    if reference is not None and run_count < _MIN_SCALE_RUNS:
        scale = reference.estimate_scales(
            [columns[i] for i in numeric.tolist()], observed, run_count
        )
    shift = _compute_shrunk_means(first - second)
    # A difference as small as a rounding error belongs to the float-bits channel.
    tolerance = 2**-30 * np.abs(first).max(axis=1, initial=0)
    is_integer = ((first == np.rint(first)) & (second == np.rint(second))).all(axis=1)
    scale = np.where(is_integer, np.maximum(scale, 1 / (run_count + 1)), scale)
    location = np.where(scale > tolerance, shift / scale, _NOISELESS_EFFECT) * (shift > tolerance)
    spread = _compute_shrunk_means(np.subtract(*deviations)) / observed
    components = location, np.where(observed > tolerance, spread, 0), presence
    return Effect(*(float(values.sum(where=np.isfinite(values))) for values in components))


@np.errstate(all="ignore")
def hash_paired_runs(
    tables: Sequence[Table], channels: Collection[str]
) -> tuple[bytes | None, bool]:
    """Return a translation-invariant hash, and whether the sides differ by a constant shift.

    The hash is None if the two sides are equal and too discrete to identify the pair's behaviour.
    """
    columns = _list_compared_columns(tables, channels)
    first, second = (np.nan_to_num(table.to_matrix(columns), nan=-1.5) for table in tables)
    differences, noise = second - first, first - first[:, :1]
    distinct_share = (np.diff(np.sort(noise, axis=1), axis=1) > 0).mean(axis=1).max(initial=0)
    if not differences.any() and distinct_share < 0.5:
        return None, False
    is_shift = bool(distinct_share and np.allclose(differences, differences[:, :1], 1e-4, 0))
    change = np.abs(differences[:, 0]) if is_shift else differences
    # Adding 0 turns -0.0 into 0.0.
    keys = [np.ascontiguousarray(values + 0) for values in (noise, change)]
    if FLOAT_BITS not in channels:
        # A translation changes even the last bits of a float32, so 7 of them are rounded off.
        keys = [(key.astype(np.float32).view(np.uint32) + 64) >> 7 for key in keys]
    return hashlib.blake2b(b"".join(key.tobytes() for key in keys)).digest(), is_shift


def _list_compared_columns(tables: Sequence[Table], channels: Collection[str]) -> list[Column]:
    columns = tables[0].columns | tables[1].columns
    kinds = {k for k in {c.kind for c in columns} - {"sum"} if Column(k, "").channel in channels}
    return [column for column in columns if column.kind in kinds]


def _compute_deviations(matrix: Array) -> Array:
    return np.asarray(np.abs(matrix - matrix.sum(axis=1, keepdims=True) / matrix.shape[1]))


def _compute_shrunk_means(differences: Array) -> Array:
    """Return each row's absolute mean minus `_Z_MARGIN` standard errors, and at least 0."""
    run_count = differences.shape[1]
    means = differences.sum(axis=1) / run_count
    squares = ((differences - means[:, None]) ** 2).sum(axis=1)
    errors = np.sqrt(squares / (run_count * (run_count - 1)))
    return np.asarray(np.maximum(np.abs(means) - _Z_MARGIN * errors, 0))
