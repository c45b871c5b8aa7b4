"""The table of types for `Codec`. A new type is one entry in `EXACT_TYPES`.

The tags and arguments are part of the saved formats. The guest interpreter loads this module, so
it must run on Python 3.8, with no library or with old releases of NumPy and pandas.
"""

from __future__ import annotations

import base64
import builtins
import decimal
import enum
import fractions
import functools
import io
import pathlib
import sys
import uuid
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone
from importlib import import_module
from operator import attrgetter, methodcaller
from typing import Any

from .codec import TypeEntry


class LazyModule:
    """Imports the module `name` when one of its public attributes is used."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> Any:
        return getattr(object if name[0] == "_" else import_module(self._name), name)


np, pd, polars, arrow = map(LazyModule, ["numpy", "pandas", "polars", "pyarrow"])
ipc, templatelib = map(LazyModule, ["pyarrow.ipc", "string.templatelib"])


class _HashableDict(dict):  # type: ignore[type-arg]
    """Replaces a frozendict before Python 3.15."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


def find_global(module_name: str, name: str) -> Any:
    """Return the attribute with the dotted `name` in a loaded module, or None. No code runs."""
    value: Any = sys.modules.get(module_name)
    for part in name.split("."):
        value = getattr(value, "__dict__", {}).get(part)
    return value


def _decode_sentinel(module_name: str, name: str) -> Any:
    """Return the sentinel that a loaded module holds as `name`, or else one with that name."""
    value = find_global(module_name, name)
    is_sentinel = type(value).__name__.lower() == "sentinel"
    return value if is_sentinel else _make_sentinel(module_name, name)


@functools.lru_cache(None)
def _make_sentinel(module_name: str, name: str) -> Any:
    """Return one object per (`module_name`, `name`). Before Python 3.15 it is an enum member."""
    if hasattr(builtins, "sentinel"):
        return builtins.sentinel(name)
    return getattr(enum.Enum("sentinel", [name], module=module_name), name)


def _encode_binary_array(value: Any) -> tuple[Any, ...] | None:
    array = np.asarray(value)
    if array.dtype.names or array.dtype.hasobject or array.dtype.kind == "T":
        return None
    return [*array.shape], array.dtype.str, array.tobytes()


def _decode_binary_array(shape: Any, dtype: str, content: bytes) -> Any:
    # NumPy refuses to make objects out of bytes.
    return np.frombuffer(content, dtype).reshape(shape).copy()


def _encode_record_array(value: Any) -> tuple[Any, ...] | None:
    array = np.asarray(value)
    fields = {name: array[name] for name in array.dtype.names or ()}
    return ([*array.shape], fields, array.dtype.isalignedstruct) if fields else None


def _decode_record_array(shape: Any, fields: dict[str, Any], is_aligned: bool) -> Any:
    dtype = [(name, field.dtype, field.shape[len(shape) :]) for name, field in fields.items()]
    array = np.empty(shape, np.dtype(dtype, align=is_aligned))
    for name, field in fields.items():
        array[name] = field
    return array


def get_string_options(dtype: Any) -> dict[str, Any] | None:
    """Return the keyword arguments of a StringDType, or None for any other dtype."""
    names = ("coerce", "na_object") if dtype.kind == "T" else ()
    return {name: getattr(dtype, name) for name in names if hasattr(dtype, name)} or None


def _encode_object_array(value: Any) -> tuple[Any, ...]:
    array = np.asarray(value)
    return [*array.shape], [*array.flat], get_string_options(array.dtype)


def _decode_object_array(shape: Any, items: Any, string_options: Any = None) -> Any:
    """Return an array of objects, or of StringDType if it has options and NumPy has that dtype."""
    array = np.empty(len(items), object)
    for index, item in enumerate(items):
        array[index] = item
    string_dtype = string_options and find_global("numpy.dtypes", "StringDType")
    return (array.astype(string_dtype(**string_options)) if string_dtype else array).reshape(shape)


def _get_cells(column: Any) -> Any:
    """Return the NumPy array or the extension array behind a pandas series or index."""
    return np.asarray(column) if isinstance(column.dtype, np.dtype) else column.array


