"""Lookup of columns by name, and conversion of their cells to values, for every file format."""

import math
import re
import unicodedata
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dpaudit.base.arrays import Array
from dpaudit.base.text import format_value
from dpaudit.errors import UsageError
from dpaudit.records import Records

BOOLEAN_WORDS = {"true": "1", "false": "0", "yes": "1", "no": "0"}
MISSING_WORDS = ("", "na", "n/a", "null", "none")
# Python parses the digits of any script. `fold_case` is too broad: it turns 10² into 102.
_ASCII_SIGNS = str.maketrans(",．−－＋", "..--+")
_THOUSANDS_PATTERN = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


class Column(NamedTuple):
    """Rules for reading a column. No message may quote a cell, since the data can be sensitive."""

    parse_cell: Callable[[str], Any]
    """Raises ValueError for an invalid cell."""
    expected: str
    """Describes a valid cell, for error messages."""
    is_numeric: bool = False
    """If true, decimal commas become points before `parse_cell` is called."""
    is_float: bool = False
    """If true, every float but NaN is valid, so a numeric series skips `parse_cell`."""
    domain: Records | None = None
    """A cell of a typed file that is in this domain is used without parsing."""
    is_only_column: bool = False
    """If true, no other column is requested, so a file with one column need not name it."""

    def can_parse(self, cell: str) -> bool:
        try:
            self.parse_cell(cell.translate(_ASCII_SIGNS) if self.is_numeric else cell)
        except ValueError:
            return False
        return True


def find_column_indices(header: list[str], names: Collection[str]) -> dict[str, list[int]]:
    """Return the indices of each name in `header`. Case is ignored if there is no exact match."""
    return {
        name: [index for index, cell in enumerate(header) if cell == name]
        or [index for index, cell in enumerate(header) if fold_case(cell) == fold_case(name)]
        for name in names
    }


def parse_column(
    cells: Any, name: str, column: Column, decimal_mark: str = ".", *, is_typed: bool = False
) -> Array:
    """Parse `cells`, a pandas series indexed by row number. Equal cells are parsed once."""
    if column.is_float and cells.dtype.kind in "fiu" and not cells.hasnans:
        return np.asarray(cells, dtype=float)

    def make_cell_error(code: int, problem: str) -> UsageError:
        row_number = cells.index[np.argmax(codes == code)]
        return UsageError(f"Row {row_number}, column {format_value(name)}: {problem}")

    codes, uniques = pd.factorize(cells, use_na_sentinel=False)
    unique_cells = [None if cell is pd.NA or cell != cell else cell for cell in uniques.tolist()]
    texts = ["" if cell is None else str(cell).strip() for cell in unique_cells]
    if column.is_numeric:
        if cells.dtype.kind != "f" and (ambiguity := _find_ambiguous_number(texts, decimal_mark)):
            raise make_cell_error(*ambiguity)
        texts = [text.translate(_ASCII_SIGNS) for text in texts]
    values = np.empty(len(texts), dtype=object)
    for code, (cell, text) in enumerate(zip(unique_cells, texts, strict=True)):
        try:
            values[code] = _parse_typed(cell, text, column) if is_typed else column.parse_cell(text)
        except ValueError:
            subject = "the cell is" if text else "the cell is empty,"
            raise make_cell_error(code, f"{subject} not {column.expected}.") from None
    return np.asarray(values[codes])


def _parse_typed(cell: Any, text: str, column: Column) -> Any:
    """Return `cell` if it is in the column's domain. Otherwise parse `text` as in a CSV file."""
    if column.domain is not None:
        with suppress(UsageError):
            return column.domain.admit(cell)
        if cell is None:
            return column.domain.admit(math.nan)
    return column.parse_cell(cell.decode() if isinstance(cell, bytes) else text)


def _find_ambiguous_number(cells: list[str], decimal_mark: str) -> tuple[int, str] | None:
    """Return the index of a cell whose point or comma has two readings, and an explanation."""
    other_mark = "," if decimal_mark == "." else "."
    indices = [index for index, cell in enumerate(cells) if other_mark in cell]
    if not indices:
        return None
    advice = "Save the numbers with one decimal mark and no thousands separators."
    if any(decimal_mark in cell for cell in cells):
        return indices[0], f"the column has both points and commas. {advice}"
    if all(_THOUSANDS_PATTERN.fullmatch(cells[index]) for index in indices):
        return indices[0], f"{other_mark!r} could mark decimals or thousands. {advice}"
    return None


def fold_case(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def normalize_label(cell: str) -> str | float:
    """Return a key that is equal for equivalent labels, such as 1, 1.0 and TRUE."""
    text = fold_case(cell)
    try:
        number = float(BOOLEAN_WORDS.get(text, cell))
    except ValueError:
        return text
    return number if abs(number) < 2**53 else text
