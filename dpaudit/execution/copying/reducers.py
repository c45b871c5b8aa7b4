"""Pickle reducers for built-in objects that neither pickle nor cloudpickle can serialize."""

import annotationlib
import builtins
import contextlib
import gc
import importlib
import itertools
import operator
import sys
import types
import typing
from collections.abc import Callable, Iterable
from typing import Any

import cloudpickle

# These types are new in Python 3.15. On 3.14 each is None, which is the type of no object.
LAZY_IMPORT_TYPE: Any = getattr(types, "LazyImportType", None)
SENTINEL_TYPE: Any = getattr(builtins, "sentinel", None)
FROZENDICT_TYPE: Any = getattr(builtins, "frozendict", None)


def reduce_builtin(item: Any) -> Any:
    """Return the reduce value for `item`, or NotImplemented if its default one works."""
    reducer = _REDUCERS.get(id(type(item)))
    return NotImplemented if reducer is None else reducer(item)


def copy_with_string_annotations(function: types.FunctionType) -> types.FunctionType:
    """Return a copy of `function` whose annotations need no evaluation."""
    duplicate = types.FunctionType(
        function.__code__,
        function.__globals__,
        function.__name__,
        function.__defaults__,
        function.__closure__,
        function.__kwdefaults__,
    )
    for name in ("__qualname__", "__module__", "__doc__", "__dict__"):
        setattr(duplicate, name, getattr(function, name))
    with contextlib.suppress(Exception):
        string_format = annotationlib.Format.STRING
        duplicate.__annotations__ = annotationlib.get_annotations(function, format=string_format)
    return duplicate


def _reduce_lazy_import(proxy: Any) -> Any:
    """Pickle the imported object, as after an eager import. A failing import stays lazy."""
    try:
        target = proxy.resolve()
    except Exception:
        return _import_lazily, (repr(proxy).split("'")[1],)
    # cloudpickle finds the submodules that a function uses only behind a resolved import.
    return _register_submodules, (target, _list_submodules(target, [*sys.modules]))


def _reduce_module(module: types.ModuleType) -> Any:
    """After `lazy import a.b`, the package `a` imports `b` on attribute access."""
    names = _list_submodules(module, [*getattr(sys, "lazy_modules", ())])
    if not names or module.__name__ in cloudpickle.list_registry_pickle_by_value():
        return NotImplemented
    if sys.modules.get(module.__name__) is not module:
        return NotImplemented
    return _import_package, (module.__name__, names)


def _list_submodules(package: Any, names: Iterable[str]) -> list[str]:
    if not isinstance(package, types.ModuleType) or "__path__" not in vars(package):
        return []
    return sorted(name for name in names if name.startswith(f"{package.__name__}."))


def _import_lazily(name: str) -> Any:
    """Python allows a lazy import only in a frame at module level, such as that of `eval`."""
    return eval("__lazy_import__(name)", {"__name__": __name__, "name": name})


def _register_submodules(target: Any, names: list[str]) -> Any:
    for name in names:
        if name not in sys.modules:
            _import_lazily(name)
    return target


def _import_package(name: str, submodule_names: list[str]) -> Any:
    return _register_submodules(importlib.import_module(name), submodule_names)


def _reduce_sentinel(item: Any) -> Any:
    """Pickling by name, the default, fails for a local sentinel or one in `__main__`."""
    is_global = getattr(sys.modules.get(item.__module__), item.__name__, None) is item
    module_name = item.__module__ if is_global and item.__module__ != "__main__" else None
    return _load_sentinel, (module_name, item.__name__, repr(item))


def _load_sentinel(module_name: str | None, name: str, representation: str) -> Any:
    if module_name is not None:
        with contextlib.suppress(ImportError, AttributeError):
            return getattr(importlib.import_module(module_name), name)
    return SENTINEL_TYPE(name, repr=representation)


def _reduce_type_alias(alias: typing.TypeAliasType) -> Any:
    """Pickle `alias` by value. The value is deferred like an annotation, so it may raise."""
    try:
        value = alias.__value__
    except Exception:
        value = Any
    # A recursive alias cannot be built from its value, and neither can its type parameters.
    if alias.__type_params__ or alias.__name__ in repr(value):
        return _make_generic_alias, (alias.__name__,)
    return _make_type_alias, (alias.__name__, value)


def _reduce_type_variable(variable: Any) -> Any:
    """Drop a deferred bound or constraints that use undefined names."""
    try:
        _ = variable.__bound__, variable.__constraints__
    except Exception:
        return typing.TypeVar, (variable.__name__,)
    return NotImplemented


def _reduce_type_parameter(parameter: Any) -> Any:
    """Pickling by name, the default, fails for a parameter in a `def` or `class` header."""
    return type(parameter), (parameter.__name__,)


def _make_type_alias(name: str, value: Any, **keywords: Any) -> Any:
    constructor: Any = typing.TypeAliasType
    return constructor(name, value, **keywords)


def _make_generic_alias(name: str) -> Any:
    return _make_type_alias(name, Any, type_params=(typing.TypeVarTuple("Parameters"),))


def _reduce_descriptor(descriptor: Any) -> Any:
    """In Python 3.15 these two descriptors name `object` as their class, which lacks them.

    They are reached through the class namespace that a deferred annotation captures.
    """
    if descriptor.__objclass__ is object and descriptor.__name__ in ("__dict__", "__weakref__"):
        return _get_instance_descriptor, (descriptor.__name__,)
    return NotImplemented


def _get_instance_descriptor(name: str) -> Any:
    return vars(type("Instance", (), {}))[name]


def _reduce_count(counter: Any) -> Any:
    """Python 3.14 removed pickling from `itertools`. Reading the state must not advance it."""
    numbers = [item for item in gc.get_referents(counter) if item is not itertools.count]
    if len(numbers) == 1:
        # With step=1, a machine-sized value is a C integer that only `repr` shows.
        numbers.insert(0, int(repr(counter).removeprefix("count(").removesuffix(")")))
    return itertools.count, tuple(numbers)


def _reduce_repeat(repeater: Any) -> Any:
    element = gc.get_referents(repeater)[-1]
    remaining_count = operator.length_hint(repeater, sys.maxsize)
    return itertools.repeat, (element, remaining_count)


_REDUCERS_BY_TYPE: dict[Any, Callable[[Any], Any]] = {
    LAZY_IMPORT_TYPE: _reduce_lazy_import,
    SENTINEL_TYPE: _reduce_sentinel,
    types.ModuleType: _reduce_module,
    types.GetSetDescriptorType: _reduce_descriptor,
    typing.TypeAliasType: _reduce_type_alias,
    typing.TypeVar: _reduce_type_variable,
    typing.ParamSpec: _reduce_type_parameter,
    typing.TypeVarTuple: _reduce_type_parameter,
    annotationlib.ForwardRef: lambda item: (annotationlib.ForwardRef, (item.__forward_arg__,)),
    itertools.count: _reduce_count,
    itertools.repeat: _reduce_repeat,
}
# By id, since a metaclass can make a class unhashable.
_REDUCERS = {id(cls): reducer for cls, reducer in _REDUCERS_BY_TYPE.items()}
