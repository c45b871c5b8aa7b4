"""The generator for `Pairs`."""

from collections.abc import Iterator, Sequence
from random import Random

from dpaudit.neighbors import Pair, Pairs
from dpaudit.search.generators.generator import PairGenerator


class ListedPairGenerator(PairGenerator[Pairs]):
    def generate_pairs(self, distances: Sequence[int], rng: Random) -> Iterator[Pair]:
        return (Pair((index, 0), (index, 1), 1) for index in range(len(self.relation.pairs)))
