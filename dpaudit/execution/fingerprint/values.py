"""A checksum for each value that a mechanism can reach: its code, its variables and their items.

A container's checksum covers its type and its keys or length, and each item has a separate
checksum. So a counter that changes does not hide a parameter beside it.
"""

import contextlib
import contextvars
import copyreg
import dis
import functools
import gc
import hashlib
import itertools
import os
import random
import sys
import types
from collections import defaultdict, deque
from collections.abc import Iterable
from operator import itemgetter
from pathlib import PurePath
from typing import Any

import numpy as np

from dpaudit.base import introspection
from dpaudit.execution.fingerprint.checksums import (
    GENERATED_MEMBERS,
    SCALAR_TYPES,
    STATEFUL_TYPES,
    compute_checksum,
    describe_unpicklable,
    get_wrapped_value,
    hash_text,
    walk_code,
)
from dpaudit.execution.fingerprint.sources import (
    IMPORT_FUNCTIONS,
    is_user_module,
    is_user_namespace,
    resolve_import_name,
)
from dpaudit.execution.random_state import list_global_generators

# A longer container gets one checksum for all its items.
MAX_SEQUENCE_LENGTH, MAX_MAPPING_LENGTH = 64, 4_096
_MAX_DEPTH, _MAX_NAME_LENGTH = 160, 1_024
_LRU_CACHE_TYPE = type(functools.cache(len))

type _Child = tuple[str, Any, str | None]
"""The name of a child in its parent, its value, and its label if it differs from the parent's."""
type _Description = tuple[Any, list[_Child]]
type _Visited = dict[int, tuple[Any, str]]
"""Each visited value and its path, by id. The reference prevents the reuse of the id."""


