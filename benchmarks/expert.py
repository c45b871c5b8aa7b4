"""A membership attack on synthetic tables, after Annamalai, Ganev and De Cristofaro (2024).

The attack is given the worst-case pair: two rows of zeros, with and without a target row that has
the maximum value in every column.
"""

import itertools
from collections.abc import Callable

import numpy as np
from scipy.stats import beta
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler


def compute_expert_bound(
    sample: Callable, column_count: int, value_count: int, run_count: int, seed: int
) -> float:
    """Return a 95% lower bound on ε. `sample(records, rng)` maps one matrix of codes to another."""
    rng, target = np.random.default_rng(seed), np.full(column_count, value_count - 1)
    base_records = np.zeros((2, column_count), int)
    features = np.array(
        [
            [_extract_features(sample(records, rng) == target) for _ in range(run_count // 2)]
            for records in (np.vstack([base_records, target]), base_records)
        ]
    )
    training_count, test_start = int(0.3 * run_count / 2), run_count // 4
    model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    model.fit(np.vstack(features[:, :training_count]), np.repeat([1, 0], training_count))
    scores = np.array([model.decision_function(dataset_features) for dataset_features in features])
    # The event is a high score on the dataset with the target, or a low one on the other.
    candidates = []
    for oriented in (scores, -scores[::-1]):
        thresholds = np.unique(oriented[:, :test_start])
        bounds = _compute_bounds(oriented[:, :test_start], thresholds)
        candidates.append(
            (
                bounds.max(),
                _compute_bounds(oriented[:, test_start:], thresholds[[bounds.argmax()]])[0],
            )
        )
    return max(float(max(candidates, key=lambda candidate: candidate[0])[1]), 0.0)


def _extract_features(matches):
    pairs = itertools.combinations_with_replacement(matches.T, 2)
    counts = np.array([np.count_nonzero(first & second) for first, second in pairs])
    return np.concatenate([counts, np.log1p(counts)])


def _compute_bounds(scores, thresholds):
    """Return a bound on ε for each of `thresholds`, from Clopper-Pearson limits."""
    run_count = scores.shape[1]
    hits, other_hits = (scores[:, :, None] >= thresholds).sum(axis=1)
    low = np.nan_to_num(beta.ppf(0.025, hits, run_count - hits + 1))
    high = np.nan_to_num(beta.ppf(0.975, other_hits + 1, run_count - other_hits), nan=1.0)
    return np.log(np.maximum(low, 1e-300) / high)
