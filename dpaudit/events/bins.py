"""A partition of a column into ranges and exact values."""

import itertools
import math

import msgspec
import numpy as np

from dpaudit.base.arrays import Array
from dpaudit.outputs import Column, Table

_MAX_LINEAR_SEARCH_EDGES = 40


class Bins(msgspec.Struct, frozen=True):
    """Bin i starts `slack` below edge i − 1, so that rounding cannot move a value across.

    One more bin, the last, is for outputs that lack the column. Two edges 2 × slack apart
    enclose an exact value.
    """

    column: Column
    edges: list[float]
    slack: float

    @property
    def bin_count(self) -> int:
        return len(self.edges) + 2

    def replace_slack(self, slack: float) -> Bins:
        """Return the same bins with a new `slack`, and with each exact value still enclosed."""
        edges = [
            self.edges[code - 1] + 2 * slack if self._is_exact(code) else edge
            for code, edge in enumerate(self.edges)
        ]
        return Bins(self.column, sorted(edges), slack)

    def assign_table_bins(self, table: Table) -> Array:
        return self.assign_bins(table[self.column])

    def assign_bins(self, values: Array) -> Array:
        if len(self.edges) > _MAX_LINEAR_SEARCH_EDGES:
            codes = np.searchsorted(np.array(self.edges) - self.slack, values, side="right")
        else:
            values = np.ascontiguousarray(values)
            codes = np.zeros(len(values), np.uint8)
            for edge in self.edges:
                codes += (values >= edge - self.slack).view(np.uint8)
        if values.dtype != bool and math.isnan(values.max(initial=0)):
            codes[np.isnan(values)] = self.bin_count - 1
        return codes

    def describe_bins(self, codes: list[int]) -> list[str]:
        """Return conditions whose disjunction means that the column is in one of `codes`."""
        groups = itertools.groupby(
            enumerate(sorted(codes)),
            lambda entry: (entry[1] - entry[0], entry[1] > len(self.edges)),
        )
        spans = [[code for _, code in group] for _, group in groups]
        return [self._describe_span(span[0], span[-1]) for span in spans]

    def _describe_span(self, first: int, last: int) -> str:
        if self.column.is_flag:
            return self.column.format_condition(first > 0)
        if first > len(self.edges):
            return f"{self.column} is not a number"
        start = self.edges[first - 1] if first else None
        if first == last and self._is_exact(first):
            return f"{self.column} = {start:.12g}"
        lower = upper = ""
        if start is not None:
            follows_exact = self._is_exact(first - 1)
            lower = f"{self.edges[first - 2]:.12g} < " if follows_exact else f"{start:.12g} ≤ "
        if last < len(self.edges):
            is_exact = self._is_exact(last)
            upper = f" ≤ {self.edges[last - 1]:.12g}" if is_exact else f" < {self.edges[last]:.12g}"
        return f"{lower}{self.column}{upper}" if lower or upper else f"{self.column} is a number"

    def _is_exact(self, code: int) -> bool:
        is_interior = 0 < code < len(self.edges)
        return is_interior and self.edges[code] - self.edges[code - 1] <= 2.5 * self.slack
