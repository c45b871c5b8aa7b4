"""Decides which code is pickled by value, and which by reference."""

import contextlib
import functools
import io
import random
import site
import sys
import sysconfig
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

from dpaudit.execution.copying.reducers import copy_with_string_annotations, reduce_builtin
from dpaudit.execution.random_state import list_global_generators


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles the global generators by reference, since a copy would ignore the audit's seed.

    `from numpy.random import geometric` and each of SciPy's distributions hold one. It also pickles
    the built-in objects in `reducers`, which cloudpickle cannot.
    """

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, random.Random | np.random.RandomState | np.random.BitGenerator):
            for index in range(3):
                if item is _get_global_generator(index):
                    return _get_global_generator, (index,)
        if (reduction := reduce_builtin(item)) is not NotImplemented:
            return reduction
        try:
            return super().reducer_override(item)
        except Exception:
            if type(item) is not FunctionType:
                raise
            # cloudpickle evaluates deferred annotations, which may use undefined names.
            return super().reducer_override(copy_with_string_annotations(item))


def dump_bytes(item: Any) -> bytes:
    file = io.BytesIO()
    Pickler(file).dump(item)
    return file.getvalue()


def get_defining_module(item: Any) -> ModuleType | None:
    """Return the module that defines a function, a class or an object's class."""
    while isinstance(item, functools.partial):
        item = item.func
    if isinstance(item, ModuleType):
        return item
    return sys.modules.get(getattr(item, "__module__", ""))


def is_installed(module: ModuleType) -> bool:
    # A namespace package has directories but no file.
    source = getattr(module, "__file__", None) or next(iter(vars(module).get("__path__", ())), "")
    return source.startswith(_get_library_directories()) or module.__name__.startswith("dpaudit.")


@contextlib.contextmanager
def pickle_by_value(module: ModuleType) -> Iterator[None]:
    """Have cloudpickle copy the module's code, unless the user has already asked for that."""
    if module.__name__ in cloudpickle.list_registry_pickle_by_value():
        yield
        return
    cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        cloudpickle.unregister_pickle_by_value(module)


@functools.cache
def _get_library_directories() -> tuple[str, ...]:
    return sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()


def _get_global_generator(index: int) -> Any:
    return [*list_global_generators(), np.random.get_state.__self__][index]  # type: ignore[attr-defined]
