"""Collects the released tables during encoding, and encodes their row counts at the end."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from dpaudit.base.arrays import Array
from dpaudit.outputs.column import FILTER_KINDS, Column
from dpaudit.outputs.encoding.column_builder import (
    MAX_COLUMNS,
    ColumnBuilder,
    RunIndices,
    make_grid_columns,
    redact_path,
)
from dpaudit.outputs.rows import conversion
from dpaudit.outputs.rows.marginals import compute_marginals
from dpaudit.outputs.rows.row_store import Cells, RowStore
from dpaudit.outputs.snapshot.digits import MAX_EXACT_INTEGER
from dpaudit.outputs.snapshot.plain import NUMBER_TYPES, SCALAR_TYPES, Extended, Frame, strip_extras

ROW_TYPES = frozenset({dict, list, tuple, np.ndarray, Extended})
_MIN_TALL_TABLE_ROWS = 8
_MAX_LABELS_PER_CELL = 64
_EXTREMUM_PATTERN = re.compile(r"\.(?:min|max)\(\)\[")


class _TableGroup(NamedTuple):
    """The tables that some runs have at one path."""

    runs: Array
    build_store: Callable[[], RowStore]
    is_tall: bool
    """True if some table has enough rows for counts to be more informative than cells."""


class RowCountEncoder(ColumnBuilder):
    def __init__(self, run_count: int, requested_columns: Collection[Column] | None) -> None:
        super().__init__(run_count, requested_columns)
        self._table_groups: defaultdict[str, list[_TableGroup]] = defaultdict(list)
        self._requested_table_paths: set[str] = set()
        for kind, path, _ in self.requested_columns:
            extrema = _EXTREMUM_PATTERN.finditer(path)
            self._requested_table_paths.update(path[: match.start()] for match in extrema)
            if kind in FILTER_KINDS:
                self._requested_table_paths.add(path)

    def add_matrices(self, cells: Array, lengths: Array, runs: RunIndices, path: str) -> None:
        shape = lengths.sum(), cells.shape[-1]
        is_tall = lengths.max() >= max(_MIN_TALL_TABLE_ROWS, 2 * shape[1])
        self._add_tables(
            lambda: conversion.convert_matrix(cells.reshape(shape), lengths), runs, path, is_tall
        )

    def add_frames(self, frames: list[Frame], runs: RunIndices, path: str) -> None:
        long_frames = (frame for frame in frames if frame.length >= _MIN_TALL_TABLE_ROWS)
        is_tall = self.is_search and not all(map(conversion.is_aggregate, long_frames))
        self._add_tables(lambda: conversion.convert_frames(frames), runs, path, is_tall)

    def add_row_lists(self, rows: list[Any], lengths: Array, runs: RunIndices, path: str) -> bool:
        """Add the concatenated `rows` of all runs. Return whether their cells were encoded too.

        In that case the rows are uniform, and the first one shows the keys and types of all.
        """
        max_length, store = int(lengths.max()), None
        is_long = max_length > conversion.MAX_SHORT_TABLE_ROWS
        columns = self.is_search and is_long and conversion.transpose_uniform_rows(rows)
        if columns and all(map(_is_homogeneous, columns.values())):
            store = RowStore(lengths, {name: Cells.from_values(columns[name]) for name in columns})
        width = len(row) if type(row := strip_extras(rows[0])) in ROW_TYPES else math.inf
        is_tall = is_long or max_length >= max(_MIN_TALL_TABLE_ROWS, 2 * width)
        self._add_tables(
            lambda: store or conversion.convert_rows(rows, lengths), runs, path, is_tall
        )
        # Text that seldom repeats needs the general path, which splits it into words and numbers.
        if not store or any(len(c.labels) > _MAX_LABELS_PER_CELL for c in store.columns.values()):
            return False
        self._encode_cells(store, runs, path)
        return True

    def encode_row_counts(self) -> dict[str, RowStore]:
        """Add the count columns, regardless of MAX_COLUMNS. In a search, return the row stores."""
        stores = {}
        for path, groups in self._table_groups.items():
            if self.is_search and not any(group.is_tall for group in groups):
                continue
            exact_store = _merge_groups(groups, self.run_count)
            store = exact_store.round_numbers()
            self.columns.update(self._compute_extrema(exact_store, path))
            if self.is_search:
                stores[path] = store
                self.columns.update(compute_marginals(store, path))
            for column in self.requested_columns:
                if column.kind in FILTER_KINDS and column.path == path:
                    self.columns[column] = store.compute_column(column)
        return stores

    def _add_tables(
        self, build_store: Callable[[], RowStore], runs: RunIndices, path: str, is_tall: bool
    ) -> None:
        # A list of sorted keys comes from the encoder, and is not a released table.
        is_tall = is_tall and ".sorted_" not in path
        if self.is_search or path in self._requested_table_paths:
            group = _TableGroup(self.resolve_runs(runs), build_store, is_tall)
            self._table_groups[path].append(group)

    def _encode_cells(self, store: RowStore, runs: RunIndices, path: str) -> None:
        """Encode each cell of the first rows of `store` by its position."""
        max_length = int(store.row_counts.max())
        self.has_skipped_columns = True
        width = sum(
            len(labels) + (numbers is not None) for numbers, _, labels in store.columns.values()
        )
        # Reserve some columns for the keys and types of the first row.
        row_count = min(max_length, max(MAX_COLUMNS // width - 8, 1))
        if row_count < max_length:
            self.unread.add(f"the order of {redact_path(path)} past its first {row_count:,} rows")
        positions = np.arange(row_count)[:, None]
        is_present = positions < store.row_counts
        rows = np.where(is_present, store.offsets[:-1] + positions, 0)
        for name, cells in store.columns.items():
            if cells.numbers is not None:
                columns = make_grid_columns("value", path, range(row_count), (name,))
                self.set_columns(columns, runs, np.where(is_present, cells.numbers[rows], np.nan))
            codes = 0 if cells.codes is None else cells.codes[rows] * is_present
            for code, label in enumerate(cells.labels, 1):
                columns = make_grid_columns("is", path, range(row_count), (name,), token=label)
                self.set_columns(columns, runs, np.equal(codes, code))

    def _compute_extrema(self, store: RowStore, path: str) -> Iterator[tuple[Column, Array]]:
        for name, (numbers, _, _) in sorted(store.columns.items()):
            for extremum, ufunc in (("min", np.fmin), ("max", np.fmax)):
                column = Column("value", f"{path}.{extremum}()[{name}]")
                if numbers is not None and (self.is_search or column in self.requested_columns):
                    # Adding zero drops the sign of a zero, which would depend on the row order.
                    yield column, store.reduce_by_run(ufunc, numbers) + 0.0


def _merge_groups(groups: list[_TableGroup], run_count: int) -> RowStore:
    """Return one store in run order, in which a run that is in no group has no rows."""
    store = RowStore.concatenate([group.build_store() for group in groups])
    runs = np.concatenate([group.runs for group in groups])
    if np.array_equal(runs, np.arange(run_count)):
        return store
    store_indices = np.full(run_count, len(runs))
    store_indices[runs] = np.arange(len(runs))
    return RowStore.concatenate([store, RowStore.make_empty(1)]).take_runs(store_indices)


def _is_homogeneous(cells: list[Any]) -> bool:
    """Return whether `cells` have one scalar type apart from None, and need no further columns.

    NaN would need a flag, and an integer that a float64 rounds would need its digit groups.
    """
    types = set(map(type, cells)) - {type(None)}
    if len(types) > 1 or not types <= SCALAR_TYPES:
        return False
    if not types.isdisjoint((int, np.int64)):
        return max(map(abs, filter(None, cells)), default=0) <= MAX_EXACT_INTEGER
    return types.isdisjoint(NUMBER_TYPES) or math.isfinite(sum(filter(None, cells)))
