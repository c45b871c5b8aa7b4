"""Scores that look up a weight by the bins of one or more columns."""

from collections.abc import Iterable

import numpy as np

from dpaudit.base.arrays import Array
from dpaudit.events.bins import Bins
from dpaudit.events.score import Score, join_truncated
from dpaudit.outputs import Column, Table

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class Binned(Score, frozen=True):
    bins: list[Bins]

    def list_columns(self) -> Iterable[Column]:
        return (bins.column for bins in self.bins)

    def compute_values(self, table: Table) -> Array:
        if not self.bins:
            return np.zeros(table.run_count)
        return self.score_codes([bins.assign_table_bins(table) for bins in self.bins])

    def score_codes(self, codes: list[Array]) -> Array:
        raise NotImplementedError

    def _format_columns(self) -> str:
        return join_truncated([str(bins.column) for bins in self.bins], ", ", "columns")


class Steps(Binned, frozen=True, tag="steps"):
    """The sum of one weight for each column, chosen by its bin."""

    weights: list[list[float]]

    def __str__(self) -> str:
        return f"a sum of step functions (saved in the JSON) of {self._format_columns()}"

    def score_codes(self, codes: list[Array]) -> Array:
        terms = map(np.take, self.weights, codes, strict=True)
        return sum(terms, np.zeros(len(codes[0])))

    @property
    def complexity(self) -> float:
        return 0.3 if len(self.bins) == 1 else 0.9

    def describe_threshold(self, cut: float, above: bool) -> str:
        if len(self.bins) > 1:
            return super().describe_threshold(cut, above)
        codes = _select_indices(self.weights[0], cut, above)
        return join_truncated(self.bins[0].describe_bins(codes), " or ", "ranges")


class Cells(Binned, frozen=True, tag="cells"):
    """A weight for each listed combination of bins; other outputs have no score."""

    cells: list[list[int]]
    weights: list[float]

    def __str__(self) -> str:
        return f"a frequency table (saved in the JSON) of {self._format_columns()}"

    def score_codes(self, codes: list[Array]) -> Array:
        cell_hashes = hash_bin_codes(np.array(self.cells).T)
        order = np.argsort(cell_hashes)
        run_hashes = hash_bin_codes(codes)
        ranks = np.searchsorted(cell_hashes[order], run_hashes)
        indices = order[np.minimum(ranks, len(order) - 1)]
        is_listed = cell_hashes[indices] == run_hashes
        return np.asarray(np.where(is_listed, np.take(self.weights, indices), np.nan))

    @property
    def complexity(self) -> float:
        return 0.4 if len(self.cells) <= 16 else 0.8

    def describe_threshold(self, cut: float, above: bool) -> str:
        cells = [self.cells[index] for index in _select_indices(self.weights, cut, above)]
        clauses = [
            " and ".join(
                bins.describe_bins([code])[0] for bins, code in zip(self.bins, cell, strict=True)
            )
            for cell in cells[:3]
        ]
        if len(cells) == 1:
            return clauses[0]
        text = " or ".join(f"({clause})" for clause in clauses)
        if len(cells) > 3:
            text += f" or one of {len(cells) - 3:,} more such cases (saved in the JSON)"
        return text


class Trees(Binned, frozen=True, tag="trees"):
    """A sum of decision trees. A node is [column, last bin that goes left, left, right]."""

    nodes: list[list[list[int]]]
    leaves: list[list[float]]

    def __str__(self) -> str:
        return f"the sum of {len(self.nodes)} trees (saved in the JSON) on {self._format_columns()}"

    def score_codes(self, codes: list[Array]) -> Array:
        def evaluate_node(
            nodes: list[list[int]], leaves: list[float], node_index: int
        ) -> Array | float:
            column, last_left_bin, left, right = nodes[node_index]
            if left <= node_index:
                return leaves[node_index]
            branches = (evaluate_node(nodes, leaves, child) for child in (left, right))
            return np.where(codes[column] <= last_left_bin, *branches)

        trees = zip(self.nodes, self.leaves, strict=True)
        return np.asarray(sum((evaluate_node(*tree, 0) for tree in trees), np.zeros(len(codes[0]))))


def hash_bin_codes(codes: Iterable[Array]) -> Array:
    """Return one hash for each combination of bins. A collision only makes an event less sharp."""
    hashes: Array = np.zeros(1, np.uint64)
    for column in codes:
        hashes = hashes * _HASH_MULTIPLIER + column.astype(np.uint64)
    return hashes


def _select_indices(weights: list[float], cut: float, above: bool) -> list[int]:
    return [i for i, weight in enumerate(weights) if (weight >= cut if above else weight <= cut)]
