"""Runs tasks one call at a time, so that each finished call is logged and is never made again."""

import contextlib
import functools
import itertools
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from random import Random
from typing import NamedTuple, cast

from dpaudit.checkpoint.log import Log, hash_dataset
from dpaudit.checkpoint.log_records import Call
from dpaudit.execution.budget import Budget
from dpaudit.execution.fingerprint.checksums import compute_checksum
from dpaudit.execution.runner import Runner
from dpaudit.execution.session import Job, Session, Task, TaskResult, read_batch
from dpaudit.neighbors import Dataset
from dpaudit.options import Options
from dpaudit.outputs import Batch


class _Plan(NamedTuple):
    task: Task
    calls: list[list[Call]]
    """The calls for each dataset of `task`."""
    missing_tasks: list[Task]
    """One task for each call that the log lacks, in execution order."""


class LoggedRunner(Runner):
    """A resumed audit restarts and reads its results from the log, so it takes the same steps.

    The elapsed time and the worker count are logged too, and change only between steps.
    """

    def __init__(
        self, job: Job, options: Options, datasets: Sequence[Dataset], budget: Budget, log: Log
    ) -> None:
        super().__init__(replace(job, is_resumed=log.is_resumed), options, datasets, budget)
        self.log, self.stream_prefix = log, f"round {log.round.number}/"
        self._logged_worker_count, self._is_batched = 1, False
        self._request_counts: Counter[Call] = Counter()
        self._pending_calls: dict[int, Call] = {}
        """The calls that have not been logged yet, by the id of their task."""
        self._is_worker_start_deferred = False
        self._last_step_time = time.monotonic()
        budget.logged_seconds = 0.0

    @property
    def worker_count(self) -> int:
        return self._logged_worker_count

    @property
    def is_replaying_log(self) -> bool:
        return bool(self.log.contents.steps)

    def start_execution(self, isolate: bool) -> None:
        super().start_execution(isolate)
        self._is_batched = super().apply_to_session(_is_batched, ())
        self._last_step_time = time.monotonic()

    def run_tasks(self, tasks: Iterable[Task]) -> Iterator[TaskResult]:
        plans: Iterator[_Plan] = map(self._plan_task, tasks)
        while self.is_replaying_log and (plan := next(plans, None)):
            if plan.missing_tasks:
                raise self.log.make_divergence_error()
            yield self._read_result(plan)
        if self._is_worker_start_deferred and not self.is_replaying_log:
            self.start_workers_if_useful(self._budget.remaining_runs * self._budget.seconds_per_run)
        plans, lookahead = itertools.tee(plans)
        missing_tasks = (task for plan in lookahead for task in plan.missing_tasks)
        with contextlib.closing(self._run_and_record(missing_tasks)) as completions:
            for plan in plans:
                for _ in plan.missing_tasks:
                    next(completions)
                yield self._read_result(plan)

    def apply_to_session[T](
        self, function: Callable[[Session], T], datasets: Sequence[Dataset]
    ) -> T:
        step_name = compute_checksum([hash_dataset(self.job.relation, item) for item in datasets])
        compute = functools.partial(super().apply_to_session, function, datasets)
        return cast(T, self.log.replay_or_record_step(step_name, compute))

    def start_workers_if_useful(self, seconds_left: float) -> None:
        self._is_worker_start_deferred = self.is_replaying_log
        if not self._is_worker_start_deferred:
            super().start_workers_if_useful(seconds_left)

    def _try_starting_workers(self, requested_count: int | None) -> str | None:
        """Probe the workers only once for the whole log. Logs store the text of `fact`."""
        fact = f"{'asked for' if self._session is None else 'unasked'} workers are independent"
        self.is_probed = requested_count is not None and fact in self.log.contents.facts
        reason = super()._try_starting_workers(requested_count)
        if reason is None and requested_count is not None:
            self.log.record_fact(fact)
        return reason

    def _plan_task(self, task: Task) -> _Plan:
        calls_by_side = [list(self._iter_calls(task, side)) for side in range(len(task.datasets))]
        # A random order keeps a mechanism that drifts from favouring one side.
        order = [side for side, calls in enumerate(calls_by_side) for _ in calls]
        Random(f"{self.job.seed}/{task.stream}").shuffle(order)
        iterators, missing_tasks = list(map(iter, calls_by_side)), []
        for side in order:
            if (call := next(iterators[side])) not in self.log:
                datasets, runs = (task.datasets[side],), (call.size or 1,)
                call_task = Task(datasets, runs, call.stream, task.uses_single_calls, is_raw=True)
                missing_tasks.append(call_task)
                self._pending_calls[id(call_task)] = call
        return _Plan(task, calls_by_side, missing_tasks)

    def _iter_calls(self, task: Task, side: int) -> Iterator[Call]:
        dataset, run_count = (
            hash_dataset(self.job.relation, task.datasets[side]),
            task.run_counts[side],
        )
        size = run_count if self._is_batched and not task.uses_single_calls else 0
        # A task with events may count towards a bound, so it never reuses a run.
        reusable = self.log.unpaired_calls[dataset] if task.events is None and not size else None
        for index in range(1 if size else run_count):
            if task.uses_paired_seeds:
                stream_prefix, _, first_index = task.stream.rpartition("/")
                first_call = Call(f"{stream_prefix}/{int(first_index) + index}", dataset, size, 0)
                call = first_call._replace(repeat=self._request_counts[first_call])
                self._request_counts[first_call] += 1
            else:
                call = Call(f"{task.stream}/{side}/{index}", dataset, size, None)
            needs_seeds = task.uses_paired_seeds and (self.log.uses_seeds or call in self.log)
            yield reusable.popleft() if reusable and not needs_seeds else call

    def _run_and_record(self, tasks: Iterable[Task]) -> Generator[None]:
        """Yield once for each task, when it has been logged."""
        submitted, tasks = itertools.tee(tasks)
        pool = self._pool
        results = (
            pool.run_tasks(submitted, self._record_result) if pool else super().run_tasks(submitted)
        )
        try:
            for result, task in zip(results, tasks, strict=True):
                self._record_result(task, result)
                self._pending_calls.pop(id(task))
                yield
        finally:
            getattr(results, "close", lambda: None)()

    def _record_result(self, task: Task, result: TaskResult) -> None:
        if result.observations:
            self.log.record_observations(result.observations)
        if (call := self._pending_calls.get(id(task))) is not None:
            batch = result.dataset_results[0].content
            self.log.record_call(call, task.datasets[0], batch, result.seconds, result.uses_seeds)

    def _read_result(self, plan: _Plan) -> TaskResult:
        """New calls are read back from the log too, so that they decode as logged calls do."""
        task, start_time = plan.task, time.monotonic()
        records_by_side = [[self.log.read_call(call) for call in calls] for calls in plan.calls]
        batches = [_join_batches([batch for batch, _, _ in side]) for side in records_by_side]
        dataset_results = [
            read_batch(self.job, task, *side) for side in zip(task.datasets, batches, strict=True)
        ]
        records = list(itertools.chain(*records_by_side))
        now, worker_count = time.monotonic(), super().worker_count
        round_seconds = sum(seconds for _, seconds, is_reused in records if not is_reused)
        # Calls that were logged before an interruption are charged their logged duration.
        min_elapsed = 0 if plan.missing_tasks else round_seconds / worker_count
        elapsed = max(now - self._last_step_time, min_elapsed)
        assert self._budget.logged_seconds is not None
        seconds = sum(seconds for _, seconds, _ in records) + (now - start_time) * worker_count
        clock = seconds, self._budget.logged_seconds + elapsed, worker_count
        step_name = compute_checksum([[*map(tuple, calls)] for calls in plan.calls])
        logged_clock = self.log.replay_or_record_step(step_name, lambda: clock)
        seconds, self._budget.logged_seconds, self._logged_worker_count = logged_clock
        self._last_step_time = now
        reused_runs = sum(batch.run_count for batch, _, is_reused in records if is_reused)
        return TaskResult(dataset_results, seconds, self._is_batched, reused_runs=reused_runs)


def _is_batched(session: Session) -> bool:
    return session.mechanism.is_batched


def _join_batches(batches: list[Batch]) -> Batch:
    if len(batches) == 1:
        return batches[0]
    incidents = [
        incident._replace(runs=range(run_index, run_index + 1))
        for run_index, batch in enumerate(batches)
        for incident in batch.incidents
    ]
    return Batch(len(batches), [batch.outputs[0] for batch in batches], incidents)
