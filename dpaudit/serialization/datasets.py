"""Converts a user's dataset to the plain data that a witness holds, and back.

A replay gets exactly the datasets that the audit got, or an error. A dataset that is rebuilt
slightly differently may not be a neighbour of the other, which could cause a false violation.
The checksums in logs cover the names and fields of the classes in this module.
"""

import ast
import builtins
import collections
import contextlib
import functools
import re
import sys
from collections.abc import Callable, Mapping
from typing import Any, Literal

import msgspec
import numpy as np

from dpaudit.errors import UsageError
from dpaudit.serialization.migrations.frames import check_format_1_frame
from dpaudit.serialization.type_table import pd, polars
from dpaudit.serialization.witness_types import build_value, find_entry

_SCALAR_TYPES = frozenset({type(None), bool, int, float, str, bytes})
_COLLECTION_TYPES = (list, tuple, set, frozenset)
_MAPPING_CONSTRUCTORS: dict[str, Callable[[Any], Any]] = {
    **({"builtins.frozendict": builtins.frozendict} if hasattr(builtins, "frozendict") else {}),
    "collections.Counter": collections.Counter,
    "collections.OrderedDict": collections.OrderedDict,
    **{
        f"collections.defaultdict({cls.__name__})": functools.partial(collections.defaultdict, cls)
        for cls in (int, float, list, set, dict)
    },
}


class Frame(msgspec.Struct, frozen=True, array_like=True):
    """A pandas or polars frame or series, as lists of cells by column name."""

    library: Literal["pandas", "polars"]
    is_series: bool
    columns: dict[Any, list[Any]]
    types: list[str] = []
    index: list[Any] | None = None
    """None for rows that are numbered from 0."""
    details: dict[str, Any] | None = None
    """Properties that the other fields do not imply, such as categories. None in format 1."""

    def __repr__(self) -> str:
        # A witness finds its pair by this text, so a plain frame has the same one in any format.
        return f"Frame{(*msgspec.structs.astuple(self)[:-1], self.details or {})}"


class Opaque(msgspec.Struct, frozen=True, array_like=True):
    """An object that has no form as plain data."""

    type_name: str


class Special(msgspec.Struct, frozen=True, array_like=True):
    """A value such as a date, as the tag and the arguments of its `TypeEntry`."""

    kind: str
    arguments: tuple[Any, ...]

    def __repr__(self) -> str:
        return f"{self.kind}({', '.join(map(repr, self.arguments))})"


class Keyed(dict[Any, Any]):
    """A mapping of another type than dict, which may treat a missing key differently."""

    def __init__(self, type_name: str, items: Any) -> None:
        super().__init__(items)
        self.type_name = type_name

    def __hash__(self) -> int:  # type: ignore[override]
        """Allow the serialized form of a frozendict as a key or a set member."""
        return hash(frozenset(self.items()))

    def __repr__(self) -> str:
        # A witness finds its pair by this text, so it must differ from that of an equal dict.
        return f"{self.type_name.rpartition('.')[2]}({super().__repr__()})"


class Float64(np.float64):
    """An `np.float64` in a dataset. Outside a dataset, one is saved as a Python float."""


def get_frame_library(value: Any) -> Literal["pandas", "polars"] | None:
    """Return the library whose frame or series `value` is, or None. Neither one is imported."""
    for name in ("pandas", "polars"):
        library = sys.modules.get(name)
        if library and isinstance(value, library.DataFrame | library.Series):
            return name
    return None


