import itertools
import math
from decimal import Decimal, localcontext

import numpy as np
import pytest
from scipy.special import ndtr, ndtri
from scipy.stats import binom, poisson
from statsmodels.stats.proportion import proportion_confint

from dpaudit import ZCDP, ApproxDP, GaussianDP, PureDP, RenyiDP
from dpaudit.bounds import region
from dpaudit.bounds.region import (
    compute_joint_bounds,
    compute_joint_region,
    compute_lower_limit,
    compute_secret_region,
    compute_upper_limit,
)

RATES = np.concatenate([[1e-4, 1e-3], np.linspace(0.01, 0.99, 50), [0.999]])


def compute_max_miss_probability(run_count, other_runs, alpha, weight):
    """Return the maximum probability, summed over all counts, that no corner covers the rates."""
    miss_probabilities = np.zeros((len(RATES), len(RATES)))
    for hits, other_hits in itertools.product(range(run_count + 1), range(other_runs + 1)):
        corners = compute_joint_region(hits, run_count, other_hits, other_runs, alpha, weight)
        max_log_other = np.where(corners.rate <= RATES[:, None], corners.log_other, -np.inf).max(
            axis=1
        )
        probabilities = np.outer(
            binom.pmf(hits, run_count, RATES), binom.pmf(other_hits, other_runs, RATES)
        )
        miss_probabilities += probabilities * (max_log_other[:, None] < np.log(RATES))
    return miss_probabilities.max()


@pytest.mark.parametrize(
    ("run_count", "other_runs", "alpha", "weight"),
    [(12, 12, 0.05, 0.71), (4, 25, 0.05, 0.1), (20, 5, 0.001, 0.99), (8, 8, 0.5, 0.43)],
)
def test_the_region_covers_exactly(run_count, other_runs, alpha, weight):
    assert alpha / 5 < compute_max_miss_probability(run_count, other_runs, alpha, weight) <= alpha


def test_a_coarse_staircase_still_covers(monkeypatch):
    monkeypatch.setattr(region, "_MAX_STEPS", 3)
    assert compute_max_miss_probability(12, 12, 0.05, 0.71) <= 0.05


def test_control_limits_with_one_extra_hit_do_not_cover(monkeypatch):
    monkeypatch.setattr(region, "_MAX_STEPS", 64)
    monkeypatch.setattr(
        region, "compute_lower_limit", lambda k, n, z: compute_lower_limit(min(k + 1, n), n, z)
    )
    assert compute_max_miss_probability(12, 12, 0.05, 0.71) > 0.05


@pytest.mark.parametrize(
    ("counts", "alpha", "weight", "joint", "separate"),
    [
        ((5000, 10**4, 1839, 10**4), 0.05, 0.43, 0.9607, 0.9391),
        ((100, 10**4, 37, 10**4), 0.05, 0.52, 0.6366, 0.4687),
        ((50, 10**3, 0, 10**5), 0.05, 0.14, 7.2385, 6.9198),
        ((500_000, 10**6, 452_419, 10**6), 0.001, 0.67, 0.09537, 0.09309),
    ],
)
def test_known_bounds(counts, alpha, weight, joint, separate):
    bound = compute_joint_region(*counts, alpha, weight).compute_bound(PureDP(0), "epsilon", 1)
    assert bound == pytest.approx(joint, rel=5e-4)
    z_score = -ndtri(alpha / 2)
    ratio = compute_lower_limit(*counts[:2], z_score) / compute_upper_limit(*counts[2:], z_score)
    assert math.log(ratio) == pytest.approx(separate, rel=2e-4)


@pytest.mark.parametrize(
    "claim", [PureDP(0), ApproxDP(1, 1e-3), GaussianDP(1), RenyiDP(2, 1), ZCDP(1)], ids=repr
)
def test_skipping_corners_does_not_change_the_bounds(claim):
    rng, positive_count = np.random.default_rng(0), 0
    for _ in range(60):
        run_count, other_runs = (10 ** rng.uniform(0, 6, 2)).astype(int)
        rate, other_rate = rng.random() ** 0.5, rng.random() ** 4
        counts = (
            rng.binomial(run_count, rate),
            run_count,
            rng.binomial(other_runs, other_rate),
            other_runs,
        )
        alpha, weight = 10 ** rng.uniform(-8, -0.5), rng.uniform(0.1, 0.99)
        bounds = compute_joint_bounds(claim, counts, alpha, weight)
        assert bounds == compute_joint_region(*counts, alpha, weight).compute_bounds(claim, 1)
        positive_count += bounds[claim.headline] > 0
    assert positive_count > 20


@pytest.mark.parametrize("run_count", [1, 7, 500, 10**6])
@pytest.mark.parametrize("level", [0.3, 0.025, 1e-6])
def test_limits_are_just_outside_those_of_statsmodels(run_count, level):
    hits = np.unique(np.rint(run_count * np.array([0, 1e-5, 0.01, 0.4, 0.99, 1])))
    low, high = proportion_confint(hits, run_count, alpha=2 * level, method="beta")
    actual = (
        compute_lower_limit(hits, run_count, -ndtri(level)),
        compute_upper_limit(hits, run_count, -ndtri(level)),
    )
    assert (actual[0] <= low).all() and (actual[1] >= high).all()
    np.testing.assert_allclose(actual, (low, high), rtol=1e-8)


