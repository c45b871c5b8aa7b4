"""Converts the values of many runs to arrays."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from dpaudit.base.arrays import Array
from dpaudit.outputs.snapshot.plain import NUMBER_TYPES, Extended, strip_extras

# A NumPy scalar has the code of its Python equivalent. A float gets no type flag.
FLOAT_CODE, _INT_CODE, _BOOL_CODE = 1, 2, 3
TYPE_NAMES = {_INT_CODE: "int", _BOOL_CODE: "bool"}
_CODE_BY_DTYPE_KIND = {"f": FLOAT_CODE, "i": _INT_CODE, "u": _INT_CODE, "b": _BOOL_CODE}
_CODE_BY_TYPE = {cls: _CODE_BY_DTYPE_KIND[np.dtype(cls).kind] for cls in NUMBER_TYPES}

Values = Array | list[Any]


def get_lengths(items: list[Any]) -> Array:
    return np.fromiter(map(len, items), np.intp, len(items))


def compute_positions(lengths: Array) -> Array:
    """Return each element's index in its own list, for concatenated lists of these `lengths`."""
    return np.asarray(np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths))


def sum_rows(array: Array) -> Array:
    """Sum each row from left to right, so that it rounds as the sum of a ragged list does."""
    row_count, length = array.shape[:2]
    if length > 64:
        return np.asarray(0.0 + np.cumsum(array, axis=1, dtype=float)[:, -1])
    sums = np.zeros(row_count)
    for position in range(length):
        sums += array[:, position]
    return sums


def drop_colliding_keys(key_indices: Array, key_runs: Array) -> Array:
    """Drop the keys of one token that share a run, since their order would decide which remains."""
    is_repeat = np.diff(key_runs[key_indices]) == 0
    if not is_repeat.any():
        return key_indices
    return np.asarray(key_indices[~(np.append(is_repeat, False) | np.append(False, is_repeat))])


def to_float_array(numbers: list[Any]) -> Array:
    """Convert `numbers`. An integer that overflows a float becomes ±2**1023."""
    try:
        return np.fromiter(numbers, float, len(numbers))
    except OverflowError:
        return np.fromiter(map(_to_clamped_float, numbers), float, len(numbers))


def _to_clamped_float(number: Any) -> float:
    try:
        return float(number)
    except OverflowError:
        return 2.0**1023 if number > 0 else -(2.0**1023)


def compute_type_codes(
    values: Values, types: set[type] | None = None, include_floats: bool = False
) -> Array | None:
    """Return the type code of each value, which is 0 for a non-number.

    Unless `include_floats`, return None if `values` has no int or bool.
    """
    if isinstance(values, np.ndarray):
        code = _CODE_BY_DTYPE_KIND[values.dtype.kind] if values.ndim == 1 else 0
        return np.full(len(values), code, np.int8) if include_floats or code > FLOAT_CODE else None
    types = types or set(map(type, values))
    if Extended in types:
        return compute_type_codes([*map(strip_extras, values)], None, include_floats)
    codes = {cls: _CODE_BY_TYPE.get(cls, 0) for cls in types}
    if not include_floats and max(codes.values(), default=0) <= FLOAT_CODE:
        return None
    if len(set(codes.values())) == 1:
        return np.full(len(values), max(codes.values()), np.int8)
    return np.fromiter(map(codes.__getitem__, map(type, values)), np.int8, len(values))


def has_float(keys: Iterable[Any]) -> bool:
    return any(
        _CODE_BY_TYPE.get(type(key)) == FLOAT_CODE or (type(key) is tuple and has_float(key))
        for key in keys
    )
