"""The back end for `workers`: new interpreters on this machine."""

import contextlib
import functools
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, override

from dpaudit.errors import AuditError
from dpaudit.execution.external.command import Command
from dpaudit.execution.session import Job, Task
from dpaudit.execution.workers.local_executor import LocalExecutor
from dpaudit.execution.workers.pool import CRASH_MESSAGE, Pool
from dpaudit.execution.workers.worker import NotPortableError, initialize_worker
from dpaudit.neighbors import Dataset

_POLL_SECONDS = 0.5


class LocalPool(Pool):
    """Never forks, since a forked child repeats the noise of some libraries."""

    max_probe_rounds = 2_000  # The second process exists, however slowly it loads the job.
    isolates_crashes = True

    def __init__(self, job: Job, worker_count: int) -> None:
        super().__init__(job, worker_count, is_shared=worker_count != 1 or job.is_resumed)
        initializer = functools.partial(initialize_worker, self._serialized_job)
        try:
            self._executor = LocalExecutor(worker_count, initializer, job.has_real_rows)
        except OSError as error:
            reason = f"no other could be started: {error.strerror or error}"
            raise NotPortableError(reason) from None
        self._serialized_job = None  # Each worker has it already.
        self._is_busy = False

    @override
    def close(self) -> None:
        try:
            if isinstance(self.job.mechanism, Command) and not self._is_busy:
                super().close()
        finally:
            self._executor.close()

    @override
    def _submit_call(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        return self._executor.submit(function, *arguments)

    @override
    def _wait_for_result(self, future: Any) -> Any:
        self._is_busy = True
        while not wait([future], _POLL_SECONDS).done:  # On Windows, Ctrl-C cannot end a wait.
            pass
        self._is_busy = False
        return future.result()

    @override
    def _make_crash_error(self, error: Exception, datasets: tuple[Dataset, ...]) -> AuditError:
        if self.worker_count > 1 and len(datasets) > 1:
            # If the crash recurs in a single worker, this raises an error that names one dataset.
            with contextlib.closing(LocalPool(self.job, 1)) as pool:
                list(pool.run_tasks(Task((dataset,), (8,), "blame") for dataset in datasets))
        return self.job.make_mechanism_error(CRASH_MESSAGE, datasets)
