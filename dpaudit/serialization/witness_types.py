"""The types that a witness dataset stores as `Special`: `EXACT_TYPES`, and those with a text form.

An entry's `encode` returns None for a value that cannot be restored exactly.
"""

import datetime
import math
import zoneinfo
from typing import Any

import numpy as np

from dpaudit import limits
from dpaudit.base.introspection import get_package_name
from dpaudit.serialization import type_table
from dpaudit.serialization.codec import Codec, TypeEntry
from dpaudit.serialization.type_table import DATETIME, EXACT_TYPES, SENTINEL, TIME, pd


def find_entry(value: Any) -> TypeEntry | None:
    """Return the entry for `value`, or None if it has none or belongs to a user's subclass."""
    cls: type = type(value)
    entries = _CODEC.find_entries(cls)
    is_exact = entries and entries[0].type.startswith(f"{get_package_name(cls)}.")
    return entries[0] if is_exact else None


def build_value(tag: str, arguments: tuple[Any, ...]) -> Any:
    if tag.startswith("pyarrow."):
        # Arrow does not check the offsets in an edited file when it reads an element.
        type_table.read_arrow_table(*arguments).validate(full=True)
    return _CODEC.decoders[f"${tag}"](*arguments)


def _encode_array(value: Any) -> tuple[Any, ...] | None:
    """Return the dtype, shape and elements. Raw bytes would include uninitialized padding."""
    if isinstance(value, np.ndarray) and type(value) is not np.ndarray:
        return None
    array = np.asarray(value)
    flat, dtype = array.ravel(), array.dtype
    if options := type_table.get_string_options(dtype):
        return options, array.shape, tuple(flat.tolist())
    elements: list[Any]
    if dtype.names is not None:
        elements = [_encode_array(flat[name]) for name in dtype.names]
    elif dtype.kind == "c":
        elements = [_encode_array(flat.real), _encode_array(flat.imag)]
    elif dtype.kind == "M":
        elements = np.datetime_as_string(flat.astype(dtype.newbyteorder("="))).tolist()
    elif dtype.kind == "m":
        elements = flat.astype(np.int64).tolist()
    elif dtype.char == "g":
        elements = [np.format_float_scientific(number) for number in flat]
    else:
        elements = flat.tolist()
    return _encode_dtype(dtype), array.shape, (*elements,)


def _encode_dtype(dtype: np.dtype[Any]) -> Any:
    """Return a type string, a (base, shape) pair or a structure's layout, which are hashable."""
    if dtype.subdtype is not None:
        return _encode_dtype(dtype.base), dtype.shape
    if dtype.names is None:
        return dtype.str
    fields: Any = dtype.fields
    formats = tuple(_encode_dtype(fields[name][0]) for name in dtype.names)
    offsets = tuple(fields[name][1] for name in dtype.names)
    return dtype.names, formats, offsets, dtype.itemsize, dtype.isalignedstruct


def _decode_dtype(descriptor: Any) -> Any:
    match descriptor:
        case (base, shape):
            return np.dtype((_decode_dtype(base), shape))
        case (names, formats, offsets, itemsize, is_aligned):
            layout: Any = {"names": names, "offsets": offsets, "itemsize": itemsize}
            return np.dtype(layout | {"formats": [*map(_decode_dtype, formats)]}, align=is_aligned)
    return np.dtype(str(descriptor))


def _decode_array(descriptor: Any, shape: tuple[int, ...], elements: tuple[Any, ...]) -> Any:
    if isinstance(descriptor, dict):
        return np.array(elements, np.dtypes.StringDType(**descriptor)).reshape(shape)
    dtype = _decode_dtype(descriptor)
    if max(dtype.itemsize, 1) * math.prod(shape) > 4 * limits.MAX_RESULT_BYTES:
        raise ValueError(f"shape={shape} with itemsize={dtype.itemsize} exceeds the size limit")
    flat = np.zeros(math.prod(shape), dtype)
    if dtype.names is not None:
        for name, field in zip(dtype.names, elements, strict=True):
            flat[name] = _decode_array(*field)
    elif dtype.kind == "c":
        flat.real, flat.imag = (_decode_array(*part) for part in elements)
    elif dtype.kind == "O":
        flat[:] = np.fromiter(elements, object)
    else:
        flat[:] = np.array(elements, np.int64 if dtype.kind == "m" else dtype)
    return flat.reshape(shape)


def _encode_sentinel(value: Any) -> tuple[str, str] | None:
    """A sentinel is compared by identity, so it is saved only if its module holds it by name."""
    arguments = value.__module__, value.__name__
    return arguments if type_table.find_global(*arguments) is value else None


def _encode_datetime(value: Any) -> tuple[str, ...] | None:
    """Return the time with its offset, and then the name of its zone if it has one."""
    if value.tzinfo is None or isinstance(value.tzinfo, datetime.timezone):
        return (value.isoformat(),)
    zone_name = type_table.get_zone_name(value)
    return (value.isoformat(), zone_name) if zone_name else None


def _decode_datetime(text: str, zone_name: str | None = None) -> datetime.datetime:
    value = datetime.datetime.fromisoformat(text)
    return value.astimezone(zoneinfo.ZoneInfo(zone_name)) if zone_name else value


def _encode_timestamp(timestamp: Any) -> tuple[str, ...] | None:
    return (arguments := _encode_datetime(timestamp)) and (timestamp.unit, *arguments)


def _decode_timestamp(unit: str, text: str, zone_name: str | None = None) -> Any:
    timestamp = pd.Timestamp(text).as_unit(unit)
    return timestamp.tz_convert(zone_name) if zone_name else timestamp


_TEXT_TYPES = [
    DATETIME._replace(encode=_encode_datetime, decode=_decode_datetime),
    TIME._replace(encode=lambda time: None if time.tzinfo else time.isoformat()),
    SENTINEL._replace(encode=_encode_sentinel),
    TypeEntry("numpy.ndarray", _encode_array, _decode_array),
    TypeEntry("numpy.generic", _encode_array, lambda *arguments: _decode_array(*arguments)[()]),
    TypeEntry("pandas.Timestamp", _encode_timestamp, _decode_timestamp, "Timestamp"),
    TypeEntry(
        "pandas.Period",
        lambda period: (str(period), period.freqstr),
        lambda *parts: pd.Period(*parts),
        "Period",
    ),
    TypeEntry("pandas.Index", lambda index: pd.Series(0, index), lambda series: series.index),
    TypeEntry(
        "pandas.ExtensionArray",
        lambda array: pd.Series(array),
        lambda series: series.array,
        "pandas.array",
    ),
]
_CODEC = Codec([*EXACT_TYPES, *_TEXT_TYPES])
