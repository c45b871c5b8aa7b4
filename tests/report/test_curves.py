"""Curves that pictures draw as bounds, compared with known values."""

import numpy as np
import pytest
from scipy.stats import norm

from dpaudit import ApproxDP, GaussianDP, PureDP
from dpaudit.report.document import Curve
from dpaudit.report.pictures.guarantees import compute_delta_bounds
from dpaudit.report.pictures.sweeps import find_crossovers
from dpaudit.report.pictures.trade_off import compute_allowed_hit_rates, compute_proven_hit_rates

ALARM_RATES = np.linspace(0, 1, 2001)


@pytest.mark.parametrize("distance", [1, 3])
def test_delta_curve_is_a_tight_lower_bound_for_gaussian_noise(factory, distance):
    run_count, threshold = 10**7, distance / 2 + 0.5
    hits, neighbor_hits = (round(run_count * norm.sf(threshold - mean)) for mean in (distance, 0))
    sizes = {"runs": run_count, "neighbor_runs": run_count, "distance": distance}
    witness = factory.make_witness(GaussianDP(1), hits, neighbor_hits, **sizes)
    epsilons = np.linspace(0, 3, 31)
    exact = norm.cdf(0.5 - epsilons) - np.exp(epsilons) * norm.cdf(-0.5 - epsilons)
    max_ratio = (compute_delta_bounds(GaussianDP(1), [witness], epsilons) / exact).max()
    assert (0.99 if distance == 1 else 0.5) < max_ratio < 1


def test_delta_curve_passes_through_the_reported_bound(factory):
    result = factory.make_secret_result(ApproxDP(1, 1e-9), [256])
    (bound,) = compute_delta_bounds(result.claim, result.witnesses, [1.0])
    assert bound == pytest.approx(result.delta_lower, abs=0)


def test_claim_trade_off_curves_match_the_formulas():
    approximate = np.minimum(np.e * ALARM_RATES + 0.1, 1 - np.maximum(0.9 - ALARM_RATES, 0) / np.e)
    assert compute_allowed_hit_rates(ApproxDP(1, 0.1), ALARM_RATES, 1) == pytest.approx(
        approximate, abs=1e-3
    )
    gaussian = norm.cdf(norm.ppf(ALARM_RATES) + 2)
    assert compute_allowed_hit_rates(GaussianDP(1), ALARM_RATES, 2) == pytest.approx(
        gaussian, abs=5e-3
    )


@pytest.mark.parametrize(("epsilon", "crosses"), [(0.9, True), (0.95, False)])
def test_proven_trade_off_crosses_the_claim_iff_it_is_refuted(factory, epsilon, crosses):
    claim = PureDP(epsilon)
    witness = factory.make_witness(claim)
    excess = compute_proven_hit_rates(witness.region(), ALARM_RATES) - compute_allowed_hit_rates(
        claim, ALARM_RATES, 1
    )
    assert witness.violated == crosses == (excess.max() > 1e-9)


def test_crossovers_are_only_where_both_curves_are_defined():
    rising = Curve("rising", [0, 10], [0, 10])
    assert not find_crossovers([rising, Curve("late", [6, 20], [5, 5])])
    assert not find_crossovers([rising, Curve("touching", [0, 5, 10], [1, 5, 11])])
    (crossover,) = find_crossovers([rising, Curve("flat", [2, 4, 6, 20], [5] * 4)])
    assert crossover[:4] == ("flat", "rising", 4, 6)
