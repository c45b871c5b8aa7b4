"""Frequency tables of one column's ranges and exact values, and of several columns jointly."""

from collections.abc import Iterator

import numpy as np

from dpaudit.base.arrays import Array
from dpaudit.events.binned import Cells, Steps, hash_bin_codes
from dpaudit.events.bins import Bins
from dpaudit.learners.contrast import Contrast, Effort

_MAX_CELLS = 2_000
# The column count and the ranges per column of each joint table. `Effort.LOW` uses only the first.
_TABLE_SHAPES = ((24, 2), (24, 5), (2, 5), (4, 3))


def learn_ranges(contrast: Contrast, effort: Effort) -> Iterator[Steps]:
    range_count = int(np.clip(contrast.run_count ** (1 / 3), 3, 16))
    numeric = [i for i in contrast.ranking_without_sums if not contrast.columns[i].is_flag]
    by_tail = [index for index in contrast.tail_ranking[:2] if index in numeric] if effort else []
    for index in dict.fromkeys([*numeric[: 2 if effort else 1], *by_tail]):
        bins = contrast.get_bins(index, range_count, max_atoms=256 if effort else 32)
        codes = contrast.assign_bins(index, bins)
        first, second = (np.bincount(side, minlength=bins.bin_count) for side in codes)
        weights = _fill_empty_bins(_compute_log_ratios(first, second), first + second > 0)
        yield Steps([bins], [weights.tolist()])


def learn_cells(contrast: Contrast, effort: Effort) -> Iterator[Cells]:
    ranking = contrast.ranking_without_sums
    if len(ranking) < 2:
        return
    shapes = _TABLE_SHAPES if effort else _TABLE_SHAPES[:1]
    for width, range_count in dict.fromkeys((min(w, len(ranking)), r) for w, r in shapes):
        indices = sorted(ranking[:width])
        if _can_cells_repeat(contrast, indices):
            bins = {index: contrast.get_bins(index, range_count, max_atoms=8) for index in indices}
            yield from _build_joint_table(contrast, bins)


def _can_cells_repeat(contrast: Contrast, indices: list[int]) -> bool:
    """Return whether few enough columns are continuous for a combination of bins to recur."""
    # A column counts as continuous if at least 20 of its first 24 values are distinct.
    first_runs = np.sort(contrast.sides[0][indices, :24], axis=1)
    is_continuous = (np.diff(first_runs, axis=1) > 0).sum(axis=1) > 18
    return bool(2 ** is_continuous.sum() <= contrast.run_count / 8)


def _build_joint_table(contrast: Contrast, column_bins: dict[int, Bins]) -> Iterator[Cells]:
    codes = [np.concatenate(contrast.assign_bins(i, bins)) for i, bins in column_bins.items()]
    keys = hash_bin_codes(codes)
    cell_keys, totals = np.unique(keys, return_counts=True)
    if len(cell_keys) > len(keys) / 2:
        return
    run_cells = np.searchsorted(cell_keys, keys)
    first_counts = np.bincount(run_cells[: contrast.tables[0].run_count], minlength=len(cell_keys))
    frequent_cells = np.argsort(-totals, kind="stable")[:_MAX_CELLS]
    example_runs = np.empty(len(cell_keys), int)
    example_runs[run_cells] = np.arange(len(keys))
    frequent_runs: Array = example_runs[frequent_cells]
    cells = np.array([column[frequent_runs] for column in codes]).T
    weights = _compute_log_ratios(first_counts, totals - first_counts)[frequent_cells]
    yield Cells(list(column_bins.values()), cells.tolist(), weights.tolist())


def _compute_log_ratios(first: Array, second: Array) -> Array:
    # A pseudocount of one run per side shrinks the ratios of sparse bins towards 1.
    shares = np.array([first.sum(), second.sum()]) / (first.sum() + second.sum())
    ratios = (first / shares[0] + 2) / (second / shares[1] + 2)
    return np.asarray(np.round(np.log(ratios), 4))


def _fill_empty_bins(weights: Array, is_occupied: Array) -> Array:
    """Put each empty bin's weight between those of its neighbours, so that ranges merge."""
    occupied, empty = np.flatnonzero(is_occupied[:-1]), np.flatnonzero(~is_occupied[:-1])
    if occupied.size:
        following = np.searchsorted(occupied, empty)
        adjacent = weights[occupied[np.clip([following - 1, following], 0, len(occupied) - 1)]]
        weights[empty] = np.clip(0, adjacent.min(axis=0), adjacent.max(axis=0))
    return weights
