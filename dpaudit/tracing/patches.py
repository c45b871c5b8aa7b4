"""Every change that a trace makes to the running program, and the undoing of them all."""

import functools
import gc
import importlib
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any

from dpaudit.tracing import calls, places, samplers
from dpaudit.tracing.declared import traced
from dpaudit.tracing.libraries import ADAPTERS
from dpaudit.tracing.rewriting import is_rewritten, rewritten

# Their samplers are known by name or by an adapter, so their insides are left alone.
_NEVER_TRACED = {"", "numpy", "opendp", "pydp"}
# Array code has these names for other things.
_TELLING_NAMES = (samplers.NAMES - {"f", "power", "bytes", "beta", "gamma"}) | {"_rvs"}


@functools.lru_cache(maxsize=8192)
def _rewritten(code: CodeType, file: str) -> CodeType:
    """`file` is part of the key, since equal code in two files compares as equal."""
    return rewritten(code)


class Patches:
    def __init__(self, home: str | None) -> None:
        """`home` is the mechanism's package, which counts as the user's even if it is installed."""
        self._homes = {None, home} - _NEVER_TRACED
        self._undo: list[tuple[Any, str, Any]] = []
        self._files: set[str] = set()
        self._codes: set[tuple[str, str]] = set()
        self._adapters = dict(ADAPTERS)

    def undo(self) -> None:
        while self._undo:
            setattr(*self._undo[-1])
            self._undo.pop()
        calls.REBOUND.clear()
        places.KNOWN.clear()

    def adapt(self) -> bool:
        """Patch the primitives of each library that has been imported. Whether any was new."""
        names = [name for name in self._adapters if name in sys.modules]
        for name in names:
            adapter = importlib.import_module(
                f"dpaudit.tracing.libraries.{self._adapters.pop(name)}"
            )
            for owner, attribute, record in adapter.patches():
                method = getattr(owner, attribute)
                stand_in = traced(method, functools.partial(_recorded, record, method))
                calls.REBOUND[id(method)] = stand_in
                self._set(owner, attribute, stand_in)
        return bool(names)

    def follow(self, executed: Iterable[CodeType] = (), carriers: Iterable[CodeType] = ()) -> bool:
        """Trace the user's files, and library code that draws. Whether any of it was new."""
        drawing = [
            c for c in executed if self._is_users(c) or _TELLING_NAMES.intersection(c.co_names)
        ]
        before = len(self._files), len(self._codes)
        for code in (*drawing, *carriers):
            if self._is_users(code):
                self._files.add(code.co_filename)
            elif places.package_of(code.co_filename) not in _NEVER_TRACED:
                self._codes.add((code.co_filename, code.co_qualname))
        if before == (len(self._files), len(self._codes)):
            return False
        files = self._files | {file for file, _ in self._codes}
        for function in gc.get_objects():
            if type(function) is not FunctionType or function.__code__.co_filename not in files:
                continue
            # Dataclasses and named tuples, dpaudit's too, have methods that were made from text.
            is_made = str(function.__globals__.get("__name__")).startswith("namedtuple_")
            is_made |= "__create_fn__" in (code := function.__code__).co_qualname
            if self._is_wanted(code) and not (is_made or is_rewritten(code)):
                self._set(function, "__code__", _rewritten(code, code.co_filename))
        return True

    def _is_users(self, code: CodeType) -> bool:
        return places.package_of(code.co_filename) in self._homes

    def _is_wanted(self, code: CodeType) -> bool:
        names = ((code.co_filename, inner.co_qualname) for inner in _nested(code))
        return code.co_filename in self._files or not self._codes.isdisjoint(names)

    def _set(self, owner: Any, name: str, value: Any) -> None:
        # Noted first, so that a Ctrl-C between the two lines loses nothing.
        self._undo.append(
            (owner, name, vars(owner)[name] if name != "__code__" else owner.__code__)
        )
        setattr(owner, name, value)


def _recorded(record: Any, method: Any, recorder: Any, *arguments: Any, **keywords: Any) -> Any:
    return record(recorder, method, *arguments, **keywords)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
