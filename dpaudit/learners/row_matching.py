"""Counts of the rows of a released table that match one target row, fully or partly.

These are the features of Annamalai, Ganev and De Cristofaro (2024), whose attack is given the
target. Here the target is inferred, as the row that one sample's tables over-represent.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dpaudit.base.arrays import Array
from dpaudit.events.score import Reading
from dpaudit.events.sums import Sum, Term
from dpaudit.learners.contrast import Contrast, Effort, compute_z_scores
from dpaudit.learners.discriminant import fit_discriminant
from dpaudit.learners.rounding import find_shortest_between
from dpaudit.outputs import Column, Table
from dpaudit.outputs.rows.filters import Condition, Filter, Match
from dpaudit.outputs.rows.row_store import NO_CELLS, Cells

_MAX_CELLS, _MAX_PAIRED_COLUMNS, _MAX_MATCH_LEVELS = 5_000, 12, 9
# An interval that spans all distinct values is penalized by this share of the range of the gains.
_WIDTH_PENALTY = 0.25
# A numeric column with at most this many distinct values is treated as categorical.
_MAX_CATEGORIES = 16
_RIDGE, _MIN_WEIGHT = 1.5, 0.05
_MAX_LOG_COUNT = 20.0


def learn_row_counts(contrast: Contrast, effort: Effort) -> Iterator[Reading | Sum]:
    if not effort:
        return
    tables = contrast.tables
    targets = TargetRow.from_tables(*tables), TargetRow.from_tables(*tables[::-1])
    target = max(targets, key=lambda target: target.gain)
    if target.conditions:
        z_scores = compute_z_scores(*(table.to_matrix(target.match_counts) for table in tables))
        yield Reading(target.match_counts[np.abs(z_scores).argmax()].source)
        columns = target.features
        yield make_weighted_sum(columns, fit_count_weights([t.to_matrix(columns) for t in tables]))


class TargetRow(NamedTuple):
    """One row of the table at `path`, as a value or an interval for each column."""

    gain: float = 0.0
    """The difference between the sides in the share of matching rows, summed over conditions."""
    path: str = ""
    conditions: tuple[Condition, ...] = ()
    """Sorted by gain, descending."""

    @classmethod
    def from_tables(cls, first: Table, second: Table) -> TargetRow:
        """Return the row that `first` over-represents most, among all released tables."""
        best = cls()
        for path, row_store in first.row_stores.items():
            other_columns = second.get_row_store(path).columns
            matches = [
                (*_find_best_match(cells, other_columns.get(name, NO_CELLS)), name)
                for name, cells in sorted(row_store.columns.items())
            ]
            matches = sorted((m for m in matches if m[0] > 0), key=lambda match: -match[0])
            if (gain := sum(gain for gain, *_ in matches)) > best.gain:
                best = cls(gain, path, tuple((name, match) for _, match, name in matches))
        return best

    @property
    def match_counts(self) -> list[Column]:
        """Log counts of the rows that meet at least k conditions, for k from 2 up to all."""
        full_match, count = Filter.from_conditions(self.conditions), len(self.conditions)
        levels = np.linspace(min(2, count), count, _MAX_MATCH_LEVELS).round().astype(int)
        return [
            self._make_column(full_match._replace(min_match_count=k))
            for k in sorted({*levels.tolist()})
        ]

    @property
    def features(self) -> list[Column]:
        """`match_counts`, then the log counts for each condition and each pair of conditions."""
        conditions = self.conditions[:_MAX_PAIRED_COLUMNS]
        subsets = (subset for size in (1, 2) for subset in itertools.combinations(conditions, size))
        subset_counts = (self._make_column(Filter.from_conditions(subset)) for subset in subsets)
        return list(dict.fromkeys([*self.match_counts, *subset_counts]))

    def _make_column(self, row_filter: Filter) -> Column:
        return Column("log count", self.path, row_filter.token)


def fit_count_weights(sides: Sequence[Array]) -> Array:
    """Return Fisher's weights for log counts, with a ridge that decreases with the run count."""
    run_count = sum(side.shape[1] for side in sides)
    return fit_discriminant(sides, lambda c: _RIDGE * np.trace(c) / run_count + 1e-6)[0]


def make_weighted_sum(columns: Sequence[Column], weights: Array) -> Sum:
    """Return a sum of log counts whose terms are sorted by absolute weight, descending."""
    weights = weights / (np.abs(weights).max() or 1)
    order = np.argsort(-np.abs(weights), kind="stable").tolist()
    indices = [index for index in order if abs(weights[index]) > _MIN_WEIGHT] or order[:1]
    return Sum([Term(float(f"{weights[i]:.2g}"), columns[i], 0.0, _MAX_LOG_COUNT) for i in indices])


def _find_best_match(cells: Cells, other: Cells) -> tuple[float, Match]:
    """Return the largest gain of `cells` over `other`, with its label, number or interval."""
    cells, other = cells.take_rows(slice(_MAX_CELLS)), other.take_rows(slice(_MAX_CELLS))
    best: tuple[float, Match] = 0.0, ""
    if cells.codes is not None and len(cells.codes):
        shares, other_shares = _compute_label_shares(cells), _compute_label_shares(other)
        gain, label = max((s - other_shares.get(label, 0), label) for label, s in shares.items())
        best = gain, label
    if cells.numbers is not None and len(cells.numbers):
        other_numbers = np.zeros(0) if other.numbers is None else other.numbers
        interval = _find_best_interval(cells.numbers, other_numbers)
        best = interval if interval[0] > best[0] else best
    return best


def _compute_label_shares(cells: Cells) -> dict[str, float]:
    if cells.codes is None or not len(cells.codes):
        return {}
    counts = np.bincount(cells.codes, minlength=len(cells.labels) + 1)[1:]
    return dict(zip(cells.labels, (counts / len(cells.codes)).tolist(), strict=True))


def _find_best_interval(numbers: Array, other_numbers: Array) -> tuple[float, Match]:
    sides = [np.sort(side[np.isfinite(side)].astype(float)) for side in (numbers, other_numbers)]
    values = np.unique(np.concatenate(sides))
    if not len(values):
        return 0.0, ""
    ranks = [np.searchsorted(side, [*values, np.inf]) for side in sides]
    # The gain of an interval is the difference of this cumulative gain at its two ends.
    gains = ranks[0] / len(numbers) - ranks[1] / max(len(other_numbers), 1)
    if len(values) <= _MAX_CATEGORIES:
        return float(np.diff(gains).max()), float(values[np.diff(gains).argmax()])
    penalized = gains - np.linspace(0, _WIDTH_PENALTY * np.ptp(gains), len(gains))
    stop = 1 + int((penalized[1:] - np.minimum.accumulate(penalized)[:-1]).argmax())
    start = int(penalized[:stop].argmin())
    gain = float(gains[stop] - gains[start])
    low, high = float(values[start]), float(values[stop - 1])
    if low == high:
        return gain, low
    padded = [2 * low - high, *values.tolist(), 2 * high - low]
    upper_limit = find_shortest_between(min(padded[stop + 1], 1e308), high)
    return gain, (find_shortest_between(low, padded[start]), upper_limit)
