"""Builds a histogram of an event's score on both datasets from the search's runs, for pictures."""

from collections.abc import Sequence

import numpy as np

from dpaudit.base.arrays import Array
from dpaudit.events import Threshold
from dpaudit.events.binned import Steps
from dpaudit.events.score import Reading, Score
from dpaudit.events.threshold import evaluate_score
from dpaudit.learners.rounding import round_to_scale
from dpaudit.outputs import Table
from dpaudit.result import Profile

_MAX_RUNS, _MAX_LABELS, _MAX_BINS = 200_000, 16, 48


def build_profile(event: Threshold, tables: Sequence[Table]) -> Profile | None:
    tables = [table.slice_runs(0, _MAX_RUNS) for table in tables]
    quantity: Score = event.score
    if isinstance(quantity, Steps) and len(quantity.bins) == 1:
        quantity = Reading(quantity.bins[0].column)
    values = np.concatenate([evaluate_score(quantity, table) for table in tables])
    hits = np.concatenate(
        [event.test_values(evaluate_score(event.score, table)) for table in tables]
    )
    finite = values[np.abs(values) < 1e300]
    if not finite.size:
        return None
    with np.errstate(all="ignore"):
        codes, edges, labels = _assign_bins(values, finite, quantity, event)
    bin_count = len(labels) or len(edges) - 1
    first, second, hit_counts = (
        np.bincount(subset[(subset >= 0) & (subset < bin_count)], minlength=bin_count)
        for subset in (*np.split(codes, [tables[0].run_count]), codes[hits])
    )
    is_event_bin = 2 * hit_counts > first + second
    if edges and quantity is event.score:
        is_event_bin = event.test_values((np.array(edges[:-1]) + edges[1:]) / 2)
    return Profile(
        quantity=str(quantity),
        edges=edges,
        labels=labels,
        counts=first.tolist(),
        neighbor_counts=second.tolist(),
        in_event=is_event_bin.tolist(),
        runs=tables[0].run_count,
        neighbor_runs=tables[1].run_count,
    )


def _assign_bins(
    values: Array, finite: Array, quantity: Score, event: Threshold
) -> tuple[Array, list[float], list[str]]:
    """Return each value's bin index, and either the edges or the labels of the bins."""
    rounded = round_to_scale(values, max(float(np.abs(finite).max()), 1e-30), 9)
    distinct = np.unique(rounded)
    if len(distinct) <= _MAX_LABELS:
        is_flag = isinstance(quantity, Reading) and quantity.column.is_flag
        labels = [
            "none" if np.isnan(value) else ("no", "yes")[int(value)] if is_flag else f"{value:.6g}"
            for value in distinct
        ]
        return np.searchsorted(distinct, rounded), [], labels
    low, high = np.quantile(finite, (0.002, 0.998), method="nearest").tolist()
    anchor = event.cut if quantity is event.score and abs(event.cut) < 1e300 else low
    low, high = (finite.min(), finite.max()) if low == high else (low, high)
    low, high = min(low, anchor), max(high, anchor)
    width = (high - low) / int(np.clip(len(finite) ** 0.4, 6, _MAX_BINS))
    if (finite[:1000] % 1 == 0).all():
        # Integers get bins of integer width, so that each bin holds equally many possible values.
        width = np.ceil(width)
        anchor = np.ceil(anchor) - 0.5 if event.above else np.floor(anchor) + 0.5
    else:
        anchor += -event.slack if event.above else event.slack
    steps = np.arange(np.floor((low - anchor) / width) - 1, np.ceil((high - anchor) / width) + 2)
    edges = anchor + width * steps
    return np.searchsorted(edges, values, side="right") - 1, edges.tolist(), []
