"""The rows of the tables that many runs returned, stored so that any filter can count them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dpaudit.base.arrays import Array, Mask
from dpaudit.outputs.column import Column
from dpaudit.outputs.encoding.value_arrays import compute_positions, to_float_array
from dpaudit.outputs.rows.filters import Condition, Filter, Match, parse_filter, round_to_grid
from dpaudit.outputs.snapshot.plain import NUMBER_TYPES, SCALAR_TYPES, Coded, Extended, strip_extras
from dpaudit.outputs.tokens import factorize_values, make_token

_MAX_CACHED_MASKS = 64
ABSENT = object()
"""The cell of a row that lacks the column."""


class Cells(NamedTuple):
    """One column of a released table. A cell is a finite number, a label, or neither."""

    numbers: Array | None
    """NaN where the cell is not a number."""
    codes: Array | None
    """0 where the cell is not a label, else 1 + its index in `labels`."""
    labels: tuple[str, ...] = ()

    @classmethod
    def from_values(cls, values: Array | Coded | list[Any]) -> Cells:
        """Convert plain `values`. Text, None, NaN and the infinities become labels."""
        if isinstance(values, np.ndarray):
            if values.dtype.kind != "f" or np.isfinite(values).all():
                return cls(values, None)
            is_label = ~np.isfinite(values)
            codes = (is_label * (1 + (values > 0) + 2 * (values < 0))).astype(np.uint8)
            return cls(np.where(is_label, np.nan, values), codes, ("nan", "inf", "-inf"))
        if isinstance(values, Coded):
            return cls.from_values(values.distinct).take_rows(values.codes)
        value_types = set(map(type, values))
        if value_types <= NUMBER_TYPES:
            return cls.from_values(to_float_array(values))
        if Extended in value_types:
            return cls.from_values([*map(strip_extras, values)])
        numbers = None
        if not value_types <= SCALAR_TYPES - NUMBER_TYPES:
            numbers = to_float_array([x if type(x) in NUMBER_TYPES else np.nan for x in values])
            numbers[~np.isfinite(numbers)] = np.nan
            values = [cell if _is_label(cell) else ABSENT for cell in values]
        codes, labels = _encode_labels(values)
        return cls(None if numbers is None or np.isnan(numbers).all() else numbers, codes, labels)

    @classmethod
    def concatenate(cls, parts: Sequence[Cells], row_counts: Sequence[int]) -> Cells:
        numbers = codes = None
        sized = [(part, size) for part, size in zip(parts, row_counts, strict=True) if size]
        if any(part.numbers is not None for part, _ in sized):
            numbers = np.concatenate(
                [np.full(n, np.nan) if part.numbers is None else part.numbers for part, n in sized]
            )
        labels = tuple(dict.fromkeys(label for part, _ in sized for label in part.labels))
        if labels:
            label_codes = {label: code for code, label in enumerate(labels, 1)}
            dtype = np.min_scalar_type(len(labels))
            codes = np.concatenate(
                [
                    np.zeros(size, dtype)
                    if part.codes is None
                    else np.array([0, *map(label_codes.get, part.labels)], dtype).take(part.codes)
                    for part, size in sized
                ]
            )
        return cls(numbers, codes, labels)

    def take_rows(self, rows: Array | slice) -> Cells:
        numbers, codes = (None if array is None else array[rows] for array in self[:2])
        return Cells(numbers, codes, self.labels)

    def round_numbers(self) -> Cells:
        """Round the numbers to the grid of conditions, and store them as uint8 if they fit."""
        if self.numbers is None or not len(self.numbers):
            return self
        numbers = self.numbers
        if numbers.dtype.kind == "f":
            numbers = round_to_grid(numbers.astype(float, copy=False))
        if numbers.min() >= 0 and numbers.max() < 256:
            as_bytes = numbers.astype(np.uint8)
            if numbers.dtype.kind != "f" or (as_bytes == numbers).all():
                return self._replace(numbers=as_bytes)
        return self._replace(numbers=numbers.astype(float, copy=False))

    def compute_mask(self, match: Match) -> Mask | None:
        """Return which cells satisfy `match`, or None if no cell can."""
        if isinstance(match, str):
            if self.codes is None or match not in self.labels:
                return None
            return np.asarray(self.codes == self.labels.index(match) + 1)
        if self.numbers is None:
            return None
        if isinstance(match, tuple):
            low, high = map(_to_operand, match)
            return np.asarray((self.numbers >= low) & (self.numbers < high))
        return np.asarray(self.numbers == _to_operand(match))


NO_CELLS = Cells(None, None)


@dataclass(frozen=True, eq=False)
class RowStore:
    """The rows of one table per run, concatenated in run order."""

    row_counts: Array
    """The number of rows of each run; 0 for a run without a table at this path."""
    columns: dict[str, Cells]
    """The columns, by the token of their name."""
    _masks: dict[Condition, Mask | None] = field(default_factory=dict, init=False)

    @classmethod
    def make_empty(cls, run_count: int) -> RowStore:
        return cls(np.zeros(run_count, np.intp), {})

    @classmethod
    def concatenate(cls, stores: Sequence[RowStore]) -> RowStore:
        if len(stores) == 1:
            return stores[0]
        sizes = [int(store.offsets[-1]) for store in stores]
        columns = {
            name: Cells.concatenate([store.columns.get(name, NO_CELLS) for store in stores], sizes)
            for name in {name: None for store in stores for name in store.columns}
        }
        return cls(np.concatenate([store.row_counts for store in stores]), columns)

    @cached_property
    def offsets(self) -> Array:
        """The index of each run's first row, followed by the total row count."""
        return np.concatenate([[0], np.cumsum(self.row_counts)])

    @property
    def byte_count(self) -> int:
        arrays = (array for cells in self.columns.values() for array in cells[:2])
        return sum(array.nbytes for array in arrays if array is not None)

    def round_numbers(self) -> RowStore:
        columns = {name: cells.round_numbers() for name, cells in self.columns.items()}
        return RowStore(self.row_counts, columns)

    def take_runs(self, runs: Array | slice) -> RowStore:
        """Select `runs`, which is a mask, an array of indices or a slice without a step."""
        counts, rows = self.row_counts[runs], slice(0)
        if not isinstance(runs, slice):
            shifts = self.offsets[:-1][runs] - (np.cumsum(counts) - counts)
            rows = np.repeat(shifts, counts) + np.arange(counts.sum())
        elif len(counts):
            rows = slice(start := self.offsets[:-1][runs][0], start + counts.sum())
        return RowStore(
            counts, {name: cells.take_rows(rows) for name, cells in self.columns.items()}
        )

    def compute_column(self, column: Column) -> Array:
        """Return each run's count, or first or last position, of rows that match the filter."""
        mask = self._evaluate_filter(parse_filter(column.token))
        if column.kind == "count":
            return self.reduce_by_run(np.add, mask.view(np.uint8), 0, np.int32)
        positions = np.where(mask, compute_positions(self.row_counts), np.nan)
        return self.reduce_by_run(np.fmin if column.kind == "first row" else np.fmax, positions)

    def reduce_by_run(
        self, ufunc: np.ufunc, values: Array, default: float = np.nan, dtype: Any = None
    ) -> Array:
        """Reduce `values`, which has one element per row. A run without rows gets `default`."""
        result, has_rows = np.full(len(self.row_counts), default, float), self.row_counts > 0
        if len(values):
            result[has_rows] = ufunc.reduceat(values, self.offsets[:-1][has_rows], dtype=dtype)
        return result

    def _evaluate_filter(self, row_filter: Filter) -> Mask:
        min_match_count, conditions = row_filter
        masks = [mask for mask in map(self._get_mask, conditions) if mask is not None]
        if len(masks) < min_match_count:
            return np.zeros(self.offsets[-1], bool)
        if len(masks) == min_match_count:
            return np.asarray(np.logical_and.reduce(masks))
        match_counts = np.add.reduce(masks, dtype=np.min_scalar_type(len(masks)))
        return np.asarray(match_counts >= min_match_count)

    def _get_mask(self, condition: Condition) -> Mask | None:
        if condition not in self._masks:
            if len(self._masks) == _MAX_CACHED_MASKS:
                self._masks.clear()
            name, match = condition
            self._masks[condition] = self.columns.get(name, NO_CELLS).compute_mask(match)
        return self._masks[condition]


def _to_operand(number: float) -> Any:
    """Return `number` as a uint8 if it is one, since that is far faster to compare with uint8."""
    return np.uint8(number) if 0 <= number < 256 and number % 1 == 0 else np.array([number], float)


def _is_label(cell: Any) -> bool:
    if type(cell) in NUMBER_TYPES:
        return cell != cell or cell in (np.inf, -np.inf)
    return type(cell) in SCALAR_TYPES


def _encode_labels(cells: list[Any]) -> tuple[Array, tuple[str, ...]]:
    """Return the codes and labels of `cells`. Values with one token, such as NaNs, share a code."""
    codes, distinct = factorize_values(cells)
    tokens = [None if cell is ABSENT else make_token(cell) for cell in distinct]
    token_codes, (_, *labels) = factorize_values([None, *tokens])
    return token_codes[1:].astype(np.min_scalar_type(len(labels) + 1)).take(codes), tuple(labels)
