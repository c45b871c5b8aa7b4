"""The generator for `AddRemove` without `person`."""

from collections.abc import Iterator, Sequence
from random import Random

from dpaudit.neighbors import AddRemove
from dpaudit.neighbors.edit_scripts import (
    ABSENT,
    EditScript,
    Segment,
    distribute_records,
    make_unchanged,
)
from dpaudit.search.generators.costs import assign_costs, combine_by_cost
from dpaudit.search.generators.record_lists import RecordListGenerator

# Code branches at round sizes, and narrow integers overflow at powers of two.
_BOUNDARY_SIZES = (10, 5, 100, 20, 50, 30, 128, 256, 15, 25, 40, 64, 200, 500, 1000, 1024)


class AddRemoveGenerator(RecordListGenerator[AddRemove]):
    def _generate_scripts(self, edit_counts: Sequence[int], rng: Random) -> Iterator[EditScript]:
        relation, notable = self.relation, self.relation.records.notable()
        default, opposite = notable[0], notable[:2][-1]
        backgrounds: list[tuple[float, EditScript]] = [
            (0, []),
            (1, [make_unchanged(default, 1)]),
            (1.5, [make_unchanged(opposite, 1)]),
            (1.5, [make_unchanged(default, 10)]),
            (2, [make_unchanged(opposite, 10)]),
            (1.5, distribute_records(notable[:2], 100)),
            (2.5, distribute_records(notable[:2], 4)),
            (2.5, distribute_records(notable[:5], 40)),
            (2.5, self._draw_background(8, rng)),
            (3, [make_unchanged(default, 3)]),
            (3, [make_unchanged(default, 100)]),
            (3.5, [make_unchanged(opposite, 100)]),
            (3.5, self._draw_background(48, rng)),
            (4, distribute_records(notable[:2], 1000)),
        ]
        for cost, record in assign_costs(notable[2:6], 0.5):
            backgrounds.append((3 + cost, [make_unchanged(record, 6)]))
        if (max_size := relation.max_size) is not None and max_size <= 5000:
            backgrounds += [(2, [make_unchanged(record, max_size)]) for record in notable[:2]]
        combinations = combine_by_cost(
            backgrounds,
            assign_costs([opposite, default, *notable[2:12]], 0.6),
            assign_costs(edit_counts),
            [(0, False), (0.3, True)],
        )
        for rank, (background, record, edit_count, is_edit_first) in enumerate(combinations):
            edit = Segment(ABSENT, record, min(edit_count, relation.size_limit - relation.min_size))
            yield [edit, *background] if is_edit_first else [*background, edit]
            if rank % 4 == 3 and rank // 4 < len(_BOUNDARY_SIZES):
                # Two steps across the size cover both `<` and `<=`, if the claim allows two.
                size = _BOUNDARY_SIZES[rank // 4]
                crossings = [(size - 1, 2)] if max(edit_counts) > 1 else [(size - 1, 1), (size, 1)]
                for old_size, copies in crossings:
                    yield [make_unchanged(opposite, old_size), Segment(ABSENT, opposite, copies)]
