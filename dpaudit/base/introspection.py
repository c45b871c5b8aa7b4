"""Functions that take any Python object apart, for output snapshots and for checksums.

The guest interpreter loads this file by path: it must run on Python 3.8, with the standard library
only. Logs store checksums of the results, so a change to a result can make old logs unusable.
"""

from __future__ import annotations

import contextlib
import copyreg
import enum
import functools
import inspect
import io
import logging
import random
import sys
import types
import warnings
from collections.abc import Callable, Container, Iterable
from typing import Any, NamedTuple

RECORD_MARKERS = ("__dataclass_fields__", "get_params", "model_fields_set")
"""The class attributes that identify a dataclass, an estimator and a pydantic model."""

_MACHINERY_TYPES = {
    "class": type,
    "module": types.ModuleType,
    "file": io.IOBase,
    "logger": logging.Logger,
    "generator": random.Random,
}
_NUMPY_GENERATOR_NAMES = ("RandomState", "Generator", "BitGenerator", "SeedSequence")
_PICKLE_HOOKS = ("__getstate__", "__reduce__", "__reduce_ex__", "__getnewargs__")
_PICKLE_PROTOCOL = 4


class Reduction(NamedTuple):
    """The result of `__reduce_ex__`, without the constructor. The iterables can be read once."""

    arguments: Any
    state: Any
    list_items: Iterable[Any]
    dict_items: Iterable[tuple[Any, Any]]


def is_function(value: Any) -> bool:
    """Return whether `value` is a function or a method, as opposed to an object that holds one.

    `inspect.isroutine` is also true for a `functools.partial`, which is a method descriptor.
    """
    return inspect.isroutine(value) and not isinstance(value, functools.partial)


@functools.lru_cache(256)
def is_record_type(cls: Any) -> bool:
    """Return whether instances of `cls` are read by attribute, even if they are iterable."""
    return any(hasattr(cls, name) for name in RECORD_MARKERS) and not issubclass(cls, enum.Enum)


def is_attribute_dict(state: Any) -> bool:
    return type(state) is dict and all(type(name) is str for name in state)


def classify_machinery(value: Any) -> str | None:
    """Return "class", "module", "file", "logger" or "generator", or None if `value` is data.

    Machinery is an object that belongs to the running program. A generator is a random generator.
    """
    # No NumPy generator exists before `numpy.random` is imported.
    if not isinstance(value, _list_machinery_types(sys.modules.get("numpy.random"))):
        return None
    categories = (name for name, cls in _MACHINERY_TYPES.items() if isinstance(value, cls))
    return next(categories, "generator")


def get_package_name(definition: Any) -> str:
    """Return the top-level package that defines a class or a function."""
    return str(definition.__module__).partition(".")[0]


def get_stored_attributes(value: Any) -> dict[str, Any]:
    """Return the instance attributes and slots, including those that `__getstate__` would omit."""
    state = getattr(object, "__getstate__", _get_default_state)(value)
    attributes, slots = state if type(state) is tuple else (state, {})
    return _drop_metadata({**(attributes or {}), **slots})


def get_public_attributes(value: Any, excluded_names: Container[str] = ()) -> dict[str, Any]:
    """Return the public instance attributes, slots, class attributes and property values.

    Methods are omitted, and so is a property that raises. `excluded_names` are not evaluated.
    """
    cls: type = type(value)
    attributes = {
        name: item
        for name, item in getattr(value, "__dict__", {}).items()
        if name[:1] != "_" and name not in excluded_names
    }
    member_names = _list_public_members(cls)
    if not member_names:
        return attributes
    field_names = getattr(cls, "__dataclass_fields__", ())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name in member_names:
            if name in excluded_names:
                continue
            try:
                item = getattr(value, name)
            except Exception:
                continue
            if not is_function(item) or name in field_names:
                attributes[name] = item
    return attributes