def _build_column(constructor: Callable[..., Any], cells: Any, **options: Any) -> Any:
    """Return a pandas Series or Index. An explicit dtype keeps pandas from converting objects."""
    return constructor(cells, dtype=object if cells.dtype == object else None, **options)


def _encode_series(series: Any) -> tuple[Any, ...]:
    return _get_cells(series), series.index, series.name, series.attrs


def _decode_series(cells: Any, index: Any, name: Any, attrs: Any) -> Any:
    series = _build_column(pd.Series, cells, index=index, name=name)
    series.attrs = attrs
    return series


def _encode_frame(frame: Any) -> tuple[Any, ...]:
    columns = [_get_cells(column) for _, column in frame.items()]
    return columns, frame.index, frame.columns, frame.attrs


def _decode_frame(columns: list[Any], index: Any, names: Any, attrs: Any) -> Any:
    series = {number: _build_column(pd.Series, cells) for number, cells in enumerate(columns)}
    frame = pd.DataFrame(series, index=pd.RangeIndex(len(index)))
    frame.index, frame.columns, frame.attrs = index, names, attrs
    return frame


def _encode_extension_array(array: Any) -> Any:
    if isinstance(array.dtype, np.dtype):
        return _get_cells(array), None, None
    if not hasattr(array.dtype, "pyarrow_dtype"):
        return [*array], str(array.dtype), None
    # A receiver without pyarrow gets the cells as objects, with tuples as plain ones.
    cells = [(*cell,) if isinstance(cell, tuple) else cell for cell in array]
    return cells, None, _encode_arrow(array.__arrow_array__())


def _decode_extension_array(cells: Any, dtype_name: str | None, arrow_content: bytes | None) -> Any:
    """Return an array of objects if the dtype is unavailable, as `str` is before pandas 3.0."""
    if not isinstance(cells, list):
        return pd.array(cells)
    objects = _decode_object_array([-1], cells)
    try:
        if arrow_content is not None:
            return pd.arrays.ArrowExtensionArray(_read_arrow_column(arrow_content))
        dtype = pd.api.types.pandas_dtype(dtype_name)
    except (AttributeError, ImportError, TypeError):
        return objects
    is_extension = isinstance(dtype, pd.api.extensions.ExtensionDtype)
    return pd.array(objects, dtype) if is_extension else objects


def get_zone_name(value: Any) -> str | None:
    """Return the name of the zoneinfo or pytz zone of a datetime, if it has one."""
    return getattr(value.tzinfo, "key", None) or getattr(value.tzinfo, "zone", None)


def _encode_timestamp(timestamp: Any) -> tuple[Any, ...]:
    return timestamp.asm8, timestamp.utcoffset(), get_zone_name(timestamp)


def _decode_timestamp(utc_time: Any, offset: Any, zone_name: str | None) -> Any:
    timestamp = pd.Timestamp(utc_time)
    if offset is None:
        return timestamp
    return timestamp.tz_localize("UTC").tz_convert(zone_name or timezone(offset))


def _encode_timedelta(duration: Any) -> tuple[int, str]:
    return int(duration.asm8.view("i8")), np.datetime_data(duration.asm8.dtype)[0]


def _encode_interval(interval: Any) -> tuple[Any, ...]:
    ends = (end.item() if hasattr(end, "item") else end for end in (interval.left, interval.right))
    return (*ends, interval.closed)


def _encode_offset(offset: Any) -> tuple[Any, ...]:
    """Omit the calendar, which pandas derives from the other options."""
    options = tuple(option for option in offset.kwds.items() if option[0] != "calendar")
    return type(offset).__name__, offset.n, offset.normalize, options


def _decode_offset(name: str, count: int, normalize: bool, options: Any) -> Any:
    if not issubclass(cls := getattr(pd.offsets, name), pd.offsets.BaseOffset):
        raise TypeError(f"name={name!r} is not a pandas date offset.")
    return cls(count, normalize, **dict(options))


def _encode_polars_series(series: Any) -> tuple[str, Any]:
    """Return the name, and the cells in Arrow's IPC format or else as a list of objects."""
    if series.dtype == polars.Object:
        return series.name, [*series]
    return series.name, series.to_frame().write_ipc(None).getvalue()


