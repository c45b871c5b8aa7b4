"""Compares each claim's bound with rates that are computed independently."""

import math

import numpy as np
import pytest
from scipy.special import log_ndtr, ndtr

from dpaudit import ZCDP, ApproxDP, GaussianDP, PureDP, RenyiDP

CLAIMS = [
    PureDP(0),
    PureDP(99_000),
    ApproxDP(0, 0.01),
    ApproxDP(1, 1e-310),
    ApproxDP(800, 0.5),
    GaussianDP(1),
    RenyiDP(1.5, 1),
    RenyiDP(9e5, 1),
    ZCDP(1),
]


@pytest.mark.parametrize("distance", [1, 2, 7, 300])
@pytest.mark.parametrize("epsilon", [0, 1e-9, 0.01, 1, 40])
@pytest.mark.parametrize("delta", [0, 1e-200, 1e-12, 1e-3])
@pytest.mark.parametrize("log_other", [-1.0, -20.0, -20_000.0])
def test_bounds_invert_group_privacy_for_epsilon_and_delta(distance, epsilon, delta, log_other):
    log_rate = log_other
    for _ in range(distance):
        log_rate = np.logaddexp(epsilon + log_rate, math.log(delta) if delta else -math.inf)
    claim, rate = ApproxDP(epsilon, delta), math.exp(min(log_rate, 0))
    # The region's corners have this margin for rounding.
    bounds = {
        name: claim.lower_bound(name, rate * (1 - 1e-9), log_other, distance)
        for name in claim.claimed
    }
    assert not claim.is_refuted_by(bounds)
    if 0 < rate < 0.9:
        assert claim.lower_bound("epsilon", rate * 1.001, log_other, distance) > 0
        assert claim.lower_bound("delta", rate * 1.001, log_other, distance) > delta
        if distance == 1 or not delta:
            assert claim.lower_bound("epsilon", rate * 1.001, log_other, distance) > epsilon


@pytest.mark.parametrize("distance", [2, 7, 40])
def test_epsilon_iteration_converges(distance):
    rate, claim = 1e-3, ApproxDP(0.1, 1e-4)
    for _ in range(distance):
        rate = math.exp(0.1) * rate + 1e-4
    assert 0.0999 < claim.lower_bound("epsilon", rate, math.log(1e-3), distance) <= 0.1


@pytest.mark.parametrize(("mu", "distance"), [(0, 1), (0.3, 1), (0.3, 9), (50, 4)])
def test_bound_recovers_mu_from_shifted_normals(mu, distance):
    scores = np.linspace(-4, 4, 9)
    bounds = GaussianDP(1).lower_bound(
        "mu", ndtr(scores), log_ndtr(scores - mu * distance), distance
    )
    np.testing.assert_allclose(bounds, mu, atol=1e-9)


@pytest.mark.parametrize("distance", [1, 5])
def test_one_event_of_a_gaussian_stays_below_its_divergences(distance):
    scores = np.linspace(-8, 8, 200)
    rates = ndtr(scores), log_ndtr(scores - 0.4 * distance)
    assert 0.6 * 0.08 < ZCDP(1).lower_bound("rho", *rates, distance).max() <= 0.08
    renyi = RenyiDP(3, 1).lower_bound("epsilon", *rates, distance).max()
    # A claim at one order implies nothing at a distance above 1.
    assert 0.14 < renyi <= 0.24 if distance == 1 else renyi == 0


def test_renyi_is_exact_on_two_outputs():
    exact = math.log(0.7**3 / 0.2**2 + 0.3**3 / 0.8**2) / 2
    assert RenyiDP(3, 1).lower_bound("epsilon", 0.7, math.log(0.2), 1) == pytest.approx(exact)


def test_order_near_one_does_not_magnify_rounding_error():
    rates = np.linspace(0.3001, 0.3002, 50)
    assert RenyiDP(1 + 1e-15, 0).lower_bound("epsilon", rates, math.log(0.3), 1).max() < 1e-7


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("claim", CLAIMS, ids=repr)
@pytest.mark.parametrize("distance", [1, 3, 4096])
def test_bounds_are_finite_and_monotone_at_the_extremes(claim, distance):
    rates = np.array([0, 1e-30, 1e-9, 0.01, 0.5, 0.9, 1 - 1e-9])[:, None]
    log_others = np.array([0, -1e-9, -0.5, -3, -700, -800, -50_000])
    for name in claim.claimed:
        bounds = claim.lower_bound(name, rates, log_others, distance)
        assert np.isfinite(bounds).all() and not bounds[0].any() and not bounds[:, 0].any()
        assert (np.diff(bounds, axis=0) >= 0).all() and (np.diff(bounds, axis=1) >= 0).all()


def test_allowed_rate_is_the_maximum_under_the_claim():
    assert ApproxDP(1, 0.01).allowed_rate(0.1) == pytest.approx(math.e * 0.1 + 0.01)
    assert GaussianDP(1).allowed_rate(0.5, distance=2) == pytest.approx(ndtr(2))
