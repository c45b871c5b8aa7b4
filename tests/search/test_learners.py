"""Each learner detects the type of difference that it targets, and none in equal samples."""

import numpy as np
import pytest

from dpaudit.bounds.rates import Rates
from dpaudit.learners import Contrast, Effort, additive, frequencies, linear, logistic, trees
from dpaudit.outputs import Column, Table

RUN_COUNT = 2000


def draw_with_depleted_interval(rng, bit):
    values = rng.random(RUN_COUNT)
    return [np.where(bit * (abs(values - 0.5) < 0.15), rng.random(RUN_COUNT), values)]


def draw_secret_shares(rng, bit):
    mask = rng.integers(2, size=RUN_COUNT)
    return [mask, mask ^ bit]


CASES = {
    frequencies.learn_ranges: draw_with_depleted_interval,
    frequencies.learn_cells: draw_secret_shares,
    trees.learn_trees: draw_secret_shares,
    linear.learn_weighted_sums: lambda rng, bit: 0.2 * bit + rng.laplace(size=(30, RUN_COUNT)),
    additive.learn_step_functions: lambda rng, bit: rng.normal(0, 1 + 0.3 * bit, (8, RUN_COUNT)),
}


def compute_best_z_score(learner, samplers):
    """Return the best z-score of the learner's scores on fresh runs, cut at their mean."""
    training, fresh = (
        [
            Table(RUN_COUNT, {Column("value", str(i)): c * 1.0 for i, c in enumerate(draw())})
            for draw in samplers
        ]
        for _ in range(2)
    )
    z_scores = [0.0]
    for score in learner(Contrast(*training, list(training[0].columns)), Effort.FULL):
        first, second = (score.compute_values(table) for table in fresh)
        cut = np.nanmean([first, second])
        z_scores.append(
            Rates((first > cut).sum(), RUN_COUNT, (second > cut).sum(), RUN_COUNT).compute_z_score()
        )
    return max(z_scores)


@pytest.mark.parametrize("learner", CASES, ids=lambda f: f"{f.__module__}.{f.__name__}")
def test_learner_detects_its_type_of_difference(learner):
    rng, draw = np.random.default_rng(0), CASES[learner]
    assert compute_best_z_score(learner, [lambda: draw(rng, 1), lambda: draw(rng, 0)]) > 10
    assert compute_best_z_score(learner, [lambda: draw(rng, 0), lambda: draw(rng, 0)]) < 4


def test_logistic_regression_recovers_the_weights_of_each_problem():
    points = np.linspace(-2, 2, 9)
    design = np.array([[np.ones(9), points], [np.ones(9), 2 * points]])
    hits = 1e6 / (1 + np.exp(0.5 - points))
    assert logistic.fit_logistic(design, hits, 1e6, 1e-3, 8) == pytest.approx(
        np.array([[-0.5, 1], [-0.5, 0.5]])
    )
