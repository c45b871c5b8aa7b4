"""Events that compare a score with a cut, or divide its range into levels."""

from collections.abc import Iterable

import numpy as np

from dpaudit.base.arrays import Array, Mask
from dpaudit.events.binned import Cells, Steps, Trees
from dpaudit.events.event import Event
from dpaudit.events.score import Inside, Reading, Score
from dpaudit.events.sums import Sum
from dpaudit.options import ERRORS, VALUES
from dpaudit.outputs import Batch, Column, Table

AnyScore = Reading | Inside | Sum | Steps | Cells | Trees


def get_score_channel(score: Score) -> str:
    return next((c.channel for c in score.list_columns() if c.channel != VALUES), VALUES)


def evaluate_score(score: Score, table: Table) -> Array:
    """Return each run's score. A failed run gets NaN (a miss), unless `score` reads errors."""
    with np.errstate(all="ignore"):
        values = score.compute_values(table)
    if table.failure_mask is None or get_score_channel(score) == ERRORS:
        return values
    return np.where(table.failure_mask, np.nan, values)


def evaluate_score_cached(score: Score, table: Table) -> Array:
    """Cache the values for nested cuts. The memo references `score`, so its id is not reused."""
    if id(score) not in table.cache:
        table.cache[id(score)] = score, evaluate_score(score, table)
    return table.cache[id(score)][1]


class Threshold(Event, frozen=True, tag="threshold"):
    """The score is at or beyond `cut`. `slack` keeps a float's last bits from deciding."""

    score: AnyScore
    cut: float
    above: bool
    slack: float

    def __str__(self) -> str:
        return self.score.describe_threshold(self.cut, self.above)

    def list_columns(self) -> Iterable[Column]:
        return self.score.list_columns()

    def test_values(self, values: Array) -> Mask:
        return values >= self.cut - self.slack if self.above else values <= self.cut + self.slack

    def count_hits(self, table: Table) -> int:
        return int(np.count_nonzero(self.test_values(evaluate_score(self.score, table))))

    def assign_levels(self, values: Array) -> Array:
        """Return the level of each value, which for a threshold is hit or miss."""
        return self.test_values(values)

    def count_values(self, values: Array) -> Array:
        return np.array([np.count_nonzero(self.test_values(values))])

    def count_batch(self, batch: Batch, table: Table) -> Array:
        return self.count_values(evaluate_score_cached(self.score, table))


class Graded(Event, frozen=True, tag="graded"):
    """A likelihood ratio for each range of a score, which tests a Rényi divergence.

    The last ratio is for runs without a score. `spreads` are the standard deviations that the
    search expects on the two sides; they affect power only.
    """

    plain: Threshold
    edges: list[float]
    ratios: list[float]
    order: float
    spreads: tuple[float, float]

    def __str__(self) -> str:
        return str(self.plain)

    def list_columns(self) -> Iterable[Column]:
        return self.plain.list_columns()

    @property
    def score(self) -> AnyScore:
        return self.plain.score

    def assign_levels(self, values: Array) -> Array:
        return np.searchsorted([*np.array(self.edges) - self.plain.slack, np.nan], values, "right")

    def count_values(self, values: Array) -> Array:
        hits = np.count_nonzero(self.plain.test_values(values))
        return np.array([hits, *count_by_level(values, np.array(self.edges) - self.plain.slack)])

    def count_batch(self, batch: Batch, table: Table) -> Array:
        return self.count_values(evaluate_score_cached(self.score, table))


def count_by_level(values: Array, edges: Array) -> Array:
    """Count the `values` below the first edge, between edges, above the last edge, and NaN."""
    ends = np.searchsorted(np.sort(values), [*edges, np.nan])
    return np.diff(ends, prepend=0, append=len(values))