class ValueSnapshot:
    """Walks `roots`, which maps labels to values, breadth first.

    A key of `checksums` is a label for messages, "#", and a hash of the path to the value. It
    holds no dictionary key, since that could be a record of a real dataset.
    """

    def __init__(self, roots: dict[str, Any]) -> None:
        self.checksums: dict[str, str] = {}
        self.module_names: set[str] = set()
        self.source_files: set[tuple[str, str]] = set()
        """The package and path of each file of user code."""
        self.strings: set[str] = set()
        """The string values and constants, any of which may name a file or a module."""
        self.keys_by_path: dict[str, list[str]] = defaultdict(list)
        """The keys of the values that are absolute paths."""
        self.generators: list[Any] = []
        self.cache_labels: set[str] = set()
        """The labels of the `functools` caches that hold a result."""
        self.has_opaque_value = False
        self._attribute_names: set[str] = set()
        self._modules: dict[str, types.ModuleType] = {}
        visited: _Visited = {}
        for label, value in roots.items():
            self._walk_value(value, label, label, visited)
        self._walk_modules(visited)

    def _walk_modules(self, visited: _Visited) -> None:
        """Walk the attributes that the code names, in each loaded user module that it may reach."""
        walked_paths: set[str] = set()
        while True:
            modules = self._modules | {
                name: module
                for name, module in list(sys.modules.items())
                if name in self.module_names or self.strings & {name, name.rpartition(".")[2]}
                if name != "__main__" and is_user_module(module)
            }
            names = self._attribute_names | self.strings
            attributes = {
                f"{module_name}.{name}": value
                for module_name, module in modules.items()
                for name, value in list(vars(module).items())
                if name in names and not name.startswith("__")
            }
            if not (paths := sorted(attributes.keys() - walked_paths)):
                return
            walked_paths.update(paths)
            for path in paths:
                # With a copy, no checksum depends on which other modules are loaded.
                self._walk_value(attributes[path], f"`{path}`", path, dict(visited))

    def _walk_value(self, root: Any, label: str, path: str, visited: _Visited) -> None:
        queue: deque[tuple[Any, str, str, str | None, int]] = deque([(root, label, path, None, 0)])
        while queue:
            value, label, path, container_key, depth = queue.popleft()
            value, path = _resolve_lazy_import(value), hash_text(path)
            children: list[_Child] = []
            if id(value) in visited:
                summary: Any = "alias", visited[id(value)][1]
            elif depth > _MAX_DEPTH:
                summary, self.has_opaque_value = None, True
            else:
                summary, children = self._describe_value(value, label)
                # Whether equal immutable values are one object differs between processes.
                if children and type(value) not in (tuple, frozenset):
                    visited[id(value)] = value, path
            key = container_key or f"{label}#{path}"
            previous = self.checksums[key] if container_key else ""
            self.checksums[key] = hash_text(repr([previous, type(value).__qualname__, summary]))
            if isinstance(value, str | PurePath) and os.path.isabs(value) and not container_key:
                self.keys_by_path[os.path.normpath(value)].append(key)
            is_sequence = type(value) in (list, tuple, set, frozenset)
            if len(children) > (MAX_SEQUENCE_LENGTH if is_sequence else MAX_MAPPING_LENGTH):
                container_key = key
            queue.extend(
                (child, child_label or label, f"{path}/{name}", container_key, depth + 1)
                for name, child, child_label in children
            )

    def _describe_value(self, value: Any, label: str) -> _Description:
        """Return what identifies `value` apart from its children, and those children."""
        cls = type(value)
        if cls is str or isinstance(value, PurePath):
            self._add_strings([str(value)])
            return str(value), []
        if cls in SCALAR_TYPES or isinstance(value, np.dtype):
            return hex(value) if cls is int else repr(value), []
        if cls in (list, tuple):
            if len(value) > MAX_SEQUENCE_LENGTH and SCALAR_TYPES.issuperset(map(type, value)):
                return compute_checksum(value), []
            return len(value), [(str(index), item, None) for index, item in enumerate(value)]
        if cls in (set, frozenset):
            return _describe_items((item, item) for item in list(value))
        if cls in (dict, types.MappingProxyType):
            return _describe_items(list(value.items()))
        if cls is np.ndarray:
            layout = str(value.dtype), value.shape
            if value.size <= MAX_SEQUENCE_LENGTH or value.dtype.hasobject:
                return layout, [("items", value.ravel().tolist(), None)]
            return (layout, hashlib.sha256(value.tobytes()).hexdigest()), []
        if cls is types.FunctionType:
            return self._describe_function(value, label)
        if cls is types.MethodType:
            return None, [("function", value.__func__, None), ("self", value.__self__, None)]
        if cls is functools.partial:
            arguments = introspection.get_partial_arguments(value)
            names, children = _describe_attributes(arguments, label)
            return names, [("function", value.func, None), *children]
        if cls is _LRU_CACHE_TYPE:
            _, results = _describe_items(_list_cache_entries(value))
            self.cache_labels |= {label} if results else set()
            return None, [("function", value.__wrapped__, None), *results]
        if isinstance(value, types.ModuleType):
            return self._describe_module(value)
        if isinstance(value, type):
            return self._describe_class(value)
        if isinstance(value, property | functools.cached_property):
            return None, [("getter", getattr(value, "fget", getattr(value, "func", None)), None)]
        if cls is contextvars.ContextVar:
            with contextlib.suppress(LookupError):
                return None, [("value", value.get(), None)]
        if isinstance(value, STATEFUL_TYPES):
            self._add_generator(value)
            return None, []
        return self._describe_object(value, label)

    def _describe_function(self, function: types.FunctionType, label: str) -> _Description:
        code, namespace = function.__code__, function.__globals__
        variables = {"defaults": (function.__defaults__, function.__kwdefaults__), **vars(function)}
        variables |= introspection.get_closure_variables(function)
        names, children = _describe_attributes(variables, label)
        if not self._add_namespace(namespace):
            return (_get_qualified_name(function), names), children
        global_names = set()
        for nested_code in walk_code(code):
            self._attribute_names.update(nested_code.co_names)
            self._add_strings(item for item in nested_code.co_consts if type(item) is str)
            instructions = [op for op in dis.get_instructions(nested_code) if op.arg is not None]
            global_names |= {op.argval for op in instructions if op.opname == "LOAD_GLOBAL"}
            self._add_imports(instructions, namespace.get("__package__") or "")
        defined_names = sorted(global_names & namespace.keys())
        children += [(f"global {name}", namespace[name], f"`{name}`") for name in defined_names]
        return (compute_checksum(code), names, defined_names), children

    def _describe_module(self, module: types.ModuleType) -> _Description:
        name = module.__name__
        if self._add_namespace(vars(module)):
            self._modules[name] = module
            # After `lazy import a.b`, the package `a` imports `b` on attribute access.
            for submodule_name in list(getattr(sys, "lazy_modules", ())):
                parent_name, _, attribute = submodule_name.rpartition(".")
                if parent_name == name and attribute in self._attribute_names:
                    self.module_names.add(submodule_name)
        return "dpaudit" if name.startswith("dpaudit.") else name, []

    def _describe_class(self, cls: type) -> _Description:
        module = sys.modules.get(cls.__module__)
        if module is not None and not self._add_namespace(vars(module)):
            return _get_qualified_name(cls), []
        members = {
            name: member
            for name, member in vars(cls).items()
            if name not in GENERATED_MEMBERS and not name.startswith("__annotat")
        }
        names, children = _describe_attributes(members, f"`{cls.__name__}`")
        return (cls.__qualname__, names), [("bases", cls.__bases__, None), *children]

    def _describe_object(self, value: Any, label: str) -> _Description:
        """Describe `value` by what pickle would save."""
        children: list[_Child] = [("class", type(value), None)]
        summary = None
        try:
            if (wrapped := get_wrapped_value(value)) is not None:
                return None, [*children, ("wrapped", wrapped, None)]
            reduction = introspection.reduce_object(value, copyreg.dispatch_table.get(type(value)))
            if isinstance(reduction, str):
                return reduction, [*children, ("self", getattr(value, "__self__", None), None)]
            arguments, state, list_items, dict_items = reduction
            children.append(("contents", (arguments, list(list_items), dict(dict_items)), None))
        except Exception:
            state, summary = getattr(value, "__dict__", None), describe_unpicklable(value)
            # Compiled code holds its values, so only the script that made it shows a change.
            self.has_opaque_value |= summary is not None
        if introspection.is_attribute_dict(state):
            names, attributes = _describe_attributes(state, label)
            return (summary, names), children + attributes
        return summary, [*children, ("state", state, None)]

    def _add_imports(self, ops: list[dis.Instruction], package: str) -> None:
        """Record the modules that the bytecode instructions `ops` import."""
        for level, members, op in zip(ops, ops[1:], ops[2:], strict=False):
            if op.opname == "IMPORT_NAME" and type(level.argval) is int:
                name = resolve_import_name(op.argval, level.argval, package)
                self.module_names |= {name, *(f"{name}.{item}" for item in members.argval or ())}
        for callee, argument in itertools.pairwise(ops):
            if argument.opname == "LOAD_CONST" and callee.argval in IMPORT_FUNCTIONS:
                self.module_names.add(str(argument.argval))

    def _add_namespace(self, namespace: dict[str, Any]) -> bool:
        """Record the source of the globals in `namespace`, and return whether it is user code."""
        if is_user_code := is_user_namespace(namespace):
            package, file = namespace.get("__package__"), namespace.get("__file__")
            self.source_files.add((package or "", file or ""))
        else:
            self.module_names.add(namespace.get("__name__", ""))
        return is_user_code

    def _add_strings(self, strings: Iterable[str]) -> None:
        self.strings.update(text for text in strings if 0 < len(text) <= _MAX_NAME_LENGTH)

    def _add_generator(self, value: Any) -> None:
        value = getattr(value, "_bit_generator", value)
        is_seedable = type(value) is random.Random or isinstance(value, np.random.BitGenerator)
        if is_seedable and all(value is not shared for shared in list_global_generators()):
            self.generators.append(value)


