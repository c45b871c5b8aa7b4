"""Distinguishes a mechanism that adds no noise from one that caches a noisy answer per dataset.

Both give the same output on every call. Only the first gives it again in a fresh copy.
"""

import contextlib
import enum
import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dpaudit.execution.copying.mechanism_snapshot import TableSelection
from dpaudit.execution.copying.module_copies import ModuleCopies
from dpaudit.execution.sampler import Sampler
from dpaudit.execution.session import SESSION_LOCK, Session, Task
from dpaudit.neighbors import Dataset
from dpaudit.outputs import Column

Answer = dict[Column, bytes | None]
"""One output, or a part of it. None stands for a column that the output lacks."""

_TARGET_ERROR_RATE = 1e-6
_MIN_COPY_COUNT, _MAX_COPY_COUNT = 6, 256
_MIN_REPEATS, _REPEATS, _REPEATS_WITHOUT_COPIES = 2, 12, 64
# Calls that find the lookup tables which a copy needs, before the copies that count.
_TABLE_SEARCH_CALLS = 8
_CACHE_MESSAGE = (
    "repeats its answer, but a fresh copy of it gives another, so it seems to cache its answers. "
    "An audit needs new noise on every call: wrap it in a function that empties the cache, or "
    "builds a new object, and then calls it"
)


class CacheStatus(enum.Enum):
    """The result of a check that found no cache."""

    RULED_OUT = "ruled-out"
    RULED_OUT_EXCEPT_LIBRARIES = "ruled-out-except-libraries"
    """Copies repeat the answers, but share the globals of a third-party library."""
    TOO_FEW_RUNS = "too-few-runs"
    NO_COPY = "no-copy"
    """No independent copy of the mechanism both works and repeats the answers."""
    NOT_SEPARATED = "not-separated"
    """With `requires_separation`: the datasets do not give two different constant outputs."""


class CopyCounts(NamedTuple):
    """The number of copies that must repeat the answers, and the number used if runs allow."""

    minimum: int
    target: int

    @staticmethod
    def from_epsilon(epsilon: float, alpha: float) -> CopyCounts:
        """Limit to `alpha` the probability that the copies of a caching mechanism all agree.

        `epsilon` is what the claim allows between the datasets. One copy repeats two different
        answers with probability at most (1 + e^-ε)^-2.
        """
        evidence_per_copy = 2 * math.log1p(math.exp(-min(epsilon, 10)))
        minimum, target = (
            min(
                max(math.ceil(-math.log(rate) / evidence_per_copy), _MIN_COPY_COUNT),
                _MAX_COPY_COUNT,
            )
            for rate in (max(alpha, _TARGET_ERROR_RATE), _TARGET_ERROR_RATE)
        )
        return CopyCounts(minimum, target)

    def get_min_runs(self, constant_dataset_count: int) -> int:
        """Return the minimum number of calls that can rule out a cache on a pair of datasets."""
        return 2 * _MIN_REPEATS + _TABLE_SEARCH_CALLS + constant_dataset_count * self.minimum

    def get_target_runs(self, constant_dataset_count: int) -> int:
        """Return the calls of a full check, with a second series of copies if the first fails."""
        return 4 * _REPEATS + 2 * constant_dataset_count * self.target


def get_available_runs(sampler: Sampler) -> int:
    """Return the runs that a check may use, including the unused part of `probe_reserve`."""
    return sampler.budget.runs - sampler.budget.used_runs - sampler.runner.probe_run_count


def check_for_cache(
    sampler: Sampler,
    datasets: Sequence[Dataset],
    copy_counts: CopyCounts,
    requires_separation: bool = False,
) -> CacheStatus:
    """Check whether a violation between two `datasets` can be due to cached answers.

    It uses at most the runs that the budget has left. Raises MechanismError if it finds a cache.
    With `requires_separation`, only constant outputs that copies repeat can rule a cache out.
    """
    stream = f"cache/{sampler.budget.used_runs}"
    check = _CacheCheck(datasets, get_available_runs(sampler), copy_counts, stream)
    run_check = functools.partial(check.run_on_session, requires_separation=requires_separation)
    status, call_count = sampler.runner.apply_to_session(run_check, datasets)
    sampler.budget.used_runs += call_count
    if isinstance(status, bool):  # A log of format 1 stores True for RULED_OUT.
        return CacheStatus.RULED_OUT if status else CacheStatus.NO_COPY
    return CacheStatus(status)


class _OutOfRunsError(Exception):
    """The next call would exceed `max_calls`."""


class _NoCopyError(Exception):
    """The snapshot cannot be restored."""


class _Comparison(enum.Enum):
    """The result of comparing the answers of copies with those of the original."""

    EQUAL = enum.auto()
    NOISY = enum.auto()
    DIFFERENT = enum.auto()


