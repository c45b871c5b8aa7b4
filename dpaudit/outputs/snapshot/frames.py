"""Copies the cells and the schema of a pandas, Polars or Arrow table to plain data."""

import datetime
import functools
import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dpaudit import limits
from dpaudit.base.arrays import Array
from dpaudit.outputs.snapshot.cells import has_nanosecond_times, list_cells
from dpaudit.outputs.snapshot.digits import EXCESS_STEP, split_longdoubles, split_nanoseconds
from dpaudit.outputs.snapshot.plain import Coded, Extended, Frame, make_size_error, strip_extras
from dpaudit.outputs.tokens import deduplicate_names, factorize_values, make_token
from dpaudit.serialization.datasets import get_frame_library

_NUMERIC_DTYPE = re.compile(r"u?int(8|16|32|64)|float(32|64)?|double|bool(ean)?", re.IGNORECASE)
# The names that pandas gives to the one column that it makes from a dict or `value_counts()`.
_COUNT_COLUMN_NAMES = (None, 0, "count", "proportion")
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_format_numpy_dtype = functools.lru_cache(64)(str)

type _CopyFunction = Callable[[Any], Any]
"""Converts its argument to plain data, and counts it against the size limits."""


class FrameCopy(NamedTuple):
    """A plain frame, with the parts from which `exact_keys.get_frame_extras` gets its digits."""

    frame: Frame
    column_extras: list[dict[str, Array]]
    """For each column that is an array, the digits that it lacks, by step."""
    names: list[Any]
    """The column names with their extras."""
    index_entries: list[Any]
    """The index entries with their extras; empty if the rows are numbered from 0."""


def get_table_library(value: Any) -> str | None:
    """Return the library's name if `value` is a frame, a series or an Arrow table."""
    cls = type(value)
    if cls.__name__ in ("Table", "RecordBatch") and cls.__module__.startswith("pyarrow"):
        return "pyarrow"
    return get_frame_library(value)


def copy_frame(frame: Any, library: str, copy: _CopyFunction) -> FrameCopy:
    if math.prod(frame.shape) > limits.MAX_OUTPUT_VALUES:
        raise make_size_error()
    names, copied_names, length = None, [], frame.shape[0]
    if len(frame.shape) > 1:
        copied_names = copy(frame.column_names if library == "pyarrow" else list(frame.columns))
        names = [*map(_to_hashable_label, copied_names)]
    if library == "pandas":
        columns = _copy_pandas_columns(frame, copy)
    else:
        series = [frame] if names is None else frame.columns if library == "pyarrow" else frame
        columns = [_copy_arrow_or_polars_column(column, copy) for column in series]
    column_extras = [column.extras if type(column) is Extended else {} for column in columns]
    plain = Frame(library, names, [*map(strip_extras, columns)], None, [()] * length, range(length))
    index_entries = _copy_index(frame, plain, copy) if library == "pandas" else []
    return FrameCopy(plain, column_extras, copied_names, index_entries)


def _copy_pandas_columns(frame: Any, copy: _CopyFunction) -> list[Any]:
    if frame.ndim == 1:
        return [_copy_pandas_column(frame, copy)]
    # One copy of the whole frame is faster than extracting each column.
    if len(dtypes := set(frame.dtypes.tolist())) == 1 and _is_numeric(*dtypes):
        return list(copy(frame.to_numpy().T))
    return [_copy_pandas_column(column, copy) for _, column in frame.items()]


