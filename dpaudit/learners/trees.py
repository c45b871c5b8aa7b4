"""Boosted trees, for leaks that appear only in the interactions of columns."""

from collections.abc import Iterator

import numpy as np

from dpaudit.events.binned import Trees
from dpaudit.learners.contrast import Contrast, Effort

_MAX_COLUMNS, _MIN_RUNS, _MAX_RUNS = 16, 500, 1_500


def learn_trees(contrast: Contrast, effort: Effort) -> Iterator[Trees]:
    indices = sorted(contrast.ranking_without_sums[:_MAX_COLUMNS])
    if effort < Effort.FULL or len(indices) < 2 or contrast.run_count < _MIN_RUNS:
        return
    from sklearn.ensemble import GradientBoostingClassifier

    # The features are bin codes, so a tree cannot split on the last bits of a float.
    bins = [contrast.get_bins(index, range_count=8, max_atoms=8) for index in indices]
    run_count = min(contrast.run_count, _MAX_RUNS)
    codes = map(contrast.assign_bins, indices, bins, strict=True)
    features = np.column_stack([np.concatenate([s[:run_count] for s in sides]) for sides in codes])
    model = GradientBoostingClassifier(
        n_estimators=10, learning_rate=0.7, max_depth=4, min_samples_leaf=10, random_state=0
    ).fit(features, np.arange(2 * run_count) < run_count)
    trees = [stage[0].tree_ for stage in model.estimators_]
    nodes = [
        np.column_stack([t.feature, np.floor(t.threshold), t.children_left, t.children_right])
        for t in trees
    ]
    leaves = [np.round(tree.value.ravel() * model.learning_rate, 4).tolist() for tree in trees]
    yield Trees(bins, [tree.astype(int).tolist() for tree in nodes], leaves)
