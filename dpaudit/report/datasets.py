"""Short text descriptions of a witness's two datasets."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dpaudit.base.text import escape_text, format_dataset, format_value, truncate_text
from dpaudit.report import people
from dpaudit.result import Result
from dpaudit.serialization.datasets import Frame, Opaque
from dpaudit.tracing.result import Trace

_MAX_EDITS_SHOWN = 3


def describe_dataset(result: Result | Trace, dataset: Any, width: int) -> str:
    if result.source == "scores":
        return escape_text(truncate_text(str(dataset), width))
    if result.around is not None:
        if isinstance(sealed := dataset.get("sealed"), dict):
            return escape_text(truncate_text(str(sealed.get("outline")), width))
        return _describe_edits(result, dataset["edits"], width)
    if column := people.get_person_column(result, dataset):
        return people.describe_rows(dataset, column, width)
    match dataset:
        case Frame():
            kind = "series" if dataset.is_series else "frame"
            return f"{dataset.library} {kind} {format_value(dataset.columns, width)}"
        case Opaque():
            return f"an object of type {format_value(dataset.type_name)}"
    return format_dataset(_convert_array(dataset), width)


def describe_difference(
    result: Result | Trace, pair: tuple[Any, Any], distance: int, width: int
) -> str | None:
    """Describe where two long datasets differ, because truncation may have removed that part."""
    if people.get_person_column(result):
        return people.describe_difference(result, pair, distance, width)
    first, second = map(_convert_array, pair)
    if not (isinstance(first, list) and isinstance(second, list)):
        return None
    if all(
        describe_dataset(result, dataset, width) == describe_dataset(result, dataset, 10 * width)
        for dataset in (first, second)
    ):
        return None
    start = _count_common_prefix(first, second)
    suffix_length = _count_common_prefix(first[start:][::-1], second[start:][::-1])
    # A row with several columns needs more characters than a number.
    has_columns = any(isinstance(row, dict) for row in (*first[:1], *second[:1]))
    if start + suffix_length == 0 and not has_columns:
        return None
    slices = (dataset[start : len(dataset) - suffix_length] for dataset in (first, second))
    texts = (format_dataset(rows, 8 * width if has_columns else width // 2) for rows in slices)
    return f"at index {start:,}: {' against '.join(texts)}"


def _convert_array(dataset: Any) -> Any:
    return dataset.tolist() if isinstance(dataset, np.ndarray) else dataset


def _count_common_prefix(first: list[Any], second: list[Any]) -> int:
    for index, (left, right) in enumerate(zip(first, second, strict=False)):
        # Records are compared as text, because NaN differs from itself.
        if format_value(left, 10_000) != format_value(right, 10_000):
            return index
    return min(len(first), len(second))


def _describe_edits(result: Result | Trace, edits: list[Mapping[str, Any]], width: int) -> str:
    inserted = [row for edit in edits for row in edit["insert"]]
    if edits and (column := people.get_person_column(result, inserted)):
        removed_count = sum(edit["remove"] for edit in edits)
        parts = [f"without {removed_count:,} of its rows"] if removed_count else []
        parts += [f"with {people.describe_rows(inserted, column, width)}"] if inserted else []
        preposition = "scattered from" if len(edits) > 1 else "at"
        return f"your dataset {' and '.join(parts)}, {preposition} index {edits[0]['at']:,}"
    parts = [_describe_edit(edit, width) for edit in edits[:_MAX_EDITS_SHOWN]]
    if len(edits) > _MAX_EDITS_SHOWN:
        parts.append(f"{len(edits) - _MAX_EDITS_SHOWN:,} more changed")
    return f"your dataset with {' and '.join(parts)}" if parts else "your dataset, unchanged"


def _describe_edit(edit: Mapping[str, Any], width: int) -> str:
    index, inserted = edit["at"], format_dataset(edit["insert"], width)
    if not (removed_count := edit["remove"]):
        return f"{inserted} inserted at index {index:,}"
    records = "the record at" if removed_count == 1 else f"the {removed_count:,} records from"
    return f"{records} index {index:,} {f'replaced by {inserted}' if edit['insert'] else 'removed'}"
