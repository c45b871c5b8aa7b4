"""The one-way and two-way marginals of a released table, from which the search starts.

All runs together decide which filters become columns. A column's token alone fixes what it counts.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dpaudit.base.arrays import Array
from dpaudit.outputs.column import Column, Kind
from dpaudit.outputs.encoding.value_arrays import compute_positions
from dpaudit.outputs.rows.filters import Filter, Match
from dpaudit.outputs.rows.row_store import Cells, RowStore

_MAX_LABELS, _MAX_DISTINCT_NUMBERS, _MAX_INTERVALS = 64, 16, 8
_MAX_TWO_WAY_COLUMNS = 1_000
_PRECHECK_ROW_COUNT = 256


class _Partition(NamedTuple):
    """The cells of one column by class. A cell in no class has the code `len(matches)`."""

    name: str
    matches: tuple[Match, ...]
    codes: Array


def compute_marginals(store: RowStore, path: str) -> Iterator[tuple[Column, Array]]:
    run_count, positions = len(store.row_counts), compute_positions(store.row_counts)
    run_indices = np.repeat(np.arange(run_count), store.row_counts)
    all_partitions = itertools.starmap(_partition_cells, sorted(store.columns.items()))
    partitions = [partition for partition in all_partitions if partition.matches]
    bins_by_name = {}
    for name, matches, codes in partitions:
        bin_count = (len(matches) + 1) * run_count
        bins = bins_by_name[name] = np.multiply(codes, run_count, dtype=np.intp) + run_indices
        first, last = np.full((2, bin_count), np.nan)
        # If an index repeats in an assignment, the last value remains.
        first[bins[::-1]], last[bins] = positions[::-1], positions
        counts = np.bincount(bins, minlength=bin_count).astype(float)
        statistics: dict[Kind, Array] = {"count": counts, "first row": first, "last row": last}
        for kind, values in statistics.items():
            columns = _make_filter_columns(kind, path, (name, matches))
            yield from zip(columns, values.reshape(-1, run_count), strict=False)
    column_budget = min(_MAX_TWO_WAY_COLUMNS, int(store.row_counts.max()) * len(partitions))
    for outer, inner in _select_pairs(partitions, column_budget):
        shape = len(outer.matches) + 1, len(inner.matches) + 1, run_count
        bins = np.multiply(outer.codes, shape[1] * run_count, dtype=np.intp)
        bins += bins_by_name[inner.name]
        pair_counts = np.bincount(bins, minlength=math.prod(shape)).reshape(shape)[:-1, :-1]
        columns = _make_filter_columns("count", path, outer[:2], inner[:2])
        yield from zip(columns, pair_counts.astype(float).reshape(-1, run_count), strict=True)


def _partition_cells(name: str, cells: Cells) -> _Partition:
    """Make a class for each frequent label, and for each number or interval of numbers."""
    matches: list[Match] = []
    codes = np.zeros(0, np.uint8)
    if cells.numbers is not None:
        matches, codes = _partition_numbers(cells.numbers)
    if cells.codes is not None:
        counts = np.bincount(cells.codes, minlength=len(cells.labels) + 1)[1:]
        present = np.flatnonzero(counts > (len(cells.labels) > _MAX_LABELS)).tolist()
        present.sort(key=lambda index: (-counts[index], cells.labels[index]))
        frequent = sorted(present[:_MAX_LABELS], key=cells.labels.__getitem__)
        class_count = len(matches) + len(frequent)
        lookup = np.full(len(counts) + 1, class_count, np.uint8)
        lookup[[index + 1 for index in frequent]] = range(len(matches), class_count)
        label_codes = lookup.take(cells.codes)
        codes = np.where(codes < len(matches), codes, label_codes) if matches else label_codes
        matches += [cells.labels[index] for index in frequent]
    return _Partition(name, tuple(matches), codes)


def _partition_numbers(numbers: Array) -> tuple[list[Match], Array]:
    """Make a class for each distinct number if there are few, and otherwise for each interval."""
    distinct = None
    if numbers.dtype == np.uint8:
        distinct = np.flatnonzero(np.bincount(numbers))
        if len(distinct) <= _MAX_DISTINCT_NUMBERS:
            lookup = np.zeros(256, np.uint8)
            lookup[distinct] = range(len(distinct))
            return distinct.astype(float).tolist(), lookup.take(numbers)
    elif len(np.unique(numbers[:_PRECHECK_ROW_COUNT])) <= _MAX_DISTINCT_NUMBERS + 1:
        distinct = np.unique(numbers[~np.isnan(numbers)])
    matches: list[Match]
    edges: list[float]
    if distinct is not None and len(distinct) <= _MAX_DISTINCT_NUMBERS:
        edges = [*map(float, distinct)]
        matches = [*edges]
    else:
        edges = _compute_interval_edges(float(np.nanmin(numbers)), float(np.nanmax(numbers)))
        matches = [*itertools.pairwise(edges)]
    codes = np.zeros(len(numbers), np.uint8)
    for edge in edges[1:]:
        codes += (numbers >= np.float64(edge)).view(np.uint8)
    codes[np.isnan(numbers) | (numbers < np.float64(edges[0] if edges else 0))] = len(matches)
    return matches, codes


def _compute_interval_edges(low: float, high: float) -> list[float]:
    """Return multiples of a power of two, so that other batches mostly get the same edges."""
    low, high = (min(max(end, -1e300), 1e300) for end in (low, high))
    span = max(high - low, 2**-40 * max(high, -low))
    width = 2.0 ** math.ceil(math.log2(span / _MAX_INTERVALS))
    return [step * width for step in range(math.floor(low / width), math.floor(high / width) + 2)]


def _select_pairs(
    partitions: list[_Partition], column_budget: int
) -> Iterator[tuple[_Partition, _Partition]]:
    """Yield pairs within `column_budget`, starting with those that are adjacent in `partitions`."""
    for offset in range(1, len(partitions)):
        for first, second in zip(partitions, partitions[offset:], strict=False):
            if column_budget < 4:
                return
            if (column_count := len(first.matches) * len(second.matches)) <= column_budget:
                column_budget -= column_count
                yield first, second


@functools.lru_cache(1024)
def _make_filter_columns(
    kind: Kind, path: str, *axes: tuple[str, tuple[Match, ...]]
) -> list[Column]:
    """Return a column for each way to take one match from each (name, matches) in `axes`."""
    conditions = ([(name, match) for match in matches] for name, matches in axes)
    filters = map(Filter.from_conditions, itertools.product(*conditions))
    return [Column(kind, path, row_filter.token) for row_filter in filters]
