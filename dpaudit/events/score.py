"""A score maps an output to a number, which a `Threshold` event compares with a cut."""

from collections.abc import Iterable

import msgspec
import numpy as np

from dpaudit.base.arrays import Array
from dpaudit.outputs import Column, Table

_MAX_LISTED = 8


class Score(msgspec.Struct, frozen=True, tag_field="kind", forbid_unknown_fields=True):
    """`str()` returns a description of the number."""

    def list_columns(self) -> Iterable[Column]:
        raise NotImplementedError

    def compute_values(self, table: Table) -> Array:
        """Return each run's score. A run without a score gets NaN, and is in no event."""
        raise NotImplementedError

    @property
    def complexity(self) -> float:
        """The difficulty of reading its events, from 0 for one column to 1 for a model."""
        return 1.0

    def describe_threshold(self, cut: float, above: bool) -> str:
        return f"{self} {'≥' if above else '≤'} {cut:.12g}"


class Reading(Score, frozen=True, tag="reading"):
    """The value of one column."""

    column: Column

    def __str__(self) -> str:
        return str(self.column)

    def list_columns(self) -> Iterable[Column]:
        return (self.column,)

    def compute_values(self, table: Table) -> Array:
        return table[self.column].astype(float, copy=False)

    @property
    def complexity(self) -> float:
        return 0.15 if self.column.kind == "sum" else 0.0

    def describe_threshold(self, cut: float, above: bool) -> str:
        if self.column.is_flag:
            return self.column.format_condition(above)
        if self.column.kind == "bits" and not above:
            return f"{self.column.source} is not a multiple of 2^{int(cut // 1) + 1}"
        if self.column.kind == "bits" and cut <= 1023:
            return f"{self.column.source} is a multiple of 2^{-int(-cut // 1)}"
        if self.column.kind == "bits":
            return f"{self.column.source} is {'exactly 0' if cut <= 1100 else '-0.0'}"
        return super().describe_threshold(cut, above)


class Inside(Score, frozen=True, tag="inside"):
    """One column without the sentinel values at its ends, such as −1 for "no answer"."""

    column: Column
    low: float
    high: float
    slack: float

    def __str__(self) -> str:
        return str(self.column)

    def list_columns(self) -> Iterable[Column]:
        return (self.column,)

    def compute_values(self, table: Table) -> Array:
        values = table[self.column]
        is_inside = (values > self.low + self.slack) & (values < self.high - self.slack)
        return np.where(is_inside, values, np.nan)

    @property
    def complexity(self) -> float:
        return 0.1

    def describe_threshold(self, cut: float, above: bool) -> str:
        if above:
            return f"{cut:.12g} ≤ {self} < {self.high:.12g}"
        return f"{self.low:.12g} < {self} ≤ {cut:.12g}"


def join_truncated(parts: list[str], separator: str, noun: str) -> str:
    """Join `parts`, or the first few and their total count if there are many."""
    if len(parts) <= _MAX_LISTED + 2:
        return separator.join(parts)
    return separator.join([*parts[:_MAX_LISTED], f"… ({len(parts):,} {noun} in all)"])
