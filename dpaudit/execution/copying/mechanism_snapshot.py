"""Copies of a Python mechanism that hold no cached answer."""

import abc
import collections
import contextlib
import enum
import functools
import importlib
import io
import pickle
import random
import sys
import threading
import weakref
import zlib
from concurrent.futures import Executor
from dataclasses import dataclass, field
from types import FunctionType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np

from dpaudit.base.settings import use_auditor_settings
from dpaudit.execution.copying.pickling import (
    Pickler,
    get_defining_module,
    is_installed,
    pickle_by_value,
)
from dpaudit.execution.copying.reducers import FROZENDICT_TYPE, LAZY_IMPORT_TYPE, SENTINEL_TYPE

_MAX_OBJECT_COUNT, _MAX_COPIED_BYTES, _MIN_BULK_LENGTH = 50_000, 2**20, 256
_LIBRARIES = "dpaudit", "cloudpickle", "numpy", "scipy", "pandas", "polars"
_NON_CACHING_PACKAGES = {*sys.stdlib_module_names, *_LIBRARIES}
_DICT_TYPES = dict, collections.defaultdict, collections.OrderedDict
_STATELESS_TYPES = type(threading.Lock()), type(threading.RLock()), SENTINEL_TYPE, LAZY_IMPORT_TYPE
# These refer to state that is outside the mechanism, like a library's globals.
_HANDLE_TYPES = io.TextIOWrapper, io.BufferedWriter, threading.Thread, Executor, weakref.ref
_IMPORT_ATTRIBUTES = "__spec__", "__loader__", "__path__"
_LRU_CACHE_TYPE = type(functools.cache(abs))
_CODE_TYPES = FunctionType, ModuleType, type, _LRU_CACHE_TYPE
_GENERATOR_FACTORIES: dict[type, Any] = {
    np.random.Generator: np.random.default_rng,
    np.random.RandomState: np.random.RandomState,
    random.Random: random.Random,
    random.SystemRandom: random.SystemRandom,
}


@dataclass
class TableSelection:
    """Selects the tables that a copy retains, by id. The other tables start empty."""

    retained_ids: frozenset[int] = frozenset()
    emptied_tables: dict[int, dict[Any, Any]] = field(default_factory=dict)
    """Set by `restore_copy`: the copy's tables that were not empty in the snapshot."""


class MechanismSnapshot:
    """Pickles the mechanism before its first call, with the user's functions, classes and modules.

    It may have been called before the audit, so a copy also starts with new generators and empty
    `functools` caches. A "table", a dict whose keys are not identifiers, could hold answers too. An
    import that has not run yet stays pending in the copy: see `ModuleCopies`.
    """

    def __init__(self, target: Any, package: str | None = None) -> None:
        self.package = _get_package(get_defining_module(target)) if package is None else package
        """The mechanism's top-level package, which counts as the user's even if it is installed."""
        self.loaded_module_names = frozenset(sys.modules)
        file = io.BytesIO()
        self._data: bytes | None = None
        with contextlib.suppress(Exception), contextlib.ExitStack() as registrations:
            registrations.enter_context(use_auditor_settings())
            self._pickler = _Pickler(file, self.package, registrations)
            self._pickler.dump(target)
            self._data = file.getvalue()

    @property
    def shares_objects(self) -> bool:
        """True if copies share an object with the original that could hold an answer."""
        if self._data is None or self._pickler.shares_objects:
            return True
        return any(
            _compute_checksum(self._pickler.external_objects[key]) != checksum
            for key, checksum in self._pickler.array_checksums.items()
        )

    @property
    def shares_libraries(self) -> bool:
        """True if copies share the state of a third-party library, a file or a thread."""
        return self._data is not None and self._pickler.shares_libraries

    @property
    def table_ids(self) -> frozenset[int]:
        return frozenset(self._pickler.table_ids if self._data is not None else ())

    def restore_copy(self, selection: TableSelection) -> Any:
        """Return a new copy, or None if the mechanism cannot be copied."""
        if self._data is not None:
            with contextlib.suppress(Exception), use_auditor_settings():
                return _Unpickler(self._data, self._pickler.external_objects, selection).load()
        return None


def is_user_module(module: ModuleType, package: str) -> bool:
    """Return whether `module` is in the mechanism's `package`, or outside the installed ones."""
    if _get_package(module) in _NON_CACHING_PACKAGES:
        return False
    return _get_package(module) == package or not is_installed(module)


@dataclass
class _SharedObject:
    """Marks an object that cannot be pickled, which the copy shares with the original."""

    target: Any


