"""Decides where tasks run. The choice affects the duration of an audit, never its result."""

import contextlib
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, cast

from dpaudit.execution.budget import Budget
from dpaudit.execution.external.command import Command
from dpaudit.execution.reference import MechanismReference
from dpaudit.execution.session import Job, Session, Task, TaskResult
from dpaudit.execution.workers.backends.selection import make_pool
from dpaudit.execution.workers.pool import Pool
from dpaudit.execution.workers.probe import find_independence_problem, run_probe
from dpaudit.execution.workers.worker import NotPortableError, serialize_job
from dpaudit.neighbors import Dataset
from dpaudit.options import Options

# A worker is started automatically only if this much work offsets its start-up time.
_MIN_SECONDS_PER_WORKER = 2.5
_MAX_PROBE_RUNS = 32


class Runner:
    """Runs tasks in this process or on a pool, which it first probes on `probe_datasets`."""

    def __init__(
        self, job: Job, options: Options, probe_datasets: Sequence[Dataset], budget: Budget
    ) -> None:
        self.job, self.options = job, options
        self.notes: list[str] = []
        self.probe_run_count = 0
        """An upper bound on the runs taken from `budget.probe_reserve`, not from `used_runs`."""
        self.stream_prefix = ""
        """Separates the stream names of one round of a logged audit from those of the others."""
        self.is_probed = False
        """True if the workers are already known to be independent."""
        self._probe_datasets, self._budget = probe_datasets, budget
        self._probe_seconds = (budget.seconds or math.inf) / 10
        self._pool: Pool | None = None
        self._session: Session | None = None
        self._requests_workers = (options.workers or 1) > 1
        self._may_add_workers = options.workers is None and options.executor is None
        self._previous_payload: bytes | None = None

    @property
    def worker_count(self) -> int:
        return self._pool.worker_count if self._pool else 1

    @property
    def is_replaying_log(self) -> bool:
        """True while steps are read from a log, which takes no time."""
        return False

    def start_execution(self, isolate: bool) -> None:
        """With `isolate`, never call the mechanism in this process, so a crash can be reported."""
        try:
            is_parallel = self.options.executor is not None or self._requests_workers
            if is_parallel and (reason := self._try_starting_workers(self.options.workers)):
                self._record_fallback(reason)
            if self._pool is None and (isolate or self._requests_workers):
                self._start_single_worker()
        except NotPortableError as error:
            self._record_fallback(str(error))
            if isolate and isinstance(self.job.mechanism, MechanismReference | Command):
                with contextlib.suppress(NotPortableError):
                    self._start_single_worker()
        if self._pool is None:
            self._session = Session(self.job)
        # Starting processes and importing may take longer than the whole time budget.
        self._budget.start_time = time.monotonic()

    def start_without_probe(self, isolate: bool) -> None:
        """Start on the executor or in one process, for calls that need not be independent."""
        with contextlib.suppress(NotPortableError):
            if self.options.executor is not None:
                self._start_unprobed_pool(self.options.executor)
            elif isolate or self._requests_workers:
                self._start_single_worker()
        if self._pool is None:
            self._session = Session(self.job)

    def start_in_new_process(self) -> None:
        """Start one local worker. Raises NotPortableError if it cannot load the mechanism."""
        self._start_single_worker()

    def run_tasks(self, tasks: Iterable[Task]) -> Iterator[TaskResult]:
        if self._pool is not None:
            return self._pool.run_tasks(tasks)
        assert self._session is not None
        return map(self._session.run_task, tasks)

    def apply_to_session[T](
        self, function: Callable[[Session], T], datasets: Sequence[Dataset]
    ) -> T:
        """Call `function` on one session. The error for a crash names `datasets`."""
        if self._pool is not None:
            return cast(T, self._pool.apply_to_session(function, datasets))
        assert self._session is not None
        return function(self._session)

    def start_workers_if_useful(self, seconds_left: float) -> None:
        """`seconds_left` is the time that the remaining runs would take in one process."""
        if not self._may_add_workers or seconds_left < 2 * _MIN_SECONDS_PER_WORKER:
            return
        from joblib import cpu_count  # type: ignore[import-untyped, unused-ignore]

        self._may_add_workers = False
        with contextlib.suppress(NotPortableError):
            if self._session is not None and not isinstance(self.job.mechanism, MechanismReference):
                # A mechanism that mutates captured state must stay here, where the user sees it.
                previous = self._previous_payload
                self._previous_payload = serialize_job(self.job).payload
                self._may_add_workers = previous is None
                if previous != self._previous_payload:
                    return
            self._try_starting_workers(
                min(cpu_count(), int(seconds_left / _MIN_SECONDS_PER_WORKER))
            )

    def close(self) -> None:
        for resource in (self._pool, self._session):
            if resource is not None:
                resource.close()
        self._pool = self._session = None

    def _record_fallback(self, reason: str) -> None:
        self.notes = [f"The mechanism ran in one process, because {reason}."]

    def _start_single_worker(self) -> None:
        self._start_unprobed_pool(executor=None)

    def _start_unprobed_pool(self, executor: Any) -> None:
        self._pool = make_pool(self.job, executor)
        try:
            self._pool.apply_to_session(bool, ())  # The first request loads the mechanism.
        except NotPortableError:
            self.close()
            raise

    def _try_starting_workers(self, requested_count: int | None) -> str | None:
        """Switch to local workers or to `options.executor`, or return the reason not to."""
        # Each process, this one included, needs a warm-up call and two probe runs.
        reserve = self._budget.probe_reserve
        max_worker_count = reserve // 3 - 1
        local_worker_count = min(max_worker_count, requested_count or 2)
        too_few_runs = "the budget is too small to check that the workers are independent"
        if local_worker_count < 2:
            return too_few_runs
        pool = make_pool(self.job, self.options.executor, local_worker_count)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(pool.close)
            if pool.worker_count > max_worker_count:
                return too_few_runs
            run_count = min((reserve // (pool.worker_count + 1) - 1) // 2, _MAX_PROBE_RUNS)
            process_count = pool.worker_count + (self._session is not None)
            self.probe_run_count += process_count * (2 * run_count + 1)
            if not self.is_probed and (reason := self._probe_pool(pool, run_count)):
                return reason
            on_failure.pop_all()
        self.close()
        self._pool = pool
        return None

    def _probe_pool(self, pool: Pool, run_count: int) -> str | None:
        """Return the reason not to use `pool`, or None."""
        arguments = self._probe_datasets, run_count, self._probe_seconds
        probes = pool.run_probes(*arguments)
        if error_name := next((probe.error_name for probe in probes if probe.error_name), None):
            raise NotPortableError(f"it raised {error_name} on every trial run in a worker")
        if problem := find_independence_problem(probes):
            return problem
        if self._session is None or isinstance(self.job.mechanism, MechanismReference):
            return None
        # Workers that the user did not request must give exactly the outputs of this process.
        if probes[0].is_repeatable and run_probe(self._session, *arguments).has_same_runs(
            probes[0]
        ):
            return None
        return "a worker's outputs cannot be compared with this process's"
