"""The generator for `Local`."""

import itertools
from collections.abc import Iterator, Sequence
from random import Random
from typing import Any

from dpaudit.neighbors import Local, Pair
from dpaudit.search.generators.generator import PairGenerator


class LocalGenerator(PairGenerator[Local]):
    def generate_pairs(self, distances: Sequence[int], rng: Random) -> Iterator[Pair | None]:
        domain = self.relation.records
        values = list(dict.fromkeys([*domain.notable(), *(domain.draw(rng) for _ in range(8))]))
        # Pair each value with only a few earlier ones, since pairs cost time even without runs.
        return (
            self.relation.make_pair(value, values[earlier])
            for index, value in enumerate(values)
            for earlier in itertools.islice(dict.fromkeys([0, 1, *range(index - 1, 0, -1)]), 6)
            if earlier < index
        )

    def list_changes(self, count: int, rng: Random) -> Sequence[Any]:
        return self.relation.records.cover(count, rng)

    def apply_changes(self, pair: Pair, changes: Sequence[Any], steps: int = 1) -> Pair | None:
        is_one_step = len(changes) == steps == 1
        return self.relation.make_pair(changes[0], pair.neighbor) if is_one_step else None

    def mutate_pair(self, pair: Pair, rng: Random) -> Pair | None:
        domain = self.relation.records
        retained, replaced = rng.sample(pair.sides, 2)
        replacement = rng.choice((domain.near(replaced, rng), domain.draw(rng)))
        return self.relation.make_pair(retained, replacement)