def _copy_pandas_column(column: Any, copy: _CopyFunction) -> Any:
    dtype = column.dtype
    if _is_numeric(dtype):
        return copy(column.to_numpy())
    if isinstance(dtype, np.dtype) and dtype.char == "g":
        rounded, errors = split_longdoubles(column.to_numpy())
        return Extended(copy(rounded), {EXCESS_STEP: errors} if errors.any() else {})
    if isinstance(dtype, np.dtype) and dtype.kind == "M" and not column.hasnans:
        tick_rate = _TICKS_PER_SECOND[np.datetime_data(dtype)[0]]
        seconds, ticks = np.divmod(column.to_numpy().astype(np.int64), tick_rate)
        nanoseconds = ticks * (10**9 // tick_rate)
        extras = split_nanoseconds(nanoseconds) if nanoseconds.any() else {}
        return Extended(copy(seconds + nanoseconds // 1000 / 1e6), extras)
    if dtype.name in ("category", "str", "string"):
        codes, distinct = column.array.factorize(use_na_sentinel=False)
        return Coded(copy(codes.astype(np.min_scalar_type(len(distinct)))), copy(distinct.tolist()))
    return _copy_cells(list_cells(column), copy)


def _copy_arrow_or_polars_column(column: Any, copy: _CopyFunction) -> Any:
    is_arrow = hasattr(column, "to_pylist")
    is_numeric = _NUMERIC_DTYPE.fullmatch(str(column.type if is_arrow else column.dtype))
    if is_numeric and not (column.null_count if is_arrow else column.null_count()):
        return copy(np.asarray(column))
    return _copy_cells(list_cells(column), copy)


def _copy_cells(cells: list[Any], copy: _CopyFunction) -> Any:
    # Equal cells of these types are indistinguishable, so dictionary encoding loses nothing.
    if not {str, type(None), datetime.date}.issuperset(map(type, cells)):
        return copy(cells)
    codes, distinct = factorize_values(cells)
    return Coded(copy(codes.astype(np.min_scalar_type(len(distinct)))), copy(distinct))


def _is_numeric(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf" and dtype.char != "g"


def _copy_index(frame: Any, plain: Frame, copy: _CopyFunction) -> list[Any]:
    """Set the index of `plain`, and return the entries with their extras if they are labels.

    Unnamed integers are row numbers, such as those that a filter, a sort or `concat` leaves.
    """
    index = frame.index
    is_range = type(index).__name__ == "RangeIndex" and index.name is None
    if is_range and range(index.start, index.stop, index.step) == plain.numbers:
        return []
    entries = list_cells(index) if has_nanosecond_times(index) else list(index.tolist())
    number_levels = _find_row_number_levels(index)
    if number_levels and index.nlevels == 1 and set(entries) == set(range(len(entries))):
        plain.numbers = entries
        return []
    copied_entries = copy(entries)
    plain.index = [*map(_to_hashable_label, copied_entries)]
    if number_levels and index.nlevels > 1:
        label_levels = [level for level in range(index.nlevels) if level not in number_levels]
        plain.labels = [tuple(entry[level] for level in label_levels) for entry in plain.index]
        plain.numbers = [entry[number_levels[-1]] for entry in plain.index]
        return [[entry[level] for level in label_levels] for entry in copied_entries]
    if number_levels and min(entries) >= 0 and not _is_count_table(frame, plain):
        plain.numbers = entries
        return []
    plain.labels, plain.numbers = [(entry,) for entry in plain.index], ()
    return list(copied_entries)


def _find_row_number_levels(index: Any) -> list[int]:
    if index.nlevels == 1:
        return [0] if index.name is None and index.dtype.kind in "iu" else []
    if all(name is None for name in index.names):
        return []
    return [depth for depth, level in enumerate(index.levels) if _find_row_number_levels(level)]


def _is_count_table(frame: Any, plain: Frame) -> bool:
    """Return whether `frame` seems to come from a dict of numbers, whose keys are its index."""
    names = [frame.name] if plain.names is None else plain.names
    has_count_name = len(names) == 1 and names[0] in _COUNT_COLUMN_NAMES
    return has_count_name and all(type(cell) is not str for (cell,) in plain.rows)


def _to_hashable_label(value: Any) -> Any:
    value = strip_extras(value)
    if isinstance(value, list):
        return tuple(map(_to_hashable_label, value))
    return value if value.__hash__ else make_token(value)


def get_frame_schema(frame: Any, plain: Frame) -> dict[str, Any]:
    """Return the dtypes, categories, axis names and metadata of `frame`, by path step."""
    if plain.names is None:
        schema = get_column_schema(frame)
    else:
        names = deduplicate_names(plain.names)
        dtypes = frame.schema.types if plain.library == "pyarrow" else list(frame.dtypes)
        schema = {".columns": dict(zip(names, map(_format_dtype, dtypes), strict=True))}
        sources = frame.columns if plain.library == "pyarrow" else dtypes
        pairs = zip(names, map(_get_categories, sources), strict=True)
        if categories := {name: members for name, members in pairs if members is not None}:
            schema[".categories"] = categories
    if plain.library == "pandas":
        for name, axis in zip(("index", "columns"), frame.axes, strict=False):
            if name == "columns" or plain.index is not None:
                axis_schema = get_column_schema(axis)
                if axis.dtype.kind not in "mM":  # A time's unit and zone show only in the dtype.
                    axis_schema.pop(".dtype", None)
                schema |= {f".{name}{step}": part for step, part in axis_schema.items()}
    elif plain.library == "pyarrow" and (metadata := frame.schema.metadata):
        # The "pandas" entry repeats the columns in their order, which is another channel.
        schema[".metadata"] = {key: value for key, value in metadata.items() if key != b"pandas"}
    return schema


def get_column_schema(column: Any) -> dict[str, Any]:
    """Return the name, dtype and categories of a series, an index or an array, by path step."""
    if getattr(type(column), "levels", None):
        number_levels = _find_row_number_levels(column)
        levels = [level for depth, level in enumerate(column.levels) if depth not in number_levels]
        return {".names": list(column.names), ".levels": [*map(dict.fromkeys, levels)]}
    is_arrow = type(column).__module__.startswith("pyarrow")
    schema = {
        ".name": getattr(column, "name", None),
        ".dtype": _format_dtype(column.type if is_arrow else column.dtype),
        ".categories": _get_categories(column if is_arrow else column.dtype),
    }
    return {step: part for step, part in schema.items() if part is not None}


def _format_dtype(dtype: Any) -> str:
    if isinstance(dtype, np.dtype):
        return _format_numpy_dtype(dtype)
    # The text of a Polars Enum lists its categories, whose order is another channel.
    return "Enum" if type(dtype).__name__ == "Enum" else str(dtype)


def _get_categories(source: Any) -> dict[Any, None] | None:
    """Return the used and unused categories of a dtype or an Arrow column, if it has any.

    Those of a Polars Categorical are omitted, since the whole process shares them.
    """
    if type(source).__name__ in ("CategoricalDtype", "Enum"):
        return dict.fromkeys(source.categories.to_list())
    chunks = getattr(source, "chunks", [source])
    dictionaries = [chunk.dictionary for chunk in chunks if hasattr(type(chunk), "dictionary")]
    categories = {name: None for dictionary in dictionaries for name in list_cells(dictionary)}
    return categories if dictionaries else None