def serialize_dataset(value: Any) -> Any:
    """Return `value` as plain data. A part that cannot be restored exactly becomes `Opaque`."""
    cls = type(value)
    if cls in _SCALAR_TYPES:
        return value
    if isinstance(value, np.generic) and value.dtype.kind in "biufUS" and cls is not np.longdouble:
        if isinstance(value, str | bytes):
            return value.item()
        return Float64(value) if isinstance(value, float) else value
    if cls in _COLLECTION_TYPES:
        return cls(map(serialize_dataset, value))
    if cls is np.ndarray and value.dtype.kind in "biufUO" and value.dtype != np.longdouble:
        return _map_array(serialize_dataset, value)
    if entry := find_entry(value):
        if (arguments := entry.encode(value)) is not None:
            is_bare = type(arguments) not in (tuple, list)
            return Special(entry.tag, serialize_dataset((arguments,) if is_bare else (*arguments,)))
    elif isinstance(value, Mapping):
        items = {serialize_dataset(key): serialize_dataset(item) for key, item in value.items()}
        factory = getattr(getattr(value, "default_factory", None), "__name__", None)
        type_name = f"{cls.__module__}.{cls.__name__}" + (f"({factory})" if factory else "")
        return items if cls is dict else Keyed(type_name, items)
    elif library := get_frame_library(value):
        return _serialize_pandas(value) if library == "pandas" else _serialize_polars(value)
    return Opaque(cls.__name__)


def deserialize_dataset(value: Any) -> Any:
    """Invert `serialize_dataset`, or raise UsageError if the result would not be exact."""
    cls = type(value)
    if cls is Opaque or (cls is Keyed and value.type_name not in _MAPPING_CONSTRUCTORS):
        raise _make_replay_error(f"a {value.type_name!r} object")
    if cls is Special:
        return _build_exactly(value, _build_special, f"a {value.kind!r} value")
    if cls is Frame:
        if value.details is None:
            check_format_1_frame(value.types, value.index)
        build = _build_pandas if value.library == "pandas" else _build_polars
        type_names = ", ".join(dict.fromkeys(value.types))
        return _build_exactly(value, build, f"a {value.library} frame with the types {type_names}")
    if isinstance(value, dict):
        items = {deserialize_dataset(key): deserialize_dataset(item) for key, item in value.items()}
        return _MAPPING_CONSTRUCTORS[value.type_name](items) if isinstance(value, Keyed) else items
    if cls is Float64:
        return np.float64(float(value))
    if cls is np.ndarray:
        return _map_array(deserialize_dataset, value)
    return cls(map(deserialize_dataset, value)) if cls in _COLLECTION_TYPES else value


def _make_replay_error(description: str) -> UsageError:
    return UsageError(
        f"The witness held {description}, which cannot be saved or replayed exactly. "
        "Give Pairs plain data, and build the object inside the mechanism."
    )


def _map_array(function: Callable[[Any], Any], array: Any) -> Any:
    if array.dtype != object:
        return array.copy()
    return np.fromiter(map(function, array.flat), object, array.size).reshape(array.shape)


def _build_exactly(saved: Any, build: Callable[[Any], Any], description: str) -> Any:
    """Return `build(saved)` if it serializes to `saved`, which also detects a changed library."""
    try:
        value = build(saved)
    except UsageError:
        raise
    except ImportError as error:
        message = f"The witness held {description}. Install {error.name} to replay it."
        raise UsageError(message) from None
    except Exception:
        raise _make_replay_error(description) from None
    if repr(serialize_dataset(value)) != repr(saved):
        raise _make_replay_error(description)
    return value


def _build_special(saved: Special) -> Any:
    return build_value(saved.kind, deserialize_dataset(saved.arguments))


def _serialize_pandas(frame: Any) -> Frame:
    is_series = frame.ndim == 1
    named_columns = [(frame.name, frame)] if is_series else list(frame.items())
    names = [serialize_dataset(name) for name, _ in named_columns]
    keys = names if len(set(names)) == len(names) else [*zip(names, range(len(names)), strict=True)]
    cells = {
        key: serialize_dataset(column.to_list())
        for key, (_, column) in zip(keys, named_columns, strict=True)
    }
    types = [str(column.dtype) for _, column in named_columns]
    index = serialize_dataset(frame.index.to_list())
    index = None if index == [*range(len(frame))] else index
    details: dict[str, Any] = {}
    if (dtypes := [_serialize_column_type(column) for _, column in named_columns]) != types:
        details["dtypes"] = dtypes
    axes = [("index", index, len(frame) if named_columns else 0), ("columns", keys, 0)][
        : frame.ndim
    ]
    for (name, labels, length), axis in zip(axes, frame.axes, strict=True):
        descriptor = _serialize_axis(axis)
        is_plain = all(type(label) in _SCALAR_TYPES for label in labels or ())
        if not is_plain or descriptor != _serialize_axis(_build_default_axis(labels, length)):
            details[name] = descriptor
    if frame.attrs:
        details["attrs"] = serialize_dataset(frame.attrs)
    if not frame.flags.allows_duplicate_labels or not type(frame).__module__.startswith("pandas"):
        details["class"] = type(frame).__name__  # Never rebuilt, so a replay is refused.
    return Frame("pandas", is_series, cells, types, index, details)


