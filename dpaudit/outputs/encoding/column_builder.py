"""Stores the columns that the encoder fills: the requested ones, or MAX_COLUMNS for a search."""

import bisect
import functools
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import product, takewhile
from typing import Any

import numpy as np

from dpaudit.base.arrays import Array
from dpaudit.outputs.column import Column, Kind
from dpaudit.outputs.table import Table

MAX_COLUMNS = 20_000
_COLUMN_LIMIT_NOTE = f"the output past its first {MAX_COLUMNS:,} columns"
_POSITION_PATTERN = re.compile(r"([0-9]{1,9})\]")

RunIndices = Array | None
"""The index of the run that each value belongs to, or None for one value per run, in order."""


class ColumnBuilder:
    def __init__(self, run_count: int, requested_columns: Collection[Column] | None) -> None:
        self.run_count, self.is_search = run_count, requested_columns is None
        self.requested_columns = {column.source for column in requested_columns or ()}
        self.columns: dict[Column, Array] = {}
        self.unread: set[str] = set()
        self.has_skipped_columns = False
        self._requested_paths = sorted({column.path for column in self.requested_columns})

    def set_column(self, column: Column, runs: RunIndices, values: Any) -> None:
        """Assign `values`, an array or a scalar, to `runs` in `column` if it is needed."""
        if not self.needs_column(column):
            return
        if runs is None and isinstance(values, np.ndarray):
            self.columns[column] = values
            return
        if column not in self.columns:
            self.columns[column] = Table.make_absent_values(column, self.run_count)
        self.columns[column][slice(None) if runs is None else runs] = values

    def set_columns(self, columns: Sequence[Column], runs: RunIndices, matrix: Array) -> None:
        """Assign one row of `matrix` to each of `columns`."""
        has_all_runs = runs is None or len(runs) == self.run_count
        if self.is_search and has_all_runs and len(self.columns) + len(columns) <= MAX_COLUMNS:
            self.columns.update(zip(columns, matrix, strict=True))
        else:
            for column, values in zip(columns, matrix, strict=True):
                self.set_column(column, runs, values)

    def resolve_runs(self, runs: RunIndices) -> Array:
        return np.arange(self.run_count) if runs is None else runs

    def needs_column(self, column: Column) -> bool:
        return self._check_capacity() if self.is_search else column in self.requested_columns

    def needs_prefix(self, prefix: str) -> bool:
        """Return whether any column whose path starts with `prefix` is needed."""
        if self.is_search:
            return self._check_capacity()
        index = bisect.bisect_left(paths := self._requested_paths, prefix)
        return index < len(paths) and paths[index].startswith(prefix)

    def iter_positions(self, path: str, length: int) -> Iterator[int]:
        """Yield each position below `length` with a needed column under `path[position]`."""
        length, prefix = min(length, MAX_COLUMNS), f"{path}["
        if self.is_search:
            return takewhile(lambda _: self._check_capacity(), range(length))
        later_paths = self._requested_paths[bisect.bisect_left(self._requested_paths, prefix) :]
        subpaths = takewhile(lambda subpath: subpath.startswith(prefix), later_paths)
        matches = (_POSITION_PATTERN.match(subpath, len(prefix)) for subpath in subpaths)
        return iter(
            sorted({int(match[1]) for match in matches if match and int(match[1]) < length})
        )

    def _check_capacity(self) -> bool:
        """Return whether another column fits, and record the omission if it does not."""
        if len(self.columns) < MAX_COLUMNS:
            return True
        self.has_skipped_columns = True
        self.unread.add(_COLUMN_LIMIT_NOTE)
        return False


@functools.lru_cache(256)
def make_grid_columns(kind: Kind, path: str, *axes: Sequence[Any], token: str = "") -> list[Column]:
    """Return a column for each way to take one key from each axis, such as `output[3]['age']`."""
    steps = ([f"[{key}]" for key in axis] for axis in axes)
    return [Column(kind, path + "".join(keys), token) for keys in product(*steps)]


def redact_path(path: str) -> str:
    """Remove the keys from `path`, since they may come from the data."""
    return re.sub(r"\[.*", "[…]", path, flags=re.DOTALL)
