"""Jobs, tasks, and the state of one audit in one process that runs its tasks."""

import contextlib
import copy
import functools
import hashlib
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from dpaudit.base.settings import Settings, use_auditor_settings
from dpaudit.base.text import escape_text, format_dataset, truncate_text
from dpaudit.errors import AuditError, MechanismError
from dpaudit.events import Event
from dpaudit.execution.call_loop import CallLoop, DatasetRunSpec
from dpaudit.execution.copying.mechanism_snapshot import MechanismSnapshot, TableSelection
from dpaudit.execution.external.command import Command, format_no_reply_message
from dpaudit.execution.fingerprint.dependencies import DependencyRecorder, Observation
from dpaudit.execution.mechanism import Mechanism, get_mechanism_name
from dpaudit.execution.random_state import use_seeded_globals
from dpaudit.execution.reference import MechanismReference
from dpaudit.execution.supervision.output_capture import OutputCapture
from dpaudit.execution.supervision.processes import ChildProcessTracker
from dpaudit.execution.supervision.timeout import CallMonitor, CallTimeout, Watchdog
from dpaudit.neighbors import Dataset, Relation
from dpaudit.options import DEFAULT_TIMEOUT
from dpaudit.outputs.batch import Batch, Incident

# Global generators and warning filters are process-wide, so a process runs one task at a time.
SESSION_LOCK = threading.RLock()
_MAX_LISTED_DATASETS = 6


@dataclass(frozen=True)
class Job:
    mechanism: Any
    relation: Relation
    seed: int
    timeout: float
    settings: Settings = field(
        default_factory=Settings.capture_user_settings, compare=False, repr=False
    )
    is_resumed: bool = False
    """True if another process has made some of this audit's runs."""
    calling_scripts: frozenset[str] | None = None
    """For a logged audit, the files that called it. None if dependencies are not recorded."""

    @property
    def uses_other_interpreter(self) -> bool:
        return isinstance(self.mechanism, MechanismReference) and self.mechanism.python is not None

    @property
    def has_real_rows(self) -> bool:
        """True if the mechanism's messages and prints may quote the `around` dataset."""
        return self.relation.fingerprint is not None

    def make_mechanism_error(self, problem: str, datasets: tuple[Dataset, ...]) -> MechanismError:
        listed = map(self.relation.show, datasets[:_MAX_LISTED_DATASETS])
        description = " or ".join(map(format_dataset, listed))
        if len(datasets) > _MAX_LISTED_DATASETS:
            description += f" or one of {len(datasets) - _MAX_LISTED_DATASETS:,} others"
        if self.has_real_rows:  # The search selects edits by their effect on the real rows.
            description = "given as `around`, or an edit of it"
        context = f"On the dataset {description}" if datasets else "While it was loaded"
        return MechanismError(f"{context}, {get_mechanism_name(self.mechanism)} {problem}.")

    def describe_failure(self, failure: Incident) -> str:
        message = "" if self.has_real_rows else escape_text(truncate_text(failure.message, 300))
        summary = f"{failure.type_name}: {message}" if message else failure.type_name
        return f"{summary} ({failure.location})" if failure.location else summary


@dataclass(frozen=True)
class Task:
    """A request for runs on each dataset, returned as tables or as the counts of `events`."""

    datasets: tuple[Dataset, ...]
    run_counts: tuple[int, ...]
    stream: str
    uses_single_calls: bool = False
    events: tuple[Event, ...] | None = None
    uses_paired_seeds: bool = False
    """True if other datasets get the same `stream`, and their runs should share its noise.

    `stream` then ends in a slash and the index of the first run.
    """
    is_raw: bool = False
    """True to return each Batch without converting it."""


class DatasetResult(NamedTuple):
    """The result of a task on one dataset."""

    content: Any
    """A Table, one array of counts for each event, or the Batch of a raw task."""
    failed_count: int
    first_failure: Incident | None
    output_size: int
    """The approximate number of values in one output. It is 0 unless `content` is a Table."""


