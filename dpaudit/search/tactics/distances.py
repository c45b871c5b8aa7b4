"""Shortens and extends the best pairs.

Close datasets avoid averaging the loss along a chain, and distant ones are measured more precisely.
"""

import math
from collections.abc import Iterator

from dpaudit.neighbors import Pair
from dpaudit.search.tactics.interface import Context


def propose_pairs(context: Context) -> Iterator[Pair | None]:
    generator = context.generator
    for pair in context.best_pairs:
        if pair.distance > 1:
            yield from generator.shorten_pair(pair, pair.distance // 2, (1, 0))
        yield generator.extend_pair(pair, math.ceil(1.4 * pair.distance))
        if pair.distance > 3:
            yield from generator.shorten_pair(pair, 1, (1, 0))
