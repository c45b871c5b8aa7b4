"""Converts frames, matrices and lists of rows to row stores, and detects aggregate frames."""

import itertools
import math
from collections.abc import Iterator
from operator import itemgetter
from typing import Any

import numpy as np

from dpaudit.base.arrays import Array
from dpaudit.outputs.rows.filters import is_on_grid
from dpaudit.outputs.rows.row_store import ABSENT, Cells, RowStore
from dpaudit.outputs.snapshot.plain import SCALAR_TYPES, Coded, Frame, strip_extras
from dpaudit.outputs.tokens import deduplicate_names, make_token

MAX_SHORT_TABLE_ROWS = 32


def convert_matrix(rows: Array, row_counts: Array) -> RowStore:
    columns = map(Cells.from_values, np.ascontiguousarray(rows.T))
    return RowStore(row_counts, {str(index): cells for index, cells in enumerate(columns)})


def convert_frames(frames: list[Frame]) -> RowStore:
    """Store one frame per run. A series is a table whose only column is named 0."""
    stores = []
    for names, same_names in itertools.groupby(frames, lambda frame: frame.names):
        group = list(same_names)
        tokens = map(make_token, deduplicate_names([0] if names is None else names))
        parts = zip(*(frame.columns for frame in group), strict=True)
        columns = dict(zip(tokens, map(_concatenate_columns, parts), strict=True))
        stores.append(RowStore(np.array([frame.length for frame in group]), columns))
    return RowStore.concatenate(stores)


def convert_rows(rows: list[Any], row_counts: Array) -> RowStore:
    """Store `rows`, which are dicts, lists or arrays. Any other item is a row without cells."""
    columns = transpose_uniform_rows(rows)
    if columns is None:
        columns = {}
        for index, row in enumerate(rows):
            for name, cell in _iter_named_cells(strip_extras(row)):
                if name not in columns:
                    columns[name] = [ABSENT] * len(rows)
                columns[name][index] = cell
    return RowStore(row_counts, {name: Cells.from_values(cells) for name, cells in columns.items()})


def transpose_uniform_rows(rows: list[Any]) -> dict[str, list[Any]] | None:
    """Return the columns if `rows` are lists of one length or dicts with one tuple of text keys."""
    row_types = set(map(type, rows))
    keys: Any
    if row_types == {dict} and len(set(map(tuple, rows))) == 1 and {str} >= set(map(type, rows[0])):
        keys = rows[0]
    elif row_types <= {list, tuple} and len(set(map(len, rows))) == 1:
        keys = range(len(rows[0]))
    else:
        return None
    return {make_token(key): [*map(itemgetter(key), rows)] for key in keys}


def is_encoded_by_row(frame: Frame) -> bool:
    """Return whether `frame` is short, is an aggregate, or has a cell that is not a scalar."""
    if frame.length <= MAX_SHORT_TABLE_ROWS or is_aggregate(frame):
        return True
    columns = (cells.distinct if isinstance(cells, Coded) else cells for cells in frame.columns)
    return not all(
        SCALAR_TYPES.issuperset(map(type, map(strip_extras, cells)))
        for cells in columns
        if type(cells) is list
    )


def is_aggregate(frame: Frame) -> bool:
    """Return whether `frame` has index labels, or a unique key that random rows would not have."""
    if any(frame.labels[:1]):
        return True
    row_count = frame.length
    keys = [key for column in frame.columns if (key := _as_key(column)) is not None]
    sizes = [size for _, size, _ in keys]
    if row_count in sizes:
        return True
    text_indices = [index for index, (_, _, is_text) in enumerate(keys) if is_text]
    text_grid_size = math.prod(sizes[index] for index in text_indices)
    candidates = [text_indices] if row_count <= text_grid_size <= row_count**2 / 8 else []
    # Groups with numeric keys fill most of their grid.
    if math.prod(sorted(sizes)[-3:]) >= row_count:
        for key_count in (2, 3):
            for indices in itertools.combinations(range(len(keys)), key_count):
                if row_count <= math.prod(sizes[index] for index in indices) <= 2 * row_count:
                    candidates.append(list(indices))
    return any(_has_unique_rows([keys[index][0] for index in indices]) for indices in candidates)


def _as_key(column: Array | Coded | list[Any]) -> tuple[Array, int, bool] | None:
    """Return a number per cell, the distinct count and whether it is text; None for noise."""
    if isinstance(column, Coded) and str in map(type, column.distinct):
        return column.codes, len(column.distinct), True
    cells = Cells.from_values(column)
    values = cells.codes if cells.numbers is None else cells.numbers
    if values is None or not len(values):
        return None
    if values.dtype.kind == "f":
        values = np.where(np.isnan(values), -1e300, values).astype(float)
        if not (is_on_grid(values[:4]) and is_on_grid(values)):
            return None
        values = np.round(values, 4)
    ordered = np.sort(values)
    return values, 1 + int(np.count_nonzero(ordered[1:] != ordered[:-1])), cells.numbers is None


def _has_unique_rows(columns: list[Array]) -> bool:
    first_rows = set(zip(*(column[:256].tolist() for column in columns), strict=True))
    if len(first_rows) < min(len(columns[0]), 256):
        return False
    return len(set(zip(*(column.tolist() for column in columns), strict=True))) == len(columns[0])


def _concatenate_columns(parts: tuple[Any, ...]) -> Cells:
    if all(type(part) is np.ndarray for part in parts):
        return Cells.from_values(np.concatenate(parts))
    if all(type(part) is Coded for part in parts):
        codes: list[Array] = []
        distinct: list[Any] = []
        for part in parts:
            codes.append(np.add(part.codes, len(distinct), dtype=np.intp))
            distinct += part.distinct
        return Cells.from_values(Coded(np.concatenate(codes), distinct))
    return Cells.concatenate([*map(Cells.from_values, parts)], [*map(len, parts)])


def _iter_named_cells(row: Any) -> Iterator[tuple[str, Any]]:
    if type(row) is dict:
        names = [*map(make_token, row)]
        # Keys that share a token are dropped, since their order would decide which one remains.
        is_unique = len(set(names)) == len(names)
        pairs = zip(names, row.values(), strict=True)
        yield from (pair for pair in pairs if is_unique or names.count(pair[0]) == 1)
    elif type(row) in (list, tuple, np.ndarray):
        cells = row.tolist() if type(row) is np.ndarray else row
        yield from zip(map(str, itertools.count()), cells, strict=False)
