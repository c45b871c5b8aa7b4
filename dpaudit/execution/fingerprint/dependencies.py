"""Checksums of what a mechanism uses and changes as it runs, taken in the process that runs it."""

import contextlib
import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from dpaudit.execution.fingerprint import access
from dpaudit.execution.fingerprint.mechanism_fingerprint import (
    MechanismValues,
    is_data_file,
    query_import_path,
)
from dpaudit.execution.fingerprint.sources import LIBRARY_LABEL, Sources, hash_file
from dpaudit.execution.reference import MechanismReference

FILE, LIBRARY, VARIABLE = "file", "library", "variable"
INITIAL_VALUE, CHANGED_VALUE = "initial value", "changed value"
KINDS = (FILE, LIBRARY, VARIABLE, INITIAL_VALUE, CHANGED_VALUE)
WRITTEN = "written"
"""Replaces the checksum of a file that the mechanism writes."""
_STATE_CHECKSUM_COUNT = 3
# dpaudit sets these for its workers, and a shell sets the last two.
_IGNORED_VARIABLES = frozenset(
    {"PYTHONHASHSEED", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"}
    | {"PWD", "OLDPWD"}
)


class Observation(NamedTuple):
    kind: str
    name: str
    checksum: str | None
    """None for a file or a variable that does not exist."""
    is_required: bool = False
    """True if a log that lacks it is incomplete. Reads by libraries vary, since they cache."""


def is_state(checksums: set[str | None]) -> bool:
    """Return whether a dependency with these `checksums` is mutable state, not an input."""
    return len(checksums) >= _STATE_CHECKSUM_COUNT or WRITTEN in checksums


class DependencyRecorder:
    """Collects the observations of one session. `scripts` are the files that called the audit."""

    def __init__(
        self, mechanism: Any, scripts: frozenset[str], is_tracked_thread: Callable[[], bool]
    ) -> None:
        self._mechanism, self._scripts = mechanism, scripts
        self._tracker = access.AccessTracker(is_tracked_thread)
        self._sources = Sources(query_import_path(mechanism)[1], scripts)
        self._values: MechanismValues | None = None
        self._checksums: dict[tuple[str, str], set[str | None]] = defaultdict(set)
        self._modification_counts: Counter[str] = Counter()
        self._pending: list[Observation] = []
        self._call_count = 0

    def record_initial_values(self, function: Any, is_worker: bool) -> None:
        """Record the values in this process. A worker's can differ, since it imports modules."""
        is_loaded = isinstance(self._mechanism, MechanismReference)
        values = MechanismValues(self._mechanism, self._scripts, function if is_loaded else None)
        self._values = values
        if is_worker or is_loaded:
            for key, checksum in values.checksums.items():
                self._add_observation(INITIAL_VALUE, key, checksum)
        for name in values.variable_names:
            self._add_variable(name, access.hash_variable(os.environ.get(name)), True)

    @contextlib.contextmanager
    def track_accesses(self) -> Iterator[None]:
        start_time = time.time_ns()
        with self._tracker:
            yield
        if accesses := self._tracker.accesses:
            self._tracker.accesses = set()
            self._add_accesses(list(accesses), start_time)

    def take_observations(self) -> tuple[Observation, ...]:
        """Return the new observations. Call this once after each logged call."""
        self._call_count += 1
        if self._values and self._call_count.bit_count() == 1:  # A walk can be slow.
            for key, checksum in self._values.find_changes().items():
                self._add_observation(CHANGED_VALUE, key, checksum)
        pending, self._pending = self._pending, []
        return tuple(pending)

    def compute_current_checksum(self, kind: str, name: str) -> str | None:
        if kind == FILE:
            return hash_file(name)
        if kind == VARIABLE:
            return access.hash_variable(os.environ.get(name))
        self._sources.add_module(name)
        return self._sources.checksums.get(LIBRARY_LABEL + name)

    def _add_accesses(
        self, accesses: list[tuple[str, str, str | None, bool]], start_time: int
    ) -> None:
        written_paths = {name for kind, name, _, _ in accesses if kind == access.WRITE}
        source_count = len(self._sources.checksums) + len(self._sources.labels)
        for kind, name, checksum, is_by_user in accesses:
            if kind == access.VARIABLE:
                self._add_variable(name, checksum, is_by_user)
            elif kind == access.IMPORT:
                self._sources.add_module(name)
            elif kind == access.EXECUTE and name not in written_paths:
                self._add_code(Path(name), is_by_user, start_time)
            elif kind == access.READ and name not in written_paths:
                self._add_data_file(name, start_time)
        for path in written_paths:
            if (FILE, path) in self._checksums:
                self._add_observation(FILE, path, WRITTEN)
            for key in self._values.list_output_keys(path) if self._values else ():
                self._add_observation(CHANGED_VALUE, key, WRITTEN)
        if source_count != len(self._sources.checksums) + len(self._sources.labels):
            self._add_sources()

    def _add_code(self, path: Path, is_by_user: bool, start_time: int) -> None:
        origin = access.classify_path(str(path))
        if origin == access.USER and not _is_modified_since(str(path), start_time):
            package_parts: list[str] = []
            for parent in path.parents:
                if not (parent / "__init__.py").is_file():
                    break
                package_parts.insert(0, parent.name)
            self._sources.add_file(path, ".".join(package_parts))
        elif origin == access.LIBRARY and is_by_user:
            parts = path.parts
            index = max(i for i, part in enumerate(parts) if part in access.LIBRARY_DIRECTORIES)
            self._sources.add_module(parts[index + 1].partition(".")[0])

    def _add_sources(self) -> None:
        for path in self._sources.labels:
            if (FILE, path) not in self._checksums:
                self._add_observation(FILE, path, hash_file(path), True)
        for label, checksum in self._sources.checksums.items():
            if label.startswith(LIBRARY_LABEL):
                self._add_observation(LIBRARY, label.removeprefix(LIBRARY_LABEL), checksum, True)

    def _add_data_file(self, path: str, start_time: int) -> None:
        checksums = self._checksums.get((FILE, path), set())
        if is_state(checksums) or not is_data_file(path, self._scripts):
            return
        if _is_modified_since(path, start_time):
            # A subprocess or compiled code wrote it, or else the user edited it during this call.
            self._modification_counts[path] += 1
            if self._modification_counts[path] == _STATE_CHECKSUM_COUNT:
                self._add_observation(FILE, path, WRITTEN)
        else:
            is_required = access.classify_path(path) == access.USER and not path.startswith("/etc/")
            checksum = hash_file(path)
            self._add_observation(FILE, path, checksum, is_required and bool(checksum))

    def _add_variable(self, name: str, checksum: str | None, is_required: bool) -> None:
        if name not in _IGNORED_VARIABLES:
            self._add_observation(VARIABLE, name, checksum, is_required)

    def _add_observation(
        self, kind: str, name: str, checksum: str | None, is_required: bool = False
    ) -> None:
        checksums = self._checksums[kind, name]
        if checksum not in checksums and not is_state(checksums):
            checksums.add(checksum)
            self._pending.append(Observation(kind, name, checksum, is_required))


def _is_modified_since(path: str, start_time: int) -> bool:
    with contextlib.suppress(OSError, ValueError):
        return start_time <= os.stat(path).st_mtime_ns <= time.time_ns()
    return False
