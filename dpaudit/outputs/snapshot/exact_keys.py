"""Extras for the digits that keys, labels and the counts of long frames cannot represent."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from dpaudit.base.arrays import Array
from dpaudit.outputs.rows.conversion import is_encoded_by_row
from dpaudit.outputs.snapshot import digits, frames
from dpaudit.outputs.snapshot.plain import SCALAR_TYPES, Coded, Extended, Frame, strip_extras
from dpaudit.outputs.tokens import deduplicate_names, make_token

EXACT_STEP = ".exact"
"""The path step to a copy of a dict, set or frame whose keys are tuples with all their digits."""
DIGITS_STEP = ".digits"
"""The path step to a frame with one column for each digit group in a long frame."""


def is_digit_step(step: str) -> bool:
    """Return whether the extra at `step` only refines a value that is read already."""
    is_refinement = step in digits.DIGIT_STEPS or step in (EXACT_STEP, DIGITS_STEP, ".ordinal")
    return is_refinement or step.startswith(digits.EXCESS_STEP)


def get_key_extras(keys: list[Any], values: list[Any] | None = None) -> dict[str, Any]:
    """Return the extras of a dict with these plain `keys` and `values`, or of a set of `keys`."""
    key_extras = list(_walk_extras(keys))
    extras: dict[str, Any] = digits.sum_excess_precision(key_extras)
    if any(step in digits.DIGIT_STEPS or step == EXACT_STEP for step, _ in key_extras):
        exact_keys = map(_make_exact_key, keys)
        extras[EXACT_STEP] = (
            set(exact_keys) if values is None else dict(zip(exact_keys, values, strict=True))
        )
    return extras


def get_frame_extras(copy: frames.FrameCopy) -> dict[str, Any]:
    """Return the extras of `copy.frame`. If it is encoded by row, move the digits to its cells."""
    frame, extras = copy.frame, {}
    pairs = zip(frame.columns, copy.column_extras, strict=True)
    column_digits = [groups or _split_column(column) for column, groups in pairs]
    if any(column_digits):
        if is_encoded_by_row(frame):
            frame.columns = [*map(_extend_cells, frame.columns, copy.column_extras, strict=True)]
        else:
            extras = _tabulate_digits(frame, column_digits)
    label_extras = get_key_extras([*copy.names, *copy.index_entries])
    if EXACT_STEP in label_extras:
        label_extras[EXACT_STEP] = dataclasses.replace(
            frame,
            names=frame.names and [*map(_make_exact_key, copy.names)],
            labels=[(_make_exact_key(entry),) for entry in copy.index_entries] or frame.labels,
        )
    return extras | label_extras


def _walk_extras(values: Any) -> Iterator[tuple[str, Any]]:
    """Yield the (step, extra) pairs of the plain `values` and of everything nested in them."""
    if SCALAR_TYPES.issuperset(map(type, values)):
        return
    for value in values:
        if type(value) is Extended:
            yield from value.extras.items()
        if type(content := strip_extras(value)) in (list, dict):
            yield from _walk_extras(content.values() if type(content) is dict else content)


def _make_exact_key(value: Any) -> Any:
    """Return the plain `value` as a hashable key, in which digit groups follow their number."""
    if type(value) is Extended:
        key = _make_exact_key(value.extras.get(EXACT_STEP, value.value))
        groups = [group for step, group in value.extras.items() if step in digits.DIGIT_STEPS]
        return (key, *reversed(groups)) if groups else key
    if type(value) is dict:
        return tuple((name, _make_exact_key(item)) for name, item in value.items())
    if type(value) is list:
        return tuple(map(_make_exact_key, value))
    if type(value) is set:
        return frozenset(value)
    return value if isinstance(value, tuple) or type(value) in SCALAR_TYPES else make_token(value)


def _split_column(column: Array | Coded | list[Any]) -> dict[str, Array]:
    """Return one array for each digit step in `column`, with NaN for the cells that lack it."""
    if isinstance(column, np.ndarray):
        return digits.split_integers(column) if digits.has_long_integers(column) else {}
    if isinstance(column, Coded):
        return {step: part[column.codes] for step, part in _split_column(column.distinct).items()}
    cell_types = set(map(type, column))
    groups = {}
    if not cell_types.isdisjoint((int, np.int64)) and any(map(digits.is_long_integer, column)):
        groups = digits.split_listed_integers(column)
    for index, cell in enumerate(column if Extended in cell_types else ()):
        for step, number in cell.extras.items() if type(cell) is Extended else ():
            if step in digits.DIGIT_STEPS or step.startswith(digits.EXCESS_STEP):
                if step not in groups:
                    groups[step] = np.full(len(column), np.nan)
                groups[step][index] = number
    return groups


def _extend_cells(column: Any, extras: dict[str, Array]) -> Any:
    """Return `column` with `extras`, which has an array for each step, distributed to its cells."""
    if not extras:
        return column
    rows = zip(column.tolist(), *(part.tolist() for part in extras.values()), strict=True)
    return [
        Extended(cell, dict(zip(extras, numbers, strict=True))) if any(numbers) else cell
        for cell, *numbers in rows
    ]


def _tabulate_digits(frame: Frame, column_digits: list[dict[str, Array]]) -> dict[str, Any]:
    """Return a frame of the digit groups, and the sum of each column's excess precision."""
    names = [""] if frame.names is None else map(make_token, deduplicate_names(frame.names))
    extras: dict[str, Any] = {}
    columns: dict[str, Any] = {}
    for name, groups in zip(names, column_digits, strict=True):
        for step, numbers in sorted(groups.items()):
            if step in digits.DIGIT_STEPS:
                columns[name + step] = numbers
            else:
                terms = numbers[~np.isnan(numbers)].tolist()
                extras |= digits.sum_excess_precision((f"{step}[{name}]", term) for term in terms)
    if columns:
        extras[DIGITS_STEP] = dataclasses.replace(
            frame, names=[*columns], columns=[*columns.values()]
        )
    return extras
