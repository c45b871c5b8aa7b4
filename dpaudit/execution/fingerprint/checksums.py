"""Checksums of Python values that are the same in every process.

Logs store them for datasets, relations and claims, so a change to any checksum makes old logs
unusable. Only `Format1Hasher`, at the end of the file, is specific to logs of format 1.
"""

import dis
import functools
import hashlib
import io
import logging
import os
import random
import string.templatelib  # noqa: F401
import sys
import threading
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from dpaudit.base import introspection
from dpaudit.base.text import remove_addresses
from dpaudit.execution.fingerprint.sources import is_user_module, is_user_namespace

SCALAR_TYPES = frozenset({type(None), bool, int, float, complex, str, bytes, type(...)})
STATEFUL_TYPES = (
    *(io.IOBase, logging.Logger, threading.Thread, os._Environ, random.Random),
    *(np.random.RandomState, np.random.Generator, np.random.BitGenerator, np.random.SeedSequence),
)
"""Only the type of such an object is hashed."""
GENERATED_MEMBERS = frozenset(
    {"__dict__", "__weakref__", "__module__", "__doc__", "__firstlineno__", "_abc_impl"}
    | {"__slotnames__", "__annotations__", "__dataclass_fields__", "__dataclass_params__"}
)
_MAX_DEPTH = 80
# Logs of every format hash these strings as the modules of dpaudit's public classes. They must not
# change when a module is renamed.
_HASHED_MODULE_NAMES = {
    class_name: f"dpaudit.{module_name}"
    for module_name, class_names in {
        "claims.epsilon_delta": "PureDP ApproxDP",
        "claims.gaussian": "GaussianDP",
        "claims.renyi": "RenyiDP ZCDP",
        "records.categories": "Categories",
        "records.dates": "Dates",
        "records.nullable": "Nullable",
        "records.numbers": "Floats Integers",
        "records.rows": "Rows",
        "records.strings": "Strings",
    }.items()
    for class_name in class_names.split()
}


def compute_checksum(value: Any) -> str:
    return _Hasher().hash_value(value)


def compute_data_checksum(value: Any) -> str:
    """Return a checksum that covers every object in `value`, and no global or class member.

    `compute_checksum` omits the attributes of an object that a method also reaches as a global.
    """
    return _DataHasher().hash_value(value)


def hash_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]


def walk_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from walk_code(constant)


def get_wrapped_value(value: Any) -> Any:
    """Return the `__wrapped__` of a library's wrapper object, which identifies it, or else None."""
    module_name = type(value).__module__
    is_user_class = module_name == "__main__" or is_user_module(sys.modules.get(module_name))
    return None if is_user_class else getattr(value, "__wrapped__", None)


def describe_unpicklable(value: Any) -> str | None:
    """Return the repr of `value` without addresses, or None for a type of the standard library."""
    is_standard = introspection.get_package_name(type(value)) in sys.stdlib_module_names
    return None if is_standard else remove_addresses(repr(value))


