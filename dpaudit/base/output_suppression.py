"""Discards the output of the whole process while user code can reach an `around` dataset.

User code also runs outside calls of the mechanism: in lazy outputs, finalizers and threads. The
suppression therefore applies to every thread, and garbage is collected before it ends.
"""

import contextlib
import ctypes
import gc
import logging
import operator
import os
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from dpaudit.base.threads import start_daemon_thread

IDLE_TIMEOUT = 5.0
"""Seconds for which an unused `SuppressionLease` keeps the output suppressed."""


class _ProcessSuppression:
    """Reference-counted, so that holders may overlap in any order and on any thread."""

    def __init__(self) -> None:
        self._lock, self._holder_count, self._undo = threading.RLock(), 0, contextlib.ExitStack()

    def acquire(self) -> None:
        with self._lock:
            if not self._holder_count:
                with contextlib.ExitStack() as undo:
                    self._mute_channels(undo)
                    self._undo = undo.pop_all()
            self._holder_count += 1

    def release(self) -> None:
        try:
            gc.collect()  # Runs the finalizers of outputs that are in reference cycles.
        finally:
            with self._lock:
                self._holder_count -= 1
                if not self._holder_count:
                    self._undo.close()

    def _mute_channels(self, undo: contextlib.ExitStack) -> None:
        _flush_streams()
        undo.callback(os.close, null_descriptor := os.open(os.devnull, os.O_WRONLY))
        for descriptor in _list_output_descriptors():
            with contextlib.suppress(OSError):  # A program without a console has neither.
                undo.callback(os.close, saved_descriptor := os.dup(descriptor))
                undo.callback(os.dup2, saved_descriptor, descriptor)
                os.dup2(null_descriptor, descriptor)
        # pytest and Jupyter bypass the descriptors. Their streams are muted in place, because user
        # code may hold a reference to them.
        for stream in (sys.stdout, sys.stderr):
            self._intercept_attribute(undo, stream, "write", len)
            self._intercept_attribute(undo, getattr(stream, "buffer", None), "write", len)
        undo.callback(_flush_streams)
        self._intercept_attribute(undo, sys, "unraisablehook", _discard_report)
        self._intercept_attribute(undo, threading, "excepthook", _discard_report)
        self._intercept_attribute(undo, warnings, "showwarning", _discard_report)
        undo.callback(logging.disable, logging.root.manager.disable)
        logging.disable(sys.maxsize)

    def _intercept_attribute(
        self, undo: contextlib.ExitStack, owner: Any, name: str, substitute: Callable[..., Any]
    ) -> None:
        """Route `owner.name` to `substitute`, if `owner` has a `__dict__`.

        The wrapper forwards to the original afterwards, in case other code has saved it.
        """
        attributes, original = getattr(owner, "__dict__", None), getattr(owner, name, None)
        if attributes is None or original is None:
            return
        previous = {name: original} if name in attributes else {}

        def dispatch_call(*arguments: Any, **keywords: Any) -> Any:
            return (substitute if self._holder_count else original)(*arguments, **keywords)

        def restore_attribute() -> None:
            if attributes.get(name) is dispatch_call:
                del attributes[name]
                attributes.update(previous)

        undo.callback(restore_attribute)
        attributes[name] = dispatch_call


_suppression = _ProcessSuppression()


@contextlib.contextmanager
def suppress_process_output() -> Iterator[None]:
    """Discard prints, descriptor writes, logs, warnings and reports of uncaught exceptions."""
    _suppression.acquire()
    try:
        yield
    finally:
        _suppression.release()


class SuppressionLease:
    """Keeps the process silent between uses, until `close` or `IDLE_TIMEOUT` without a use.

    The timeout exists for workers of a user's executor, which may never receive `close`.
    """

    def __init__(self) -> None:
        self._condition = threading.Condition()
        self._use_count, self._deadline = 0, 0.0
        self._thread: threading.Thread | None = None
        self._is_held = False

    @contextlib.contextmanager
    def hold(self) -> Iterator[None]:
        with self._condition:
            if not self._is_held:
                _suppression.acquire()
                self._is_held = True
            self._use_count += 1
        try:
            yield
        finally:
            with self._condition:
                self._use_count -= 1
                self._deadline = time.monotonic() + IDLE_TIMEOUT
                if self._thread is None:
                    self._thread = start_daemon_thread(self._release_when_idle)

    def close(self) -> None:
        with self._condition:
            thread = self._thread
            self._release()
            self._condition.notify_all()
        if thread is not None:
            thread.join()

    def _release_when_idle(self) -> None:
        with self._condition:
            while self._is_held:
                remaining = IDLE_TIMEOUT if self._use_count else self._deadline - time.monotonic()
                if remaining > 0:
                    self._condition.wait(remaining)
                else:
                    self._release()
            self._thread = None

    def _release(self) -> None:
        if self._is_held:
            self._is_held = False
            _suppression.release()


def _discard_report(*arguments: Any, **keywords: Any) -> None:
    pass


def _list_output_descriptors() -> list[int]:
    descriptors = {1, 2}
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, TypeError, ValueError):
            descriptors.add(operator.index(stream.fileno()))
    return sorted(descriptors)


def _flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()  # type: ignore[union-attr]
    with contextlib.suppress(AttributeError, OSError):
        ctypes.pythonapi.fflush(None)
