"""Weighted sums of clipped columns."""

from collections.abc import Iterable

import msgspec
import numpy as np

from dpaudit.base.arrays import Array
from dpaudit.events.score import Score
from dpaudit.outputs import Column, Table

# The text of a long sum shows this many terms. The JSON has all of them.
_SHOWN_TERM_COUNT = 4


class Term(msgspec.Struct, frozen=True):
    """weight × clip(column − minus, low, high). A missing value is treated as `low`."""

    weight: float
    column: Column
    low: float
    high: float
    minus: Column | None = None

    def format_term(self, with_clip: bool) -> str:
        body = str(self.column) if self.minus is None else f"({self.column} − {self.minus})"
        if self.column.is_flag and self.minus is None:
            body = f"[{body}]"
        elif with_clip:
            body = f"clip({body}, {self.low:.12g}, {self.high:.12g})"
        factor = "" if abs(self.weight) == 1 else f"{abs(self.weight):g}·"
        return f"{'−' if self.weight < 0 else '+'} {factor}{body}"


class Sum(Score, frozen=True, tag="sum"):
    terms: list[Term]

    def __str__(self) -> str:
        (low, high), *other_ranges = dict.fromkeys((term.low, term.high) for term in self.terms)
        terms, suffix = self.terms, ""
        if len(terms) > 2 * _SHOWN_TERM_COUNT:
            terms = sorted(terms, key=lambda term: -abs(term.weight) * (term.high - term.low))
            suffix = f" and {len(terms) - _SHOWN_TERM_COUNT:,} no stronger terms"
            terms = terms[:_SHOWN_TERM_COUNT]
        total = " ".join(term.format_term(bool(other_ranges)) for term in terms) + suffix
        clip = "" if other_ranges else f", each clipped to [{low:.12g}, {high:.12g}],"
        return total.removeprefix("+ ") + clip

    def list_columns(self) -> Iterable[Column]:
        return (c for term in self.terms for c in (term.column, term.minus) if c is not None)

    def compute_values(self, table: Table) -> Array:
        total, buffer = np.zeros(table.run_count), np.empty(table.run_count)
        for term in self.terms:
            values = table[term.column]
            if term.minus is not None:
                values = np.subtract(values, table[term.minus], out=buffer, dtype=float)
            np.minimum(np.fmax(values, term.low, out=buffer), term.high, out=buffer)
            total += np.multiply(buffer, term.weight, out=buffer)
        return total

    @property
    def complexity(self) -> float:
        return min(0.2 + 0.1 * len(self.terms), 0.7)
