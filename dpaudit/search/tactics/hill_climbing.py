"""Hill climbing on the effect size, which paired seeds measure in a few runs."""

from collections.abc import Iterator

import numpy as np

from dpaudit.neighbors import Pair
from dpaudit.search.tactics.interface import Context, deduplicate_pairs, list_distance_variants

_MUTANT_COUNT = 12
# The climb stops after this many consecutive generations without an improvement.
_MAX_STALLS = 2


def propose_pairs(context: Context) -> Iterator[Pair | None]:
    if not context.is_exact:
        return
    start = best = context.best_pairs[0]
    stall_count = 0
    while stall_count < _MAX_STALLS and context.remaining_datasets > 2:
        mutants = (context.generator.mutate_pair(best, context.rng) for _ in range(_MUTANT_COUNT))
        pairs = list(deduplicate_pairs([best, *mutants], max(context.max_distance, best.distance)))
        effects = np.nan_to_num(context.measure_effects(pairs).sum(axis=1))
        slopes = effects / [pair.distance for pair in pairs]
        stall_count += 1
        if slopes.max() > slopes[0] * 1.001:
            best, stall_count = pairs[int(slopes.argmax())], 0
    if best is not start:
        yield from list_distance_variants(context, best)
