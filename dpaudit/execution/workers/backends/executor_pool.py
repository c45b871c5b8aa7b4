"""The back end for a `concurrent.futures.Executor` that the user passes as `executor`."""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any, override

from dpaudit.execution.session import Job
from dpaudit.execution.workers.pool import Pool


class ExecutorPool(Pool):
    def __init__(self, job: Job, executor: Executor) -> None:
        super().__init__(job, worker_count=None)
        self.executor = executor

    @override
    def _submit_call(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        return self.executor.submit(function, *arguments)