class _Pickler(Pickler):
    def __init__(self, file: io.BytesIO, package: str, registrations: contextlib.ExitStack) -> None:
        super().__init__(file)
        self.external_objects: dict[int, Any] = {}
        """Objects that are left out of the pickle, by id."""
        self.table_ids: set[int] = set()
        self.array_checksums: dict[int, int] = {}
        self.shares_objects = self.shares_libraries = False
        self._package, self._registrations, self._object_count = package, registrations, 0

    def persistent_id(self, item: Any) -> Any:
        """Return the id of a shared object, or (id, content) for a container that is copied."""
        self._object_count += 1
        if self._object_count > _MAX_OBJECT_COUNT:
            raise pickle.PicklingError(f"The mechanism holds over {_MAX_OBJECT_COUNT} objects.")
        cls = type(item)
        if cls in _DICT_TYPES or cls in (list, tuple, set, frozenset):
            return self._describe_container(item)
        if cls is _SharedObject:
            item = item.target
        elif issubclass(cls, _HANDLE_TYPES):
            self.shares_libraries = True
        elif issubclass(cls, type):
            if _is_plain_class(item) or not self._is_user_code(item):
                return None
            self.shares_libraries |= not issubclass(item, enum.Enum)
        elif issubclass(cls, np.ndarray | bytes | str):
            if getattr(item, "nbytes", sys.getsizeof(item)) < _MAX_COPIED_BYTES:
                return None
            if cls is np.ndarray and item.flags.writeable and id(item) not in self.external_objects:
                self.array_checksums[id(item)] = _compute_checksum(item)
        elif hasattr(cls, "__del__") and not self._is_copied_class(cls):
            self.shares_objects = True  # A copy would close the original's files when dropped.
        elif cls not in _STATELESS_TYPES:
            return None
        self.external_objects[id(item)] = item
        return id(item)

    def reducer_override(self, item: Any) -> Any:
        cls = type(item)
        if cls in _GENERATOR_FACTORIES:
            return _GENERATOR_FACTORIES[cls], ()
        if cls is FROZENDICT_TYPE:
            # Its default reduction holds a dict, which would be emptied as a table.
            return cls, (list(item.items()),)
        if cls is threading.local:
            return cls, (), dict(vars(item)), None, None, _set_attributes
        if issubclass(cls, _CODE_TYPES) and self._is_user_code(item):
            if cls is not FunctionType:
                return _reduce_user_code(item)
            if module := get_defining_module(item):
                self._registrations.enter_context(pickle_by_value(module))
        if issubclass(cls, ModuleType):
            return _get_argument, (_SharedObject(item),)
        reduction = super().reducer_override(item)
        is_code = issubclass(cls, FunctionType | type)
        if reduction is not NotImplemented or is_code or cls in self.dispatch_table:
            return reduction
        try:
            return item.__reduce_ex__(self.proto)
        except Exception:
            self.shares_objects = True
            return _get_argument, (_SharedObject(item),)

    def _describe_container(self, item: Any) -> tuple[int, Any] | None:
        if id(item) in self.external_objects:
            return id(item), None
        is_dict = type(item) in _DICT_TYPES
        is_table = is_dict and not all(
            isinstance(key, str) and key.lstrip("@").isidentifier() for key in item
        )
        content: Any = None
        if len(item) >= _MIN_BULK_LENGTH:
            content = _dump_plain_data(dict(item) if is_dict else item)
        if content is None and not is_table:
            return None
        self.external_objects[id(item)] = item
        if is_table:
            self.table_ids.add(id(item))
        return id(item), (is_table, content or collections.deque(item.items()))

    def _is_copied_class(self, cls: type) -> bool:
        """Return whether copies of the class and of its bases omit every `__del__`."""
        owners = (base for base in cls.__mro__ if "__del__" in vars(base))
        return all(_is_plain_class(base) and self._is_user_code(base) for base in owners)

    def _is_user_code(self, item: Any) -> bool:
        """Return whether the user defined `item`. Copies share library code, with its caches."""
        module = get_defining_module(item)
        if module is None or module.__name__ == "__main__":
            return True
        if _get_package(module) in _NON_CACHING_PACKAGES:
            return False
        is_user_code = is_user_module(module, self._package)
        self.shares_libraries |= not is_user_code
        return is_user_code


