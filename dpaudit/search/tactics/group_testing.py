"""Group testing: applies many changes in one pair, and splits the groups with the largest effect.

It finds a leak behind a filter, or at a single value, that no fixed list of records would contain.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dpaudit.neighbors import Pair
from dpaudit.search.tactics.interface import Context, list_distance_variants

# Each later level splits the best groups into this many parts, at half the cost of the first.
_BRANCHING_FACTOR, _LEVEL_COUNT = 4, 3
_MAX_GROUPS, _MAX_SINGLE_CHANGES, _MAX_RESULTS = 48, 200, 2
# Without paired seeds, each change is repeated this many times so that it exceeds the noise.
_NOISY_REPETITIONS = 16


def propose_pairs(context: Context) -> Iterator[Pair | None]:
    generator, base = context.generator, context.best_pairs[0]
    group_count = min(context.remaining_datasets // _LEVEL_COUNT, _MAX_GROUPS)
    change_count = group_count * _BRANCHING_FACTOR**_LEVEL_COUNT // 2
    changes = generator.list_changes(change_count, context.rng) if group_count > 1 else ()
    if len(changes) < 2:
        return
    for pair in _find_best_changes(context, base, changes, group_count):
        yield from list_distance_variants(context, pair)
    # Some changes have an effect only in a dataset with many different records.
    populated = generator.add_background_records(base, changes[: 2 * _MAX_GROUPS])
    group_count = min(context.remaining_datasets // _LEVEL_COUNT, group_count // 2)
    if populated and group_count > 1:
        yield from _find_best_changes(context, populated, changes, group_count)


def _find_best_changes(
    context: Context, base: Pair, changes: Sequence[Any], group_count: int
) -> list[Pair]:
    """Start from `group_count` groups, or from single changes if the budget covers all of them."""
    apply_changes = context.generator.apply_changes
    max_singles = min(context.remaining_datasets, _MAX_SINGLE_CHANGES)
    size = 1 if len(changes) <= max_singles else math.ceil(len(changes) / group_count)
    while size > 1 and not apply_changes(base, changes[-size:]):
        size //= 2
    repetitions = 1 if context.is_exact else _NOISY_REPETITIONS
    while repetitions > 1 and not apply_changes(base, changes[-size:], repetitions):
        repetitions //= 2
    groups = _split_changes(changes, size)[: max_singles if size == 1 else group_count]
    while True:
        tested = [(g, pair) for g in groups if (pair := apply_changes(base, g, repetitions))]
        effects = context.measure_effects([pair for _, pair in tested]).sum(axis=1)
        effects /= [len(group) for group, _ in tested]
        measured = effects[np.isfinite(effects)]
        # Only groups whose effect per change exceeds the median are split further.
        median = np.median(measured) * (1 + 1e-6) if measured.size else np.inf
        best = [tested[i][0] for i in np.argsort(-effects, kind="stable") if effects[i] > median]
        if size == 1 or not best:
            return [pair for group in best[:_MAX_RESULTS] if (pair := apply_changes(base, group))]
        size = math.ceil(size / _BRANCHING_FACTOR)
        best = best[: math.ceil(group_count / (2 * _BRANCHING_FACTOR))]
        groups = [part for group in best for part in _split_changes(group, size)]


def _split_changes(changes: Sequence[Any], size: int) -> list[Sequence[Any]]:
    return [changes[start : start + size] for start in range(0, len(changes), size)]