class TaskResult(NamedTuple):
    dataset_results: list[DatasetResult]
    seconds: float
    is_batched: bool
    uses_seeds: bool = False
    """For a raw task: True if the mechanism has drawn from a generator that dpaudit seeds."""
    reused_runs: int = 0
    """The number of runs that were charged to an earlier round of a logged audit."""
    observations: tuple[Observation, ...] = ()
    """For a raw task of a logged audit: the checksums that its session has not yet reported."""


class Session:
    """Loads and calls the mechanism. With `may_exit`, a call stuck in C code exits the process."""

    def __init__(self, job: Job, may_exit: bool = False, is_worker: bool = False) -> None:
        self.job, self._settings = job, replace(job.settings)
        self._tracker = ChildProcessTracker()
        self._output_capture = OutputCapture(self._tracker.is_tracked_thread, job.has_real_rows)
        self._watchdog = Watchdog(job.timeout, may_exit, self._tracker)
        self.recorder: DependencyRecorder | None = None
        try:
            with SESSION_LOCK:
                if job.calling_scripts is not None:
                    self.recorder = DependencyRecorder(
                        job.mechanism, job.calling_scripts, self._tracker.is_tracked_thread
                    )
                self.mechanism = self._load_mechanism()
                function = None if job.uses_other_interpreter else self.mechanism.function
                if self.recorder:
                    record = functools.partial(self.recorder.record_initial_values, function)
                    self._run_loader(lambda: record(is_worker))
                self.snapshot = MechanismSnapshot(function)
        except BaseException:
            self._watchdog.close()
            self._output_capture.close()
            raise
        self._is_warm = self._uses_seeds = False
        self._fatal_error: MechanismError | None = None
        self._dataset_factories: dict[Dataset, Any] = {}

    def run_task(self, task: Task) -> TaskResult:
        with SESSION_LOCK, use_auditor_settings():
            self.run_warm_up_call(task.datasets[0])
            start_time = time.perf_counter()
            with use_seeded_globals(self._derive_seed(task.stream, "globals")):
                specs = self.make_run_specs(task)
                checks_seeds = task.is_raw and not self._uses_seeds
                has_drawn = specs[0].track_generator_use() if checks_seeds else bool
                sides = zip(task.datasets, self.call_mechanism(task, specs), strict=True)
                self._uses_seeds |= has_drawn()
            results = [read_batch(self.job, task, *side) for side in sides]
            seconds = time.perf_counter() - start_time
            recorder = self.recorder if task.is_raw else None
            observations = recorder.take_observations() if recorder else ()
            is_batched = self.mechanism.is_batched
            return TaskResult(results, seconds, is_batched, self._uses_seeds, 0, observations)

    def run_warm_up_call(self, dataset: Dataset) -> None:
        """Make one discarded call, since a first call may warn or import as no later one does."""
        if not self._is_warm:
            self._is_warm = True
            (result,) = self.run_task(Task((dataset,), (1,), "warm-up", events=())).dataset_results
            if result.first_failure and "thread" in result.first_failure.message:
                # The mechanism holds an object bound to the caller's thread, such as a connection.
                self._watchdog.uses_dedicated_thread = False

    @contextlib.contextmanager
    def open_fresh_copy(self, selection: TableSelection) -> Iterator[Session | None]:
        """Yield a session whose mechanism has never been called, or None if it has no copy."""
        function, session = self.mechanism.function, copy.copy(self)
        if self.job.uses_other_interpreter:
            session.mechanism = self._load_mechanism()
        elif isinstance(function, Command):
            session.mechanism = Mechanism(copy.copy(function))
        elif (function := self.snapshot.restore_copy(selection)) is not None:
            session.mechanism = Mechanism(function)
        else:
            yield None
            return
        with contextlib.closing(session.mechanism):
            yield session

    def close(self) -> None:
        self.mechanism.close()
        self._watchdog.close()
        self._output_capture.close()

    def make_run_specs(self, task: Task) -> list[DatasetRunSpec]:
        self._dataset_factories = {
            dataset: self._dataset_factories.get(dataset) or self.job.relation.maker(dataset)
            for dataset in task.datasets
        }
        factories, specs = self._dataset_factories, []
        for index, (dataset, run_count) in enumerate(
            zip(task.datasets, task.run_counts, strict=True)
        ):
            seed = self._derive_seed(task.stream, index)
            specs.append(DatasetRunSpec(factories[dataset], seed, run_count))
        return specs

    def call_mechanism(self, task: Task, specs: list[DatasetRunSpec]) -> list[Batch]:
        if self._fatal_error is not None:
            # Otherwise each queued task would wait for the timeout again.
            raise self._fatal_error
        loop = CallLoop(self.mechanism, specs, self._derive_seed(task.stream, "order"))
        monitor = CallMonitor(self.job.timeout, loop.count_completed_calls, loop.cancel_calls)
        try:
            warning_capture = loop.capture_warnings(self._tracker.is_tracked_thread)
            work = functools.partial(loop.run_calls, task.uses_single_calls, task.uses_paired_seeds)
            return self._run_user_code(work, monitor, warning_capture)
        except CallTimeout:
            is_command = isinstance(self.mechanism.function, Command)
            format_message = format_no_reply_message if is_command else _format_timeout_message
            problem = format_message(self.job.timeout)
        except SystemExit:
            problem = "called sys.exit. Let it return or raise an exception instead"
        except MechanismError as error:
            problem = str(error).rstrip(".")
            if problem[:1].isupper():
                problem = f"failed. {problem}"
        index = next(index for index, spec in enumerate(specs) if spec is loop.current_spec)
        self._fatal_error = self.job.make_mechanism_error(problem, (task.datasets[index],))
        raise self._fatal_error

    def _load_mechanism(self) -> Mechanism:
        return self._run_loader(lambda: Mechanism(self.job.mechanism))

    def _run_loader[T](self, load: Callable[[], T]) -> T:
        # An import may well take longer than a call is allowed to.
        timeout = max(self.job.timeout, DEFAULT_TIMEOUT)
        try:
            return self._run_user_code(load, CallMonitor(timeout))
        except CallTimeout:
            raise self.job.make_mechanism_error(_format_timeout_message(timeout), ()) from None

    def _derive_seed(self, stream: str, purpose: object) -> bytes:
        return hashlib.sha256(f"{self.job.seed}/{stream}/{purpose}".encode()).digest()

    def _run_user_code[T](
        self, work: Callable[[], T], monitor: CallMonitor, warning_capture: Any = None
    ) -> T:
        """Call `work` under the user's settings, with the timeout and output capture."""

        def run_with_user_settings() -> T:
            with self._settings.apply_to_thread():
                return work()

        filters = self._settings.apply_warning_filters()
        tracking = self.recorder.track_accesses() if self.recorder else contextlib.nullcontext()
        warning_capture = warning_capture or contextlib.nullcontext()
        with tracking, self._output_capture.capture_output(), filters, warning_capture:
            return self._watchdog.run_with_timeout(run_with_user_settings, monitor)


def read_batch(job: Job, task: Task, dataset: Dataset, batch: Batch) -> DatasetResult:
    if task.is_raw:
        return DatasetResult(batch, 0, None, 0)
    try:
        content: Any
        if task.events is None:
            output_size, content = batch.estimate_output_size(), batch.to_table()
        else:
            table = batch.to_table({column for e in task.events for column in e.list_columns()})
            output_size, content = 0, [event.count_batch(batch, table) for event in task.events]
    except MechanismError as error:
        raise job.make_mechanism_error(str(error), (dataset,)) from None
    except AuditError:
        raise
    except Exception as error:
        reason = job.describe_failure(Incident("error", range(0), type(error).__name__, str(error)))
        problem = f"returned an output that could not be read ({reason}). Return plain data"
        raise job.make_mechanism_error(problem, (dataset,)) from None
    failures = batch.failures
    failed_count = sum(len(failure.runs) for failure in failures)
    return DatasetResult(content, failed_count, failures[0] if failures else None, output_size)


def _format_timeout_message(timeout: float) -> str:
    return f"did not return within {timeout:g} seconds. If it is only slow, raise `timeout`"