def _describe_items(items: Iterable[tuple[Any, Any]]) -> _Description:
    """Sort by key checksum, since the insertion order can depend on PYTHONHASHSEED."""
    children: list[_Child] = [(compute_checksum(key), item, None) for key, item in items]
    children.sort(key=itemgetter(0))
    return [name for name, _, _ in children], children


def _describe_attributes(attributes: dict[Any, Any], label: str) -> _Description:
    owner = label.partition(" of ")[0]
    items = sorted(((str(name), item) for name, item in attributes.items()), key=itemgetter(0))
    children: list[_Child] = [(f".{name}", item, f"`{name}` of {owner}") for name, item in items]
    return [name for name, _ in items], children


def _get_qualified_name(definition: Any) -> str:
    """Return `package.qualname`, without the submodule, which is internal to the package."""
    return f"{introspection.get_package_name(definition)}.{definition.__qualname__}"


def _list_cache_entries(function: Any) -> list[tuple[Any, Any]]:
    """Return the (key, result) pairs of an `lru_cache`. Only `gc` exposes them."""
    referents = gc.get_referents(function)
    cache = next(
        item for item in reversed(referents) if type(item) is dict and item is not vars(function)
    )
    if function.cache_info().maxsize is None:
        return list(cache.items())
    # After the wrapper's type, a bounded cache lists each entry's key, result and link type.
    entries = referents[1 : 1 + 3 * len(cache)]
    return list(zip(entries[::3], entries[1::3], strict=False))


def _resolve_lazy_import(value: Any) -> Any:
    if type(value) is not getattr(types, "LazyImportType", None):
        return value
    try:
        return value.resolve()
    except Exception:
        return None
