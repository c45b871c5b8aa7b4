"""The distance between two tables when one step adds or removes all the rows of one person.

The verifier trusts this module. It reports a distance only if it has a chain of that many steps.
"""

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Container
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dpaudit.base.arrays import Array
from dpaudit.errors import UsageError
from dpaudit.neighbors import edit_scripts
from dpaudit.neighbors.around import Around
from dpaudit.neighbors.edit_scripts import (
    ABSENT,
    AroundRows,
    EditScript,
    RecordRuns,
    Segment,
    make_unchanged,
)
from dpaudit.neighbors.relation import Pair

# Choosing whom to move, and ordering the steps so that each size is in range, are both NP-hard.
_MAX_OPERATIONS = 1_000_000
_UNEDITED_PEOPLE = object()
"""One id for all the people in `around` whose rows neither dataset edits."""

LabeledSegments = list[tuple[Any, Segment]]
"""A dataset as `(person id, unchanged segment)` items."""


class Step(NamedTuple):
    person: Any
    is_addition: bool


@dataclass(frozen=True)
class PersonMetric:
    id_column_index: int
    per_person: int
    min_size: int
    max_size: int
    around: Around | None

    @functools.cached_property
    def around_row_counts(self) -> Counter[Any]:
        """The number of rows that each person has in `around`."""
        return Counter(self.around.columns[self.id_column_index] if self.around else ())

    def get_around_indices(self, person: Any) -> list[int]:
        """Return the indices of the rows of `person` in `around`."""
        if person not in self.around_row_counts:
            return []
        offsets, indices = self._around_index
        return list(indices[offsets[person] :][: self.around_row_counts[person]].tolist())

    def get_person(self, record: Any) -> Any:
        """Return the id of the person to whom `record` belongs."""
        if isinstance(record, AroundRows) and self.around:
            return self.around.columns[self.id_column_index][record.start]
        return record[self.id_column_index]

    def measure_pair(self, dataset: RecordRuns, neighbor: RecordRuns) -> Pair:
        """Count one step for each person in each dataset, except for the retained people.

        People can be retained if they have the same rows in both datasets, interleaved in the same
        way. If the rows of two are in different orders, one must be removed and added again.
        """
        if not all(
            self.min_size <= edit_scripts.count_records(side) <= self.max_size
            for side in (dataset, neighbor)
        ):
            raise UsageError("has a dataset whose size is outside min_size and max_size")
        old, new = self._label_segments(neighbor, dataset)
        old_rows, new_rows = self._group_by_person(old), self._group_by_person(new)
        retained_sets = [
            frozenset(person for person, rows in old_rows.items() if rows == new_rows.get(person))
        ]
        operation_count = 0
        while retained_sets and operation_count < _MAX_OPERATIONS:
            if len(retained_sets) > 1:
                operation_count += 2 * len(retained_sets) * (len(old) + len(new))
            alignments = {retained: _align_people(old, new, retained) for retained in retained_sets}
            if scripts := [script for script in alignments.values() if isinstance(script, list)]:
                if pair := next(filter(None, map(self.make_pair, scripts)), None):
                    return pair
                break
            subsets = (
                retained - {person}
                for retained, conflict in alignments.items()
                for person in conflict
                if person is not _UNEDITED_PEOPLE
            )
            retained_sets = list(dict.fromkeys(subsets))
        raise UsageError("is not joined to its neighbour by a plain chain inside the domain")

    def make_pair(self, script: EditScript) -> Pair | None:
        """Return the pair, with the new rows in `dataset`. Both sides must be inside the domain."""
        old, new = edit_scripts.to_datasets(script)
        steps = self._order_steps(script)
        return Pair(new, old, len(steps), script) if steps and old != new else None

    def slice_chain(self, script: EditScript, start: int, stop: int) -> Pair | None:
        """Return the pair with the steps before `start` applied and those from `stop` dropped."""
        step_indices = {step: index for index, step in enumerate(self._order_steps(script))}
        sliced = []
        for segment in script:
            if (
                segment.is_edit
                and not start <= (index := step_indices[self._get_step(segment)]) < stop
            ):
                record = segment.new if index < start else segment.old
                segment = make_unchanged(record, segment.copies)
            sliced.append(segment)
        return self.make_pair(edit_scripts.drop_empty_segments(sliced))

    def _get_step(self, edit: Segment) -> Step:
        is_addition = edit.old is ABSENT
        return Step(self.get_person(edit.new if is_addition else edit.old), is_addition)

    def _order_steps(self, script: EditScript) -> tuple[Step, ...]:
        """Return the steps in an order that keeps every size in range, or () if none is found."""
        size_changes: Counter[Step] = Counter()
        for segment in script:
            if segment.is_edit:
                sign = 1 if segment.old is ABSENT else -1
                size_changes[self._get_step(segment)] += sign * segment.copies
        steps = sorted(size_changes, key=lambda step: step.is_addition)
        if sum(segment.copies for segment in script if not segment.is_edit) >= self.min_size:
            return tuple(steps)
        old_size = sum(segment.copies for segment in script if segment.old is not ABSENT)
        stack: list[tuple[tuple[Step, ...], int]] = [((), old_size)]
        visited: set[frozenset[Step]] = set()
        while stack and len(visited) * len(steps) < _MAX_OPERATIONS:
            path, size = stack.pop()
            if len(path) == len(steps):
                return path
            if (applied := frozenset(path)) in visited:
                continue
            visited.add(applied)
            for step in reversed(steps):
                removal = Step(step.person, False)
                is_duplicate = (
                    step.is_addition and removal in size_changes and removal not in applied
                )
                is_in_range = self.min_size <= size + size_changes[step] <= self.max_size
                if is_in_range and not is_duplicate and step not in applied:
                    stack.append(((*path, step), size + size_changes[step]))
        return ()

    def _group_by_person(self, segments: LabeledSegments) -> dict[Any, RecordRuns]:
        runs = defaultdict(list)
        for person, segment in segments:
            runs[person].append((segment.old, segment.copies))
        groups = {person: edit_scripts.merge_runs(runs[person]) for person in runs}
        for person, rows in groups.items():
            if (
                person is not _UNEDITED_PEOPLE
                and edit_scripts.count_records(rows) > self.per_person
            ):
                raise UsageError("has a person with more rows than per_person")
        return groups

    def _label_segments(self, *datasets: RecordRuns) -> list[LabeledSegments]:
        """Label each run with its person. Rows of `around` split at the same indices in all."""
        edited_people = self._find_edited_people(datasets) if self.around else set()
        edited = {index for person in edited_people for index in self.get_around_indices(person)}
        references = (run for side in datasets for run in side if isinstance(run[0], AroundRows))
        ends = {rows.start + offset for rows, copies in references for offset in (0, copies)}
        boundaries = sorted({*ends, *edited, *(index + 1 for index in edited)})
        next_boundary = dict(itertools.pairwise(boundaries))
        sides: list[LabeledSegments] = [[] for _ in datasets]
        for side, dataset in zip(sides, datasets, strict=True):
            for record, copies in dataset:
                if not isinstance(record, AroundRows):
                    side.append((self.get_person(record), make_unchanged(record, copies)))
                    continue
                start = record.start
                while start < record.start + copies:
                    person = (
                        self.get_person(AroundRows(start)) if start in edited else _UNEDITED_PEOPLE
                    )
                    side.append(
                        (person, make_unchanged(AroundRows(start), next_boundary[start] - start))
                    )
                    start = next_boundary[start]
        return sides

    def _find_edited_people(self, datasets: tuple[RecordRuns, ...]) -> set[Any]:
        """Return the people who have a synthetic row, or lack a row of `around`, in any dataset."""
        assert self.around is not None
        ids, people = self.around.columns[self.id_column_index], set()
        for dataset in datasets:
            index = 0
            for record, copies in (*dataset, (AroundRows(len(ids)), 0)):
                if not isinstance(record, AroundRows):
                    people.add(self.get_person(record))
                    continue
                if record.start < index:
                    raise UsageError("repeats or reorders the rows of `around`")
                people.update(ids[index : record.start])
                index = record.start + copies
        return people

    @functools.cached_property
    def _around_index(self) -> tuple[dict[Any, int], Array]:
        """Each person's offset into the second item: the row indices, sorted by person."""
        assert self.around is not None
        sums = itertools.accumulate(self.around_row_counts.values(), initial=0)
        offsets = dict(zip(self.around_row_counts, sums, strict=False))
        ids = self.around.columns[self.id_column_index]
        keys = np.fromiter(map(offsets.__getitem__, ids), np.intp)
        return offsets, np.argsort(keys, kind="stable")


def _align_people(
    old: LabeledSegments, new: LabeledSegments, retained: Container[Any]
) -> EditScript | tuple[Any, Any]:
    """Return the script that retains exactly these people, or two whose row orders conflict."""
    script: EditScript = []
    old_stack, new_stack = old[::-1], new[::-1]
    while old_stack or new_stack:
        if old_stack and old_stack[-1][0] not in retained:
            script.append(old_stack.pop()[1]._replace(new=ABSENT))
        elif new_stack and new_stack[-1][0] not in retained:
            script.append(new_stack.pop()[1]._replace(old=ABSENT))
        else:
            # Retained people have the same rows on both sides, so neither stack is empty.
            (person, old_segment), (new_person, new_segment) = old_stack.pop(), new_stack.pop()
            if (person,) != (new_person,):
                return person, new_person
            copies = min(old_segment.copies, new_segment.copies)
            script.append(old_segment.slice_records(0, copies))
            for stack, segment in ((old_stack, old_segment), (new_stack, new_segment)):
                if segment.copies > copies:
                    stack.append((person, segment.slice_records(copies, segment.copies)))
    return script
