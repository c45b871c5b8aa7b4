"""The encoded columns of many runs."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from dpaudit.base.arrays import Array, Mask
from dpaudit.outputs.column import FILTER_KINDS, Column
from dpaudit.outputs.rows.row_store import RowStore

FAILED = Column("error", "", "an exception")
# Zero has no set bit. These sentinels exceed every real exponent.
_ZERO_EXPONENT, _NEGATIVE_ZERO_EXPONENT = 1100, 1101


@dataclass(frozen=True)
class Table:
    run_count: int
    columns: dict[Column, Array]
    unread: frozenset[str] = frozenset()
    """Descriptions of the output parts that no column encodes. They hold no value from the data."""
    cache: dict[int, tuple[object, Array]] = field(default_factory=dict)
    """Arrays that several events compute from this table, by the id of the computing object."""
    row_stores: dict[str, RowStore] = field(default_factory=dict)
    """The rows of each released table by path, from which further counts are computed on demand."""

    def __getitem__(self, column: Column) -> Array:
        stored = self.columns.get(column.source)
        if stored is None and column.kind in FILTER_KINDS:
            stored = self.get_row_store(column.path).compute_column(column.source)
        if stored is None:
            return self.make_absent_values(column, self.run_count)
        if column.is_flag:
            return stored
        values = stored.astype(float, copy=False)
        if column.kind == "log count":
            return np.asarray(np.log1p(values))
        if column.kind == "bits":
            return _compute_lowest_bit_exponents(values)
        return _compute_parity(values) if column.kind == "parity" else values

    @staticmethod
    def make_absent_values(column: Column, run_count: int) -> Array:
        """Return the values of `column` for `run_count` outputs that lack it."""
        return np.zeros(run_count, bool) if column.is_flag else np.full(run_count, np.nan)

    def get_row_store(self, path: str) -> RowStore:
        return self.row_stores.get(path) or RowStore.make_empty(self.run_count)

    @property
    def width(self) -> int:
        """The approximate memory per run, in floats."""
        byte_count = sum(store.byte_count for store in self.row_stores.values())
        return len(self.columns) + byte_count // (8 * max(self.run_count, 1))

    @property
    def failure_mask(self) -> Mask | None:
        return self.columns.get(FAILED)

    def to_matrix(self, columns: Sequence[Column]) -> Array:
        """Return a float matrix of shape (len(columns), run_count)."""
        arrays = self._get_arrays(columns) or [np.empty(0)]
        return np.concatenate(arrays, dtype=float).reshape(-1, self.run_count)

    def _get_arrays(self, columns: Collection[Column]) -> list[Array]:
        """Return the values of `columns`. For speed, a stored column keeps its dtype."""
        stored = zip(columns, map(self.columns.get, columns), strict=True)
        return [self[column] if values is None else values for column, values in stored]

    def slice_runs(self, start: int, stop: int | None = None) -> Table:
        return self.take_runs(slice(start, stop))

    def take_runs(self, runs: Array | slice) -> Table:
        """Select `runs`, which is a mask, an array of indices or a slice without a step."""
        columns = {column: values[runs] for column, values in self.columns.items()}
        stores = {path: store.take_runs(runs) for path, store in self.row_stores.items()}
        run_count = len(np.empty(self.run_count, bool)[runs])
        return Table(run_count, columns, self.unread, row_stores=stores)

    @staticmethod
    def concatenate(tables: Sequence[Table]) -> Table:
        names = dict.fromkeys(chain.from_iterable(table.columns for table in tables))
        arrays = zip(*(table._get_arrays(names) for table in tables), strict=True)
        columns = dict(zip(names, map(np.concatenate, arrays), strict=True))
        unread = frozenset[str]().union(*(table.unread for table in tables))
        stores = {
            path: RowStore.concatenate([table.get_row_store(path) for table in tables])
            for path in dict.fromkeys(chain.from_iterable(table.row_stores for table in tables))
        }
        return Table(sum(table.run_count for table in tables), columns, unread, row_stores=stores)


def _compute_lowest_bit_exponents(values: Array) -> Array:
    """Return the binary exponent of each value's lowest set bit, or NaN if it is not finite."""
    is_finite = np.isfinite(values)
    fraction, exponent = np.frexp(np.where(is_finite, values, 0.0))
    mantissa = np.abs(fraction * 2.0**53).astype(np.int64)
    lowest = exponent - 54 + np.frexp((mantissa & -mantissa).astype(float))[1]
    zero = np.where(np.signbit(values), _NEGATIVE_ZERO_EXPONENT, _ZERO_EXPONENT)
    return np.asarray(np.where(is_finite, np.where(mantissa == 0, zero, lowest), np.nan))


def _compute_parity(values: Array) -> Array:
    """Return `values` mod 2, rounded to 2**-16 so that a float's last bits cannot affect it."""
    scale = 2.0**16
    ticks = np.rint(np.where(np.abs(values) < 2.0**28, values, np.nan) * scale)
    return np.asarray(ticks / scale - 2 * np.floor(ticks / (2 * scale)))