class _CacheCheck:
    """Runs in one process, since each worker would have a separate cache."""

    def __init__(
        self, datasets: Sequence[Dataset], max_calls: int, copy_counts: CopyCounts, stream: str
    ) -> None:
        self.max_calls, self.copy_counts, self.stream = max_calls, copy_counts, stream
        self.answers: dict[Dataset, list[Answer]] = {dataset: [] for dataset in datasets}
        self.call_count = 0

    def run_on_session(self, session: Session, requires_separation: bool) -> tuple[str, int]:
        """Return the status and the number of calls, as plain values that a log can store."""
        self.session, self._modules = session, ModuleCopies(session.snapshot, reimports=True)
        try:
            return self._find_status(requires_separation).value, self.call_count
        except _OutOfRunsError:
            return CacheStatus.TOO_FEW_RUNS.value, self.call_count

    def _find_status(self, requires_separation: bool) -> CacheStatus:
        dataset_count = len(self.answers)
        available_calls = self.max_calls - _TABLE_SEARCH_CALLS
        repeat_count = min(_REPEATS, available_calls // dataset_count - self.copy_counts.minimum)
        noise_status = CacheStatus.NOT_SEPARATED if requires_separation else CacheStatus.RULED_OUT
        repeat_count = _MIN_REPEATS if requires_separation else max(repeat_count, _MIN_REPEATS)
        if self._sample_until_noisy(repeat_count):
            return noise_status
        parts = list(self._find_constant_parts().values())
        if requires_separation and (len(parts) < dataset_count or parts[0] == parts[-1]):
            return CacheStatus.NOT_SEPARATED
        with contextlib.suppress(_NoCopyError):
            comparison = self._compare_with_required_tables()
            if comparison is not _Comparison.EQUAL and self._modules.may_lack_configuration:
                self._modules = ModuleCopies(self.session.snapshot, reimports=False)
                comparison = self._compare_with_required_tables()
            if comparison is _Comparison.NOISY:
                return noise_status
            snapshots = [self.session.snapshot, *self._modules.snapshots.values()]
            if comparison is _Comparison.EQUAL and not any(s.shares_objects for s in snapshots):
                if any(snapshot.shares_libraries for snapshot in snapshots):
                    return CacheStatus.RULED_OUT_EXCEPT_LIBRARIES
                return CacheStatus.RULED_OUT
            if comparison is _Comparison.DIFFERENT and self.call_count == self.max_calls:
                return CacheStatus.TOO_FEW_RUNS
        with contextlib.suppress(_OutOfRunsError):
            if self._sample_until_noisy(_REPEATS_WITHOUT_COPIES):
                return noise_status
        return CacheStatus.NO_COPY

    def _sample_until_noisy(self, repeat_count: int) -> bool:
        """Return whether no part of the outputs looks cached within `repeat_count` calls."""
        completed_count = len(next(iter(self.answers.values())))
        while completed_count < repeat_count:
            self._require_calls(len(self.answers))
            for dataset, answers in self.answers.items():
                answers.append(self._draw_answer(self.session, dataset))
            completed_count += 1
            if completed_count > 1 and not self._find_constant_parts():
                return True
        return False

    def _find_constant_parts(self) -> dict[Dataset, Answer]:
        """Return constant outputs, and the columns of the others that vary only by dataset."""
        columns = {c for answers in self.answers.values() for answer in answers for c in answer}
        constants = {
            dataset: _select_constant_columns(answers, columns)
            for dataset, answers in self.answers.items()
        }
        separating_columns = {
            column
            for column in columns
            if all(column in part for part in constants.values())
            and len({part[column] for part in constants.values()}) > 1
        }
        for dataset, answers in self.answers.items():
            if _has_variation(answers):
                constants[dataset] = {c: constants[dataset][c] for c in separating_columns}
        return {d: part for d, part in constants.items() if part and any(self.answers[d])}

    def _compare_with_required_tables(self) -> _Comparison:
        """Compare copies whose tables are empty, except the lookup tables that they require."""
        selection = TableSelection()
        comparison = self._compare_copies(selection, stops_at_difference=True)
        if comparison is not _Comparison.DIFFERENT or not selection.emptied_tables:
            return comparison
        table_ids = list(selection.emptied_tables)
        required_ids = self._find_required_tables(table_ids, frozenset(table_ids))
        return self._compare_copies(TableSelection(required_ids), stops_at_difference=False)

    def _find_required_tables(
        self, table_ids: list[int], all_ids: frozenset[int]
    ) -> frozenset[int]:
        """Bisect `table_ids` for the tables that change an answer when they are empty.

        A table that the copy then writes to is a cache, and is never required.
        """
        selection = TableSelection(all_ids.difference(table_ids))
        with self._open_copy(selection) as session:
            parts = self._find_constant_parts().items()
            if all(self._redraw_part(session, dataset, part) == part for dataset, part in parts):
                return frozenset()
        unwritten_ids = [key for key in table_ids if not selection.emptied_tables.get(key)]
        if len(table_ids) == 1 or not unwritten_ids:
            return frozenset(unwritten_ids)
        middle = (len(unwritten_ids) + 1) // 2
        halves = filter(None, (unwritten_ids[:middle], unwritten_ids[middle:]))
        return frozenset().union(*(self._find_required_tables(half, all_ids) for half in halves))

    def _compare_copies(self, selection: TableSelection, stops_at_difference: bool) -> _Comparison:
        """Raise MechanismError if each copy repeats an answer, and two copies disagree.

        With `stops_at_difference`, return as soon as an emptied table may explain a difference.
        """
        originals = self._find_constant_parts()
        first_answers: dict[Dataset, Answer] = {}
        repeated_parts: dict[Dataset, Answer] = {}
        for copy_count in range(self.copy_counts.target):
            is_sufficient = copy_count >= self.copy_counts.minimum and first_answers == originals
            if is_sufficient and self.call_count + len(originals) > self.max_calls:
                break
            with self._open_copy(selection) as session:
                for dataset, original in originals.items():
                    answer = self._redraw_part(session, dataset, original)
                    is_new = answer not in (original, first_answers.get(dataset))
                    repeated: Answer = {}
                    if is_new:
                        if stops_at_difference and selection.emptied_tables:
                            return _Comparison.DIFFERENT
                        changed = dict(answer.items() - original.items())
                        if not (repeated := self._filter_repeated(session, dataset, changed, 0)):
                            return _Comparison.NOISY
                    first_repeated = repeated_parts.setdefault(dataset, repeated)
                    # Copies are compared with each other, since copying may change an answer too.
                    if answer != first_answers.setdefault(dataset, answer):
                        if self._has_stable_difference(dataset, first_repeated, repeated):
                            raise self.session.job.make_mechanism_error(_CACHE_MESSAGE, (dataset,))
                        return _Comparison.NOISY
                    if is_new:
                        break  # A second copy on this dataset decides with the fewest calls.
        return _Comparison.EQUAL if first_answers == originals else _Comparison.DIFFERENT

    @contextlib.contextmanager
    def _open_copy(self, selection: TableSelection) -> Iterator[Session]:
        self._require_calls(1)
        with SESSION_LOCK, self.session.open_fresh_copy(selection) as session:
            if session is None:
                raise _NoCopyError
            with self._modules.install_finder(selection):
                yield session

    def _has_stable_difference(self, dataset: Dataset, first: Answer, second: Answer) -> bool:
        """Return whether two copies, or a copy and the original, repeat different values.

        `first` and `second` are the columns in which each copy repeats another value than the
        original. After few calls, a skewed column of the original may be constant by chance.
        """
        if any(first.get(column, value) != value for column, value in second.items()):
            return True
        answers = self.answers[dataset]
        part = {column: answers[0].get(column) for column in first.keys() ^ second.keys()}
        return bool(self._filter_repeated(self.session, dataset, part, len(answers)))

    def _filter_repeated(
        self, session: Session, dataset: Dataset, part: Answer, call_count: int
    ) -> Answer:
        """Return the columns of `part` that stay constant from `call_count` to _REPEATS calls."""
        for repeat in range(call_count, _REPEATS):
            if not part or (repeat >= _REPEATS // 2 and self.call_count == self.max_calls):
                break
            part = dict(part.items() & self._redraw_part(session, dataset, part).items())
        return part

    def _require_calls(self, call_count: int) -> None:
        if self.call_count + call_count > self.max_calls:
            raise _OutOfRunsError

    def _redraw_part(self, session: Session, dataset: Dataset, part: Answer) -> Answer:
        """Call the mechanism once, and return its values in the columns of `part`."""
        answer = self._draw_answer(session, dataset)
        return {column: answer.get(column) for column in part}

    def _draw_answer(self, session: Session, dataset: Dataset) -> Answer:
        """Omit errors and warnings, since a first call may warn as no later one does."""
        self._require_calls(1)
        self.call_count += 1
        task = Task((dataset,), (1,), f"{self.stream}/{self.call_count}")
        (result,) = session.run_task(task).dataset_results
        columns = result.content.columns.items()
        return {c: values.tobytes() for c, values in columns if c.kind not in ("error", "warning")}


def _has_variation(answers: list[Answer]) -> bool:
    return any(answer != answers[0] for answer in answers)


def _select_constant_columns(answers: list[Answer], columns: set[Column]) -> Answer:
    """Return those of `columns` that have the same value in all `answers`."""
    first = answers[0]
    return {c: first.get(c) for c in columns if all(a.get(c) == first.get(c) for a in answers)}
