"""Short text descriptions of rows, grouped by person."""

import itertools
from collections import defaultdict
from datetime import date
from typing import Any

from dpaudit.base.text import escape_text, format_value
from dpaudit.result import Result
from dpaudit.tracing.result import Trace


def get_person_column(result: Result | Trace, *datasets: Any) -> str | None:
    """Return the relation's person column, if it has one and every row of `datasets` has it."""
    column = (result.neighbors or {}).get("person")
    is_present = isinstance(column, str) and all(
        isinstance(rows, list) and all(isinstance(row, dict) and column in row for row in rows)
        for rows in datasets
    )
    return column if is_present else None


def describe_rows(rows: list[Any], column: str, width: int) -> str:
    """Return text such as `uid 0 … 9 (10 people) each: (pay=5); uid 10: 30 × (pay=9)`."""
    if not (rows_by_person := _group_by_person(rows, column)):
        return "[]"
    parts = []
    for row_texts, people in itertools.groupby(rows_by_person, key=rows_by_person.__getitem__):
        first, *others = people
        ids = f"{first} … {others[-1]} ({len(others) + 1:,} people) each" if others else first
        counts = ((text, len(list(group))) for text, group in itertools.groupby(row_texts))
        texts = [f"{count:,} × {text}" if count > 1 else text for text, count in counts]
        parts.append(f"{escape_text(column)} {ids}: {_join_within_width(texts, ', ', width // 2)}")
    text, remarks = _join_within_width(parts, "; ", width), []
    if "…," in text or "…;" in text:
        remarks.append(f"{_format_person_count(len(rows_by_person))} with {len(rows):,} rows")
    block_count = sum(1 for _ in itertools.groupby(_format_cell(row[column]) for row in rows))
    if block_count > len(rows_by_person):
        remarks.append("rows interleaved")
    return f"{text} ({', '.join(remarks)})" if remarks else text


def describe_difference(
    result: Result | Trace, pair: tuple[Any, Any], distance: int, width: int
) -> str | None:
    """Describe the people whose rows differ between the two datasets of `pair`."""
    if result.around is not None:
        return f"by all the rows of {_format_person_count(distance)}"
    if not (column := get_person_column(result, *pair)) or not all(pair):
        return None
    first, second = (_group_by_person(dataset, column) for dataset in pair)
    changed = {person for person in first | second if first.get(person) != second.get(person)}
    subsets = ([row for row in dataset if _format_cell(row[column]) in changed] for dataset in pair)
    text = " against ".join(describe_rows(rows, column, width) for rows in subsets if rows)
    return f"by {text}" if text else None


def _group_by_person(rows: list[Any], column: str) -> dict[str, list[str]]:
    rows_by_person = defaultdict(list)
    for row in rows:
        cells = (
            f"{escape_text(str(key))}={_format_cell(row[key])}" for key in row if key != column
        )
        rows_by_person[_format_cell(row[column])].append(f"({', '.join(cells)})")
    return rows_by_person


def _format_cell(value: Any) -> str:
    return value.isoformat() if isinstance(value, date) else format_value(value, 100)


def _join_within_width(parts: list[str], separator: str, width: int) -> str:
    """Join `parts`, and replace the middle ones with "…" if they exceed `width`."""
    if len(parts) <= 3 or sum(map(len, parts)) <= width:
        return separator.join(parts)
    lengths = itertools.accumulate(map(len, parts), initial=len(parts[-1]))
    count = max(sum(length <= width for length in lengths) - 1, 1)
    return separator.join([*parts[:count], "…", parts[-1]])


def _format_person_count(count: int) -> str:
    return "1 person" if count == 1 else f"{count:,} people"
