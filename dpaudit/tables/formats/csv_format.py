"""CSV format. Error messages number the rows as a spreadsheet does."""

import csv
import io
import itertools
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import pandas as pd

from dpaudit.base.arrays import Array
from dpaudit.base.text import format_value
from dpaudit.errors import UsageError
from dpaudit.records import Strings
from dpaudit.records.nullable import unwrap_nullable
from dpaudit.tables.columns import Column, find_column_indices, parse_column
from dpaudit.tables.files import check_row_count
from dpaudit.tables.formats.unsupported import detect_unsupported_format

_MAX_HEADER_ROW = 100
# The tab is tried first, so that the cells of a single column may contain commas.
_SEPARATORS = "\t;,"
_EXTRA_CELLS = "has more cells than the header. Quote a cell that contains the separator."

type _Preview = dict[str, list[list[str]]]
"""The first rows of the file, split by each candidate separator."""


class _Layout(NamedTuple):
    separator: str
    first_data_index: int
    column_count: int
    """Counts the columns up to the last one that has a name."""
    column_indices: dict[str, int]
    title_rows: list[list[str]]


def is_csv(content: bytes) -> bool:
    return detect_unsupported_format(content) is None


def read_csv(content: bytes, columns: Mapping[str, Column], max_rows: int) -> dict[str, Array]:
    """Parse or reject every row below the header. Only a row of empty cells is skipped."""
    try:
        preview = {separator: _read_preview(content, separator) for separator in _SEPARATORS + " "}
        if not any(map(any, preview[","])):
            raise UsageError("The file is empty.")
        layout = _find_layout(preview, columns)
        _check_title_rows(layout, columns)
        decimal_mark = "," if layout.separator == ";" else "."
        frame = _read_frame(content, preview, layout, columns, decimal_mark, max_rows)
    except (csv.Error, pd.errors.ParserError) as error:
        raise UsageError(_describe_parser_error(str(error))) from None
    frame = _drop_empty_rows(frame, layout, columns)
    return {
        name: parse_column(frame[layout.column_indices[name]], name, column, decimal_mark)
        for name, column in columns.items()
    }


def _read_preview(content: bytes, separator: str) -> list[list[str]]:
    lines = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig", newline="")
    rows = (
        map(str.split, lines)
        if separator == " "
        else csv.reader(lines, delimiter=separator, skipinitialspace=True)
    )
    return [[cell.strip() for cell in row] for row in itertools.islice(rows, _MAX_HEADER_ROW + 1)]


def _find_layout(preview: _Preview, columns: Mapping[str, Column]) -> _Layout:
    """Use the first row that has the names of all `columns` as the header."""
    closest_missing = list(columns)
    for separator, row_index, header in _iter_header_candidates(preview, len(columns)):
        matches = find_column_indices(header, columns)
        if missing := [name for name in columns if not matches[name]]:
            closest_missing = min(closest_missing, missing, key=len)
            continue
        for name in columns:
            if len(matches[name]) > 1:
                raise UsageError(f"Row {row_index + 1} has the column {format_value(name)} twice.")
        column_count = max(index for index, cell in enumerate(header) if cell) + 1
        indices = {name: matches[name][0] for name in columns}
        title_rows = preview[separator][:row_index]
        return _Layout(separator, row_index + 1, column_count, indices, title_rows)
    name = closest_missing[0]
    if columns[name].is_only_column:
        return _find_headerless_layout(preview, name, columns[name])
    raise UsageError(
        f"The file has no column {format_value(name)}. One of its first {_MAX_HEADER_ROW} rows "
        f"must be a header with {', '.join(map(format_value, columns))}, separated by commas, "
        "semicolons or tabs."
    )


def _iter_header_candidates(
    preview: _Preview, column_count: int
) -> Iterator[tuple[str, int, list[str]]]:
    """Yield a separator, a row index and that row's cells, in order of preference."""

    def iter_rows(separators: str) -> Iterator[tuple[str, int, list[str]]]:
        for row_index, separator in itertools.product(range(_MAX_HEADER_ROW), separators):
            if row_index < len(preview[separator]):
                yield separator, row_index, preview[separator][row_index]

    yield from iter_rows(_SEPARATORS)
    # NumPy's savetxt writes its header as a comment, and by default separates cells by spaces.
    for separator, row_index, row in iter_rows(_SEPARATORS + " " * (column_count > 1)):
        if row and row[0].startswith("#"):
            first_cell = row[0].lstrip("# ")
            header = row[1:] if separator == " " and not first_cell else [first_cell, *row[1:]]
            yield separator, row_index, header


