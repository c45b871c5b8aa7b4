"""Neighbours of equal size that differ in one record."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from dpaudit.base import checks
from dpaudit.base.redaction import redact_constructor_errors
from dpaudit.errors import UsageError
from dpaudit.limits import MAX_DATASET_RECORDS
from dpaudit.neighbors import edit_scripts
from dpaudit.neighbors.edit_scripts import ABSENT, AroundRows, EditScript, RecordRuns, Segment
from dpaudit.neighbors.record_relation import RecordRelation
from dpaudit.neighbors.relation import Pair
from dpaudit.records import Records
from dpaudit.records.domain import Record


@redact_constructor_errors
@dataclass(frozen=True, repr=False)
class ReplaceOne(RecordRelation, kind="replace-one"):
    """Neighbours have the same size, and one record is replaced by any other.

    Args:
        records: the domain of one record, such as `Floats(0, 1)`.
        size: the number of records in every dataset.
        around: a real dataset of `size` records. The search stays near it, and a witness shows
            only edits to it.
        container: the type of the mechanism's input: "list", "numpy", "pandas" or "polars". Each
            run receives a fresh copy.

    Raises:
        UsageError: if an argument is invalid, or `around` is outside the domain.
    """

    records: Records
    _: KW_ONLY
    size: int
    around: Any = None
    container: str = "list"

    def __post_init__(self) -> None:
        super().__post_init__()
        size = checks.check_integer("size", self.size, minimum=1, maximum=MAX_DATASET_RECORDS)
        self._set_fields(size=size)
        if self.around is not None and self.around.size != size:
            raise UsageError(f"size={size} must equal the number of records in `around`.")

    def planted(self, record: Record, copies: int) -> Sequence[Pair | None]:
        if self.around is not None:
            script = self.make_around_script(0, record, copies)
            return [self.make_pair(script) if copies <= self.size else None]
        notable = self.records.notable()
        edit = Segment(notable[0], record, copies)
        return [
            self.make_pair([edit, *edit_scripts.distribute_records(background, self.size - copies)])
            for background in (notable[:1], notable[:6])
        ]

    def make_around_script(self, index: int, record: Any, copies: int) -> EditScript:
        copies = min(copies, self.size)
        index = min(index, self.size - copies)
        return self._splice_around(
            Segment(AroundRows(index), record, copies), index, index + copies
        )

    def _fit_script(self, script: EditScript) -> EditScript | None:
        if any(ABSENT in segment[:2] for segment in script):
            return None
        return self._resize_script(script, self.size - edit_scripts.count_copies(script))

    def _align_datasets(self, first: RecordRuns, second: RecordRuns) -> EditScript | None:
        return edit_scripts.align_by_replacement(second, first)