def _decode_polars_series(name: str, cells: Any) -> Any:
    if isinstance(cells, bytes):
        return polars.read_ipc(io.BytesIO(cells)).to_series()
    return polars.Series(name, cells, dtype=polars.Object)


def _encode_arrow(value: Any) -> bytes:
    """Return `value` as a table in Arrow's IPC format, which holds data and no code."""
    if isinstance(value, arrow.Scalar):
        value = arrow.repeat(value, 1)
    if not hasattr(value, "schema"):
        table = arrow.table({"": value})
    elif hasattr(value, "__arrow_c_stream__"):
        table = arrow.table(value)
    else:  # Before pyarrow 14, `table` accepts neither a table nor a batch.
        table = value if isinstance(value, arrow.Table) else arrow.Table.from_batches([value])
    # The first pass drops the bytes outside a slice, so that a decoded value encodes identically.
    return _write_arrow_table(read_arrow_table(_write_arrow_table(table)))


def _write_arrow_table(table: Any) -> bytes:
    sink = io.BytesIO()
    empty = [arrow.nulls(0, field.type) for field in table.schema]
    with ipc.new_stream(sink, table.schema) as writer:
        for batch in table.to_batches() or [arrow.record_batch(empty, schema=table.schema)]:
            writer.write(batch)
    return sink.getvalue()


def read_arrow_table(content: bytes) -> Any:
    return ipc.open_stream(content).read_all()


def _read_arrow_column(content: bytes) -> Any:
    return read_arrow_table(content).column(0)


def _encode_template(template: Any) -> tuple[Any, ...] | None:
    """Decline a `string.Template`, which has the same package and name as a t-string's type."""
    return tuple(template) if hasattr(template, "interpolations") else None


def _encode_base64(content: Any) -> str:
    return base64.b64encode(bytes(content)).decode()


_to_iso = methodcaller("isoformat")
DATE = TypeEntry("datetime.date", _to_iso, date.fromisoformat, "date")
DATETIME = TypeEntry("datetime.datetime", _to_iso, datetime.fromisoformat, "datetime")
TIME = TypeEntry("datetime.time", _to_iso, time.fromisoformat, "time")
SENTINEL = TypeEntry(
    "builtins.sentinel", attrgetter("__module__", "__name__"), _decode_sentinel, "sentinel"
)

CORE_TYPES = [
    TypeEntry(float, str, float, "float"),
    TypeEntry(int, hex, lambda digits: int(digits, 16), "int"),
    TypeEntry(dict, lambda value: [*map(list, value.items())], lambda *items: dict(items), "dict"),
    TypeEntry(tuple, tuple, lambda *items: items, "tuple"),
    TypeEntry(set, tuple, lambda *items: set(items), "set"),
    TypeEntry(frozenset, tuple, lambda *items: frozenset(items), "frozenset"),
]
"""The containers and numbers that every format has."""

EXACT_TYPES = [
    DATE,
    TypeEntry(
        "datetime.timedelta", attrgetter("days", "seconds", "microseconds"), timedelta, "timedelta"
    ),
    TypeEntry("builtins.bytearray", bytearray.hex, bytearray.fromhex, "bytearray"),
    TypeEntry("builtins.complex", attrgetter("real", "imag"), complex, "complex"),
    TypeEntry("builtins.range", attrgetter("start", "stop", "step"), range, "range"),
    TypeEntry("decimal.Decimal", str, decimal.Decimal, "Decimal"),
    TypeEntry("fractions.Fraction", attrgetter("numerator", "denominator"), fractions.Fraction),
    TypeEntry("uuid.UUID", str, uuid.UUID),
    TypeEntry("string.Template", _encode_template, lambda *parts: templatelib.Template(*parts)),
    TypeEntry(
        "string.Interpolation",
        attrgetter("value", "expression", "conversion", "format_spec"),
        lambda *fields: templatelib.Interpolation(*fields),
    ),
    TypeEntry("pandas.NAType", lambda _: (), lambda: pd.NA, "NAType"),
    TypeEntry("pandas.NaTType", lambda _: (), lambda: pd.NaT, "NaTType"),
    TypeEntry(
        "pandas.Timedelta",
        _encode_timedelta,
        lambda count, unit: pd.Timedelta(np.timedelta64(count, unit)),
        "Timedelta",
    ),
    TypeEntry("pandas.Interval", _encode_interval, lambda *parts: pd.Interval(*parts), "Interval"),
    TypeEntry("pandas.BaseOffset", _encode_offset, _decode_offset, "pandas.offset"),
    TypeEntry("pyarrow.Table", _encode_arrow, read_arrow_table),
    TypeEntry(
        "pyarrow.RecordBatch", _encode_arrow, lambda data: read_arrow_table(data).to_batches()[0]
    ),
    TypeEntry("pyarrow.ChunkedArray", _encode_arrow, _read_arrow_column),
    TypeEntry("pyarrow.Array", _encode_arrow, lambda data: _read_arrow_column(data).chunk(0)),
    TypeEntry("pyarrow.Scalar", _encode_arrow, lambda data: _read_arrow_column(data)[0]),
]
"""The types that are restored exactly. Witnesses, logs and the guest all use these entries."""