def _build_pandas(saved: Frame) -> Any:
    details = saved.details or {}
    dtypes = details.get("dtypes", saved.types)
    columns = [
        _build_column(pd.Series, cells, dtype)
        for cells, dtype in zip(saved.columns.values(), dtypes, strict=True)
    ]
    names = deserialize_dataset([*saved.columns])
    if "index" in details:
        index = _build_axis(details["index"])
    else:
        index = _build_default_axis(saved.index, len(columns[0]) if columns else 0)
    if saved.is_series:
        frame = columns[0]
        frame.name = names[0]
    else:
        frame = pd.DataFrame(dict(enumerate(columns)), pd.RangeIndex(len(index)))
        descriptor = details.get("columns")
        frame.columns = _build_axis(descriptor) if descriptor else _build_default_axis(names, 0)
    frame.index, frame.attrs = index, deserialize_dataset(details.get("attrs", {}))
    return frame


def _build_column(constructor: Callable[..., Any], cells: list[Any], descriptor: Any) -> Any:
    """Build a series or an index from `cells` and the result of `_serialize_column_type`."""
    if isinstance(descriptor, Special):
        return constructor(pd.arrays.ArrowExtensionArray(deserialize_dataset(descriptor)))
    objects = np.fromiter(deserialize_dataset(cells), object, len(cells))
    return constructor(objects, dtype=object).astype(_build_dtype(descriptor))


def _serialize_column_type(column: Any) -> Any:
    """Return the serialized dtype, or the Arrow array if dtype and cells do not rebuild it."""
    descriptor = _serialize_dtype(column.dtype)
    if not isinstance(column.dtype, pd.ArrowDtype):
        return descriptor
    array = column.array.__arrow_array__()
    # Arrow raises errors of many classes for values that it cannot convert.
    with contextlib.suppress(Exception):
        series = _build_column(pd.Series, serialize_dataset(column.to_list()), descriptor)
        if series.array.__arrow_array__().equals(array):
            return descriptor
    return serialize_dataset(array)


def _build_default_axis(labels: list[Any] | None, length: int) -> Any:
    """Return the axis that pandas infers from `labels`, or a range of `length` if it is None."""
    return pd.RangeIndex(length) if labels is None else pd.Index(deserialize_dataset(labels))


def _serialize_axis(axis: Any) -> list[Any]:
    if isinstance(axis, pd.RangeIndex):
        return ["range", serialize_dataset(axis.name), axis.start, axis.stop, axis.step]
    if isinstance(axis, pd.MultiIndex):
        codes = [level_codes.tolist() for level_codes in axis.codes]
        return ["levels", [*map(_serialize_axis, axis.levels)], codes]
    frequency = axis.freqstr if axis.dtype.kind in "mM" and hasattr(axis, "freqstr") else None
    name, labels = serialize_dataset([axis.name, axis.to_list()])
    return ["labels", name, labels, _serialize_column_type(axis), frequency]


def _build_axis(descriptor: list[Any]) -> Any:
    match descriptor:
        case ["range", name, *range_arguments]:
            return pd.RangeIndex(*range_arguments, name=deserialize_dataset(name))
        case ["levels", level_descriptors, codes]:
            levels = [*map(_build_axis, level_descriptors)]
            return pd.MultiIndex(levels, codes, names=[level.name for level in levels])
    _, name, labels, dtype, frequency = descriptor
    name = deserialize_dataset(name)
    constructor = functools.partial(pd.Index, name=name, tupleize_cols=False)
    axis = _build_column(constructor, labels, dtype)
    return type(axis)(axis, freq=frequency) if frequency else axis


