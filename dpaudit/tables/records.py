"""Reading of a table as records of a declared domain."""

import re
import unicodedata
from collections import defaultdict
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from functools import partial
from typing import Any

from dpaudit import limits
from dpaudit.records import Categories, Dates, Floats, Integers, Nullable, Records, Rows
from dpaudit.records.dates import parse_iso_date
from dpaudit.tables.columns import BOOLEAN_WORDS, MISSING_WORDS, Column, fold_case, normalize_label
from dpaudit.tables.files import FilePath
from dpaudit.tables.reader import read_table

_VALUE_COLUMN = "value"
_YEAR_FIRST_DATE = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)")


def read_records(path: FilePath, domain: Records) -> list[Any]:
    """Return plain values, or dicts for `Rows`. Errors name a row and a column, never a cell."""
    if not isinstance(domain, Rows):
        columns = {_VALUE_COLUMN: _make_column(domain)._replace(is_only_column=True)}
        return list(read_table(path, columns, limits.MAX_DATASET_RECORDS)[_VALUE_COLUMN])
    columns = {name: _make_column(cell_domain) for name, cell_domain in domain.columns.items()}
    table = read_table(path, columns, limits.MAX_DATASET_RECORDS)
    return [domain.plain(row) for row in zip(*table.values(), strict=True)]


def _make_column(domain: Records) -> Column:
    make_column = partial(Column, expected=f"in {domain!r}", domain=domain)
    match domain:
        case Floats():
            return make_column(partial(_parse_float, domain), is_numeric=True)
        case Integers():
            return make_column(partial(_parse_integer, domain), is_numeric=True)
        case Categories():
            return _make_category_column(domain)
        case Dates():
            zone = "with" if domain.is_utc else "without"
            form = f"2024-01-31 13:45:00, {zone} a time zone" if domain.has_times else "2024-01-31"
            expected = f"in {domain!r} and written like {form}"
            return make_column(partial(_parse_date, domain), expected=expected)
        case Nullable():
            column = _make_column(domain.domain)
            return column._replace(parse_cell=partial(_parse_nullable, column), domain=domain)
    return make_column(lambda cell: domain.admit(unicodedata.normalize("NFC", cell)))


def _parse_float(domain: Floats, cell: str) -> Any:
    text = fold_case(cell)
    return domain.admit(float("nan" if text in MISSING_WORDS else BOOLEAN_WORDS.get(text, cell)))


def _parse_integer(domain: Integers, cell: str) -> int:
    with suppress(InvalidOperation):
        number = Decimal(BOOLEAN_WORDS.get(fold_case(cell), cell))
        if domain.low <= number <= domain.high and number == int(number):
            return int(number)
    raise domain.outside()


def _parse_date(domain: Dates, cell: str) -> Any:
    """Parse a date that starts with its year. A date such as 1/2/2024 is ambiguous."""
    if match := _YEAR_FIRST_DATE.match(cell):
        cell = "{}-{:0>2}-{:0>2}".format(*match.groups()) + cell[match.end() :]
    return domain.admit(parse_iso_date(cell))


def _parse_nullable(column: Column, cell: str) -> Any:
    """Return None for a word such as NA, unless that word is a valid value of `column`."""
    text = fold_case(cell)
    if not text or (column.is_numeric and text in MISSING_WORDS):
        return None
    is_null_word = text in (*MISSING_WORDS, "nan", "nat", "<na>", "\\n")
    return None if is_null_word and not column.can_parse(cell) else column.parse_cell(cell)


def _make_category_column(domain: Categories) -> Column:
    exact_matches, normalized_matches = defaultdict(list), defaultdict(list)
    for value in domain.values:
        exact_matches[str(value)].append(value)
        for label in MISSING_WORDS if value is None else [str(value)]:
            normalized_matches[normalize_label(label)].append(value)

    def parse_category(cell: str) -> Any:
        (value,) = exact_matches.get(cell) or normalized_matches.get(normalize_label(cell), [])
        return value

    is_numeric = all(isinstance(value, int | float) for value in domain.values)
    return Column(parse_category, f"in {domain!r}", is_numeric, domain=domain)
