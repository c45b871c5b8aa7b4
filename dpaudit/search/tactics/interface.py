"""The interface between a search and its tactics."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from random import Random
from typing import NamedTuple, Protocol

from dpaudit.base.arrays import Array
from dpaudit.claims import Claim
from dpaudit.neighbors import Pair, Relation
from dpaudit.search.generators import PairGenerator

# The initial distances, as multiples of `Claim.telling_distance`. A factor of 0 gives one step.
_DISTANCE_FACTORS = (1, 0, 0.65, 1 / 3, 2, 1 / 7)


class Context(Protocol):
    """The state that a tactic may use. Effects can come from sampling or from tracing."""

    relation: Relation
    generator: PairGenerator
    claim: Claim
    rng: Random
    max_distance: int
    """The maximum distance of a proposed pair. A pair that is only measured may exceed it."""
    max_record_count: int
    """The approximate maximum size of a dataset."""
    is_exact: bool
    """True if effects are measured without noise. Otherwise only distant pairs show one."""

    @property
    def best_pairs(self) -> list[Pair]:
        """The best pairs so far, in descending order. There is at least one."""

    @property
    def remaining_datasets(self) -> int:
        """The number of additional datasets that the tactic may measure."""

    def measure_effects(self, pairs: Sequence[Pair]) -> Array:
        """Return one row per pair, with one column per component of its effect.

        The first column grows with the distance. A row is NaN if the pair exceeded the budget.
        """


class Tactic(NamedTuple):
    name: str
    propose: Callable[[Context], Iterable[Pair | None]]
    """Yields the most promising pairs first, and None for a pair outside the domain."""
    is_screening: bool = False
    """A screening tactic runs first and may measure effects. The others vary the best pairs."""


def generate_initial_pairs(
    generator: PairGenerator, claim: Claim, max_distance: int, rng: Random
) -> list[Pair]:
    """Return the generator's pairs at the distances where `claim` is measured best."""
    distances = (round(factor * claim.telling_distance) for factor in _DISTANCE_FACTORS)
    allowed = dict.fromkeys(min(max(distance, 1), max_distance) for distance in distances)
    pairs = deduplicate_pairs(generator.generate_pairs(list(allowed), rng), max_distance)
    return list(itertools.islice(pairs, generator.max_initial_pairs))


def deduplicate_pairs(
    pairs: Iterable[Pair | None], max_distance: float = math.inf
) -> Iterator[Pair]:
    """Yield each distinct pair once, skipping None and pairs beyond `max_distance`."""
    seen_keys = set()
    for pair in pairs:
        if pair is not None and pair.distance <= max_distance and pair.key not in seen_keys:
            seen_keys.add(pair.key)
            yield pair


def list_distance_variants(context: Context, pair: Pair) -> list[Pair | None]:
    """Return `pair`, and its extension to the distance where the claim is measured best."""
    distance = min(round(context.claim.telling_distance), context.max_distance)
    return [pair, context.generator.extend_pair(pair, distance)]
