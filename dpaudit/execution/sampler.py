"""Draws runs for the search and for confirmation, and counts every one against the budget."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from dpaudit.execution.batch_check import BatchCheck
from dpaudit.execution.budget import HARD_DEADLINE, Budget, TimeBudgetExceeded
from dpaudit.execution.costs import CostModel
from dpaudit.execution.runner import Runner
from dpaudit.execution.session import Task, TaskResult
from dpaudit.neighbors import Dataset
from dpaudit.outputs import Table
from dpaudit.outputs.batch import Incident

Progress = Callable[[str, int, int], None]

_MAX_VALUES_PER_CHUNK = 2**20
_MAX_BATCHED_CHUNK, _MAX_UNBATCHED_CHUNK = 2**17, 2**13
_MAX_RETRY_RUNS = 32
_MAX_TRIMMED_TIMING_RUNS, _MIN_TIMED_RUNS = 200, 4
_SHARED_NOISE_MESSAGE = (
    "shares noise between the outputs of one batch: a value was the same throughout each batch, "
    "but not from one batch to the next. Draw fresh noise for each of the `size` outputs"
)


class Sampler:
    def __init__(self, runner: Runner, budget: Budget, namespace: str, progress: Progress | None):
        self.runner, self.budget, self.progress = runner, budget, progress
        self.relation = runner.job.relation
        self.phase = "search"
        self.is_batched = self.has_row_outputs = False
        self.failures: dict[Dataset, Incident] = {}
        self.successful_datasets: set[Dataset] = set()
        self.varying_datasets: set[Dataset] = set()
        """The datasets on which two outputs of one task differed."""
        self.failed_runs = self.counted_runs = 0
        self.unread_descriptions: set[str] = set()
        self.costs = CostModel()
        self.max_output_width = 1
        """The maximum number of values that a table has stored for one output."""
        self._batch_check = BatchCheck()
        self._max_output_size = 1
        self._flaky_datasets: set[Dataset] = set()
        self._namespace = namespace
        self._block_ends: dict[int, int] = {}
        self._streams = (
            f"{namespace}/{runner.stream_prefix}{index}" for index in itertools.count()
        )
        budget.used_runs += 1  # The warm-up call.

    def draw_tables(self, requests: Mapping[Dataset, int]) -> dict[Dataset, list[Table]]:
        """Draw the requested number of new runs on each dataset."""
        tasks = []
        for dataset, run_count in requests.items():
            uses_single_calls = self.needs_single_calls(dataset)
            chunk_count = math.ceil(run_count / self._get_chunk_size(uses_single_calls))
            for size in _split_evenly(run_count, chunk_count):
                tasks.append(Task((dataset,), (size,), next(self._streams), uses_single_calls))
        return self._collect_tables(tasks)

    def draw_paired_tables(self, requests: Mapping[Dataset, range]) -> dict[Dataset, list[Table]]:
        """Draw runs by index. Runs with the same index get the same seeds on every dataset.

        They are not independent between datasets, so no bound may use them.
        """
        tasks = []
        for dataset, run_indices in requests.items():
            uses_single_calls, start = self.needs_single_calls(dataset), run_indices.start
            while start < run_indices.stop:
                # The runs of two batches share their noise only if the batches have equal sizes.
                end = min(
                    get_next_sample_size(start), start + self._get_chunk_size(uses_single_calls)
                )
                stop = min(self._block_ends.setdefault(start, end), run_indices.stop)
                stream = f"{self._namespace}/paired/{start}"
                tasks.append(
                    Task(
                        (dataset,),
                        (stop - start,),
                        stream,
                        uses_single_calls,
                        uses_paired_seeds=True,
                    )
                )
                start = stop
        return self._collect_tables(tasks)

    def _collect_tables(self, tasks: list[Task]) -> dict[Dataset, list[Table]]:
        tables, retry_counts = defaultdict(list), {}
        for task, result in self._run_tasks(tasks):
            (dataset,), (dataset_result,) = task.datasets, result.dataset_results
            table = dataset_result.content
            is_one_call = result.is_batched and not task.uses_single_calls
            if is_one_call and self._batch_check.has_shared_noise(dataset, table):
                raise self.runner.job.make_mechanism_error(_SHARED_NOISE_MESSAGE, task.datasets)
            if is_one_call and dataset_result.failed_count:
                # A failed call is one observation. Single calls then measure the failure rate.
                retry_counts[dataset] = min(table.run_count, _MAX_RETRY_RUNS)
                table = table.slice_runs(0, 1)
            tables[dataset].append(table)
        for dataset, run_count in retry_counts.items():
            if run_count := min(run_count, self.budget.remaining_runs // 4):
                tables[dataset] += self.draw_tables({dataset: run_count})[dataset]
        return tables

    def allocate_stream(self) -> str:
        """Return a stream name that no earlier run or secret has used."""
        return next(self._streams)

    def count_events(
        self,
        datasets: tuple[Dataset, ...],
        run_counts: Sequence[int],
        events: tuple[Any, ...],
        uses_single_calls: bool = False,
        min_chunk_count: int = 1,
    ) -> Iterator[tuple[Task, TaskResult]]:
        """Count `events` in new runs. Each chunk runs all `datasets`, in the same ratio."""
        chunk_count = math.ceil(max(run_counts) / self._get_chunk_size(uses_single_calls))
        chunk_count = min(max(chunk_count, min_chunk_count), *run_counts)
        chunks = zip(*(_split_evenly(total, chunk_count) for total in run_counts), strict=True)
        # Tasks are created lazily, so memory does not grow with `run_counts`.
        tasks = (Task(datasets, n, next(self._streams), uses_single_calls, events) for n in chunks)
        return self._run_tasks(tasks)

    def estimate_run_seconds(self, dataset: Dataset) -> float:
        seconds = self.costs.estimate_seconds(self.relation.record_count(dataset))
        return seconds / self.runner.worker_count

    @property
    def always_failing_datasets(self) -> set[Dataset]:
        """The datasets on which every run so far has failed."""
        return self.failures.keys() - self.successful_datasets

    def needs_single_calls(self, dataset: Dataset) -> bool:
        """Return whether to request one output per call, since an error loses a whole batch."""
        if not self.is_batched or not self.failures:
            return False
        # If many datasets fail intermittently, the others are expected to fail too.
        is_flaky = 8 * len(self._flaky_datasets) > len(self.successful_datasets)
        return dataset in self.failures or is_flaky

    def _get_chunk_size(self, uses_single_calls: bool) -> int:
        max_size = _MAX_UNBATCHED_CHUNK
        if self.is_batched and not uses_single_calls:
            max_size = _MAX_BATCHED_CHUNK
        elif self.budget.is_frozen:
            # Make enough chunks to keep workers busy, independently of `worker_count`.
            max_size = min(max_size, max(self.budget.runs // 128, 8))
        value_count = max(self.max_output_width, self._max_output_size)
        return max(min(max_size, _MAX_VALUES_PER_CHUNK // value_count), 1)

    def check_any_success(self) -> None:
        if self.failures and not self.successful_datasets:
            job, (dataset, failure) = self.runner.job, next(iter(self.failures.items()))
            raise job.make_mechanism_error(
                f"raised {job.describe_failure(failure)}, and it failed on every other dataset "
                "too. Check that it accepts what the relation gives it",
                (dataset,),
            )

    def _run_tasks(self, tasks: Iterable[Task]) -> Iterator[tuple[Task, TaskResult]]:
        budget = self.budget
        if budget.is_frozen:
            self.runner.start_workers_if_useful(budget.remaining_runs * budget.seconds_per_run)
        submitted_tasks, tasks = itertools.tee(tasks)
        seconds, run_count, slowest = 0.0, 0, (0.0, 0)
        for result, task in zip(self.runner.run_tasks(submitted_tasks), tasks, strict=True):
            self._record_result(task, result)
            seconds, run_count = seconds + result.seconds, run_count + sum(task.run_counts)
            slowest = max(slowest, (result.seconds, sum(task.run_counts)))
            # Omit the slowest task from a small sample: one pause would shrink the budget for good.
            is_trimmed = slowest[1] < run_count <= _MAX_TRIMMED_TIMING_RUNS
            omitted_seconds, omitted_runs = slowest if is_trimmed else (0.0, 0)
            mean_seconds = (seconds - omitted_seconds) / (run_count - omitted_runs)
            budget.seconds_per_run = mean_seconds / self.runner.worker_count
            if self.counted_runs >= _MIN_TIMED_RUNS:
                budget.extend_time_limit(self.costs.min_seconds_per_run / self.runner.worker_count)
            if self.progress is not None and not self.runner.is_replaying_log:
                self.progress(self.phase, budget.used_runs, budget.runs)
            yield task, result
            if budget.get_remaining_seconds(HARD_DEADLINE) < 0:
                budget.has_timed_out = True
                raise TimeBudgetExceeded

    def _record_result(self, task: Task, result: TaskResult) -> None:
        run_count = sum(task.run_counts)
        self.budget.used_runs += run_count - result.reused_runs
        self.is_batched = result.is_batched
        self.counted_runs += run_count
        if not (result.is_batched and task.uses_single_calls):
            max_record_count = max(map(self.relation.record_count, task.datasets))
            self.costs.record_timing(max_record_count, run_count, result.seconds)
        dataset_results = zip(task.datasets, task.run_counts, result.dataset_results, strict=True)
        for dataset, size, (content, failed_count, first_failure, output_size) in dataset_results:
            self.failed_runs += failed_count
            if first_failure is not None:
                self.failures.setdefault(dataset, first_failure)
            if failed_count < size:
                self.successful_datasets.add(dataset)
            if dataset in self.failures and dataset in self.successful_datasets:
                self._flaky_datasets.add(dataset)
            if isinstance(content, Table):
                self.max_output_width = max(self.max_output_width, content.width)
                self.has_row_outputs |= bool(content.row_stores)
                self.unread_descriptions |= content.unread
                if dataset not in self.varying_datasets and _has_variation(content):
                    self.varying_datasets.add(dataset)
            self._max_output_size = max(self._max_output_size, output_size)


def get_next_sample_size(run_count: int) -> int:
    """Return the first of the paired sample sizes 2, 6, 18, … that exceeds `run_count`."""
    next_count = 2
    while next_count <= run_count:
        next_count *= 3
    return next_count


def _has_variation(table: Table) -> bool:
    return any(
        values.tobytes() != values[:1].tobytes() * table.run_count
        for values in table.columns.values()
    )


def _split_evenly(total: int, count: int) -> Iterator[int]:
    return (total * (index + 1) // count - total * index // count for index in range(count))
