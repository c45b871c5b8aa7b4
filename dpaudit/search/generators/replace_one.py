"""The generator for `ReplaceOne`."""

import itertools
from collections.abc import Iterator, Sequence
from random import Random

from dpaudit.neighbors import ReplaceOne
from dpaudit.neighbors.edit_scripts import EditScript, Segment, distribute_records
from dpaudit.search.generators.costs import assign_costs, combine_by_cost
from dpaudit.search.generators.record_lists import RecordListGenerator

_BACKGROUNDS = (0, "old"), (0.2, "new"), (0.8, "tie"), (1.5, "other"), (2, "even"), (2.5, "random")


class ReplaceOneGenerator(RecordListGenerator[ReplaceOne]):
    def _generate_scripts(self, edit_counts: Sequence[int], rng: Random) -> Iterator[EditScript]:
        size, notable = self.relation.size, self.relation.records.notable()[:10]
        replacements = [
            (0.5 * (first + second - 1), (notable[first], notable[second]))
            for first, second in itertools.combinations(range(len(notable)), 2)
        ]
        # Replacing one end of a range by the other is the largest change to one record.
        replacements.insert(0, (0, self.relation.records.extremes()))
        random_background = self._draw_background(size, rng)
        for (old, new), kind, edit_count, is_edit_first in combine_by_cost(
            replacements, _BACKGROUNDS, assign_costs(edit_counts), [(0, True), (1.5, False)]
        ):
            edit = Segment(old, new, min(edit_count, size))
            if kind == "random":
                background = random_background
            else:
                records = {
                    "old": [old],
                    "new": [new],
                    "tie": [old, new],
                    "other": [record for record in notable if record not in (old, new)][:1]
                    or [old],
                    "even": notable[:5],
                }[kind]
                background = distribute_records(records, size - edit.copies)
            yield [edit, *background] if is_edit_first else [*background, edit]
