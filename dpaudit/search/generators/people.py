"""The generator for `AddRemove` with `person`, where one step adds all the rows of one person."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from random import Random
from typing import Any, Literal, NamedTuple

from dpaudit.neighbors import AddRemove, Pair, edit_scripts
from dpaudit.neighbors.edit_scripts import ABSENT, AroundRows, EditScript, Segment, make_unchanged
from dpaudit.neighbors.person_tables import (
    MAX_PEOPLE,
    MAX_ROWS,
    PersonRows,
    PersonTableBuilder,
    count_rows,
    repeat_rows,
)
from dpaudit.search.generators import person_rows
from dpaudit.search.generators.around import select_row_indices
from dpaudit.search.generators.costs import assign_costs, combine_by_cost
from dpaudit.search.generators.generator import PairGenerator

# The search's own time grows with the number of segments, so it prefers at most this many.
_PREFERRED_MAX_SEGMENTS = 512
_MAX_SPLITS_PER_SEGMENT = 32
# Mutation stops growing a table at this size: a limit that is not enforced shows much earlier.
_MAX_MUTATED_SIZE = 500
_ROWS_PER_CHANGE = 4

Layout = Literal["last", "first", "scattered"]
_LAYOUTS: list[tuple[float, Layout]] = [(0, "last"), (1, "scattered"), (1.2, "first")]


class PairTemplate(NamedTuple):
    """A pair before its people have ids. With `around`, that dataset replaces `background`."""

    background: list[PersonRows]
    added: list[PersonRows]
    layout: Layout = "last"
    """The position of the added rows. "scattered" also interleaves the rows of all people."""


class PersonGenerator(PairGenerator[AddRemove]):
    """A change is the `PersonRows` of one added person."""

    def __init__(self, relation: AddRemove, builder: PersonTableBuilder) -> None:
        super().__init__(relation)
        self._builder, self._metric = builder, builder.metric
        self._domain, self._around = builder.anonymous_domain, relation.around

    def generate_pairs(self, distances: Sequence[int], rng: Random) -> Iterator[Pair | None]:
        # Half of a small max_size is reserved for the people who share the added person's groups.
        max_rows = self._builder.max_person_rows
        row_limit = max(min(max_rows, self._metric.max_size // 2), 1)
        people = person_rows.generate_people(self._domain, row_limit, rng)
        people.append((1, repeat_rows(self._domain.notable()[:2][-1:], min(max_rows, 30))))
        people = [
            (cost + 2 * (len(person) * min(distances) > _PREFERRED_MAX_SEGMENTS), person)
            for cost, person in people
        ]
        factories = person_rows.generate_background_people(self._domain, rng)
        factories = factories[:1] if self._around else factories
        additions = (
            self._build_pair(PairTemplate(make_background(person), [person] * distance, layout))
            for person, make_background, distance, layout in combine_by_cost(
                people, factories, assign_costs(distances, 1.2), _LAYOUTS
            )
        )
        if not (self._around and self._around.size):
            return additions
        removals = [self._largest_people[:distance] for distance in distances]
        for index in select_row_indices(self._around, rng):
            removals.append([self._metric.get_person(AroundRows(index))])
        return itertools.chain.from_iterable(
            itertools.zip_longest(additions, map(self._remove_people, removals))
        )

    def list_changes(self, count: int, rng: Random) -> Sequence[Any]:
        max_rows = max(self._builder.max_person_rows, 1)
        large = [person for _, person in person_rows.generate_people(self._domain, max_rows, rng)]
        copies = min(_ROWS_PER_CHANGE, max_rows)
        small = [repeat_rows([row], copies) for row in self._domain.cover(count, rng)]
        return list(dict.fromkeys([*small[: count - count // 8], *large[:8], *small]))[:count]

    def apply_changes(self, pair: Pair, changes: Sequence[Any], steps: int = 1) -> Pair | None:
        added = [person for person in changes for _ in range(steps)]
        if self._builder.fit_added_people(added) != added:
            return None
        return self._build_pair(self._extract_template(pair)._replace(added=added))

    def add_background_records(self, pair: Pair, changes: Sequence[Any]) -> Pair | None:
        if self._around:
            return None
        return self._build_pair(self._extract_template(pair)._replace(background=list(changes)))

    def make_outlier_pair(self, pair: Pair, steps: int) -> Pair | None:
        default, *opposite = (repeat_rows([row]) for row in self._domain.notable()[:2])
        pair = self.add_background_records(pair, [default] * 2) or pair
        return self.apply_changes(pair, opposite or [default], steps)

    def mutate_pair(self, pair: Pair, rng: Random) -> Pair | None:
        background, added, layout = self._extract_template(pair)
        if not added:
            size = self._around.size
            indices = rng.sample(range(size), min(pair.distance, size))
            return self._remove_people(
                self._metric.get_person(AroundRows(index)) for index in indices
            )
        max_size = max(_MAX_MUTATED_SIZE, count_rows(background + added) + 9)
        selected = rng.choice(background or added)
        count = background.count(selected)
        unselected = [person for person in background if person != selected]
        kinds = () if self._around else ("both", "background", "person", "count", "count", "join")
        kind = rng.choice(("added", "added", "added", "layout", *kinds))
        if kind in ("added", "both"):
            added = [person_rows.mutate_person(added[0], self._domain, rng)] * len(added)
        match kind:
            case "layout":
                layout = rng.choice([other for _, other in _LAYOUTS if other != layout])
            case "both" | "background":
                factories = person_rows.generate_background_people(self._domain, rng)
                background = rng.choice(factories)[1](added[0])
            case "person":
                mutated = person_rows.mutate_person(selected, self._domain, rng)
                background = unselected + [mutated] * max(count, 1)
            case "count" if rng.random() < 0.5:
                background = unselected + [selected] * person_rows.mutate_count(count, rng)
            case "count":
                person_count = person_rows.mutate_count(len(background), rng)
                background = list(itertools.islice(itertools.cycle(background), person_count))
            case "join":
                rows = dict.fromkeys(row for person in added + background for row, _ in person)
                added = [repeat_rows(list(rows))] * len(added)
        if count_rows(background + added) > max_size:
            return None
        return self._build_pair(PairTemplate(background, added, layout))

    def extend_pair(self, pair: Pair, distance: int) -> Pair | None:
        template = self._extract_template(pair)
        if template.added:
            added = itertools.islice(itertools.cycle(template.added), min(distance, MAX_PEOPLE))
            extended = self._build_pair(template._replace(added=list(added)))
        else:
            ids = [self._metric.get_person(new) for old, new, _ in pair.recipe if old is ABSENT]
            ids = list(dict.fromkeys(ids + self._largest_people))
            extended = self._remove_people(ids[:distance])
        return extended if extended and extended.distance > pair.distance else None

    def simplify_pair(self, pair: Pair) -> Iterator[Pair | None]:
        background, added, layout = self._extract_template(pair)
        if added:
            yield self._build_pair(PairTemplate(background, added, "last"))
            for people in person_rows.simplify_people(background, added, self._domain.notable()[0]):
                yield self._build_pair(PairTemplate(*people, layout))

    def _extract_template(self, pair: Pair) -> PairTemplate:
        """Return the synthetic people of `pair` without their ids, and its layout."""
        runs: list[defaultdict[Any, list[Any]]] = [defaultdict(list), defaultdict(list)]
        ids = []
        for segment in pair.recipe:
            if isinstance(segment.new, tuple):
                ids.append(self._metric.get_person(segment.new))
                row = self._builder.clear_id(segment.new)
                runs[segment.is_edit][ids[-1]].append((row, segment.copies))
        background, added = (list(map(edit_scripts.merge_runs, part.values())) for part in runs)
        id_block_count = sum(1 for _ in itertools.groupby(ids))
        blocks = [key for key, _ in itertools.groupby(segment.is_edit for segment in pair.recipe)]
        if id_block_count > len(background) + len(added) or len(blocks) > 2:
            return PairTemplate(background, added, "scattered")
        return PairTemplate(background, added, "last" if blocks[-1] else "first")

    def _build_pair(self, template: PairTemplate) -> Pair | None:
        """Trim `template` to fit the domain, assign ids, and arrange the rows by its layout."""
        builder, layout = self._builder, template.layout
        if not (added := builder.fit_added_people(template.added)):
            return None
        people = builder.assign_ids(template.background, added, is_added_first=layout == "first")
        if layout == "scattered":
            base, edits = builder.make_segments(*map(_interleave_people, people))
            return builder.make_pair(_scatter_edits(base, edits))
        base, edits = builder.make_segments(*map(itertools.chain.from_iterable, people))
        return builder.make_pair(base + edits if layout == "last" else edits + base)

    @functools.cached_property
    def _largest_people(self) -> list[Any]:
        """The ids of the removable people in `around`, by descending number of rows."""
        counts = self._metric.around_row_counts.most_common(MAX_PEOPLE)
        return [person for person, row_count in counts if row_count <= self._max_removed_rows]

    @functools.cached_property
    def _max_removed_rows(self) -> int:
        min_row_count = min(self._metric.around_row_counts.values(), default=0)
        return int(min(max(MAX_ROWS, min_row_count), self._around.size - self._metric.min_size))

    def _remove_people(self, ids: Iterable[Any]) -> Pair | None:
        """Return `around` with and without as many of the people in `ids` as the limits allow."""
        indices: list[int] = []
        for person in dict.fromkeys(ids):
            if len(indices) + self._metric.around_row_counts[person] > self._max_removed_rows:
                break
            indices += self._metric.get_around_indices(person)
        script, start = [], 0
        for index in sorted(indices):
            script += [
                make_unchanged(AroundRows(start), index - start),
                Segment(ABSENT, AroundRows(index), 1),
            ]
            start = index + 1
        script.append(make_unchanged(AroundRows(start), self._around.size - start))
        return self._builder.make_pair(script)


def _interleave_people(people: list[PersonRows]) -> list[tuple[Any, int]]:
    """Split each person's runs into shorter ones, and merge those in round-robin order."""
    run_count = max(sum(map(len, people)), 1)
    max_parts = min(_MAX_SPLITS_PER_SEGMENT, _PREFERRED_MAX_SEGMENTS // run_count)
    ranked = (item for person in people for item in enumerate(_split_runs(person, max_parts)))
    return [run for _, run in sorted(ranked, key=lambda item: item[0])]


def _split_runs(person: PersonRows, max_parts: int) -> Iterator[tuple[Any, int]]:
    for row, copies in person:
        count = max(min(max_parts, copies), 1)
        yield from ((row, (copies + index) // count) for index in range(count))


def _scatter_edits(base: EditScript, edits: EditScript) -> EditScript:
    """Insert `edits` at even intervals among the rows of `base`."""
    size, script, stack, row_count = edit_scripts.count_copies(base), [], base[::-1], 0
    for number, edit in enumerate(edits, start=1):
        while (gap := number * size // (len(edits) + 1) - row_count) > 0:
            count = min(gap, stack[-1].copies)
            script.append(stack[-1].slice_records(0, count))
            edit_scripts.pop_records(stack, count)
            row_count += count
        script.append(edit)
    return script + stack[::-1]
