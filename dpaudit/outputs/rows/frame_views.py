"""Views of a plain frame that separate its values from the order of its rows and columns."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from dpaudit.outputs.snapshot.plain import NUMBER_TYPES, SCALAR_TYPES, Frame, strip_extras
from dpaudit.outputs.tokens import deduplicate_names, make_sort_key, make_token

_MAX_ORDERED_ROWS = _MAX_HEAD_CELLS = 1_000


def to_row_dict(frame: Frame) -> dict[Any, Any]:
    """Return the rows of `frame` by key, in row order, with their cells sorted by column name."""
    if frame.names is None:
        return build_row_dict(frame.labels, frame.rows, None)
    names = deduplicate_names(frame.names)
    order = sorted(range(len(names)), key=lambda index: make_sort_key(names[index]))
    rows = [[row[index] for index in order] for row in frame.rows]
    return build_row_dict(frame.labels, rows, [names[index] for index in order])


def get_order_steps(frame: Frame) -> dict[str, Any]:
    """Return the numbers that depend on the row order of `frame`, by path step."""
    names = None if frame.names is None else deduplicate_names(frame.names)
    return build_order_steps(frame, frame.numbers, names, ".row_numbers", ".at")


def get_head_cells(frame: Frame) -> dict[str, Any]:
    """Return the numeric columns and row numbers of the first rows of `frame`, by path step."""
    row_count = max(_MAX_HEAD_CELLS // max(len(frame.columns), 1), 1)
    names = deduplicate_names(frame.names or ())
    suffixes = [""] if frame.names is None else [f"[{make_token(name)}]" for name in names]
    steps = {
        f".head(){suffix}": cells[:row_count]
        for suffix, cells in zip(suffixes, frame.columns, strict=True)
        if type(cells) is np.ndarray
    }
    if frame.numbers != range(frame.length):
        steps[".head().row_numbers"] = np.array(frame.numbers[:row_count], float)
    return steps


def build_row_dict(
    index_labels: list[tuple[Any, ...]], rows: list[list[Any]], names: list[Any] | None
) -> dict[Any, Any]:
    """Key each row by its index label followed by its text cells."""
    labels = [
        (*index_label, *[text for cell in row if type(text := strip_extras(cell)) is str])
        for index_label, row in zip(index_labels, rows, strict=True)
    ]
    contents = [row[0] if names is None else dict(zip(names, row, strict=True)) for row in rows]
    return dict(zip(_make_row_keys(labels, rows), contents, strict=True))


def build_order_steps(
    frame: Frame, numbers: Sequence[int], names: list[Any] | None, number_step: str, cell_step: str
) -> dict[str, Any]:
    """Return the row `numbers` that differ from their position, and the numeric cells by number."""
    steps, rows = {}, frame.rows if numbers else []
    suffixes = [""] if names is None else [f", {make_token(name)}" for name in names]
    for position, number in enumerate(numbers[:_MAX_ORDERED_ROWS]):
        if number != position:
            steps[f"{number_step}[{position}]"] = number
        row = rows[position]
        if str not in map(type, row):
            for suffix, cell in zip(suffixes, map(strip_extras, row), strict=True):
                if type(cell) in NUMBER_TYPES:
                    steps[f"{cell_step}[{number}{suffix}]"] = cell
    return steps


def _make_row_keys(labels: list[tuple[Any, ...]], rows: list[Any]) -> list[Any]:
    """Distinguish rows with equal `labels` by their rank in sorted order, not by their position."""
    keys = [label[0] if len(label) == 1 else label for label in labels]
    tokens = [key if type(key) is str else (make_token(key),) for key in keys]
    if all(labels) and len(set(tokens)) == len(keys):
        return keys
    token_counts: Counter[Any] = Counter()
    for position in sorted(range(len(rows)), key=lambda index: _make_row_sort_key(rows[index])):
        label, rank = labels[position], token_counts[tokens[position]]
        token_counts[tokens[position]] += 1
        if rank or not label:
            keys[position] = (*label, f"sorted row {rank}") if label else f"sorted row {rank}"
    return keys


def _make_row_sort_key(row: list[Any]) -> tuple[Any, ...]:
    """Break ties by `repr`, which includes extras, so that the original order never decides."""
    return make_sort_key(row), "" if SCALAR_TYPES.issuperset(map(type, row)) else repr(row)
