"""Orders combinations of options by cost. An option with a lower cost is tried earlier."""

import heapq
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

_MAX_COMBINATIONS = 4000


def assign_costs[T](options: Iterable[T], increment: float = 1.0) -> list[tuple[float, T]]:
    """Return `(cost, option)` items whose costs start at 0 and rise by `increment`."""
    return [(rank * increment, option) for rank, option in enumerate(options)]


def combine_by_cost(*choices: Sequence[tuple[float, Any]]) -> Iterator[tuple[Any, ...]]:
    """Yield one option from each list of `(cost, option)` items, by ascending total cost."""
    combinations = (
        (sum(cost for cost, _ in combination), index, combination)
        for index, combination in enumerate(itertools.product(*choices))
    )
    for *_, combination in heapq.nsmallest(_MAX_COMBINATIONS, combinations):
        yield tuple(option for _, option in combination)