TRANSPORT_TYPES = [
    *CORE_TYPES,
    *EXACT_TYPES,
    DATETIME,
    TIME,
    SENTINEL,
    TypeEntry(bytes, _encode_base64, base64.b64decode, "base64"),
    TypeEntry(memoryview, _encode_base64, base64.b64decode, "base64"),
    TypeEntry("pathlib.PurePath", str, pathlib.PurePath),
    TypeEntry("builtins.frozendict", dict, getattr(builtins, "frozendict", _HashableDict)),
    TypeEntry("numpy.dtype", str, str),
    TypeEntry("numpy.generic", lambda value: np.asarray(value), lambda array: array[()], "scalar"),
    TypeEntry("numpy.ndarray", _encode_binary_array, _decode_binary_array, "binary_array"),
    TypeEntry("numpy.ndarray", _encode_record_array, _decode_record_array, "record_array"),
    TypeEntry("numpy.ndarray", _encode_object_array, _decode_object_array, "object_array"),
    TypeEntry(
        "numpy.MaskedArray",
        lambda array: (np.asarray(array.data), np.ma.getmaskarray(array)),
        lambda values, mask: np.ma.array(values, mask=mask),
    ),
    TypeEntry("pandas.DataFrame", _encode_frame, _decode_frame),
    TypeEntry("pandas.Series", _encode_series, _decode_series),
    TypeEntry(
        "pandas.Index",
        lambda index: (_get_cells(index), index.name),
        lambda cells, name: _build_column(pd.Index, cells, name=name, tupleize_cols=False),
    ),
    TypeEntry(
        "pandas.RangeIndex",
        attrgetter("start", "stop", "step", "name"),
        lambda start, stop, step, name: pd.RangeIndex(start, stop, step, name=name),
    ),
    TypeEntry(
        "pandas.MultiIndex",
        lambda index: ([*index.levels], [*index.codes], [*index.names]),
        lambda levels, codes, names: pd.MultiIndex(levels, codes, names=names),
    ),
    TypeEntry(
        "pandas.Categorical",
        lambda array: (array.codes, array.categories, bool(array.ordered)),
        lambda codes, categories, ordered: pd.Categorical.from_codes(codes, categories, ordered),
    ),
    TypeEntry("pandas.ExtensionArray", _encode_extension_array, _decode_extension_array),
    TypeEntry(
        "pandas.Period",
        attrgetter("ordinal", "freqstr"),
        lambda ordinal, frequency: pd.Period(ordinal=ordinal, freq=frequency),
    ),
    TypeEntry("pandas.Timestamp", _encode_timestamp, _decode_timestamp),
    TypeEntry(
        "polars.DataFrame",
        methodcaller("get_columns"),
        lambda *columns: polars.DataFrame([*columns]),
    ),
    TypeEntry("polars.Series", _encode_polars_series, _decode_polars_series),
]
"""The table of logs and the guest. Its additional entries are binary, or omit details like a zone.

A witness must be exact and readable, so witness_types.py has other entries for some of these.
"""
