"""Switches NumPy's error state, the decimal context and warning filters for user code and back."""

import contextlib
import decimal
import sys
import threading
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dpaudit.base.text import make_decimal_context


class _ThreadState(threading.local):
    user_settings: Settings | None = None
    """Set only while dpaudit's settings are active on this thread."""


_thread_state = _ThreadState()
# With this flag, `catch_warnings` keeps the active filters in a context variable, and
# `warnings.filters` applies only to threads that have no such context. No public API reads them.
_IS_CONTEXT_AWARE = bool(sys.flags.context_aware_warnings)
_warnings: Any = warnings


@dataclass
class Settings:
    """The user's settings, under which the mechanism runs in any thread or process."""

    numpy_errors: Any
    numpy_handler: Any
    decimal_context: decimal.Context
    filters: list[Any]
    _warnings_context: Any = field(default=None, init=False, repr=False, compare=False)
    """Set by `apply_warning_filters` under `context_aware_warnings`, for `apply_to_thread`."""

    @staticmethod
    def capture_user_settings() -> Settings:
        if _thread_state.user_settings is not None:
            return _thread_state.user_settings
        filters = [entry for entry in _warnings._get_filters() if entry[2] is not _AuditorWarning]
        return Settings(np.geterr(), np.geterrcall(), decimal.getcontext().copy(), filters)

    @contextlib.contextmanager
    def apply_to_thread(self) -> Iterator[None]:
        """Apply all but the warning filters, which are per process: see `apply_warning_filters`."""
        user_settings, _thread_state.user_settings = _thread_state.user_settings, None
        try:
            with (
                np.errstate(call=self.numpy_handler, **self.numpy_errors),
                decimal.localcontext(self.decimal_context),
                _use_warnings_context(self._warnings_context),
            ):
                yield
                # Settings that the mechanism changes, as on import, persist for its later calls.
                self.numpy_errors, self.numpy_handler = np.geterr(), np.geterrcall()
                self.decimal_context = decimal.getcontext()
        finally:
            _thread_state.user_settings = user_settings

    @contextlib.contextmanager
    def apply_warning_filters(self) -> Iterator[None]:
        """Show every warning that the user does not ignore, each time that it is raised."""
        with warnings.catch_warnings(), self._share_filters() as filters:
            filters[:] = [f if f[0] == "ignore" else ("always", *f[1:]) for f in self.filters]
            filters.append(default_filter := ("always", None, Warning, None, 0))
            # Another audit may be running on another thread.
            warnings.simplefilter("ignore", _AuditorWarning)
            yield
            user_filters = (
                f for f in filters if f is not default_filter and f[2] is not _AuditorWarning
            )
            self.filters = list(dict.fromkeys(user_filters))

    @contextlib.contextmanager
    def _share_filters(self) -> Iterator[list[Any]]:
        """Yield the active filter list, and apply it to the mechanism's threads too."""
        global_filters = _warnings.filters
        _warnings.filters = _warnings._get_filters()
        self._warnings_context = _warnings._get_context() if _IS_CONTEXT_AWARE else None
        try:
            yield _warnings.filters
        finally:
            _warnings.filters, self._warnings_context = global_filters, None

    def __reduce__(self) -> tuple[Any, ...]:
        # Categories are pickled by name, so a worker need not import their libraries.
        filters = [(*entry[:2], _format_category(entry[2]), *entry[3:]) for entry in self.filters]
        return _restore_settings, (
            self.numpy_errors,
            self.numpy_handler,
            self.decimal_context,
            filters,
        )


@contextlib.contextmanager
def use_auditor_settings() -> Iterator[None]:
    """Run dpaudit's code independently of the user's settings, and restore those afterwards.

    It is also a decorator. It may be nested, and it changes nothing for other threads.
    """
    if _thread_state.user_settings is not None:
        yield
        return
    _thread_state.user_settings = Settings.capture_user_settings()
    warning_filter = _add_context_filter() if _IS_CONTEXT_AWARE else _global_filter.hold_filter()
    try:
        with (
            warning_filter,
            np.errstate(all="ignore"),
            decimal.localcontext(make_decimal_context()),
        ):
            yield
    finally:
        _thread_state.user_settings = None


@contextlib.contextmanager
def _use_warnings_context(context: Any) -> Iterator[None]:
    """Install a `warnings` context on this thread, unless `context` is None.

    Unlike `catch_warnings`, it does not reset `showwarning`, which another audit may have replaced.
    """
    if context is None:
        yield
        return
    previous_context = _warnings._get_context()
    _warnings._set_context(context)
    _warnings._filters_mutated()
    try:
        yield
    finally:
        _warnings._set_context(previous_context)
        _warnings._filters_mutated()


@contextlib.contextmanager
def _add_context_filter() -> Iterator[None]:
    """Ignore dpaudit's own warnings in a copy of this thread's `warnings` context."""
    with _use_warnings_context(_warnings._get_context().copy()):
        warnings.simplefilter("ignore", _AuditorWarning)
        yield


class _AuditorThreadMatcher(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return _thread_state.user_settings is not None


class _AuditorWarning(Warning, metaclass=_AuditorThreadMatcher):
    """As a filter's category, it matches any warning of a thread under dpaudit's settings."""


class _GlobalAuditorFilter:
    """Ignores `_AuditorWarning` from the first audit's start until all audits have ended."""

    def __init__(self) -> None:
        self._lock, self._holder_count, self._restore = threading.Lock(), 0, contextlib.ExitStack()

    @contextlib.contextmanager
    def hold_filter(self) -> Iterator[None]:
        with self._lock:
            if not self._holder_count:
                self._restore.enter_context(warnings.catch_warnings())
            warnings.simplefilter("ignore", _AuditorWarning)
            self._holder_count += 1
        try:
            yield
        finally:
            with self._lock:
                self._holder_count -= 1
                if not self._holder_count:
                    self._restore.close()


_global_filter = _GlobalAuditorFilter()


class _NameMatcher(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return _format_category(cls) in map(_format_category, category.__mro__)


def _format_category(category: Any) -> Any:
    if isinstance(category, tuple):
        return tuple(map(_format_category, category))
    return f"{category.__module__}:{category.__qualname__}"


def _parse_category(name: Any) -> Any:
    if isinstance(name, tuple):
        return tuple(map(_parse_category, name))
    module, _, qualified_name = name.partition(":")
    return _NameMatcher(qualified_name, (Warning,), {"__module__": module})


def _restore_settings(
    errors: Any, handler: Any, decimal_context: Any, filters: list[Any]
) -> Settings:
    parsed_filters = [(*entry[:2], _parse_category(entry[2]), *entry[3:]) for entry in filters]
    return Settings(errors, handler, decimal_context, parsed_filters)
