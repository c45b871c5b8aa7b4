"""Selects the worker back end."""

from typing import Any

from dpaudit.execution.session import Job
from dpaudit.execution.workers.backends.dask_pool import DaskPool
from dpaudit.execution.workers.backends.executor_pool import ExecutorPool
from dpaudit.execution.workers.backends.local_pool import LocalPool
from dpaudit.execution.workers.pool import Pool


def make_pool(job: Job, executor: Any, local_worker_count: int = 1) -> Pool:
    """Return the pool for `executor`, or one of local processes if `executor` is None."""
    if executor is None:
        return LocalPool(job, local_worker_count)
    if hasattr(executor, "nthreads"):  # A Dask client, recognized without importing Dask.
        return DaskPool(job, executor)
    return ExecutorPool(job, executor)