def _serialize_dtype(dtype: Any) -> Any:
    """Return the categories of `dtype`, a name that parses to `dtype`, or else `Opaque`."""
    if isinstance(dtype, pd.CategoricalDtype):
        return [_serialize_axis(dtype.categories), bool(dtype.ordered)]
    name = str(dtype)
    if isinstance(dtype, pd.StringDtype) and _build_dtype(name) != dtype:
        name = f"{name}[{dtype.storage}]"
    try:
        return name if _build_dtype(name) == dtype else Opaque(name)
    except TypeError, ValueError, NotImplementedError:
        return Opaque(name)


def _build_dtype(descriptor: Any) -> Any:
    if isinstance(descriptor, list):
        return pd.CategoricalDtype(_build_axis(descriptor[0]), descriptor[1])
    if descriptor in ("str[python]", "str[pyarrow]"):
        return pd.StringDtype(descriptor[4:-1], np.nan)
    return pd.api.types.pandas_dtype(deserialize_dataset(descriptor))


def _serialize_polars(frame: Any) -> Frame:
    is_series = len(frame.shape) == 1
    columns = [frame] if is_series else frame.get_columns()
    cells = {column.name: serialize_dataset(column.to_list()) for column in columns}
    types = [str(column.dtype) for column in columns]
    # Python's time types have microsecond precision, so nanoseconds are saved as integers.
    details = {
        column.name: serialize_dataset(column.to_physical().to_list())
        for column, name in zip(columns, types, strict=True)
        if len(column) and re.search(r"time_unit='ns'|\bTime\b(?!')", name)
    }
    for column, type_name in zip(columns, types, strict=True):
        if not _is_polars_column_restorable(column, cells[column.name], type_name, details):
            details[column.name] = column.to_frame().rechunk().write_ipc(None).getvalue()
    return Frame("polars", is_series, cells, types, None, details)


def _is_polars_column_restorable(
    column: Any, cells: list[Any], type_name: str, details: dict[str, Any]
) -> bool:
    """Return whether `column` needs no copy in Arrow's IPC format, which holds all but objects."""
    if column.dtype.is_numeric() or "Object" in type_name:
        return True
    # Polars raises errors of many classes for values that it cannot convert.
    with contextlib.suppress(Exception):
        restored = _build_polars_column(column.name, cells, type_name, details.get(column.name))
        return bool(restored.dtype == column.dtype and restored.equals(column))
    return False


def _build_polars(saved: Frame) -> Any:
    columns = [
        _build_polars_column(name, cells, type_name, (saved.details or {}).get(name))
        for (name, cells), type_name in zip(saved.columns.items(), saved.types, strict=True)
    ]
    return columns[0] if saved.is_series else polars.DataFrame(columns)


def _build_polars_column(name: str, cells: list[Any], type_name: str, detail: Any) -> Any:
    """`detail` is None, the physical cells, or the column in Arrow's IPC format."""
    if isinstance(detail, bytes):
        return polars.read_ipc(detail).to_series()
    dtype = _build_polars_dtype(ast.parse(type_name, mode="eval").body)
    if detail is None:
        return polars.Series(name, deserialize_dataset(cells), dtype)
    return polars.Series(name, deserialize_dataset(detail)).cast(dtype)


def _build_polars_dtype(node: Any) -> Any:
    """Evaluate the parsed repr of a dtype. Only polars dtypes are looked up and called."""
    match node:
        case ast.Name(name) if issubclass(dtype := getattr(polars, name), polars.DataType):
            return dtype
        case ast.Call(ast.Name() as name, arguments, keywords):
            options = {str(keyword.arg): _build_polars_dtype(keyword.value) for keyword in keywords}
            return _build_polars_dtype(name)(*map(_build_polars_dtype, arguments), **options)
        case ast.Dict(keys, values):
            return dict(
                zip(map(_build_polars_dtype, keys), map(_build_polars_dtype, values), strict=True)
            )
    return ast.literal_eval(node)
