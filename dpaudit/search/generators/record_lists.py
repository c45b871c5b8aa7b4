"""The base class of the generators for `AddRemove` and `ReplaceOne`, which vary edit scripts."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from random import Random
from typing import Any

from dpaudit.neighbors import Pair, edit_scripts
from dpaudit.neighbors.edit_scripts import ABSENT, AroundRows, EditScript, Segment, make_unchanged
from dpaudit.neighbors.record_relation import RecordRelation
from dpaudit.records import Records
from dpaudit.search.generators.around import select_row_indices
from dpaudit.search.generators.costs import assign_costs, combine_by_cost
from dpaudit.search.generators.generator import PairGenerator

# Mutation stops growing a dataset at this size, since every run has to read it.
_MAX_MUTATED_SIZE = 5000
_MAX_RANDOM_SEGMENTS = 48


class RecordListGenerator[RelationType: RecordRelation](PairGenerator[RelationType], ABC):
    @abstractmethod
    def _generate_scripts(self, edit_counts: Sequence[int], rng: Random) -> Iterable[EditScript]:
        """Return scripts with about these `edit_counts`, the most likely to leak first."""

    def generate_pairs(self, distances: Sequence[int], rng: Random) -> Iterable[Pair | None]:
        relation = self.relation
        edit_counts = [distance * relation.edits_per_step for distance in distances]
        if relation.around is None:
            return map(relation.make_pair, self._generate_scripts(edit_counts, rng))
        notable = relation.records.notable()
        edits = combine_by_cost(
            assign_costs(select_row_indices(relation.around, rng), 0.5),
            assign_costs([*reversed(notable[:2]), ABSENT, *notable[2:10]], 0.7),
            assign_costs(edit_counts),
        )
        return (relation.make_pair(relation.make_around_script(*edit)) for edit in edits)

    def list_changes(self, count: int, rng: Random) -> Sequence[Any]:
        return self.relation.records.cover(count, rng)

    def apply_changes(self, pair: Pair, changes: Sequence[Any], steps: int = 1) -> Pair | None:
        copies = steps * self.relation.edits_per_step
        script = self._replace_edits(pair.recipe, changes[0], copies * len(changes))
        for index, edit in enumerate(script):
            if edit.new is changes[0] is not edit.old:
                if edit.copies < copies * len(changes):
                    return None
                edits = (
                    edit.slice_records(rank * copies, (rank + 1) * copies)._replace(new=record)
                    for rank, record in enumerate(changes)
                )
                return self.relation.make_pair([*script[:index], *edits, *script[index + 1 :]])
        return None

    def add_background_records(self, pair: Pair, changes: Sequence[Any]) -> Pair | None:
        if self.relation.around is not None:
            return None
        background = [make_unchanged(record, 1) for record in changes]
        return self.relation.make_pair(background + _list_edits(pair.recipe))

    def make_outlier_pair(self, pair: Pair, steps: int) -> Pair | None:
        default, *opposite = self.relation.records.notable()[:2]
        pair = self.add_background_records(pair, [default] * 2) or pair
        return self.apply_changes(pair, opposite or [default], steps)

    def mutate_pair(self, pair: Pair, rng: Random) -> Pair | None:
        relation = self.relation
        if relation.around is None:
            script = _mutate_script(pair.recipe, relation.records, rng)
            max_size = max(_MAX_MUTATED_SIZE, relation.record_count(pair.dataset) + 9)
            is_too_large = edit_scripts.count_copies(script) > max_size
            return None if is_too_large else relation.make_pair(script)
        record = _list_edits(pair.recipe)[0].new
        record = ABSENT if isinstance(record, AroundRows) else relation.records.near(record, rng)
        index, copies = rng.randint(0, relation.around.size), edit_scripts.count_edits(pair.recipe)
        return relation.make_pair(relation.make_around_script(index, record, copies))

    def extend_pair(self, pair: Pair, distance: int) -> Pair | None:
        relation, record = self.relation, _list_edits(pair.recipe)[0].new
        record = ABSENT if isinstance(record, AroundRows) else record
        while distance > pair.distance:
            if relation.around is None:
                script = _scale_edits(pair.recipe, distance / pair.distance)
            else:
                copies = distance * relation.edits_per_step
                script = self._replace_edits(pair.recipe, record, copies)
            if extended := relation.make_pair(script):
                return extended
            distance = distance * 2 // 3
        return None

    def simplify_pair(self, pair: Pair) -> Iterable[Pair | None]:
        if self.relation.around is not None:
            return ()
        scripts = _simplify_script(pair.recipe, self.relation.records.notable()[0])
        return map(self.relation.make_pair, scripts)

    def _replace_edits(self, script: EditScript, record: Any, copies: int) -> EditScript:
        """Replace all edits by one that writes `copies` of `record` where the first edit was."""
        index = next(index for index, segment in enumerate(script) if segment.is_edit)
        if self.relation.around is not None:
            row_index = edit_scripts.count_copies(script[:index])
            return self.relation.make_around_script(row_index, record, copies)
        suffix = (segment for segment in script[index:] if not segment.is_edit)
        return [*script[:index], Segment(script[index].old, record, copies), *suffix]

    def _draw_background(self, size: int, rng: Random) -> EditScript:
        records = [self.relation.records.draw(rng) for _ in range(min(size, _MAX_RANDOM_SEGMENTS))]
        return edit_scripts.distribute_records(records, size)


def _list_edits(script: EditScript) -> EditScript:
    return [segment for segment in script if segment.is_edit]


def _scale_edits(script: EditScript, factor: float) -> EditScript:
    return [
        segment._replace(copies=round(segment.copies * factor)) if segment.is_edit else segment
        for segment in script
    ]


def _scale_background(script: EditScript, factor: float) -> EditScript:
    return [
        segment if segment.is_edit else make_unchanged(segment.old, int(segment.copies * factor))
        for segment in script
    ]


def _mutate_script(script: EditScript, domain: Records, rng: Random) -> EditScript:
    mutated = list(script)
    edit_indices = [index for index, segment in enumerate(script) if segment.is_edit]
    index = rng.choice(edit_indices) if rng.random() < 0.4 else rng.randrange(len(script))
    segment = script[index]
    side = "new" if segment.old is ABSENT else rng.choice(("old", "new"))
    record: Any
    match rng.randrange(4):
        case 0:
            record = rng.choice(domain.extremes())
        case 1:
            record = rng.choice(domain.notable())
        case 2:
            record = rng.choice(script).new
        case _:
            record = domain.near(getattr(segment, side), rng)
    copies = segment.copies
    match rng.choice(("record", "record", "count", "count", "move", "add", "drop", "scale")):
        case "record" if segment.is_edit:
            mutated[index] = segment._replace(**{side: record})
        case "record":
            mutated[index] = make_unchanged(record, copies)
        case "count":
            copies = rng.choice((copies + 1, copies - 1, copies * 2, copies // 2, copies * 3 // 2))
            mutated[index] = segment._replace(copies=copies)
        case "move":
            mutated.insert(rng.choice((0, len(script))), mutated.pop(index))
        case "add":
            copies = rng.choice((1, 2, copies, rng.randint(1, 30)))
            mutated.insert(rng.randint(0, len(script)), make_unchanged(record, copies))
        case "drop":
            del mutated[index]
        case _:
            mutated = _scale_background(script, rng.choice((0.25, 0.5, 2, 4)))
    return edit_scripts.drop_empty_segments(mutated)


def _simplify_script(script: EditScript, default: Any) -> Iterator[EditScript]:
    """Yield scripts with fewer records, or with `default` in place of other records."""
    yield _list_edits(script)
    yield [
        segment._replace(new=default) if segment.old is ABSENT else segment for segment in script
    ]
    for limit in (1, 2):
        yield [
            segment if segment.is_edit else make_unchanged(segment.old, min(segment.copies, limit))
            for segment in script
        ]
    yield [
        segment if segment.is_edit else make_unchanged(default, segment.copies)
        for segment in script
    ]
    yield _scale_background(script, 0.5)
    for index, segment in enumerate(script[:6]):
        if not segment.is_edit:
            yield script[:index] + script[index + 1 :]
