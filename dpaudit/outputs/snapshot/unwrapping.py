"""Converts an object of any type one step towards plain data."""

import datetime
import enum
import inspect
import itertools
import math
import numbers
import pathlib
import uuid
from collections.abc import ItemsView, Iterable, KeysView, Mapping, Sequence, Set
from typing import Any, NamedTuple

import numpy as np

from dpaudit import limits
from dpaudit.base import introspection
from dpaudit.outputs.snapshot.cells import convert_arrow_scalar, has_nanosecond_times, list_cells
from dpaudit.outputs.snapshot.plain import (
    SCALAR_TYPES,
    make_size_error,
    make_unreadable_error,
    wrap_read_error,
)

_READ_ATTRIBUTES, _READ_ITEMS = object(), object()


class Attributes(NamedTuple):
    """The public attributes of `owner`."""

    owner: Any
    items: dict[str, Any]
    is_estimator: bool = False
    """An estimator holds losses, kernels and callbacks, which may have no public data."""


def unwrap_value(value: Any, is_private: bool) -> Any:
    """Return simpler data, `Attributes`, or an iterator over the items of `value`.

    If `is_private`, no property or query is evaluated, and no iterator is consumed.
    """
    cls: type = type(value)
    if cls.__name__ == "LazyFrame":
        if is_private:
            raise make_unreadable_error(value)
        # The query is part of the mechanism, so its exceptions are outputs.
        return value.collect()
    try:
        result = _READ_ATTRIBUTES if introspection.is_record_type(cls) else _convert_by_type(value)
        if result is _READ_ITEMS and (not is_private or isinstance(value, Sequence)):
            return iter(value)
        if result is _READ_ITEMS or result is _READ_ATTRIBUTES:
            return Attributes(value, {}) if is_private else _read_attributes(value)
        return result
    except Exception as error:
        raise wrap_read_error(value, error) from None


def _convert_by_type(value: Any) -> Any:
    match value:
        case enum.Enum():
            return f"{type(value).__name__}.{value.name or value.value}"
        case np.ndarray() | np.generic():
            _check_array_size(value)
            if value.dtype.kind == "f" and not value.ndim and not np.ma.is_masked(value):
                return float(value)
            if isinstance(value, np.clongdouble):
                return [value.real, value.imag]
            is_numeric = value.ndim and value.dtype.kind in "biuf" and not np.ma.isMA(value)
            return np.asarray(value) if is_numeric else value.tolist()
        case str():
            return str.__str__(value)
        case bytes() | bytearray() | memoryview():
            return bytes(value)
        case tuple() if hasattr(value, "_asdict"):
            return dict(value._asdict())
        case Mapping() if type(value).__name__ == "MapScalar":
            # Arrow's `items` fails, since it iterates over pairs and not over keys.
            return dict(convert_arrow_scalar(value) or ())
        case Mapping():
            return dict(_list_within_limit(value.items()))
        case ItemsView():
            return dict(_list_within_limit(value))
        case KeysView():
            return dict.fromkeys(_list_within_limit(value))
        case Set():
            return set(_list_within_limit(value))
        case numbers.Integral():
            return int(value)
        case complex():
            return [value.real, value.imag]
        case numbers.Number():
            return float(value)  # type: ignore[arg-type]
        case BaseException():
            return [type(value).__name__, list(value.args)]
        case pathlib.PurePath() | uuid.UUID() | datetime.time() | np.dtype():
            return str(value)
    return _convert_by_protocol(value)


def _convert_by_protocol(value: Any) -> Any:
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if (label := _get_label(value)) is not None:
        return label
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, datetime.date):
        text = value.isoformat()  # The year of a pandas.Timestamp may have a sign or more digits.
        seconds = np.datetime64(text[: text.index("-", 1) + len("-01-01T00:00:00")], "s")
        return float(seconds.astype(float)) + getattr(value, "microsecond", 0) / 1e6
    if inspect.isawaitable(value) or _is_unreadable_machinery(value):
        raise make_unreadable_error(value)
    if introspection.is_function(value):
        return Attributes(value, {})
    if hasattr(value, "as_py"):
        return convert_arrow_scalar(value) if hasattr(value, "is_valid") else value.as_py()
    if hasattr(value, "toarray"):
        _check_array_size(value)
        return value.toarray()
    if hasattr(value, "__array__"):
        _check_array_size(value)
        if has_nanosecond_times(value):
            return list_cells(value)
        return value.tolist() if hasattr(value, "tolist") else np.asarray(value)
    return _READ_ITEMS if isinstance(value, Iterable) else _READ_ATTRIBUTES


def _get_label(value: Any) -> str | None:
    """Return the text that identifies a sentinel, a pandas period or a pandas date offset.

    Their attributes hold no further data, and an offset's `base` is a new offset at every depth.
    """
    cls = type(value)
    if cls.__module__ == "builtins" and cls.__name__ == "sentinel":
        return f"sentinel.{value.__name__}"
    if introspection.get_package_name(cls) != "pandas":
        return None
    if hasattr(cls, "ordinal"):
        return f"{value} ({value.freqstr})"
    return repr(value) if hasattr(cls, "rule_code") else None


def _read_attributes(owner: Any) -> Attributes:
    is_estimator = hasattr(owner, "get_params")
    # diffprivlib's accountant logs every fit so far, so it belongs to no single output.
    attributes = introspection.get_public_attributes(owner, ["accountant"] if is_estimator else ())
    items = {
        name: item
        for name, item in sorted(attributes.items())
        if type(item) in SCALAR_TYPES or not _is_unreadable_machinery(item)
    }
    return Attributes(owner, items, is_estimator)


def _is_unreadable_machinery(value: Any) -> bool:
    """A public seed sequence or bit generator is read by attribute, unlike other machinery."""
    is_machinery = introspection.classify_machinery(value) is not None
    return is_machinery and not isinstance(value, np.random.BitGenerator | np.random.SeedSequence)


def _check_array_size(array: Any) -> None:
    if math.prod(filter(None, getattr(array, "shape", ()))) > limits.MAX_OUTPUT_VALUES:
        raise make_size_error()


def _list_within_limit(iterable: Iterable[Any]) -> list[Any]:
    items = list(itertools.islice(iterable, limits.MAX_OUTPUT_VALUES + 1))
    if len(items) > limits.MAX_OUTPUT_VALUES:
        raise make_size_error()
    return items