class _Unpickler(pickle.Unpickler):
    def __init__(
        self, data: bytes, external_objects: dict[int, Any], selection: TableSelection
    ) -> None:
        super().__init__(io.BytesIO(data))
        self._external_objects, self._selection = external_objects, selection
        self._containers: dict[int, Any] = {}

    def persistent_load(self, reference: Any) -> Any:
        if isinstance(reference, int):
            return self._external_objects[reference]
        key, description = reference
        original = self._external_objects[key]
        if type(original) not in _DICT_TYPES:
            if description is not None:
                self._containers[key] = pickle.loads(description[1])
            return self._containers[key]
        # A table that contains itself is referenced before its content has been loaded.
        if key not in self._containers:
            factory = [original.default_factory] if hasattr(original, "default_factory") else []
            self._containers[key] = type(original)(*factory)
        table = self._containers[key]
        if description is not None:
            is_table, content = description
            if is_table and key not in self._selection.retained_ids:
                self._selection.emptied_tables[key] = table
            else:
                table.update(pickle.loads(content) if isinstance(content, bytes) else content)
        return table


class _PlainDataPickler(pickle.Pickler):
    def reducer_override(self, item: Any) -> Any:
        """It is called only for objects other than built-in scalars and containers."""
        owner = item if isinstance(item, type) or callable(item) else type(item)
        package = str(getattr(owner, "__module__", "")).partition(".")[0]
        if package not in ("builtins", "datetime", "decimal", "fractions", "numpy"):
            raise pickle.PicklingError(f"Objects from {package} are not plain data.")
        return NotImplemented


def _reduce_user_code(item: Any) -> Any:
    """Return the reduce value that rebuilds a cached function, a module or a class."""
    cls, attributes = type(item), _get_attributes(item)
    if cls is _LRU_CACHE_TYPE:
        return _make_lru_cache, (item.__wrapped__, item.cache_parameters(), attributes)
    if issubclass(cls, ModuleType):
        return _make_module, (_SharedObject(item),), attributes, None, None, _update_module
    # cloudpickle would restore a class by overwriting the original's attributes.
    names = vars(item).keys() & {"__slots__", "__orig_bases__"}
    namespace = {name: vars(item)[name] for name in names} | {"__qualname__": item.__qualname__}
    return cls, (item.__name__, item.__bases__, namespace), attributes, None, None, _set_attributes


def _dump_plain_data(container: Any) -> bytes | None:
    """Pickle a large container in one step, outside the object limit, if it holds only data."""
    file = io.BytesIO()
    try:
        _PlainDataPickler(file).dump(container)
    except Exception:
        return None
    return file.getvalue()


def _compute_checksum(array: Any) -> int:
    return zlib.crc32(array.tobytes() if array.dtype.hasobject else array.ravel("K").view(np.uint8))


def _get_argument(argument: Any) -> Any:
    return argument


def _get_package(module: ModuleType | None) -> str:
    return module.__name__.partition(".")[0] if module else ""


def _is_plain_class(cls: type) -> bool:
    return type(cls) in (type, abc.ABCMeta)


def _get_attributes(item: Any) -> dict[str, Any]:
    """Return the attributes of a module, class or function that its copy must be given."""
    omitted = {"__dict__", "__weakref__", "_abc_impl", "__wrapped__", "cache_parameters", "__del__"}
    omitted |= {"__annotate__", "__annotate_func__", "__builtins__", *_IMPORT_ATTRIBUTES}
    return {
        name: value
        for name, value in vars(item).items()
        if name not in omitted and type(value) is not MemberDescriptorType
    }


def _set_attributes(item: Any, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        setattr(item, name, value)


def _make_module(original: ModuleType) -> ModuleType:
    module = ModuleType(original.__name__)
    vars(module).update(
        {name: vars(original)[name] for name in _IMPORT_ATTRIBUTES if name in vars(original)}
    )
    return module


def _update_module(module: ModuleType, attributes: dict[str, Any]) -> None:
    vars(module).update(attributes)
    if "__path__" not in vars(module):
        return

    def import_submodule(name: str) -> Any:
        """Find a submodule that the original package got after the snapshot, by a lazy import."""
        if "__getattr__" in attributes:
            with contextlib.suppress(AttributeError):
                return attributes["__getattr__"](name)
        try:
            return importlib.import_module(f"{module.__name__}.{name}")
        except ModuleNotFoundError:
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}") from None

    vars(module)["__getattr__"] = import_submodule


def _make_lru_cache(function: Any, parameters: dict[str, Any], attributes: dict[str, Any]) -> Any:
    memoized = functools.lru_cache(**parameters)(function)
    _set_attributes(memoized, attributes)
    return memoized
