"""Logistic regression on binned columns: one step function per column, fitted jointly."""

from collections.abc import Iterator

import numpy as np

from dpaudit.events.binned import Steps
from dpaudit.learners.contrast import Contrast, Effort
from dpaudit.learners.logistic import fit_logistic

_MAX_COLUMNS, _MAX_FEATURES = 24, 128
_MIN_RUNS, _MAX_RUNS = 200, 30_000


def learn_step_functions(contrast: Contrast, effort: Effort) -> Iterator[Steps]:
    indices = sorted(contrast.ranking_without_sums[:_MAX_COLUMNS])
    if effort < Effort.HIGH or len(indices) < 2 or contrast.run_count < _MIN_RUNS:
        return
    column_bins = [contrast.get_bins(index, range_count=4, max_atoms=6) for index in indices]
    run_count = min(contrast.run_count, _MAX_RUNS)
    codes = [
        np.concatenate([bins.assign_bins(side[index, :run_count]) for side in contrast.sides])
        for index, bins in zip(indices, column_bins, strict=True)
    ]
    # Each feature is the indicator of one bin. A column's most frequent bin is its baseline.
    features = [
        (column, code)
        for column, counts in enumerate(map(np.bincount, codes))
        for code in np.flatnonzero(counts).tolist()
        if code != counts.argmax()
    ][:_MAX_FEATURES]
    # The last row is the intercept.
    design = np.ones((len(features) + 1, 2 * run_count), np.float32)
    for row, (column, code) in zip(design, features, strict=False):
        row[:] = codes[column] == code
    labels = (np.arange(2 * run_count) < run_count).astype(np.float32)
    coefficients = fit_logistic(design, labels, 1, ridge=4.0, iterations=3)
    weights = [[0.0] * bins.bin_count for bins in column_bins]
    for (column, code), coefficient in zip(features, coefficients.tolist(), strict=False):
        weights[column][code] = round(coefficient, 4)
    yield Steps(column_bins, weights)
