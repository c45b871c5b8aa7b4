"""Neighbours that differ by the presence of one person's records."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from dpaudit.base import checks
from dpaudit.base.redaction import redact_constructor_errors
from dpaudit.base.text import format_value
from dpaudit.errors import UsageError
from dpaudit.limits import MAX_DATASET_RECORDS
from dpaudit.neighbors import edit_scripts
from dpaudit.neighbors.edit_scripts import ABSENT, AroundRows, EditScript, RecordRuns, Segment
from dpaudit.neighbors.person_distance import PersonMetric
from dpaudit.neighbors.person_tables import PersonTableBuilder
from dpaudit.neighbors.record_relation import RecordRelation
from dpaudit.neighbors.relation import Pair
from dpaudit.records import Records, Rows
from dpaudit.records.domain import Record


@redact_constructor_errors
@dataclass(frozen=True, repr=False)
class AddRemove(RecordRelation, kind="add-remove"):
    """Neighbours differ by one person's records, which are added or removed at any indices.

    Args:
        records: the domain of one record, such as `Floats(0, 1)`.
        min_size: the minimum number of records in a dataset.
        max_size: the maximum number of records in a dataset, or None for no limit.
        per_person: the maximum number of records of one person. Without `person`, any
            `per_person` records count as one person's, and the default is 1. With `person`, the
            limit applies to everyone in a dataset, and the default is no limit.
        person: the column of `Rows` that holds a person's id. One step then adds or removes all
            the rows with one id.
        around: a real dataset. The search stays near it, and a witness shows only edits to it.
        container: the type of the mechanism's input: "list", "numpy", "pandas" or "polars". Each
            run receives a fresh copy.

    Raises:
        UsageError: if an argument is invalid, or `around` is outside the domain.
    """

    records: Records
    _: KW_ONLY
    min_size: int = 0
    max_size: int | None = None
    per_person: int | None = None
    person: str | None = None
    around: Any = None
    container: str = "list"

    def __post_init__(self) -> None:
        super().__post_init__()
        min_size = checks.check_integer(
            "min_size", self.min_size, minimum=0, maximum=MAX_DATASET_RECORDS
        )
        self._set_fields(min_size=min_size)
        if self.per_person is not None or self.person is None:
            count = 1 if self.per_person is None else self.per_person
            count = checks.check_integer(
                "per_person", count, minimum=1, maximum=MAX_DATASET_RECORDS
            )
            self._set_fields(per_person=count)
        if self.max_size is not None:
            self._set_fields(max_size=checks.check_integer("max_size", self.max_size))
            if self.max_size <= min_size:
                raise UsageError(
                    f"max_size={format_value(self.max_size)} must be above min_size={min_size}, "
                    "or no record can be added. For datasets of one size, use ReplaceOne."
                )
        if self.around is not None and not min_size <= self.around.size <= self.size_limit:
            raise UsageError(
                f"The number of records in `around` must be at least min_size={min_size}"
                + ("." if self.max_size is None else f" and at most max_size={self.max_size}.")
            )
        # A log's checksum of a mechanism that refers to this relation covers the key `_people`.
        self._set_fields(
            _people=None if self.person is None else self._create_person_tables(self.person)
        )

    def arguments(self) -> dict[str, Any]:
        arguments = super().arguments()
        if self.person is None and self.per_person == 1:
            del arguments["per_person"]
        return arguments

    def measure(self, dataset: RecordRuns, neighbor: RecordRuns) -> Pair:
        if self.person_tables:
            sides = map(self._validate_dataset, (dataset, neighbor))
            return self.person_tables.metric.measure_pair(*sides)
        return super().measure(dataset, neighbor)

    def planted(self, record: Record, copies: int) -> Sequence[Pair | None]:
        if self.person_tables:
            return self.person_tables.make_secret_pairs(record, copies)
        edit = Segment(ABSENT, record, copies * self.edits_per_step)
        if self.around is not None:
            return [self.make_pair(self.make_around_script(self.around.size, record, edit.copies))]
        background = edit_scripts.distribute_records(self.records.notable()[:2], 6)
        return [self.make_pair([edit]), self.make_pair([edit, *background])]

    @property
    def person_tables(self) -> PersonTableBuilder | None:
        """The builder of pairs that replaces `make_pair` if `person` is set, or else None."""
        builder: PersonTableBuilder | None = self.__dict__["_people"]
        return builder

    @property
    def size_limit(self) -> int:
        """`max_size`, or the auditor's own limit if that is None."""
        return 2 * MAX_DATASET_RECORDS if self.max_size is None else self.max_size

    @property
    def edits_per_step(self) -> int:
        return min(self.per_person or 1, self.size_limit - self.min_size)

    def make_around_script(self, index: int, record: Any, copies: int) -> EditScript:
        size = self.around.size
        if record is not ABSENT:
            copies = min(copies, self.size_limit - size)
            index = size if index == size - 1 else index
            return self._splice_around(Segment(ABSENT, record, copies), index, index)
        copies = min(copies, size - self.min_size)
        index = min(index, size - copies)
        return self._splice_around(
            Segment(ABSENT, AroundRows(index), copies), index, index + copies
        )

    def _fit_script(self, script: EditScript) -> EditScript | None:
        added_count = edit_scripts.count_edits(script)
        size = edit_scripts.count_copies(script) - added_count
        new_size = min(max(size, self.min_size), self.size_limit - added_count)
        return self._resize_script(script, new_size - size) if new_size >= self.min_size else None

    def _align_datasets(self, first: RecordRuns, second: RecordRuns) -> EditScript | None:
        return edit_scripts.align_by_insertion(*sorted((first, second), key=self.record_count))

    def _slice_chain(self, script: EditScript, start: int, stop: int) -> Pair | None:
        if self.person_tables:
            return self.person_tables.metric.slice_chain(script, start, stop)
        return super()._slice_chain(script, start, stop)

    def _create_person_tables(self, person: str) -> PersonTableBuilder:
        if not isinstance(self.records, Rows):
            raise UsageError(
                f"person={format_value(person)} names a column, so records must be Rows, such as "
                f"Rows(uid=Integers(0, 999), amount=Floats(0, 100)), not {self.records!r}."
            )
        names = list(self.records.columns)
        column_index = names.index(checks.check_choice("person column", person, names))
        if self.records.columns[person].has_nan:
            raise UsageError(
                f"The column person={person!r} cannot hold NaN, which does not equal itself."
            )
        per_person = self.per_person or self.size_limit
        metric = PersonMetric(column_index, per_person, self.min_size, self.size_limit, self.around)
        if max(metric.around_row_counts.values(), default=0) > per_person:
            raise UsageError(f"A person in `around` has more rows than per_person={per_person}.")
        return PersonTableBuilder(self.records, person, metric)