class _Hasher:
    """Hashes a function by its code and variables, and an object by its pickled state.

    A part is a global, a member of a user class, or an attribute of another part. It has a label,
    and its checksum is not included in its parent's. Parts are visited even if their checksums are
    discarded, since the first visit to a value fixes its checksum.
    """

    def __init__(self) -> None:
        self._visited: dict[int, tuple[Any, str]] = {}
        self._visited_globals: set[tuple[int, str]] = set()
        self._depth = 0

    def add_part(self, label: str, value: Any) -> None:
        self.hash_value(value, label)

    def hash_value(self, value: Any, label: str | None = None) -> str:
        """Return the checksum of `value`. With a `label`, its attributes are separate parts."""
        if type(value) in SCALAR_TYPES:
            return hash_text(hex(value) if type(value) is int else repr(value))
        if id(value) not in self._visited:
            self._visited[id(value)] = value, "itself"
            self._depth += 1
            content = None if self._depth > _MAX_DEPTH else self._hash_content(value, label)
            self._depth -= 1
            self._visited[id(value)] = value, hash_text(repr([type(value).__qualname__, content]))
        return self._visited[id(value)][1]

    def _hash_content(self, value: Any, label: str | None) -> Any:
        cls = type(value)
        if cls in (list, tuple):
            return [self.hash_value(item) for item in value]
        if cls is dict:
            return [self.hash_value(item) for pair in value.items() for item in pair]
        if cls in (set, frozenset):
            return sorted(map(self.hash_value, value))
        if cls is np.ndarray and not value.dtype.hasobject:
            return str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()
        if cls is CodeType:
            constants = self.hash_value(value.co_consts)
            return value.co_code, value.co_names, value.co_varnames, constants
        if cls is FunctionType:
            return self._hash_function(value, label)
        if cls is MethodType:
            return self.hash_value(value.__func__, label), self.hash_value(value.__self__, label)
        if cls is functools.partial:
            arguments = introspection.get_partial_arguments(value)
            return self.hash_value(value.func, label), self._hash_attributes(arguments, label)
        if isinstance(value, ModuleType):
            return value.__name__
        if isinstance(value, type):
            return self._hash_class(value)
        if isinstance(value, property | functools.cached_property):
            return self.hash_value(value.fget if isinstance(value, property) else value.func)
        if isinstance(value, STATEFUL_TYPES):
            return None
        return self.hash_value(cls), self._hash_object(value, label)

    def _hash_function(self, function: FunctionType, label: str | None) -> Any:
        code, namespace = function.__code__, function.__globals__
        variables = {"defaults": (function.__defaults__, function.__kwdefaults__), **vars(function)}
        variables |= dict.fromkeys(code.co_freevars) | introspection.get_closure_variables(function)
        if not is_user_namespace(namespace):
            attributes = self._hash_attributes(variables, label)
            return function.__module__, function.__qualname__, attributes
        instructions = [op for nested in walk_code(code) for op in dis.get_instructions(nested)]
        used_names = {op.argval for op in instructions if op.opcode in dis.hasname}
        for name in sorted({op.argval for op in instructions if op.opname == "LOAD_GLOBAL"}):
            self._visit_global(namespace, name, used_names)
        return self.hash_value(code), self._hash_attributes(variables, label)

    def _visit_global(self, namespace: dict[str, Any], name: str, used_names: set[str]) -> None:
        """Add the global `name` as a part, and if it is a user module, its `used_names` too."""
        if name not in namespace:
            return
        value = namespace[name]
        if (id(namespace), name) not in self._visited_globals:
            self._visited_globals.add((id(namespace), name))
            self.add_part(f"`{name}`", value)
        if isinstance(value, ModuleType) and is_user_module(value):
            for attribute in sorted(used_names - {name}):
                self._visit_global(vars(value), attribute, used_names - {name})

    def _hash_class(self, cls: type) -> Any:
        # A class whose module is not loaded counts as user code. A t-string does not load the
        # module of its class, so this file imports `string.templatelib`.
        module = sys.modules.get(cls.__module__)
        if module is not None and not is_user_namespace(vars(module)):
            if cls.__module__.startswith("dpaudit."):
                return _HASHED_MODULE_NAMES.get(cls.__qualname__, "dpaudit"), cls.__qualname__
            return cls.__module__, cls.__qualname__
        members = {name: item for name, item in vars(cls).items() if name not in GENERATED_MEMBERS}
        return self.hash_value(cls.__bases__), self._hash_attributes(members, f"`{cls.__name__}`")

    def _hash_object(self, value: Any, label: str | None) -> Any:
        contents: tuple[Any, list[Any], list[Any]]
        try:
            if (wrapped := get_wrapped_value(value)) is not None:
                return self.hash_value(wrapped, label)
            if isinstance(reduction := introspection.reduce_object(value), str):
                return reduction, self.hash_value(getattr(value, "__self__", None))
            state = reduction.state
            contents = reduction.arguments, list(reduction.list_items), list(reduction.dict_items)
        except Exception:
            state, text = getattr(value, "__dict__", None), describe_unpicklable(value)
            contents = (), [], [] if text is None else [text]
        if introspection.is_attribute_dict(state):
            return self.hash_value(contents), self._hash_attributes(state, label)
        return self.hash_value(contents), self.hash_value(state)

    def _hash_attributes(self, attributes: dict[Any, Any], label: str | None) -> Any:
        if label is None:
            return [(name, self.hash_value(value)) for name, value in attributes.items()]
        for name, value in attributes.items():
            self.add_part(f"`{name}` of {label}", value)
        return None


class _DataHasher(_Hasher):
    def add_part(self, label: str, value: Any) -> None:
        pass


class Format1Hasher(_Hasher):
    """Records the checksum of each part by label, as a log of format 1 does for the mechanism."""

    def __init__(self) -> None:
        super().__init__()
        self.parts: dict[str, str] = {}

    def add_part(self, label: str, value: Any) -> None:
        while label in self.parts:
            label += "′"
        self.parts[label] = ""  # Reserve the label before nested parts are added.
        self.parts[label] = self.hash_value(value, label)
