import itertools

import numpy as np
import pytest
from scipy.stats import multinomial

from dpaudit import ZCDP, RenyiDP
from dpaudit.bounds.means import compute_graded_bound, compute_mean_lower_limit

VALUES = np.array([-1.0, -0.8, 2.0])
DISTRIBUTIONS = [
    (0.98, 0.01, 0.01),
    (0.3, 0.4, 0.3),
    (0.02, 0, 0.98),
    (0.7, 0, 0.3),
    (0.05, 0.9, 0.05),
]


def enumerate_counts(run_count):
    leading_counts = itertools.product(range(run_count + 1), repeat=2)
    return np.array([(a, b, run_count - a - b) for a, b in leading_counts if a + b <= run_count])


def compute_max_miss_probability(compute_limit, run_count=20):
    counts = enumerate_counts(run_count)
    limits = np.array([compute_limit(outcome) for outcome in counts])
    return max(
        multinomial.pmf(counts, run_count, distribution) @ (limits > VALUES @ distribution)
        for distribution in DISTRIBUTIONS
    )


@pytest.mark.parametrize("spread", [0, 1, 10])
def test_the_limit_has_exact_coverage_for_any_spread(spread):
    assert (
        compute_max_miss_probability(
            lambda counts: compute_mean_lower_limit(VALUES, counts, spread, 0.1)
        )
        <= 0.1
    )


def test_control_a_normal_limit_does_not_cover():
    def compute_normal_limit(counts):
        draws = np.repeat(VALUES, counts)
        return draws.mean() - 1.2816 * draws.std(ddof=1) / np.sqrt(len(draws))

    assert compute_max_miss_probability(compute_normal_limit) > 0.1


def test_the_limit_is_the_minimum_without_draws_or_variation():
    assert compute_mean_lower_limit(VALUES, np.zeros(3), 1, 0.1) == -1
    assert compute_mean_lower_limit(np.full(3, 0.5), np.ones(3), 0, 0.1) == 0.5


def compute_divergence(first, second, order):
    return np.log(np.sum(first**order * second ** (1 - order))) / (order - 1)


@pytest.mark.parametrize("order", [1.02, 2, 10])
def test_no_grading_exceeds_the_divergence_and_the_true_ratio_attains_it(order):
    rng, claim = np.random.default_rng(0), RenyiDP(order, 1)
    for _ in range(50):
        first, second = rng.dirichlet(np.ones(5), 2)
        bounds = [
            claim.bound_from_moments(first @ g ** (order - 1), np.log(second @ g**order), order, 1)
            for g in (rng.random(5), first / second)
        ]
        assert bounds[0] <= bounds[1] == pytest.approx(compute_divergence(first, second, order))


def sample_relative_bounds(compute_bound):
    rng, first = np.random.default_rng(0), np.array([0.5, 0.3, 0.2])
    ratios = first / first[::-1] / 2.5
    counts = (
        (rng.multinomial(3000, first), rng.multinomial(3000, first[::-1])) for _ in range(150)
    )
    return np.array(
        [compute_bound(ratios, count_pair) for count_pair in counts]
    ) / compute_divergence(first, first[::-1], 2)


def test_sampled_bounds_stay_below_the_divergence():
    relative_bounds = sample_relative_bounds(
        lambda g, n: compute_graded_bound(RenyiDP(2, 1), g, 2, n, (0.4, 0.4), 1, 0.1)
    )
    assert (relative_bounds > 1).sum() <= 15 and np.median(relative_bounds) > 0.75


def test_control_point_estimates_exceed_the_divergence():
    relative_bounds = sample_relative_bounds(
        lambda g, n: 2 * np.log(n[0] @ g / 3000) - np.log(n[1] @ g**2 / 3000)
    )
    assert (relative_bounds > 1).sum() > 15


def test_zcdp_divides_by_the_order_and_the_squared_distance():
    ratios, counts = np.array([1, 0.2]), (np.array([700, 300]), np.array([300, 700]))
    renyi = compute_graded_bound(RenyiDP(2, 1), ratios, 2, counts, (0.4, 0.4), 1, 0.1)
    assert renyi > 0
    assert compute_graded_bound(ZCDP(1), ratios, 2, counts, (0.4, 0.4), 3, 0.1) == pytest.approx(
        renyi / 18
    )
