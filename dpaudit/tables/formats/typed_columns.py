"""Helpers for binary formats, whose cells have types."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from dpaudit.base.arrays import Array
from dpaudit.base.text import format_value
from dpaudit.errors import UsageError
from dpaudit.tables.columns import Column, find_column_indices, parse_column


def select_fields(fields: list[str], columns: Mapping[str, Column]) -> dict[str, str]:
    """Map the name of each of `columns` to its name among the file's `fields`."""
    selected = {}
    for name, matches in find_column_indices([field.strip() for field in fields], columns).items():
        indices = [0] if columns[name].is_only_column and len(fields) == 1 else matches
        if len(indices) != 1:
            count = "more than one" if indices else "no"
            raise UsageError(f"The file has {count} column {format_value(name)}.")
        selected[name] = fields[indices[0]]
    return selected


def parse_table(table: Mapping[str, Any], columns: Mapping[str, Column]) -> dict[str, Array]:
    """Parse `table`, which has a pandas series for each of `columns`. Rows are numbered from 1."""
    for cells in table.values():
        if cells.empty:
            raise UsageError("The file has no rows.")
        cells.index += 1
    return {name: parse_column(table[name], name, columns[name], is_typed=True) for name in columns}


def make_cell_type_error(name: str) -> UsageError:
    return UsageError(
        f"Each cell of the column {format_value(name)} must be one number, boolean, date or text."
    )


@contextmanager
def replace_library_errors(message: str) -> Iterator[None]:
    """Raise `UsageError(message)` for a library's error, whose own message may quote the file."""
    try:
        yield
    except UsageError:
        raise
    except Exception:
        raise UsageError(message) from None
