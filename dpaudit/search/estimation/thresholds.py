"""The candidate threshold events of one score, counted on two samples at once."""

import functools
from collections.abc import Sequence

import numpy as np

from dpaudit.base.arrays import Array
from dpaudit.bounds.rates import Rates
from dpaudit.events.threshold import AnyScore, Threshold, evaluate_score
from dpaudit.events.tolerance import compute_sum_tolerance, compute_tolerance, sort_without_nan
from dpaudit.learners.rounding import find_shortest_between
from dpaudit.outputs import Table


class Thresholds:
    """Event i is `score >= cuts[i]`, and event i + len(cuts) is `score < cuts[i]`.

    `rates` lists the likelier side first, and `is_flipped` is true where that is the second table.
    The two tables have equal run counts, and their runs are paired if the mechanism allows it.
    """

    def __init__(self, score: AnyScore, tables: Sequence[Table], is_fine: bool = False) -> None:
        self.score, run_count = score, tables[0].run_count
        values = [evaluate_score(score, table) for table in tables]
        self.sides = list(map(sort_without_nan, values))
        self.tolerance = tolerance = max(
            *map(compute_tolerance, self.sides), compute_sum_tolerance(score, tables, 2)
        )
        points = np.unique(np.concatenate([s[_choose_ranks(len(s), is_fine)] for s in self.sides]))
        upper_cuts = points + tolerance if tolerance else np.nextafter(points, np.inf)
        self.cuts = np.concatenate([points - tolerance, upper_cuts])

        def count_hits(above: Array, below: Array) -> Array:
            above_counts = len(above) - np.searchsorted(above, self.cuts)
            return np.concatenate([above_counts, np.searchsorted(below, self.cuts)]).astype(float)

        first, second = (count_hits(side, side) for side in self.sides)
        joint = count_hits(*(sort_without_nan(f(*values)) for f in (np.minimum, np.maximum)))
        self.is_flipped = first < second
        hits, other_hits = np.maximum(first, second), np.minimum(first, second)
        run_counts = np.full(len(hits), run_count)
        self.rates = Rates(hits, run_counts, other_hits, run_counts)
        # As in McNemar's test, only discordant runs add variance to the difference of the rates.
        discordant = first + second - 2 * joint
        self.z_scores = (hits - other_hits) / np.sqrt(discordant + 1)
        independent = first + second - 2 * first * second / run_count
        self.error_ratios = np.sqrt(np.minimum((discordant + 2) / (independent + 2), 1))
        """Each event's standard error, relative to that of independent runs."""
        self.variance_ratio = min((discordant.sum() + 1) / (independent.sum() + 1), 1.0)
        """The total variance of all events, relative to that of independent runs."""

    def __len__(self) -> int:
        return len(self.is_flipped)

    @property
    def is_above(self) -> Array:
        return np.arange(len(self)) < len(self.cuts)

    def build_event(self, index: int) -> Threshold:
        """Return event `index`, with the shortest decimal cut that preserves its counts."""
        is_above, cut = index < len(self.cuts), self.cuts[index % len(self.cuts)]
        splits = [(side, int(np.searchsorted(side, cut))) for side in self.sides]
        below = max((float(side[rank - 1]) for side, rank in splits if rank), default=-np.inf)
        above = min(
            (float(side[rank]) for side, rank in splits if rank < len(side)), default=np.inf
        )
        inside, outside = (above, below) if is_above else (below, above)
        return Threshold(
            self.score, find_shortest_between(inside, outside), is_above, self.tolerance
        )


@functools.lru_cache(maxsize=256)
def _choose_ranks(count: int, is_fine: bool) -> Array:
    """Return evenly spaced ranks below `count`, and geometrically spaced ones in both tails."""
    if not count:
        return np.zeros(0, int)
    ratio, step_count = (1.12, 64) if is_fine else (1.7, 10)
    tail = ratio ** np.arange(np.log(max(count / 4, 2)) / np.log(ratio)) - 1
    ranks = np.concatenate([tail, count - 1 - tail, np.linspace(0, count - 1, step_count + 1)])
    return np.unique(np.clip(np.rint(ranks), 0, count - 1).astype(int))