def reduce_object(value: Any, reducer: Callable[[Any], Any] | None = None) -> Reduction | str:
    """Return what pickle would save for `value`, or its name if pickle saves it as a global.

    `reducer` replaces `value.__reduce_ex__`. Their exceptions propagate.
    """
    reduced = reducer(value) if reducer else value.__reduce_ex__(_PICKLE_PROTOCOL)
    if isinstance(reduced, str):
        return reduced
    _, arguments, state, list_items, dict_items = (*reduced, None, None, None)[:5]
    return Reduction(arguments, state, list_items or (), dict_items or ())


def get_pickled_state(value: Any) -> dict[str, Any]:
    """Return, by name, what the pickle hooks of `type(value)` save, or {} if it defines none.

    Raises an exception if `value` cannot be pickled, as when compiled code holds part of its state.
    """
    cls: type = type(value)
    if not _has_pickle_hooks(cls):
        value.__reduce_ex__(_PICKLE_PROTOCOL)
        return {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        reduction = reduce_object(value)
    if isinstance(reduction, str):
        return {}
    if is_attribute_dict(reduction.state):
        state = _drop_metadata(dict(reduction.state))
    else:
        state = {} if reduction.state is None else {"__getstate__()": reduction.state}
    if any(argument is not cls for argument in reduction.arguments):
        state["__reduce__()[1]"] = reduction.arguments
    return state


def get_closure_variables(function: types.FunctionType) -> dict[str, Any]:
    """Return the free variables of `function`, except those that are not assigned."""
    variables = {}
    for index, cell in enumerate(function.__closure__ or ()):
        with contextlib.suppress(ValueError):  # The cell is empty.
            variables[function.__code__.co_freevars[index]] = cell.cell_contents
    return variables


def get_captured_values(function: Any) -> dict[str, Any]:
    """Return the `__self__`, closure variables, defaults and attributes of a function or method."""
    instance = getattr(function, "__self__", sys)
    values = {} if inspect.ismodule(instance) else {"__self__": instance}
    function = getattr(function, "__func__", function)
    if inspect.isfunction(function):
        values.update(get_closure_variables(function))
        # Only the last positional parameters have defaults.
        names = function.__code__.co_varnames[: function.__code__.co_argcount]
        values.update(zip(names[::-1], (function.__defaults__ or ())[::-1]))
        values.update(function.__kwdefaults__ or {})
        values.update(vars(function))
    return values


def get_partial_arguments(partial: functools.partial[Any]) -> dict[Any, Any]:
    """Return the arguments that `partial` binds, by index or keyword, and its attributes."""
    return {**dict(enumerate(partial.args)), **partial.keywords, **vars(partial)}


@functools.lru_cache(2)
def _list_machinery_types(numpy_random: Any) -> tuple[Any, ...]:
    # An old NumPy lacks some of the classes.
    generator_types = (getattr(numpy_random, name, ()) for name in _NUMPY_GENERATOR_NAMES)
    return (*_MACHINERY_TYPES.values(), *generator_types)


def _get_default_state(value: Any) -> tuple[Any, dict[str, Any]]:
    """Return the `__dict__` and the slots, as `object.__getstate__` does from Python 3.11 on."""
    slot_names = copyreg._slotnames(type(value))  # type: ignore[attr-defined]
    slots = {name: getattr(value, name) for name in slot_names if hasattr(value, name)}
    return getattr(value, "__dict__", None), slots


def _drop_metadata(attributes: dict[str, Any]) -> dict[str, Any]:
    attributes.pop("__doc__", None)
    attributes.pop("__dict__", None)
    return attributes


@functools.lru_cache(256)
def _list_public_members(cls: Any) -> list[str]:
    """Return the names of the public properties, slots and class attributes of `cls`."""
    names = (name for name in dir(cls) if name[:1] != "_")
    return [name for name in names if not inspect.isfunction(getattr(cls, name, None))]


@functools.lru_cache(256)
def _has_pickle_hooks(cls: Any) -> bool:
    return any(
        getattr(cls, hook, None) is not getattr(object, hook, None) for hook in _PICKLE_HOOKS
    )
