"""Random small changes to the best pairs, weighted by the inverse of their rank."""

from collections.abc import Iterator

from dpaudit.neighbors import Pair
from dpaudit.search.tactics.interface import Context

_MUTANT_COUNT = 80


def propose_pairs(context: Context) -> Iterator[Pair | None]:
    parents = context.best_pairs
    weights = [1 / (rank + 1) for rank in range(len(parents))]
    for parent in context.rng.choices(parents, weights, k=_MUTANT_COUNT):
        yield context.generator.mutate_pair(parent, context.rng)
