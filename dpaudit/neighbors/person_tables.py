"""Builds tables of synthetic people that are inside the domain of `AddRemove(person=...)`."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from dpaudit.neighbors import edit_scripts
from dpaudit.neighbors.edit_scripts import (
    ABSENT,
    AroundRows,
    EditScript,
    RecordRuns,
    Segment,
    count_records,
    make_unchanged,
)
from dpaudit.neighbors.person_distance import PersonMetric
from dpaudit.neighbors.relation import Pair
from dpaudit.records import Categories, Rows
from dpaudit.records.domain import Record
from dpaudit.records.rows import replace_cell

# Every run reads the whole table. The limits apply to added and to background people separately.
MAX_PEOPLE, MAX_ROWS = 4096, 16_384
# Rows that pad a table to `min_size` are spread over this many people, unless more are needed.
_PADDING_PEOPLE = 100

PersonRows = RecordRuns
"""The rows of one person. Their id is None until `assign_ids` sets it."""


class PersonTableBuilder:
    """Background people are in both tables of a pair, and added people only in `dataset`."""

    def __init__(self, records: Rows, person: str, metric: PersonMetric) -> None:
        self.metric, self._around = metric, metric.around
        self.anonymous_domain = Rows(**records.columns | {person: Categories([None])})
        self._id_domain = records.columns[person]
        base_size = self._around.size if self._around else metric.min_size
        self._max_added_rows = metric.max_size - base_size
        self._min_background_people = 0 if self._around else -(-base_size // metric.per_person)
        self.max_person_rows = min(metric.per_person, self._max_added_rows, MAX_ROWS)

    def make_secret_pairs(self, record: Record, copies: int) -> list[Pair | None]:
        """Return pairs in which one person has all `copies` of `record`, or each has one copy."""
        row, person = self.clear_id(record), self.metric.get_person(record)
        notable_people = [repeat_rows([other]) for other in self.anonymous_domain.notable()[:2]]
        pairs: list[Pair | None] = []
        for added, background in itertools.product(
            ([repeat_rows([row], copies)], [repeat_rows([row])] * copies),
            [[]] if self._around else [[], notable_people * 3],
        ):
            if self.fit_added_people(added) != added:
                pairs.append(None)
                continue
            people = self.assign_ids(background, added, first_id=person)
            base, edits = self.make_segments(*map(itertools.chain.from_iterable, people))
            pairs.append(self.make_pair(base + edits))
        return pairs

    def clear_id(self, record: Any) -> Any:
        return replace_cell(record, self.metric.id_column_index, None)

    def fit_added_people(self, added: list[PersonRows]) -> list[PersonRows]:
        """Return the part of `added` that the domain has enough rows and ids for."""
        id_count = len(self._unused_ids) - self._min_background_people
        return _fit_people(added, self.max_person_rows, self._max_added_rows, id_count)

    def assign_ids(
        self,
        background: list[PersonRows],
        added: list[PersonRows],
        *,
        first_id: Any = ABSENT,
        is_added_first: bool = False,
    ) -> tuple[list[PersonRows], list[PersonRows]]:
        """Fit `background` beside `added`, which must fit already, and return both with ids.

        The first added person gets `first_id` if nobody else has it. With `is_added_first`, the
        added people get the first ids, so that code that sorts by id also reads them first.
        """
        background = [] if self._around else self._fit_background(background, added)
        ids = self._unused_ids[: len(background) + len(added)]
        background_ids, added_ids = ids[: len(background)], ids[len(background) :]
        is_taken = first_id in background_ids or first_id in self.metric.around_row_counts
        if first_id is not ABSENT and not is_taken:
            added_ids = list(dict.fromkeys([first_id, *added_ids]))
        elif is_added_first:
            added_ids, background_ids = ids[: len(added)], ids[len(added) :]
        return self._set_ids(background, background_ids), self._set_ids(added, added_ids)

    def make_segments(
        self, background_runs: Iterable[tuple[Any, int]], added_runs: Iterable[tuple[Any, int]]
    ) -> tuple[EditScript, EditScript]:
        """Return the unchanged segments, which include `around`, and the insertions."""
        base = [make_unchanged(*run) for run in background_runs]
        if self._around:
            base.append(make_unchanged(AroundRows(0), self._around.size))
        return base, [Segment(ABSENT, *run) for run in added_runs]

    def make_pair(self, script: EditScript) -> Pair | None:
        return self.metric.make_pair(edit_scripts.drop_empty_segments(script))

    @functools.cached_property
    def _unused_ids(self) -> list[Any]:
        """Ids for synthetic people. The domain may have fewer than the limits allow."""
        real_ids = self.metric.around_row_counts
        unused = (person for person in self._id_domain.enumerated() if person not in real_ids)
        return list(itertools.islice(unused, 2 * MAX_PEOPLE + self._min_background_people))

    def _fit_background(
        self, people: list[PersonRows], added: list[PersonRows]
    ) -> list[PersonRows]:
        """Return as many `people` as fit beside `added`, and pad the table to `min_size`."""
        metric, id_count = self.metric, len(self._unused_ids) - len(added)
        max_rows = metric.max_size - count_rows(added)
        people = _fit_people(people, metric.per_person, max_rows, id_count)
        if count_rows(people) + (id_count - len(people)) * metric.per_person < metric.min_size:
            people = []
        missing_rows = metric.min_size - count_rows(people)
        max_padding_people = max(self._min_background_people, _PADDING_PEOPLE)
        count = min(missing_rows, id_count - len(people), max_padding_people)
        rows = self.anonymous_domain.notable()[:1] if count > 0 else []
        return people + [repeat_rows(rows, (missing_rows + i) // count) for i in range(count)]

    def _set_ids(self, people: list[PersonRows], ids: list[Any]) -> list[PersonRows]:
        index = self.metric.id_column_index
        return [
            tuple((replace_cell(row, index, person), copies) for row, copies in rows)
            for rows, person in zip(people, ids, strict=False)
        ]


def repeat_rows(rows: Sequence[Any], copies: int = 1) -> PersonRows:
    """Return a person who has `copies` of each of `rows`."""
    return edit_scripts.merge_runs((row, copies) for row in rows)


def count_rows(people: Iterable[PersonRows]) -> int:
    return sum(map(count_records, people))


def trim_rows(rows: PersonRows, max_rows: int) -> PersonRows:
    """Return at most `max_rows` of `rows`, from as many of its runs as possible."""
    if count_records(rows) <= max_rows:
        return rows
    runs = rows[:max_rows]
    quota, remainder = divmod(max_rows, len(runs) or 1)
    return tuple(
        (row, min(copies, quota + (index < remainder))) for index, (row, copies) in enumerate(runs)
    )


def _fit_people(
    people: list[PersonRows], per_person: int, max_rows: int, id_count: int
) -> list[PersonRows]:
    """Return the longest prefix of `people` that fits, each trimmed to `per_person` rows."""
    fitted, remaining_rows, remaining_runs = [], min(max_rows, MAX_ROWS), MAX_PEOPLE
    for rows in people[: max(min(id_count, MAX_PEOPLE), 0)]:
        rows = trim_rows(rows, per_person)
        remaining_rows -= count_records(rows)
        remaining_runs -= len(rows)
        if min(remaining_rows, remaining_runs) < 0 or not rows:
            break
        fitted.append(rows)
    return fitted
