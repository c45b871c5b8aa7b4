"""Formats numbers and users' values as short, printable text."""

import decimal
import itertools
import math
import re
from typing import Any

_ADDRESS = re.compile(r"\b0x[0-9a-fA-F]{6,16}\b")


def truncate_text(text: str, width: int = 60) -> str:
    return text if len(text) <= width else f"{text[: width - 9]}…{text[-8:]}"


def escape_text(text: str) -> str:
    """Replace line breaks and terminal control characters by escape sequences."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def remove_addresses(text: str) -> str:
    return _ADDRESS.sub("0x…", text)


def format_value(value: Any, width: int = 60) -> str:
    if isinstance(value, int) and value.bit_length() > 1000:
        return f"an integer of {value.bit_length():,} bits"
    try:
        text = repr(value)
    except ValueError:  # Python refuses to format an integer of thousands of digits.
        return f"a {type(value).__name__} that is too large to show"
    return escape_text(truncate_text(remove_addresses(text), width))


def format_number(value: float) -> str:
    """Return the shortest text that parses to exactly `value`."""
    return str(int(value)) if abs(value) < 1e15 and value == int(value) else repr(float(value))


def format_bound(value: float, digits: int = 4) -> str:
    """Round the lower bound `value` down, so that the text is also a lower bound."""
    if value == 0 or not math.isfinite(value):
        return f"{value:g}"
    rounded = make_decimal_context(digits, decimal.ROUND_FLOOR).create_decimal(repr(float(value)))
    return f"{float(rounded):.{digits}g}"


def make_decimal_context(
    digits: int = 28, rounding: str = decimal.ROUND_HALF_EVEN
) -> decimal.Context:
    """Set every field, since an omitted one would come from the user's `DefaultContext`."""
    traps = [decimal.InvalidOperation, decimal.DivisionByZero, decimal.Overflow]
    return decimal.Context(digits, rounding, -999_999, 999_999, 1, 0, [], traps)


def format_dataset(dataset: Any, width: int = 200) -> str:
    """Format `dataset` on one line, with a long run of one record as `[record] * count`."""
    if not isinstance(dataset, list):
        return format_value(dataset, width)
    parts: list[str] = []
    texts = (format_value(record, width // 2) for record in dataset)
    runs = ((text, sum(1 for _ in run)) for text, run in itertools.groupby(texts))
    for is_long, group in itertools.groupby(runs, key=lambda run: run[1] > 3):
        if is_long:
            parts += [f"[{text}] * {count}" for text, count in group]
        else:
            parts.append(f"[{', '.join(text for text, count in group for _ in range(count))}]")
    line = " + ".join(parts) or "[]"
    if len(line) > width:
        return f"{truncate_text(line, width)} ({len(dataset):,} records)"
    return line
