"""Selects the state that an object stores beyond its public data, which it also releases."""

import datetime
import enum
import functools
import inspect
import re
import sys
import time
import uuid
from typing import Any

import numpy as np

from dpaudit.base import introspection
from dpaudit.base.introspection import get_package_name, is_function
from dpaudit.outputs.snapshot.frames import get_column_schema
from dpaudit.outputs.snapshot.plain import NUMBER_TYPES, SCALAR_TYPES

# The attributes of their containers are caches and layouts. `get_library_extras` reads the rest.
_CONTAINER_PACKAGES = sys.stdlib_module_names | {"numpy", "pandas", "polars", "pyarrow", "scipy"}
_BOOKKEEPING_PATTERN = re.compile(
    r"(?:^|_)(?:id|uu?id|[pt]id|serial|seq|counter|calls|time|timestamp|ts|t0|clock|created"
    r"|started|finished|elapsed|duration|seconds)(?:_|$)|_at$"
)
_ACCOUNTANT_PATTERN = re.compile(r"accountant|ledger|odometer", re.IGNORECASE)
_SECONDS_PER_DAY = 86_400
_BOOKKEEPING = "an id, a counter or a time"
FUNCTION_CODE = "the code of a function"


def get_full_state(owner: Any, has_public_data: bool) -> tuple[dict[str, Any], str | None]:
    """Return all that an object or function stores, and a description of any inaccessible part."""
    cls = type(owner)
    if hasattr(cls, "__dataclass_fields__"):
        return introspection.get_stored_attributes(owner), None
    if is_function(owner):
        return introspection.get_captured_values(owner), FUNCTION_CODE
    if has_public_data and get_package_name(cls) == "pandas":
        return {}, None
    attributes = introspection.get_stored_attributes(owner)
    try:
        return introspection.get_pickled_state(owner) | attributes, None
    except Exception:
        return attributes, f"the inner state of a {cls.__name__}"


def get_extra_attributes(value: Any) -> dict[str, Any]:
    """Return the attributes of a `value` that is read as a number, text, container or frame."""
    package = get_package_name(type(value))
    if package not in _CONTAINER_PACKAGES and not isinstance(value, enum.Enum):
        return introspection.get_stored_attributes(value)
    return (
        {"attrs": attrs} if package == "pandas" and (attrs := getattr(value, "attrs", None)) else {}
    )


def get_library_extras(value: Any) -> dict[str, Any]:
    """Return the metadata of a library's object, such as a dtype or a time zone, by path step."""
    package = get_package_name(type(value))
    if isinstance(value, datetime.datetime):
        return {} if value.tzinfo is None else {".utcoffset()": value.utcoffset()}
    if package == "pandas" and hasattr(value, "ordinal"):
        return {".ordinal": value.ordinal}
    if package == "pyarrow" and hasattr(value, "as_py"):
        return {".type": str(value.type), "['is_valid']": value.is_valid}
    if package in ("pandas", "pyarrow") and hasattr(value, "tolist"):
        return get_column_schema(value)
    if package == "scipy" and hasattr(value, "nnz"):
        return {".nnz": value.nnz}
    if package != "numpy" or not isinstance(value, np.ndarray | np.void):
        return {}
    extras: dict[str, Any] = {} if value.dtype.kind in "biufO" else {".dtype": str(value.dtype)}
    return extras | {".data": value.data} if np.ma.isMA(value) and value.ndim else extras


def describe_machinery(value: Any) -> str | None:
    category = introspection.classify_machinery(value)
    return category and ("a random generator" if category == "generator" else f"a {category}")


def get_skip_reason(name: Any, item: Any, owner: Any = None) -> str | None:
    """Describe `item` if it depends on the process and its other calls, and not on the data."""
    name, cls = name if type(name) is str else "", type(item)
    if cls in SCALAR_TYPES or isinstance(item, datetime.date | datetime.timedelta | uuid.UUID):
        is_counter = item is not None and _is_bookkeeping_name(name)
        is_id = (cls is int and item == id(owner)) or isinstance(item, uuid.UUID)
        return _BOOKKEEPING if is_counter or is_id or _is_current_time(item) else None
    if cls.__name__ == "count" and get_package_name(cls) == "itertools":
        return _BOOKKEEPING
    if _ACCOUNTANT_PATTERN.search(name + cls.__name__):
        return "a privacy accountant"
    return "shared between calls" if owner is not None and _is_shared(item, owner) else None


@functools.lru_cache(1024)
def _is_bookkeeping_name(name: str) -> bool:
    return bool(_BOOKKEEPING_PATTERN.search(name))


def _is_current_time(item: Any) -> bool:
    """Return whether `item` is a datetime or a Unix time, in any unit, within a day of now."""
    if isinstance(item, datetime.datetime) and item.year > 2000:
        item = item.timestamp()
    if type(item) not in NUMBER_TYPES or not 1e9 < item < 1e19:
        return False
    return any(abs(item / unit - time.time()) < _SECONDS_PER_DAY for unit in (1, 1e3, 1e6, 1e9))


def _is_shared(item: Any, owner: Any) -> bool:
    """Return whether `item` is mutable and is also held by the class or module of `owner`."""
    if isinstance(item, tuple | frozenset | type | enum.Enum) or is_function(item):
        return False
    module = sys.modules.get(type(owner).__module__)
    namespace = owner.__globals__ if inspect.isfunction(owner) else getattr(module, "__dict__", {})
    return any(id(item) in map(id, [*scope.values()]) for scope in (namespace, vars(type(owner))))
