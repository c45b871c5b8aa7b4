"""The back end for a Dask client that the user passes as `executor`."""

import time
from collections.abc import Callable
from typing import Any, override

from dpaudit.errors import AuditError
from dpaudit.execution.session import Job
from dpaudit.execution.supervision.timeout import get_hard_timeout
from dpaudit.execution.workers.pool import Pool
from dpaudit.execution.workers.worker import NotPortableError
from dpaudit.neighbors import Dataset

_POLL_SECONDS = 1.0


class ClusterUnresponsiveError(Exception):
    """No worker that could finish the task has sent a heartbeat within the hard timeout."""


class DaskPool(Pool):
    """Dask reruns the tasks of a lost worker on the other workers, with the same seeds."""

    min_request_seconds = 0.1  # The scheduler spends some milliseconds on each request.
    isolates_crashes = True

    def __init__(self, job: Job, client: Any) -> None:
        super().__init__(job, len(client.nthreads()))
        self._client = client
        if not self.worker_count:
            raise NotPortableError("the cluster has no workers. Call client.wait_for_workers first")

    @override
    def _submit_call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        # With pure=True, Dask would hash every request to look for an equal one.
        return self._client.submit(function, *arguments, pure=False)

    @override
    def _wait_for_result(self, future: Any) -> Any:
        """Dask itself waits forever if no worker is left, and for minutes if one is blocked."""
        last_heartbeats, last_change_time = None, time.monotonic()
        while True:
            try:
                return future.result(timeout=_POLL_SECONDS)
            except TimeoutError:
                if future.done():
                    return future.result()
            if (heartbeats := self._get_heartbeats(future.key)) != last_heartbeats:
                last_heartbeats, last_change_time = heartbeats, time.monotonic()
            if time.monotonic() - last_change_time > get_hard_timeout(self.job.timeout):
                raise ClusterUnresponsiveError

    def _get_heartbeats(self, key: str) -> dict[str, float]:
        """Return the last heartbeat of the worker that has the task `key`, or else of all."""
        workers = self._client.scheduler_info(n_workers=-1)["workers"]
        busy = [address for address, keys in self._client.processing().items() if key in keys]
        return {name: w["last_seen"] for name, w in workers.items() if name in busy or not busy}

    @override
    def _make_crash_error(self, error: Exception, datasets: tuple[Dataset, ...]) -> AuditError:
        if not isinstance(error, ClusterUnresponsiveError):
            return super()._make_crash_error(error, datasets)
        return self.job.make_mechanism_error(
            "gave no result: the cluster has no worker left, or one has stopped answering. A call "
            "may have crashed it or be stuck outside Python; if it is only slow, raise "
            f"timeout={self.job.timeout:g}",
            datasets,
        )