@pytest.mark.parametrize("hits", [1, 998, 999, 1000, 1001, 10_000])
@pytest.mark.parametrize("run_count", [10**8, 10**9, 10**12])
def test_limits_of_rare_events_meet_the_poisson_limit(hits, run_count):
    """At 999 and 1000 hits, SciPy's own quantiles are far off."""
    levels = np.array([0.4, 0.05, 1e-4, 1e-12])
    low, high = (
        run_count * limit(hits, run_count, -ndtri(levels))
        for limit in (compute_lower_limit, compute_upper_limit)
    )
    np.testing.assert_allclose(poisson.sf(hits - 1, low), levels, rtol=0.01)
    np.testing.assert_allclose(poisson.cdf(hits, high), levels, rtol=0.01)


def compute_binomial_cdf(hits, run_count, rate):
    """Sum the binomial masses to 60 digits, without SciPy."""
    with localcontext(prec=60):
        rate = Decimal(float(rate))
        total = term = (1 - rate) ** run_count
        for count in range(hits):
            term *= rate / (1 - rate) * (run_count - count) / (count + 1)
            total += term
        return total


@pytest.mark.parametrize("hits", [1, 7, 30, 999, 1000, 1027, 1028])
@pytest.mark.parametrize("run_count", [2000, 10**8, 10**9 + 7, 3 * 10**9, 10**12])
def test_limits_are_safe_and_tight_by_exact_sums(hits, run_count):
    for z_score in (-2.0, 0.0, 0.5, 1.6, 3.1, 6.0):
        level = Decimal(ndtr(-z_score))
        low, high = (
            compute_lower_limit(hits, run_count, z_score),
            compute_upper_limit(hits, run_count, z_score),
        )
        assert 0.99 < (1 - compute_binomial_cdf(hits - 1, run_count, low)) / level <= 1
        assert 0.99 < compute_binomial_cdf(hits, run_count, high) / level <= 1


@pytest.mark.parametrize("factor", [2.8, 1 + 1e-7, 1 - 1e-7, 1e-126, 0, math.nan])
def test_limits_do_not_depend_on_scipys_inverse(monkeypatch, factor):
    hits, run_count = np.array([[0, 1, 40, 1028, 500, 7], [9, 10**6, 50, 3 * 10**9, 1000, 7]])
    z_scores = np.array([[-3], [0.5], [5]])
    low, high = (
        compute_lower_limit(hits, run_count, z_scores),
        compute_upper_limit(hits, run_count, z_scores),
    )
    for name in ("betaincinv", "betainccinv"):
        inverse = getattr(region, name)
        monkeypatch.setattr(region, name, lambda *args, inverse=inverse: inverse(*args) * factor)
    perturbed = (
        compute_lower_limit(hits, run_count, z_scores),
        compute_upper_limit(hits, run_count, z_scores),
    )
    assert (perturbed[0] <= low * (1 + 1e-9)).all() and (perturbed[1] >= high * (1 - 2e-9)).all()
    np.testing.assert_allclose(perturbed, (low, high), rtol=2e-7)


@pytest.mark.parametrize("alpha", [0.5, 1e-6, 1e-19])
@pytest.mark.parametrize("weight", [0.1, 0.99])
def test_equal_counts_never_give_a_bound(alpha, weight):
    claims = PureDP(0), ApproxDP(0, 1e-300), GaussianDP(0), RenyiDP(2, 0), ZCDP(0)
    for hits, run_count in [(0, 1), (1, 1), (0, 10**12), (10**12, 10**12), (500, 1000)]:
        corners = compute_joint_region(hits, run_count, hits, run_count, alpha, weight)
        assert all(set(corners.compute_bounds(claim, 1).values()) == {0} for claim in claims)


@pytest.mark.parametrize(
    "claim", [PureDP(1), ApproxDP(1, 1e-310), GaussianDP(1), RenyiDP(2, 1), ZCDP(1)], ids=repr
)
@pytest.mark.parametrize("distance", [1, 2, 30])
def test_a_secret_with_no_hits_gives_no_bound(claim, distance):
    assert set(
        compute_secret_region(0, 1000, -40_000, 1e-3).compute_bounds(claim, distance).values()
    ) == {0}


def test_the_secret_region_spends_alpha_once():
    corner = compute_secret_region(30, 100, -50, 0.05)
    sampling = binom.sf(29, 100, corner.rate[0])
    markov = math.exp(-50 - corner.log_other[0])
    assert 0.0499 < sampling + markov <= 0.05


def test_limits_keep_their_level_at_every_size():
    """The oracle is the CDF, which SciPy computes independently of its inverse."""
    rng = np.random.default_rng(0)
    small = np.array([(k, n) for n in range(1, 9) for k in range(n + 1)] * 100).T
    run_count = np.floor(10 ** rng.uniform(0, 9, 20_000))
    hits = np.floor((run_count + 1) ** rng.random(run_count.size))
    hits, run_count = np.hstack([small, [hits, run_count], [run_count - hits, run_count]])
    z_scores = rng.uniform(-15, 9, run_count.size)
    low, high = (
        compute_lower_limit(hits, run_count, z_scores),
        compute_upper_limit(hits, run_count, z_scores),
    )
    level = ndtr(-z_scores) * (1 + 1e-6)
    assert ((hits == 0) | (binom.sf(hits - 1, run_count, low) <= level)).all()
    assert ((hits == run_count) | (binom.cdf(hits, run_count, high) <= level)).all()
