"""The serialized form of a job, and the request handlers that run it inside a worker."""

import contextlib
import importlib
import pickle
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from dpaudit.base.redaction import redact_errors
from dpaudit.errors import AuditError
from dpaudit.execution.copying import pickling
from dpaudit.execution.random_state import find_private_generators, reseed_generators
from dpaudit.execution.session import SESSION_LOCK, Job, Session, Task, TaskResult
from dpaudit.execution.workers.probe import Probe, get_process_name, run_probe
from dpaudit.neighbors import Dataset

_MAX_SESSIONS = 8
_sessions: dict[str, Session] = {}
_probes: dict[str, Probe] = {}
_closed_audit_ids: deque[str] = deque(maxlen=1_000)
_preloaded_job: SerializedJob | None = None


class NotPortableError(AuditError):
    """The mechanism cannot be loaded in another process."""


class SerializedJob(NamedTuple):
    payload: bytes
    module_name: str | None
    """A module to import for its side effects, such as enabling a library's features."""
    sender_name: str
    is_shared: bool
    """True if more than one process runs a copy of the job."""

    def __repr__(self) -> str:
        # Dask logs the arguments of a failed task, and `payload` may hold real rows.
        return f"<a job from {self.sender_name}>"


def serialize_job(job: Job, is_shared: bool = True) -> SerializedJob:
    """Pickle the user's module by value, since a worker may lack it or import it unpatched."""
    module, sender_name = pickling.get_defining_module(job.mechanism), get_process_name()
    if module and getattr(module, "__file__", None) and not pickling.is_installed(module):
        with contextlib.suppress(Exception), pickling.pickle_by_value(module):
            return SerializedJob(pickling.dump_bytes(job), module.__name__, sender_name, is_shared)
    try:
        return SerializedJob(pickling.dump_bytes(job), None, sender_name, is_shared)
    except Exception as error:
        raise NotPortableError(
            f"it cannot be pickled ({type(error).__name__}). Define it at the top level of a "
            "module, and build such objects inside it or in that module"
        ) from None


def initialize_worker(job: SerializedJob | None) -> None:
    """Store the only job of a local worker, so that requests need not carry it."""
    global _preloaded_job
    _preloaded_job = job


def serve_request[T](handler: Callable[..., T], nonce: int, *arguments: Any) -> tuple[str, T]:
    """Return the process name and the result. `nonce` stops executors merging equal requests."""
    return get_process_name(), handler(*arguments)


def run_tasks(audit_id: str, job: SerializedJob | None, tasks: list[Task]) -> list[TaskResult]:
    session = _get_session(audit_id, job)
    # An executor may log an error before the auditor receives it.
    return redact_errors(lambda _: list(map(session.run_task, tasks)))(session.job.relation)


def probe_worker(
    audit_id: str,
    job: SerializedJob | None,
    datasets: Sequence[Dataset],
    run_count: int,
    seconds: float,
) -> Probe:
    """Probe this process once. A repeated request sleeps, so that another worker gets the next."""
    with SESSION_LOCK:
        if (probe := _probes.get(audit_id)) is None:
            _probes[audit_id] = run_probe(_get_session(audit_id, job), datasets, run_count, seconds)
            return _probes[audit_id]
    time.sleep(0.03)
    return probe


def apply_to_session[T](
    audit_id: str, job: SerializedJob | None, function: Callable[[Session], T]
) -> T:
    return function(_get_session(audit_id, job))


def close_session(audit_id: str, job: SerializedJob | None) -> None:
    with SESSION_LOCK:
        _closed_audit_ids.append(audit_id)
        _discard_session(audit_id)


def _discard_session(audit_id: str) -> None:
    _probes.pop(audit_id, None)
    if session := _sessions.pop(audit_id, None):
        session.close()


def _get_session(audit_id: str, job: SerializedJob | None) -> Session:
    """Reuse one session for the whole audit, since a new one would reset the mechanism's state."""
    with SESSION_LOCK:
        if audit_id in _closed_audit_ids:
            raise AuditError("This task was still queued when its audit ended.")
        session = _sessions.pop(audit_id, None) or _open_session(job or _preloaded_job)
        if len(_sessions) >= _MAX_SESSIONS:
            _discard_session(next(iter(_sessions)))  # Evict the least recently used session.
        _sessions[audit_id] = session
        return session


def _open_session(serialized: SerializedJob | None) -> Session:
    assert serialized is not None
    old_generators = find_private_generators() if serialized.is_shared else {}
    if serialized.module_name:
        with contextlib.suppress(Exception):
            importlib.import_module(serialized.module_name)
    try:
        job = pickle.loads(serialized.payload)
    except Exception as error:
        raise NotPortableError(f"a worker could not load it ({type(error).__name__})") from None
    session = Session(job, may_exit=serialized.sender_name != get_process_name(), is_worker=True)
    if serialized.is_shared:
        # The probe misses a generator that only some datasets use; its copies must still differ.
        generators = find_private_generators()
        reseed_generators(generators[key] for key in generators.keys() - old_generators.keys())
    return session
