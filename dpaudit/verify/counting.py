"""Counts one event on one dataset."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import chdtri

from dpaudit.base.arrays import Array
from dpaudit.events import Graded, HoldsSecret, Threshold
from dpaudit.events.threshold import evaluate_score_cached
from dpaudit.outputs import Batch, Column, Table
from dpaudit.verify.rounding import RoundingGuard

_DRIFT_ALPHA = 1e-12


@dataclass(frozen=True)
class EventCounter:
    """Runs beside the mechanism, and returns an event's counts and the number of ambiguous runs."""

    event: Threshold | Graded | HoldsSecret
    guard: RoundingGuard | None = None

    def list_columns(self) -> Iterable[Column]:
        return self.event.list_columns()

    def count_batch(self, batch: Batch, table: Table) -> tuple[Array, int]:
        event = self.event
        if self.guard is not None and not isinstance(event, HoldsSecret):
            is_ambiguous = self.guard.find_ambiguous_runs(event, table)
            if ambiguous_count := int(np.count_nonzero(is_ambiguous)):
                values = evaluate_score_cached(self.guard.score, table)
                return event.count_values(values[~is_ambiguous]), ambiguous_count
        return event.count_batch(batch, table), 0


@dataclass(frozen=True)
class EventCounts:
    counts: Array = field(default_factory=lambda: np.zeros(1, int))
    run_count: int = 0
    unknown_count: int = 0
    """Runs that rounding could decide, and those of a batched call that failed as a whole."""
    failed_count: int = 0
    """Runs that failed individually, which count as misses."""
    chunk_count: int = 0
    sum_of_squares: float = 0.0

    @property
    def hits(self) -> int:
        return int(self.counts[0])

    def add_chunk(
        self, counts: Array, run_count: int, unknown_count: int, failed_count: int
    ) -> EventCounts:
        known_count = run_count - unknown_count
        return EventCounts(
            self.counts + counts,
            self.run_count + run_count,
            self.unknown_count + unknown_count,
            self.failed_count + failed_count,
            self.chunk_count + bool(known_count),
            self.sum_of_squares + float(counts[0]) ** 2 / max(known_count, 1),
        )

    def exclude_failures(self) -> EventCounts:
        counts = self.counts.copy()
        counts[1:][-1:] -= self.failed_count  # A graded event's last level is "no score".
        success_count = self.run_count - self.failed_count
        return replace(self, counts=counts, run_count=success_count, failed_count=0)

    @property
    def has_drift(self) -> bool:
        """True if the rates of the chunks differ far more than independent runs allow."""
        known_count = self.run_count - self.unknown_count
        if self.chunk_count < 2 or min(self.hits, known_count - self.hits) < 10 * self.chunk_count:
            return False
        rate = self.hits / known_count
        chi_square = (self.sum_of_squares - self.hits * rate) / (rate * (1 - rate))
        return bool(chi_square > 1.5 * chdtri(self.chunk_count - 1, _DRIFT_ALPHA))
