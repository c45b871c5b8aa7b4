"""Two samples as matrices, with the column statistics that several learners share."""

from collections.abc import Sequence
from enum import IntEnum
from functools import cached_property

import numpy as np

from dpaudit.base.arrays import Array
from dpaudit.events.bins import Bins
from dpaudit.events.tolerance import compute_tolerance, sort_without_nan
from dpaudit.learners.rounding import find_shortest_between
from dpaudit.outputs import Column, Table

# Runs per side from which quantiles are estimated: for outlier limits, and for tails.
_RANGE_RUN_COUNT, _TAIL_RUN_COUNT = 128, 256
_MAX_CELLS = 1_500_000
# Values are clipped to this magnitude, so that their squares are finite.
_MAX_MAGNITUDE = 1e150
# The share of a column's variance that is added to the variance of its paired differences.
_VARIANCE_FLOOR = 0.02


class Effort(IntEnum):
    """How much time a learner may use. It rises as fewer pairs remain in the search."""

    LOW = 0
    HIGH = 1
    FULL = 2


class Contrast:
    """Two samples. `sides` has a matrix for each, with one row per entry of `columns`.

    Columns that are constant over both samples are dropped.
    """

    def __init__(self, first: Table, second: Table, columns: Sequence[Column]) -> None:
        max_runs = max(_MAX_CELLS // max(len(columns), 1), 16)
        self.tables = [
            table.slice_runs(0, max_runs) if table.run_count > max_runs else table
            for table in (first, second)
        ]
        sides = [table.to_matrix(columns) for table in self.tables]
        minima = np.array([np.fmin.reduce(side, axis=1) for side in sides])
        maxima = np.array([np.fmax.reduce(side, axis=1) for side in sides])
        nan_rates = np.array([np.isnan(side).mean(axis=1) for side in sides])
        low, high = np.fmin(*minima), np.fmax(*maxima)
        is_varying = (nan_rates.sum(axis=0) > 0) & (nan_rates.sum(axis=0) < 2)
        # A column that varies only in its last bits belongs to the float-bits channel.
        spread = np.minimum(high - low, _MAX_MAGNITUDE)
        is_varying |= spread > 2**-44 * np.minimum(np.maximum(-low, high), _MAX_MAGNITUDE)
        indices = np.flatnonzero(is_varying)
        self.columns = [columns[index] for index in indices.tolist()]
        self.sides = sides if is_varying.all() else [side[indices] for side in sides]
        self._minima, self._maxima = minima[:, indices], maxima[:, indices]
        self._nan_rates = nan_rates[:, indices]
        self.run_count = min(table.run_count for table in self.tables)
        self._bins: dict[tuple[int, int, int], Bins] = {}

    @cached_property
    def ranges(self) -> tuple[Array, Array, Array]:
        """Each column's lower outlier limit, median and upper outlier limit."""
        pooled, last_indices = self._sort_first_runs(_RANGE_RUN_COUNT)
        ranks = (last_indices * np.array([0.2, 0.5, 0.8])).astype(int)
        lower, median, upper = _clip_magnitude(np.take_along_axis(pooled, ranks, axis=1).T)
        low, high = _clip_magnitude(np.array([np.fmin(*self._minima), np.fmax(*self._maxima)]))
        margin = np.where(upper - lower > 2**-30 * (high - low), 3 * (upper - lower), np.inf)
        return np.maximum(lower - margin, low), median, np.minimum(upper + margin, high)

    @cached_property
    def max_z_scores(self) -> Array:
        """Each column's largest z-score for a difference in mean, spread, support or presence."""
        low, median, high = (limit[:, None] for limit in self.ranges)
        clipped = [np.fmax(side, low) for side in self.sides]
        for side in clipped:
            np.minimum(side, high, out=side)
            side -= median
        shift = compute_z_scores(*clipped)
        spread = compute_z_scores(*(np.abs(side, out=side) for side in clipped))
        outside_counts = [
            mask.sum(axis=1)
            for side, other in zip(self.sides, (1, 0), strict=True)
            for mask in (side > self._maxima[other, :, None], side < self._minima[other, :, None])
        ]
        support = np.sqrt(np.maximum(np.max(outside_counts, axis=0) - 1, 0))
        nan_rate = self._nan_rates.mean(axis=0)
        nan_variance = 2 * nan_rate * (1 - nan_rate) / self.run_count + 1e-12
        presence = np.subtract(*self._nan_rates) / np.sqrt(nan_variance)
        return np.asarray(np.abs([shift, 0.9 * spread, support, presence]).max(axis=0))

    @cached_property
    def ranking(self) -> list[int]:
        """Indices into `columns`, sorted by `max_z_scores`, descending."""
        if len(self.columns) < 2:
            return list(range(len(self.columns)))
        return list(np.argsort(-self.max_z_scores, kind="stable").tolist())

    @cached_property
    def ranking_without_sums(self) -> list[int]:
        """`ranking` without sums, which repeat other columns and carry their rounding errors."""
        return [index for index in self.ranking if self.columns[index].kind != "sum"]

    @cached_property
    def tail_ranking(self) -> list[int]:
        """Indices into `columns`, sorted by the ratio of tail masses, which z-scores can miss."""
        if len(self.columns) <= 2:
            return self.ranking
        sides = [side[:, : self.run_count] for side in self.sides]
        pooled, last_indices = self._sort_first_runs(min(_TAIL_RUN_COUNT, self.run_count))
        log_ratios = []
        for quantile in (0.004, 0.04, 0.96, 0.996):
            cut = np.take_along_axis(pooled, np.rint(last_indices * quantile).astype(int), axis=1)
            is_in_tail = np.greater_equal if quantile > 0.5 else np.less_equal
            first, second = (is_in_tail(side, cut).sum(axis=1) + 1 for side in sides)
            standard_error = np.sqrt(1 / first + 1 / second)
            log_ratios.append(np.abs(np.log(first / second)) - 1.5 * standard_error)
        return list(np.argsort(-np.max(log_ratios, axis=0), kind="stable").tolist())

    def get_bins(self, index: int, range_count: int, max_atoms: int) -> Bins:
        """Return about `range_count` equal-mass bins, and up to `max_atoms` for exact values."""
        key = index, range_count, max_atoms
        if key not in self._bins:
            run_count = 64 * range_count**2 + 256
            values = np.concatenate([side[index, :run_count] for side in self.sides])
            self._bins[key] = _build_bins(self.columns[index], values, range_count, max_atoms)
        return self._bins[key]

    def assign_bins(self, index: int, bins: Bins) -> list[Array]:
        return [bins.assign_bins(side[index]) for side in self.sides]

    def _sort_first_runs(self, run_count: int) -> tuple[Array, Array]:
        """Return the pooled and sorted first runs, and the index of each row's last number."""
        pooled = np.sort(np.hstack([side[:, :run_count] for side in self.sides]), axis=1)
        return pooled, np.maximum((~np.isnan(pooled)).sum(axis=1, keepdims=True) - 1, 0)


def compute_z_scores(first: Array, second: Array) -> Array:
    """Return the z-score of each row's difference in means. The runs may be paired."""
    run_count = min(first.shape[1], second.shape[1])
    first, second = first[:, :run_count], second[:, :run_count]
    differences = first - second
    mean = differences.sum(axis=1) / run_count
    variance = np.einsum("ij,ij->i", differences, differences) / run_count
    # Without this floor, exactly shifted columns would tie instead of being ranked by their noise.
    variance = variance + _VARIANCE_FLOOR * first.var(axis=1)
    return np.asarray(mean / np.sqrt((variance - mean * mean / 2) / run_count + 1e-300))


def _clip_magnitude(values: Array) -> Array:
    return np.asarray(np.minimum(np.fmax(values, -_MAX_MAGNITUDE), _MAX_MAGNITUDE))


def _build_bins(column: Column, values: Array, range_count: int, max_atoms: int) -> Bins:
    if column.is_flag:
        return Bins(column, [1.0], 0.25)
    ordered = sort_without_nan(values)
    tolerance = compute_tolerance(ordered)
    edges: list[float] = []
    if tolerance:
        starts = np.flatnonzero(np.diff(ordered, prepend=-np.inf) > 3 * tolerance)
        counts = np.diff(starts, append=len(ordered))
        modes = np.argsort(-counts, kind="stable")[:max_atoms]
        modes = modes[counts[modes] > 1 + (len(starts) > max_atoms)]
        atoms = ordered[starts[modes]]
        edges = [*atoms.tolist(), *(atoms + 2 * tolerance).tolist()]
        ordered = np.delete(ordered[starts], modes)
    if len(ordered) > 1:
        quantiles = [step / range_count for step in range(1, range_count)]
        # Leaks are often in the tails, so a fine binning splits its outer bins three more times.
        tails = [1 / range_count / 3**depth for depth in (1, 2, 3) if range_count >= 6]
        ranks = np.array([*quantiles, *tails, *(1 - tail for tail in tails)]) * len(ordered)
        for rank in sorted({max(int(rank), 1) for rank in ranks}):
            edges.append(find_shortest_between(float(ordered[rank]), float(ordered[rank - 1])))
    return Bins(column, sorted(set(edges)), tolerance)
