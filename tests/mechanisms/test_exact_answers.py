"""The exact-answer formulas agree with known values and with each other."""

import math

import numpy as np
import pytest
from dpaudit_mechanisms import (
    adaptive_gaussians,
    composition,
    counting_queries,
    distributions,
    gaussian,
    means,
    randomized_response,
    stable_histogram,
    supermajority,
    top_k,
)
from scipy import stats


@pytest.mark.parametrize(
    ("computed", "expected"),
    [
        (stable_histogram.exact_delta(delta=1e-12), 5e-13),
        (stable_histogram.low_threshold_delta(), math.e**3 / 2 * 1e-9),
        (randomized_response.exact_mu(), 1.2320),
        (gaussian.exact_epsilon(sigma=3.7306), 1),
        (gaussian.compute_exact_delta(sigma=3.7306), 1.00014e-5),
        (gaussian.exact_renyi(sigma=2, order=3), 0.375),
        (adaptive_gaussians.exact_delta(epsilon=8, delta=0.05), 0.1414),
        (composition.convert_epsilon_to_rho(1, 1e-9), 0.011781),
        (composition.convert_rho_to_epsilon(0.011781, 1e-9), 1),
        (composition.basic_deviation(100), 141.42),
        (composition.advanced_deviation(100), 91.05),
        (composition.zcdp_deviation(100), 65.15),
        (means.clamped_noise_mean_delta(), 0.008923),
        (supermajority.exact_delta(), 0.034742),
    ],
)
def test_formula_matches_known_value(computed, expected):
    assert computed == pytest.approx(expected, rel=4e-4, abs=0)


def test_randomized_response_mu_matches_its_asymptotes():
    assert randomized_response.exact_mu(epsilon=0.01) == pytest.approx(0.0125, rel=0.01)
    assert randomized_response.exact_mu(epsilon=200) == pytest.approx(40, rel=0.02)


@pytest.mark.parametrize(
    ("crossover", "deviation", "expected"),
    [
        (composition.advanced_crossover, composition.advanced_deviation, 42),
        (composition.zcdp_crossover, composition.zcdp_deviation, 22),
    ],
)
def test_crossover_is_the_smallest_k_with_less_noise(crossover, deviation, expected):
    min_k = next(k for k in range(1, 100) if deviation(k) < composition.basic_deviation(k))
    assert crossover() == min_k == expected


@pytest.mark.parametrize("k", [1, 20, 50, 200])
def test_split_budgets_satisfy_their_claims(k):
    assert counting_queries.basic_delta(k=k) < 1e-15
    assert counting_queries.advanced_delta(k=k) < 1e-9
    assert 0 < counting_queries.zcdp_delta(k=k) < 1e-9
    assert adaptive_gaussians.exact_delta(k=k) < 1e-5
    assert counting_queries.unshared_budget_delta(k=k + 1) > 0.1


def test_top_k_needs_no_delta_at_its_defaults():
    assert top_k.compute_pure_epsilon() < 1 < top_k.compute_pure_epsilon(k=28)


def test_one_laplace_release_has_its_closed_form_delta():
    assert composition.compute_composed_laplace_delta(1, 2, 1) == pytest.approx(
        1 - math.exp(-0.5), 1e-3
    )


def test_gaussian_delta_agrees_with_fine_bins():
    edges = np.linspace(-12, 12, 20_001)
    first, second = (np.diff(stats.norm.cdf(edges, mean)) for mean in (0, 1.5))
    binned = distributions.smallest_delta(first, second, 1)
    assert distributions.gaussian_delta(1.5, 1) == pytest.approx(binned, rel=1e-5)
    assert distributions.compute_gaussian_epsilon(1.5, binned) == pytest.approx(1, rel=1e-4)
    assert distributions.compute_gaussian_epsilon(0.01, 0.5) == 0


def test_smallest_delta_takes_the_worse_direction():
    assert distributions.compute_one_way_delta([1, 0], [0.9, 0.1], 1) == 0
    assert distributions.smallest_delta([1, 0], [0.9, 0.1], 1) == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("second", "message"), [([1.0], "same outcomes"), ([1, 1], "sum to 1"), ([2, -1], "at least 0")]
)
def test_smallest_delta_rejects_invalid_distributions(second, message):
    with pytest.raises(ValueError, match=message):
        distributions.smallest_delta([0.5, 0.5], second, 1)
