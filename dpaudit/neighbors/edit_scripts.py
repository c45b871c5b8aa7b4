"""Run-length encoded datasets, and edit scripts that describe a pair of them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple


class Missing(Enum):
    ABSENT = "absent"


ABSENT = Missing.ABSENT
"""Takes the role of the record on the side of an insertion or deletion that lacks it."""


@dataclass(frozen=True)
class AroundRows:
    """A reference to consecutive rows of the `around` dataset, from index `start`."""

    start: int


class Segment(NamedTuple):
    """`copies` consecutive records that are `old` in one dataset and `new` in the other."""

    old: Any
    new: Any
    copies: int

    @property
    def is_edit(self) -> bool:
        # Inside a tuple NaN equals itself.
        return (self.old,) != (self.new,)

    def slice_records(self, start: int, stop: int) -> Segment:
        old, new = (
            AroundRows(record.start + start) if isinstance(record, AroundRows) else record
            for record in self[:2]
        )
        return Segment(old, new, stop - start)


EditScript = list[Segment]
RecordRuns = tuple[tuple[Any, int], ...]
"""A run-length encoded dataset: a `(record, copies)` for each run of equal records."""


def make_unchanged(record: Any, copies: int) -> Segment:
    return Segment(record, record, copies)


def distribute_records(records: Sequence[Any], size: int) -> EditScript:
    """Return `size` unchanged records, divided evenly among the values in `records`."""
    return [
        make_unchanged(record, (size + index) // len(records))
        for index, record in enumerate(records)
    ]


def merge_runs(runs: Iterable[tuple[Any, int]]) -> RecordRuns:
    """Return the canonical form of a dataset, so that pairs that share it share its samples."""
    merged: list[tuple[Any, int]] = []
    for record, copies in runs:
        if record is ABSENT or copies <= 0:
            continue
        last, count = merged[-1] if merged else (ABSENT, 0)
        if (AroundRows(last.start + count) if isinstance(last, AroundRows) else last,) == (record,):
            merged[-1] = last, count + copies
        else:
            merged.append((record, copies))
    return tuple(merged)


def to_datasets(script: EditScript) -> tuple[RecordRuns, RecordRuns]:
    """Return the old dataset and the new dataset of `script`."""
    old = merge_runs((segment.old, segment.copies) for segment in script)
    return old, merge_runs((segment.new, segment.copies) for segment in script)


def count_records(dataset: RecordRuns) -> int:
    return sum(copies for _, copies in dataset)


def count_copies(segments: Iterable[Segment]) -> int:
    return sum(segment.copies for segment in segments)


def count_edits(script: EditScript) -> int:
    return sum(segment.copies for segment in script if segment.is_edit)


def drop_empty_segments(script: EditScript) -> EditScript:
    return [
        segment
        for segment in script
        if segment.copies > 0 and (segment.is_edit or segment.old is not ABSENT)
    ]


def align_by_insertion(shorter: RecordRuns, longer: RecordRuns) -> EditScript | None:
    """Return a script of insertions, or None if `shorter` is not a subsequence of `longer`."""
    script: EditScript = []
    unmatched = [make_unchanged(*run) for run in reversed(shorter)]
    for segment in (make_unchanged(*run) for run in longer):
        while segment.copies:
            record: Any = unmatched[-1].old if unmatched else ABSENT
            if (record,) == (segment.old,):
                count = min(segment.copies, unmatched[-1].copies)
                script.append(segment.slice_records(0, count))
                pop_records(unmatched, count)
            else:
                # The next unmatched row of `around` may be later in this segment.
                are_references = isinstance(record, AroundRows) and isinstance(
                    segment.old, AroundRows
                )
                offset = record.start - segment.old.start if are_references else 0
                count = offset if 0 < offset < segment.copies else segment.copies
                script.append(Segment(ABSENT, segment.old, count))
            segment = segment.slice_records(count, segment.copies)
    return None if unmatched else script


def align_by_replacement(old: RecordRuns, new: RecordRuns) -> EditScript | None:
    """Return a script that replaces records index by index, or None if the sizes differ."""
    script: EditScript = []
    old_stack, new_stack = ([make_unchanged(*run) for run in reversed(side)] for side in (old, new))
    while old_stack and new_stack:
        count = min(old_stack[-1].copies, new_stack[-1].copies)
        script.append(Segment(old_stack[-1].old, new_stack[-1].old, count))
        pop_records(old_stack, count)
        pop_records(new_stack, count)
    return None if old_stack or new_stack else script


def pop_records(stack: EditScript, count: int) -> None:
    """Remove the first `count` records of the segment on top of `stack`."""
    segment = stack.pop()
    if count < segment.copies:
        stack.append(segment.slice_records(count, segment.copies))


def slice_edits(script: EditScript, start: int, stop: int) -> EditScript:
    """Return `script` with the edits before `start` applied and those from `stop` dropped."""
    sliced, edit_count = [], 0
    for segment in script:
        if not segment.is_edit:
            sliced.append(segment)
            continue
        first, last = (min(max(end - edit_count, 0), segment.copies) for end in (start, stop))
        dropped = segment.slice_records(last, segment.copies)
        sliced += [
            make_unchanged(segment.new, first),
            segment.slice_records(first, last),
            make_unchanged(dropped.old, dropped.copies),
        ]
        edit_count += segment.copies
    return drop_empty_segments(sliced)
