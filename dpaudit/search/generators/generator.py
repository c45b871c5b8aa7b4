"""The interface through which the search obtains pairs of datasets."""

from collections.abc import Iterable, Iterator, Sequence
from random import Random
from typing import Any

from dpaudit.neighbors import Pair, Relation
from dpaudit.neighbors.relation import DEFAULT_OFFSETS


class PairGenerator[RelationType: Relation = Relation]:
    """Proposes pairs for one relation. None stands for a proposal outside the domain.

    The verifier measures every pair again, so an error here costs power and never validity. This
    class calls the optional methods of a user's `Relation`. Each built-in relation has a subclass.
    """

    def __init__(self, relation: RelationType) -> None:
        self.relation = relation

    @property
    def max_initial_pairs(self) -> int:
        """The number of pairs from `generate_pairs` that a search starts with."""
        return self.relation.most_candidates

    def generate_pairs(self, distances: Sequence[int], rng: Random) -> Iterable[Pair | None]:
        """Return pairs at about these `distances`, the most likely to leak first."""
        return self.relation.candidates(distances, rng)

    def mutate_pair(self, pair: Pair, rng: Random) -> Pair | None:
        """Return `pair` with one small random change."""
        return self.relation.mutate(pair, rng)

    def list_changes(self, count: int, rng: Random) -> Sequence[Any]:
        """Return up to `count` distinct changes that one step can make, such as added records."""
        return self.relation.changes(count, rng)

    def apply_changes(self, pair: Pair, changes: Sequence[Any], steps: int = 1) -> Pair | None:
        """Return `pair` with its change replaced by `changes`, each repeated for `steps` steps."""
        return self.relation.changed(pair, changes, steps)

    def add_background_records(self, pair: Pair, changes: Sequence[Any]) -> Pair | None:
        """Return the change of `pair`, applied to a dataset that already holds all `changes`."""
        return self.relation.crowded(pair, changes)

    def make_outlier_pair(self, pair: Pair, steps: int) -> Pair | None:
        """Return a few equal records, with and without `steps` copies of a different one."""
        return self.relation.outlier(pair, steps)

    def extend_pair(self, pair: Pair, distance: int) -> Pair | None:
        """Return `pair` with its change repeated up to `distance` steps, within the domain."""
        return self.relation.farther(pair, distance)

    def shorten_pair(
        self, pair: Pair, distance: int, offsets: Iterable[float] = DEFAULT_OFFSETS
    ) -> Iterator[Pair | None]:
        """Return subchains of `distance` steps, at `offsets` from 0 (start) to 1 (end)."""
        return self.relation.shortened(pair, distance, offsets)

    def simplify_pair(self, pair: Pair) -> Iterable[Pair | None]:
        """Return variants of `pair` that are easier to read, the simplest first."""
        return self.relation.simpler(pair)
