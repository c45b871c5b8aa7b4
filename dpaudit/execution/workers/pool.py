"""The interface of a worker back end, with the scheduling that all back ends share."""

import abc
import contextlib
import functools
import itertools
import math
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any

from dpaudit.errors import AuditError
from dpaudit.execution.session import Job, Session, Task, TaskResult
from dpaudit.execution.workers import worker
from dpaudit.execution.workers.probe import Probe, get_process_name
from dpaudit.neighbors import Dataset

type ResultCallback = Callable[[Task, TaskResult], None]

CRASH_MESSAGE = (
    "ended its process: it crashed, ran out of memory, or was stuck outside Python for longer "
    "than `timeout`"
)
_UNPROBED_PROCESS_MESSAGE = (
    "A second process of `executor` started too late to be checked, and its runs may repeat the "
    "first one's. Start the executor's processes before the audit, or use `workers`."
)


class Pool(abc.ABC):
    """Runs the tasks of one job on workers.

    A back end implements `_submit_call`, and may override the class attributes,
    `_wait_for_result`, `_make_crash_error` and `close`. Its constructor raises NotPortableError to
    make the audit fall back to one process.
    """

    max_probe_rounds = 60
    isolates_crashes = False
    """True if a crash fails only the request that caused it."""
    min_request_seconds = 0.0
    """Tasks are grouped into one request until their estimated duration reaches this value."""

    def __init__(self, job: Job, worker_count: int | None, is_shared: bool = True) -> None:
        """With `worker_count=None`, the processes are counted as they reply."""
        self.job, self._worker_count = job, worker_count
        self._serialized_job: worker.SerializedJob | None = worker.serialize_job(job, is_shared)
        self._audit_id, self._nonces = uuid.uuid4().hex, itertools.count()
        self._seconds_per_run = math.inf
        self._process_names: set[str] = set()
        self._requires_single_process = False

    @abc.abstractmethod
    def _submit_call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Schedule `function(*arguments)` on any worker, and return a `Future` or an equivalent."""

    def _wait_for_result(self, future: Any) -> Any:
        return future.result()

    def _make_crash_error(self, error: Exception, datasets: tuple[Dataset, ...]) -> AuditError:
        """Return the error for a request that failed with `error` while `datasets` were running."""
        problem = f"gave no result: the executor reported {type(error).__name__}"
        return self.job.make_mechanism_error(f"{problem}. It may have {CRASH_MESSAGE}", datasets)

    @property
    def worker_count(self) -> int:
        if self._worker_count is not None:
            return self._worker_count
        return len(self._process_names) or 2

    def run_tasks(
        self, tasks: Iterable[Task], on_result: ResultCallback | None = None
    ) -> Iterator[TaskResult]:
        """Yield the results in the order of `tasks`. A lost task raises, and is never omitted.

        `on_result` receives each result as soon as it is ready, in any order and on any thread.
        """
        pending: deque[tuple[list[Task], Any]] = deque()
        groups = self._group_tasks(tasks)
        try:
            while True:
                while len(pending) < 4 * self.worker_count and (group := next(groups, None)):
                    future = self._send_request(worker.run_tasks, group)
                    pending.append((group, future))
                    if on_result is not None:
                        future.add_done_callback(functools.partial(_send_results, on_result, group))
                if not pending:
                    return
                group, future = pending[0]
                results = self._receive_reply(future, self._iter_running_datasets(pending))
                if self._requires_single_process and len(self._process_names) > 1:
                    raise AuditError(_UNPROBED_PROCESS_MESSAGE)
                pending.popleft()
                seconds = sum(result.seconds for result in results)
                self._seconds_per_run = seconds / sum(sum(task.run_counts) for task in group)
                yield from results
        finally:
            for _, future in pending:
                future.cancel()

    def run_probes(
        self, datasets: Sequence[Dataset], run_count: int, seconds: float
    ) -> list[Probe]:
        """Return the probes of at least two processes, if the pool has two."""
        probes: dict[str, Probe] = {}
        request_count, min_probe_count = self.worker_count, min(self.worker_count, 2)
        request = worker.probe_worker, datasets, run_count, seconds
        for _ in range(self.max_probe_rounds):
            for future in [self._send_request(*request) for _ in range(request_count)]:
                probe = self._receive_reply(future, datasets)
                probes[probe.process_name] = probe
            if len(probes) >= min_probe_count or get_process_name() in probes:
                break
            # There may be no second process, and seeded runs need no comparison with one.
            if self._worker_count is None and probe.is_repeatable:
                break
        self._requires_single_process = len(probes) < min_probe_count and not probe.is_repeatable
        return list(probes.values())

    def apply_to_session(
        self, function: Callable[[Session], Any], datasets: Sequence[Dataset]
    ) -> Any:
        return self._receive_reply(self._send_request(worker.apply_to_session, function), datasets)

    def close(self) -> None:
        """Close the job's session in each worker that a request reaches."""
        with contextlib.suppress(Exception):
            request_count = 2 * self.worker_count
            for future in [self._send_request(worker.close_session) for _ in range(request_count)]:
                future.result(timeout=1)

    def _group_tasks(self, tasks: Iterable[Task]) -> Iterator[list[Task]]:
        group, run_count = [], 0
        for task in tasks:
            group.append(task)
            run_count += sum(task.run_counts)
            if run_count * self._seconds_per_run >= self.min_request_seconds:
                yield group
                group, run_count = [], 0
        if group:
            yield group

    def _iter_running_datasets(self, pending: deque[tuple[list[Task], Any]]) -> Iterator[Dataset]:
        """A crash may fail every unfinished request, but only the first of those were running."""
        failed = (group for group, future in pending if not future.done() or future.exception())
        running_count = 1 if self.isolates_crashes else max(self.worker_count, 2)
        for group in itertools.islice(failed, running_count):
            yield from (dataset for task in group for dataset in task.datasets)

    def _send_request(self, handler: Callable[..., Any], *arguments: Any) -> Any:
        header = next(self._nonces), self._audit_id, self._serialized_job
        try:
            return self._submit_call(worker.serve_request, handler, *header, *arguments)
        except Exception as error:
            # An executor that a crash has broken rejects requests. `_receive_reply` reports that.
            future: Future[Any] = Future()
            future.set_exception(error)
            return future

    def _receive_reply(self, future: Any, running_datasets: Iterable[Dataset]) -> Any:
        try:
            process_name, result = self._wait_for_result(future)
        except AuditError as error:
            raise type(error)(str(error)) from None
        except Exception as error:
            raise self._make_crash_error(error, tuple(dict.fromkeys(running_datasets))) from None
        self._process_names.add(process_name)
        return result


def _send_results(on_result: ResultCallback, tasks: list[Task], future: Any) -> None:
    with contextlib.suppress(BaseException):  # The thread that waits for `future` raises the error.
        for task, result in zip(tasks, future.result()[1], strict=True):
            on_result(task, result)