def _find_headerless_layout(preview: _Preview, name: str, column: Column) -> _Layout:
    """Accept a file of one column whose first cell is a record. Any string may be a header."""
    index = next(index for index, row in enumerate(preview[","]) if any(row))
    splits = {mark: preview[mark][index] for mark in _SEPARATORS if index < len(preview[mark])}
    separator = max(splits, key=lambda mark: len(splits[mark]))
    first_cell, *other_cells = splits[separator]
    is_string = isinstance(unwrap_nullable(column.domain), Strings)
    # pandas writes the header 0 for an unnamed series. One message serves all cases, because a
    # separate one would reveal the first record.
    if is_string or any(other_cells) or first_cell == "0" or not column.can_parse(first_cell):
        raise UsageError(
            f"The file has no column {format_value(name)}, and its first row may be another "
            "header. Put that name above the records, with no other header."
        )
    return _Layout(separator, index, 1, {name: 0}, [])


def _check_title_rows(layout: _Layout, columns: Mapping[str, Column]) -> None:
    for row_number, row in enumerate(layout.title_rows, start=1):
        cells = {name: row[i] for name, i in layout.column_indices.items() if i < len(row)}
        if all(cells.get(name) and columns[name].can_parse(cells[name]) for name in columns):
            raise UsageError(f"Row {row_number} looks like data but is above the header. Move it.")


def _read_frame(
    content: bytes,
    preview: _Preview,
    layout: _Layout,
    columns: Mapping[str, Column],
    decimal_mark: str,
    max_rows: int,
) -> Any:
    """Return the rows below the header as a pandas frame, indexed by row number."""
    # pandas takes the width from the first row, and turns unnamed cells into an index.
    data_rows = preview[layout.separator][layout.first_data_index :]
    width = max([layout.column_count, *map(len, data_rows)])
    text_indices = [i for name, i in layout.column_indices.items() if not columns[name].is_float]
    frame = pd.read_csv(
        io.BytesIO(content),
        encoding="utf-8-sig",
        sep=layout.separator,
        decimal=decimal_mark,
        skiprows=layout.first_data_index,
        nrows=max_rows + 1,
        header=None,
        names=range(width),
        dtype=dict.fromkeys(text_indices, object),
        skipinitialspace=True,
        skip_blank_lines=False,
        keep_default_na=False,
        na_values=[""],
        low_memory=False,
    )
    check_row_count(len(frame), max_rows)
    frame.index += layout.first_data_index + 1
    return frame


def _drop_empty_rows(frame: Any, layout: _Layout, columns: Mapping[str, Column]) -> Any:
    """Also reject a row that is wider than the header, or an empty row that may be a record."""
    is_filled = frame.notna().to_numpy()
    if (is_too_wide := is_filled[:, layout.column_count :].any(axis=1)).any():
        raise UsageError(f"Row {frame.index[is_too_wide.argmax()]} {_EXTRA_CELLS}")
    has_data = is_filled.any(axis=1)
    if not has_data.any():
        raise UsageError("The file has no rows below the header.")
    if has_data.all():
        return frame
    first_empty_index = has_data.argmin()
    is_empty_valid = layout.column_count == 1 and all(c.can_parse("") for c in columns.values())
    if is_empty_valid and has_data[first_empty_index:].any():
        row_number = frame.index[first_empty_index]
        raise UsageError(f"Row {row_number} is empty, and may be a record. Fill it or delete it.")
    return frame[has_data]


def _describe_parser_error(message: str) -> str:
    if match := re.search(r"fields in line (\d+)", message):
        return f"Row {match[1]} {_EXTRA_CELLS}"
    if match := re.search(r"inside string starting at row (\d+)", message):
        return f"Row {int(match[1]) + 1} opens a quote that is never closed."
    return f"The file is not a CSV table: {message.strip()}"
