"""Looks for the worst pair with the tactics of `audit`, measuring each pair exactly."""

import contextlib
import itertools
import math
from collections.abc import Iterable, Sequence
from random import Random

import numpy as np

from dpaudit.base.arrays import Array
from dpaudit.neighbors import Pair
from dpaudit.search.generators import create_generator
from dpaudit.search.tactics import TACTICS, deduplicate_pairs, generate_initial_pairs
from dpaudit.tracing.comparison import Comparison, compare
from dpaudit.tracing.session import OutOfCalls
from dpaudit.tracing.tape import Plan
from dpaudit.tracing.tracer import Tracer

# Shares of the budget: for the relation's own pairs, for each screen, and for all of the search.
_OPENING, _SCREEN, _SEARCH = 0.3, 0.13, 0.85
_FEWEST_COMPARISONS = 32
_LEADERS = 4


class Search:
    """The `Context` that the tactics work in."""

    max_distance, is_exact, rows = 1, True, 1

    def __init__(self, tracer: Tracer) -> None:
        self._tracer, self._session = tracer, tracer.session
        self.relation, self.claim = tracer.session.relation, tracer.claim
        self.generator = create_generator(self.relation)
        self.rng = Random(int(tracer.session.rng.integers(2**63)))
        self.max_record_count = 4096
        self._scores: dict[Pair, float] = {}
        self._effects: dict[object, tuple[float, float]] = {}
        self._limit = _OPENING

    @property
    def best_pairs(self) -> list[Pair]:
        return sorted(self._scores, key=lambda pair: -self._scores[pair])[:_LEADERS]

    @property
    def remaining_datasets(self) -> int:
        if self._tracer.is_done:
            return 0
        return max(int((self._limit - self._session.used) * self._session.runs) // 2, 0)

    def measure_effects(self, pairs: Sequence[Pair]) -> Array:
        """How many scales the steps moved in all, and whether anything else differed."""
        for pair in pairs:
            if pair.key not in self._effects and self.remaining_datasets:
                if pair.distance == 1:
                    self._examine(pair)
                else:
                    self._effects[pair.key] = _effect(
                        compare(self._session, self.claim, pair, Plan())
                    )
        rows = [self._effects.get(pair.key, (math.nan, math.nan)) for pair in pairs]
        return np.array(rows, float).reshape(-1, 2)

    def run(self) -> None:
        opening = generate_initial_pairs(self.generator, self.claim, 1, self.rng)
        with contextlib.suppress(OutOfCalls):
            if self.relation.is_listed:
                self._limit = 1.0
            for pair in opening[:1]:
                self._examine(pair)
            self._try(opening)
            for tactic in (tactic for tactic in TACTICS if tactic.is_screening and self._scores):
                self._limit = min(self._session.used + _SCREEN, _SEARCH)
                proposals = list(tactic.propose(self)) if self.remaining_datasets else []
                self._limit = _SEARCH
                self._try(proposals)
            self._limit, misses = _SEARCH, 0
            while self.remaining_datasets and self._scores and misses < 3:
                proposals = [p for t in TACTICS if not t.is_screening for p in t.propose(self)]
                rest = [pair for pair in opening if pair.key not in self._effects]
                misses = 0 if self._try([*proposals[:24], *rest[:12]]) else misses + 1
            # A small domain has few pairs, but each has many paths through the draws.
            for pair in itertools.cycle(self.best_pairs):
                if self._tracer.pairs >= _FEWEST_COMPARISONS or not self.remaining_datasets:
                    break
                self._examine(pair)
        if self.relation.is_listed:
            self._tracer.untried = sum(pair.key not in self._effects for pair in opening)

    def _try(self, pairs: Iterable[Pair | None]) -> bool:
        """Whether any pair was new."""
        new = [pair for pair in deduplicate_pairs(pairs, 1) if pair.key not in self._effects]
        self.measure_effects(new)
        return bool(new)

    def _examine(self, pair: Pair) -> None:
        found = self._tracer.examine(pair)
        self._effects[pair.key] = (0.0, 0.0) if found is None else _effect(found)
        # Rounded, so that the plainer of two equal pairs, which came first, stays ahead.
        self._scores[pair] = float(f"{found.spent:.8g}") if found and found.is_consistent else -1.0


def _effect(found: Comparison) -> tuple[float, float]:
    sizes = found.moves.sizes(found.session.roles.laws).sum()
    picks = sum(o.largest_loss for selection in found.selections for o in selection.outcomes)
    is_unlike = not found.is_consistent or (found.moves.ratio != 1).any()
    return min(float(sizes + picks), 1e100), float(is_unlike)


def shrunk(tracer: Tracer, found: Comparison) -> Comparison:
    """The plainest pair that shows as much."""
    relation, seen = tracer.session.relation, {found.pair.key}
    generator = create_generator(relation)
    start = tracer.session.calls

    def shows_as_much(other: Comparison) -> bool:
        if found.is_consistent:
            return other.is_consistent and other.spent >= found.spent * (1 - 1e-7)
        return bool(set(other.differences) & set(found.differences))

    def size(pair: Pair) -> tuple[int, int]:
        return sum(map(relation.record_count, pair.sides)), len(
            repr(list(map(relation.show, pair.sides)))
        )

    with contextlib.suppress(OutOfCalls):
        while tracer.session.calls - start < min(tracer.session.runs - start, 200) * 0.6:
            simpler = (
                p
                for p in deduplicate_pairs(generator.simplify_pair(found.pair), 1)
                if p.key not in seen
            )
            if (pair := next((p for p in simpler if size(p) < size(found.pair)), None)) is None:
                break
            seen.add(pair.key)
            if shows_as_much(other := tracer.measure(pair, Plan(), True)):
                found = other
    return found
