"""Records the files, modules and environment variables that running code accesses.

The guest interpreter loads this file too: it must run on Python 3.8 with nothing installed.
"""

from __future__ import annotations

import contextlib
import hashlib
import importlib
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

READ, WRITE, EXECUTE, IMPORT, VARIABLE = "read", "write", "execute", "import", "variable"
USER, LIBRARY, STANDARD, AUDITOR = "user", "library", "standard", "auditor"
LIBRARY_DIRECTORIES = frozenset({"site-packages", "dist-packages"})

_STANDARD_PREFIXES = ("<frozen ", os.path.dirname(os.__file__) + os.sep)
_AUDITOR_PREFIX = "".join(os.path.abspath(__file__).rpartition(f"{os.sep}dpaudit{os.sep}")[:2])
_WRITE_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
# For each audit event that names a file: the access type and the index of the path argument.
_FILE_EVENTS = {
    "open": (READ, 0),
    "sqlite3.connect": (READ, 0),
    "ctypes.dlopen": (READ, 0),
    "os.rename": (WRITE, 1),
    "exec": (EXECUTE, 0),
    "import": (EXECUTE, 1),  # Only an extension module has a path here.
}
_ENVIRON_TYPE: Any = type(os.environ)
_BOOTSTRAP: Any = importlib.import_module("importlib._bootstrap")
_get_variable, _iterate_variables = _ENVIRON_TYPE.__getitem__, _ENVIRON_TYPE.__iter__
_import_by_name = _BOOTSTRAP._gcd_import

_active_trackers: list[AccessTracker] = []
_is_hook_installed = False
_thread_state = threading.local()


class AccessTracker:
    """A context manager that adds the accesses of the tracked threads to `accesses`.

    An access is (type, name, checksum of a variable's value, whether user code made it).
    """

    def __init__(self, is_tracked_thread: Callable[[], bool] = lambda: True) -> None:
        self.is_tracked_thread = is_tracked_thread
        self.accesses: set[tuple[str, str, str | None, bool]] = set()

    def __enter__(self) -> None:
        global _is_hook_installed
        if not _is_hook_installed:
            _is_hook_installed = True
            sys.addaudithook(_handle_audit_event)
        _active_trackers.append(self)
        # Python raises no audit event for these: a variable's value, and a cached module.
        _ENVIRON_TYPE.__getitem__, _ENVIRON_TYPE.__iter__ = _track_variable, _track_iteration
        _BOOTSTRAP._gcd_import = _track_import

    def __exit__(self, *_: object) -> None:
        _active_trackers.remove(self)
        if not _active_trackers:
            _ENVIRON_TYPE.__getitem__, _ENVIRON_TYPE.__iter__ = _get_variable, _iterate_variables
            _BOOTSTRAP._gcd_import = _import_by_name


def is_tracking() -> bool:
    return bool(_active_trackers)


def record_access(access_type: str, name: str, checksum: str | None, is_by_user: bool) -> None:
    for tracker in _active_trackers:
        if tracker.is_tracked_thread():
            tracker.accesses.add((access_type, name, checksum, is_by_user))


def hash_variable(value: str | None) -> str | None:
    """Return the checksum of an environment variable's value, or None if it is not set."""
    return None if value is None else hashlib.sha256(os.fsencode(value)).hexdigest()[:16]


def classify_path(path: str) -> str:
    """Return USER, LIBRARY, STANDARD or AUDITOR."""
    if path.startswith(_AUDITOR_PREFIX):
        return AUDITOR
    if not LIBRARY_DIRECTORIES.isdisjoint(path.split(os.sep)):
        return LIBRARY
    return STANDARD if path.startswith(_STANDARD_PREFIXES) else USER


def _classify_caller(frame: Any) -> str:
    """Classify the innermost caller outside the standard library.

    Return STANDARD during the import of a library, whose checksum covers its code only.
    """
    caller = None
    while frame is not None:
        origin = classify_path(frame.f_code.co_filename)
        if origin == AUDITOR and frame.f_globals is not globals():
            return caller or AUDITOR
        if origin in (LIBRARY, STANDARD) and frame.f_code.co_name == "<module>":
            return STANDARD
        if caller is None and origin in (USER, LIBRARY):
            caller = origin
        frame = frame.f_back
    return caller or LIBRARY


def _handle_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    if not _active_trackers or event not in _FILE_EVENTS:
        return
    access_type, index = _FILE_EVENTS[event]
    path = _get_absolute_path(getattr(arguments[index], "co_filename", arguments[index]))
    # Only this interpreter knows where its standard library is.
    if path is None or classify_path(path) in (STANDARD, AUDITOR):
        return
    if event == "open" and arguments[2] & _WRITE_FLAGS:
        access_type = WRITE
    caller = _classify_caller(sys._getframe())
    if access_type != READ or caller in (USER, LIBRARY):
        record_access(access_type, path, None, caller == USER)


def _get_absolute_path(name: Any) -> str | None:
    """Return None for a file descriptor, or for a name such as "<string>"."""
    with contextlib.suppress(TypeError, OSError):
        path = os.fsdecode(name)
        return None if path.startswith("<") else os.path.abspath(path)
    return None


def _track_import(*arguments: Any, **keywords: Any) -> Any:
    module = _import_by_name(*arguments, **keywords)
    if _classify_caller(sys._getframe()) == USER:
        record_access(IMPORT, getattr(module, "__name__", ""), None, True)
    path = getattr(module, "__dict__", {}).get("__file__")
    if isinstance(path, str) and classify_path(path) == USER:
        record_access(EXECUTE, os.path.abspath(path), None, True)
    return module


def _track_iteration(environ: Any) -> Any:
    _thread_state.iterated_names = set(_iterate_variables(environ))
    return _iterate_variables(environ)


def _track_variable(environ: Any, name: Any) -> Any:
    value = None
    try:
        value = _get_variable(environ, name)
        return value
    finally:
        if isinstance(name, (str, bytes)):
            _record_variable(name, value, sys._getframe(1))


def _record_variable(name: Any, value: Any, frame: Any) -> None:
    # Skip os.getenv and the Mapping methods.
    while frame.f_back and frame.f_globals.get("__name__") in ("os", "collections.abc"):
        frame = frame.f_back
    iterated_names: set[Any] = getattr(_thread_state, "iterated_names", set())
    if name in iterated_names:
        # A copy of the whole environment depends only on the variables that its code names.
        iterated_names.remove(name)
        if name not in frame.f_code.co_consts:
            return
    origin = classify_path(frame.f_code.co_filename)
    if origin in (USER, LIBRARY) and _classify_caller(frame) != STANDARD:
        record_access(VARIABLE, os.fsdecode(name), hash_variable(value), origin == USER)
