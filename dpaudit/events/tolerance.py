"""Estimates how far rounding may have moved a value, which separates values from float bits."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from dpaudit.base.arrays import Array
from dpaudit.events.score import Reading, Score
from dpaudit.events.sums import Sum
from dpaudit.outputs import Column, Table

# This is about a hundred ULPs of a float32, which any stage of a pipeline may have used.
_FLOAT32_TOLERANCE = 2**-17
_MAX_SAMPLE_SIZE = 256


def sort_without_nan(values: Array) -> Array:
    sorted_values = np.sort(values)
    return sorted_values[: np.searchsorted(sorted_values, np.nan)]


def compute_tolerance(sorted_values: Array) -> float:
    """Return the distance below which two of `sorted_values` count as equal.

    Only repeated values can be split by rounding, so they set the scale. The tolerance stays well
    below the gaps between values, because rounding that is as large as the noise is a value.
    """
    is_repeat = sorted_values[1:] == sorted_values[:-1]
    repeated = sorted_values[1:][is_repeat]
    if repeated.size and not math.isfinite(repeated[0] + repeated[-1]):
        repeated = repeated[np.isfinite(repeated)]
    if not repeated.size:
        return 0.0
    low, high = float(repeated[0]), float(repeated[-1])
    median = abs(float(sorted_values[len(sorted_values) // 2]))
    magnitude = max(-low, high, median if math.isfinite(median) else 0.0)
    min_tolerance = max(2**-30 * high - 2**-30 * low, 2**-44 * magnitude, 1e-300)
    sample = repeated[:: len(repeated) // 16 + 1]
    if _are_integers(sample):
        return min(min_tolerance, 0.125)
    max_tolerance = _FLOAT32_TOLERANCE * magnitude
    spread = float(sorted_values[-1]) - float(sorted_values[0])
    if spread <= max_tolerance / 8 and _are_float32(sample):
        return max(min_tolerance, max_tolerance / 8)
    mean_gap = spread / (len(sorted_values) - np.count_nonzero(is_repeat))
    return max(min_tolerance, min(max_tolerance, mean_gap / 8))


def compute_column_tolerance(column: Column, tables: Iterable[Table]) -> float:
    return max(compute_tolerance(sort_without_nan(table[column])) for table in tables)


def compute_sum_tolerance(score: Score, tables: Sequence[Table], max_terms: int) -> float:
    """Return the rounding error that a sum inherits from its terms but does not show itself."""
    if isinstance(score, Sum):
        columns, weight = list(score.list_columns()), sum(abs(term.weight) for term in score.terms)
    elif isinstance(score, Reading) and score.column.kind == "sum":
        path = score.column.path
        columns = [c for c in tables[0].columns if c.kind == "value" and c.path.startswith(path)]
        weight = len(columns)
    else:
        return 0.0
    sampled_columns = (c for c in columns[:: len(columns) // max_terms + 1] if not c.is_flag)
    samples = (table[column][:_MAX_SAMPLE_SIZE] for column in sampled_columns for table in tables)
    return weight * max(map(_compute_term_tolerance, samples), default=0.0)


def _compute_term_tolerance(values: Array) -> float:
    sorted_values = np.sort(values[np.isfinite(values)])
    if _are_integers(sorted_values):
        return 0.0
    magnitude = max(-float(sorted_values[0]), float(sorted_values[-1]))
    relative_error = 2**-20 if _are_float32(sorted_values) else 2**-36
    return max(magnitude * relative_error, compute_tolerance(sorted_values))


def _are_integers(values: Array) -> bool:
    return bool(np.abs(values).max(initial=0) < 2**52 and (values == np.rint(values)).all())


def _are_float32(values: Array) -> bool:
    """Return whether `values` look like the results of float32 arithmetic."""
    is_representable = np.abs(values).max() < 1e38 and (values == values.astype(np.float32)).all()
    if not is_representable:
        return False
    return bool((np.ascontiguousarray(values).view(np.uint64) & np.uint64(0xF << 29)).any())
