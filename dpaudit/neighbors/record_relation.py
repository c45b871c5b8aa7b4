"""The base class of `AddRemove` and `ReplaceOne`, whose datasets are ordered lists of records."""

import dataclasses
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

from dpaudit.base import checks
from dpaudit.errors import UsageError
from dpaudit.neighbors import edit_scripts
from dpaudit.neighbors.around import Around
from dpaudit.neighbors.containers import check_container, make_input_factory
from dpaudit.neighbors.edit_scripts import (
    AroundRows,
    EditScript,
    RecordRuns,
    Segment,
    make_unchanged,
)
from dpaudit.neighbors.relation import BuiltinRelation, Pair, Relation
from dpaudit.records import Records, Secrets


class RecordRelation(BuiltinRelation):
    """A dataset is a `RecordRuns`, and a pair's `recipe` is an `EditScript`.

    Generators build pairs through `edits_per_step`, `make_pair` and `make_around_script`.
    """

    records: Records
    around: Any
    container: str

    def __post_init__(self) -> None:
        checks.check_instance("records", self.records, Records, "Floats(0, 1) or Strings()")
        check_container(self.container)
        if self.around is not None and not isinstance(self.around, Around):
            self._set_fields(around=Around(self.around, self.records))

    def to_data(self) -> dict[str, Any]:
        return {key: value for key, value in super().to_data().items() if key != "around"}

    def maker(self, dataset: RecordRuns) -> Callable[[], Any]:
        if isinstance(self.around, Around):
            return self.around.make_input_factory(self.container, dataset)
        return make_input_factory(self.container, self.records, _expand_runs(dataset))

    def show(self, dataset: RecordRuns) -> Any:
        if self.around is not None:
            return self.around.serialize_edits(dataset)
        return [self.records.plain(record) for record in _expand_runs(dataset)]

    def restore(self, dataset: Any, neighbor: Any) -> Pair:
        first, second = (
            self.around.deserialize_edits(side)
            if self.around is not None
            else edit_scripts.merge_runs((self.records.admit(value), 1) for value in side)
            for side in (dataset, neighbor)
        )
        return self.measure(first, second)

    def measure(self, dataset: RecordRuns, neighbor: RecordRuns) -> Pair:
        first, second = map(self._validate_dataset, (dataset, neighbor))
        script = self._align_datasets(first, second)
        if not script or self._fit_script(script) != script or not edit_scripts.count_edits(script):
            raise UsageError("is not joined to its neighbour by a chain inside the domain")
        return Pair(first, second, self._count_steps(script), script)

    def stretch(self, pair: Pair, start: int, stop: int) -> Pair | None:
        if start < 0 or stop > pair.distance:
            return None
        # A script leads from its old records to its new ones, but `make_pair` puts the new first.
        is_forward = edit_scripts.to_datasets(pair.recipe)[0] == pair.dataset
        steps = (start, stop) if is_forward else (pair.distance - stop, pair.distance - start)
        subchain = self._slice_chain(pair.recipe, *steps)
        return subchain.flipped() if subchain and is_forward else subchain

    def record_count(self, dataset: Any) -> int:
        return edit_scripts.count_records(dataset)

    def secrets(self, bits: int) -> list[Secrets]:
        return self.records.secrets(bits)

    @property
    def fingerprint(self) -> str | None:
        return None if self.around is None else str(self.around.fingerprint)

    @property
    def sealing_key(self) -> bytes | None:
        return None if self.around is None else bytes(self.around.key)

    def drop_real_rows(self) -> Relation:
        return dataclasses.replace(self, around=None)  # type: ignore[type-var]

    @property
    def edits_per_step(self) -> int:
        """The number of records that one step can edit."""
        return 1

    def make_pair(self, script: EditScript) -> Pair | None:
        """Fit `script` to the domain, and return its pair with the new records in `dataset`."""
        script = edit_scripts.drop_empty_segments(script)
        fitted = self._fit_script(script) if edit_scripts.count_edits(script) else None
        if fitted is None or (self.around is not None and fitted != script):
            return None
        old, new = edit_scripts.to_datasets(fitted)
        return Pair(new, old, self._count_steps(fitted), fitted) if old != new else None

    @abstractmethod
    def make_around_script(self, index: int, record: Any, copies: int) -> EditScript:
        """Return `around` with one edit at about `index`. With `record=ABSENT` it removes rows."""

    @abstractmethod
    def _fit_script(self, script: EditScript) -> EditScript | None:
        """Resize the unchanged segments so that both datasets are inside the domain."""

    @abstractmethod
    def _align_datasets(self, first: RecordRuns, second: RecordRuns) -> EditScript | None:
        """Return the script that connects two datasets, or None if there is none."""

    def _slice_chain(self, script: EditScript, start: int, stop: int) -> Pair | None:
        first, last = start * self.edits_per_step, stop * self.edits_per_step
        return self.make_pair(edit_scripts.slice_edits(script, first, last))

    def _count_steps(self, script: EditScript) -> int:
        return -(-edit_scripts.count_edits(script) // self.edits_per_step)

    def _validate_dataset(self, dataset: RecordRuns) -> RecordRuns:
        return edit_scripts.merge_runs(
            (self._validate_record(record, copies), copies) for record, copies in dataset
        )

    def _validate_record(self, record: Any, copies: int) -> Any:
        if not isinstance(record, AroundRows):
            return _normalize_zeros(self.records.admit(self.records.plain(record)))
        if self.around is None or not 0 <= record.start <= self.around.size - copies:
            raise UsageError("edits rows that `around` does not have")
        return record

    def _splice_around(self, edit: Segment, start: int, stop: int) -> EditScript:
        """Return `around` with `edit` in place of its rows from `start` to `stop`."""
        suffix = make_unchanged(AroundRows(stop), self.around.size - stop)
        return [make_unchanged(AroundRows(0), start), edit, suffix]

    def _resize_script(self, script: EditScript, size_change: int) -> EditScript | None:
        """Add or drop unchanged records, in the longest segments first so that rare ones stay."""
        resized = list(script)
        unchanged_indices = sorted(
            (index for index, segment in enumerate(script) if not segment.is_edit),
            key=lambda index: -script[index].copies,
        )
        if size_change > 0 and not unchanged_indices:
            return [make_unchanged(self.records.notable()[0], size_change), *script]
        for index in unchanged_indices:
            change = max(size_change, -script[index].copies)
            resized[index] = script[index]._replace(copies=script[index].copies + change)
            size_change -= change
        return None if size_change else edit_scripts.drop_empty_segments(resized)


def _expand_runs(dataset: RecordRuns) -> list[Any]:
    records: list[Any] = []
    for record, copies in dataset:
        records += [record] * copies
    return records


def _normalize_zeros(record: Any) -> Any:
    """Replace -0.0 by 0.0. They are at distance 0, so the mechanism must not see a difference."""
    if type(record) is tuple:
        return tuple(map(_normalize_zeros, record))
    return 0.0 if type(record) is float and record == 0 else record
