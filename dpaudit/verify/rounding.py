"""Keeps ignored float bits from deciding an event, whatever thresholds the search chose.

A run is ambiguous if moving its values by the tolerance could change its level in the event.
Ambiguous runs count against a violation.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace

from dpaudit.base.arrays import Array, Mask
from dpaudit.events import Graded, Threshold
from dpaudit.events.binned import Binned
from dpaudit.events.score import Inside
from dpaudit.events.sums import Sum
from dpaudit.events.threshold import AnyScore, evaluate_score, evaluate_score_cached
from dpaudit.events.tolerance import (
    compute_column_tolerance,
    compute_sum_tolerance,
    compute_tolerance,
    sort_without_nan,
)
from dpaudit.outputs import Column, Table

# This is a few ULPs. It covers values that repeat too rarely for the pilot runs to show it.
_RELATIVE_TOLERANCE = 2**-49
_MAX_TERMS = 64


def can_round(column: Column) -> bool:
    return column.source.kind in ("value", "sum", "ordered")


@dataclass(frozen=True, eq=False)
class RoundingGuard:
    """A score with the slack that the verifier's pilot runs require. Tolerances are half of it."""

    score: AnyScore
    column_slacks: dict[Column, float]
    score_slack: float

    @classmethod
    @np.errstate(all="ignore")
    def from_pilot(cls, score: AnyScore, pilot: Sequence[Table]) -> RoundingGuard:
        sum_tolerance = compute_sum_tolerance(score, pilot, _MAX_TERMS)
        if isinstance(score, Sum):
            totals = (sort_without_nan(evaluate_score(score, table)) for table in pilot)
            return cls(score, {}, max(sum_tolerance, *map(compute_tolerance, totals)))
        sources = {column.source for column in score.list_columns() if can_round(column)}
        slacks = {
            column: max(sum_tolerance, compute_column_tolerance(column, pilot))
            for column in sources
        }
        if isinstance(score, Binned):
            # All edges share one slack, so a huge edge must not widen it past the small edges.
            widened_bins = []
            for bins in score.bins:
                smallest_edges = sorted(bins.edges, key=abs)[:1]
                slack = _widen_slack(bins.slack, slacks.get(bins.column, 0), smallest_edges)
                widened_bins.append(bins.replace_slack(slack))
            return cls(replace(score, bins=widened_bins), slacks, 0.0)
        slack = max(slacks.values(), default=0.0)
        if isinstance(score, Inside):
            score = replace(score, slack=_widen_slack(score.slack, slack, [score.low, score.high]))
        return cls(score, slacks, slack)

    def widen_event(self, event: Any) -> Any:
        """Return `event` with enough slack that the values at its threshold are not ambiguous."""
        if isinstance(event, Graded):
            return replace(event, plain=self.widen_event(event.plain))
        slack = _widen_slack(event.slack, self.score_slack, [event.cut])
        return replace(event, score=self.score, slack=slack)

    @np.errstate(all="ignore")
    def compute_score_range(self, table: Table) -> tuple[Array, Array, Mask]:
        """Return each run's score rounded down and up, and whether rounding could change a bin."""
        key, score = id(self), self.score
        if key not in table.cache:
            is_ambiguous = np.zeros(table.run_count, bool)
            if isinstance(score, Binned):
                tables = self._perturb_table(table, -1), table, self._perturb_table(table, 1)
                for bins in score.bins:
                    if can_round(bins.column):
                        is_ambiguous |= _has_difference(*map(bins.assign_table_bins, tables))
                low = high = evaluate_score_cached(score, table)
            elif isinstance(score, Sum):
                values = evaluate_score_cached(score, table)
                low, high = (_perturb_values(values, self.score_slack, sign) for sign in (-1, 1))
            else:
                low, high = (
                    evaluate_score(score, self._perturb_table(table, sign)) for sign in (-1, 1)
                )
            table.cache[key] = self, (low, high, is_ambiguous)  # type: ignore[assignment]
        return table.cache[key][1]  # type: ignore[return-value]

    def find_ambiguous_runs(self, event: Threshold | Graded, table: Table) -> Mask:
        low, high, is_ambiguous = self.compute_score_range(table)
        if low is high:
            return is_ambiguous
        values = evaluate_score_cached(self.score, table)
        return is_ambiguous | _has_difference(*map(event.assign_levels, (low, values, high)))

    def _perturb_table(self, table: Table, sign: int) -> Table:
        perturbed = {
            c: _perturb_values(table[c], slack, sign) for c, slack in self.column_slacks.items()
        }
        return Table(table.run_count, table.columns | perturbed)


def _has_difference(low: Array, middle: Array, high: Array) -> Mask:
    """Compare `middle` too, since `low` and `high` can agree across a very narrow range."""
    return np.asarray((low != middle) | (middle != high))


def _perturb_values(values: Array, slack: float, sign: int) -> Array:
    step = np.minimum(np.abs(values), 1e308)
    step *= sign * _RELATIVE_TOLERANCE
    step += sign * slack / 2
    return np.asarray(np.add(values, step, out=step))


def _widen_slack(slack: float, min_slack: float, thresholds: Sequence[float]) -> float:
    max_magnitude = max((abs(value) for value in thresholds if math.isfinite(value)), default=0.0)
    return max(min_slack + 4 * _RELATIVE_TOLERANCE * max_magnitude, slack)
