"""Filters on the rows of a released table, and their serialization as the token of a column."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import msgspec
import numpy as np

from dpaudit.base.arrays import Array
from dpaudit.base.text import escape_text, format_number, truncate_text

Match = str | float | tuple[float, float]
"""The token of a label, a number, or a half-open interval [low, high)."""
Condition = tuple[str, Match]
"""The token of a table's column name, and what the cell in that column must match."""

# The rounding boundary is at this irrational fraction of a step, which no common value is near.
_ROUNDING_OFFSET = 2**0.5 - 1
_SCALES = np.array([1e4, 1e3, 1e2, 1e1, 1.0])
_MAX_DISPLAYED_CONDITIONS = 6


class Filter(NamedTuple):
    """Selects the rows that satisfy at least `least` of the `conditions`."""

    min_match_count: int
    conditions: tuple[Condition, ...]

    @classmethod
    def from_conditions(cls, conditions: Iterable[Condition]) -> Filter:
        """Return the filter that requires all `conditions`."""
        ordered = tuple(sorted(conditions, key=lambda condition: condition[0]))
        return cls(len(ordered), ordered)

    @property
    def token(self) -> str:
        return msgspec.json.encode(self).decode()

    def __str__(self) -> str:
        parts = [*map(_format_condition, self.conditions[:_MAX_DISPLAYED_CONDITIONS])]
        if omitted_count := len(self.conditions) - len(parts):
            parts.append(f"{omitted_count:,} more conditions (saved in the JSON)")
        if self.min_match_count == len(self.conditions):
            return " and ".join(parts)
        return f"at least {self.min_match_count} of ({', '.join(parts)})"


@functools.lru_cache(4096)
def parse_filter(token: str) -> Filter:
    """Deserialize `token`. Raises `msgspec.DecodeError` if it is not a valid filter."""
    min_match_count, conditions = row_filter = msgspec.json.decode(token, type=Filter)
    if not 1 <= min_match_count <= len(conditions):
        raise msgspec.ValidationError(
            f"A filter's min_match_count={min_match_count} must be from 1 to {len(conditions)}"
        )
    return row_filter


def round_to_grid(numbers: Array) -> Array:
    """Round `numbers` to four significant digits, with between zero and four decimals.

    Conditions are evaluated on rounded numbers only, so no condition can read a float's last bits.
    """
    scale = _compute_grid_scale(numbers)
    return np.asarray(np.floor(numbers * scale + _ROUNDING_OFFSET) / scale + 0.0)


def is_on_grid(numbers: Array) -> bool:
    """Return whether all `numbers` are within rounding error of the grid."""
    errors = np.abs(numbers - round_to_grid(numbers))
    return bool((errors * _compute_grid_scale(numbers) < 0.01).all())


def _compute_grid_scale(numbers: Array) -> Array:
    magnitudes, digit_counts = np.abs(numbers), np.zeros(numbers.shape, np.uint8)
    for power in (1, 10, 100, 1000):
        digit_counts += (magnitudes >= power).view(np.uint8)
    return np.asarray(_SCALES.take(digit_counts))


def _format_condition(condition: Condition) -> str:
    name, match = condition
    name = escape_text(truncate_text(name, 40) if name[:1] in "'\"" else f"column {name[:40]}")
    if isinstance(match, tuple):
        return f"{format_number(match[0])} ≤ {name} < {format_number(match[1])}"
    if isinstance(match, str):
        return f"{name} = {escape_text(truncate_text(match, 40))}"
    return f"{name} = {format_number(match)}"
