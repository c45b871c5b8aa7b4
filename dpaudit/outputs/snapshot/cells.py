"""Polars, Arrow and pandas columns as Python values, with the nanoseconds that `datetime` drops."""

import re
from typing import Any

import numpy as np

from dpaudit.base.introspection import get_package_name
from dpaudit.outputs.snapshot.digits import MAX_EXACT_INTEGER, split_nanoseconds
from dpaudit.outputs.snapshot.plain import Extended

# The names of the types that lose digits in `to_list`. Arrow converts its other nanosecond types
# to pandas scalars.
_POLARS_NANOSECONDS = re.compile(r"time_unit='ns'|\bTime\b")
_ARROW_NANOSECONDS = "time64[ns]"
# The names of the types that `numpy.asarray` rejects or truncates.
_INEXACT_IN_NUMPY = re.compile(
    r"Int128|\bTime\b|\btime64\[ns\]|month_day_nano|(?i:(struct|map)[(<].*\bns\b)"
)


def list_cells(column: Any) -> list[Any]:
    """Return the cells of a series, an index or an array of pandas, Polars or Arrow."""
    if hasattr(column, "to_pylist"):
        is_truncated = has_nanosecond_times(column)
        return [*map(convert_arrow_scalar, column)] if is_truncated else list(column.to_pylist())
    if hasattr(column, "to_physical"):
        cells: list[Any] = column.to_list()
        if not _POLARS_NANOSECONDS.search(str(column.dtype)):
            return cells
        return _restore_polars_cells(column, cells)
    if has_nanosecond_times(column):
        return list_cells(getattr(column, "array", column).__arrow_array__())
    return list(column.to_numpy(dtype=object).tolist())


def has_nanosecond_times(column: Any) -> bool:
    """Return whether `column` is an Arrow or Arrow-backed pandas column that holds time64[ns]."""
    if hasattr(type(column), "to_pylist"):
        return _ARROW_NANOSECONDS in str(getattr(column, "type", ""))
    return _ARROW_NANOSECONDS in str(getattr(getattr(column, "dtype", None), "pyarrow_dtype", ""))


def convert_batch_column(column: Any) -> Any:
    """Return `numpy.asarray(column)`, or a list of cells if that array would lose digits."""
    library = get_package_name(type(column))
    if library not in ("pandas", "polars", "pyarrow"):
        return np.asarray(column)
    type_name = str(getattr(column, "type" if library == "pyarrow" else "dtype", ""))
    if _INEXACT_IN_NUMPY.search(type_name):
        return list_cells(column)
    array = np.asarray(column)
    # A null converts a column of integers to floats.
    is_converted = array.dtype.kind == "f" and "int64" in type_name.lower()
    is_rounded = is_converted and (np.abs(array) >= MAX_EXACT_INTEGER).any()
    return list_cells(column) if is_rounded else array


def convert_arrow_scalar(scalar: Any) -> Any:
    """Return `scalar.as_py()`, with the nanoseconds of each time of day as extras."""
    if not scalar.is_valid or _ARROW_NANOSECONDS not in str(scalar.type):
        return scalar.as_py()
    if str(scalar.type) == _ARROW_NANOSECONDS:
        return _attach_nanoseconds(scalar.as_py(), scalar.value)
    if type(scalar).__name__ == "StructScalar":
        return {name: convert_arrow_scalar(field) for name, field in scalar.items()}
    if type(scalar).__name__ == "MapScalar":
        return [tuple(entry.values()) for entry in list_cells(scalar.values)]
    if hasattr(scalar, "values"):
        return list_cells(scalar.values)
    # Dictionary, union, run-end and extension scalars wrap one other scalar.
    return convert_arrow_scalar(scalar.value)


def _restore_polars_cells(column: Any, cells: list[Any]) -> list[Any]:
    """Add the nanoseconds of the Polars series `column` to `cells`, its `to_list()`."""
    match column.dtype.base_type().__name__:
        case "List" | "Array":
            # Indexing keeps the inner dtype.
            inner_series = (column[index] for index in range(len(column)))
            return [None if series is None else list_cells(series) for series in inner_series]
        case "Struct":
            fields = {field.name: list_cells(field) for field in column.struct.unnest()}
            return [
                cell and {name: values[index] for name, values in fields.items()}
                for index, cell in enumerate(cells)
            ]
        case "Map":
            return [
                None if entries is None else {entry["key"]: entry["value"] for entry in entries}
                for entries in list_cells(column.map.entries())
            ]
        case "Extension":
            return list_cells(column.ext.storage())
        case "Time" | "Datetime" | "Duration":
            return [*map(_attach_nanoseconds, cells, column.to_physical().to_list(), strict=True)]
    return cells


def _attach_nanoseconds(cell: Any, nanoseconds: int) -> Any:
    has_fraction = cell is not None and nanoseconds % 10**9
    return Extended(cell, split_nanoseconds(nanoseconds)) if has_fraction else cell
