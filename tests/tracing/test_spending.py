"""The traced privacy cost, against closed forms, an independent accountant and the twenty bugs."""

import math
from functools import partial

import pytest
from dpaudit_mechanisms import counting_queries
from dpaudit_mechanisms.adaptive_gaussians import adaptive_gaussians, exact_mu
from dpaudit_mechanisms.distributions import compute_gaussian_epsilon
from dpaudit_mechanisms.suites import bugs

import dpaudit
from dpaudit import L1, ZCDP, ApproxDP, GaussianDP, LInf, PureDP, RenyiDP
from dpaudit.tracing.composition import spent
from dpaudit.tracing.laws import DISCRETE_GAUSSIAN, DISCRETE_LAPLACE, GAUSSIAN, LAPLACE, Law, Shift

MIXTURES = {
    "laplace": {Shift(Law(LAPLACE), 0.02): 100},
    "mixed": {
        Shift(Law(LAPLACE), 0.1): 10,
        Shift(Law(LAPLACE), 0.5): 1,
        Shift(Law(GAUSSIAN), 0.1): 5,
    },
    "geometric": {Shift(Law(DISCRETE_LAPLACE, 10.0), 1.0): 30},
    "discrete gaussian": {Shift(Law(DISCRETE_GAUSSIAN, 3.0), 1.0): 4},
}
# These are the values of ε from Google's dp-accounting, with pessimistic rounding to a 1e-5 grid.
EXPECTED_EPSILONS = {
    ("laplace", 0.001): 0.450339,
    ("laplace", 1e-06): 0.8193575,
    ("laplace", 1e-09): 1.0712894,
    ("mixed", 0.001): 1.3806004,
    ("mixed", 1e-06): 2.0226765,
    ("mixed", 1e-09): 2.4227582,
    ("geometric", 0.001): 1.481144,
    ("geometric", 1e-06): 2.3458877,
    ("geometric", 1e-09): 2.7975845,
    ("discrete gaussian", 0.001): 1.9112606,
    ("discrete gaussian", 1e-06): 3.0963536,
    ("discrete gaussian", 1e-09): 3.968506,
}


@pytest.mark.parametrize(("name", "delta"), EXPECTED_EPSILONS)
def test_composition_agrees_with_an_independent_accountant(name, delta):
    assert (
        0.998
        <= spent(ApproxDP(1, delta), MIXTURES[name]) / EXPECTED_EPSILONS[name, delta]
        <= 1 + 1e-6
    )


def test_laplace_cost_matches_renyi_and_zcdp_closed_forms():
    step = {Shift(Law(LAPLACE), 1.0): 1}
    renyi = math.log(2 / 3 * math.e + math.exp(-2) / 3)  # Mironov (2017), at order 2.
    assert 0.9999 < spent(RenyiDP(2, 1), step) / renyi <= 1
    assert 0.9999 < spent(ZCDP(1), step) / math.exp(-1) <= 1


@pytest.mark.parametrize("delta", [1e-5, 1e-12])
def test_adaptive_gaussians_spend_their_exact_epsilon(delta):
    trace = dpaudit.trace(adaptive_gaussians, ApproxDP(2, delta), L1(1, -100, 100), 100, 1)
    assert 0.9999 < trace.spent / compute_gaussian_epsilon(exact_mu(), delta) <= 1


@pytest.mark.parametrize("claim", [GaussianDP, ZCDP, partial(RenyiDP, 3)])
def test_tight_claim_passes_and_one_percent_less_does_not(claim):
    mu = math.sqrt(50) / counting_queries.zcdp_deviation(50)
    exact = {GaussianDP: mu, ZCDP: mu**2 / 2}.get(claim, 3 * mu**2 / 2)
    for claim_fraction, verdict in ((1, "no-violation"), (0.99, "overspent")):
        trace = dpaudit.trace(
            counting_queries.zcdp, claim(exact * claim_fraction), LInf(50, 0, 100), 100, 1
        )
        assert trace.verdict == verdict


@pytest.mark.parametrize("step_count", [1, 100])
def test_one_percent_overspend_is_detected_in_one_step_or_many(step_count):
    def release_rounded_answers(data, rng):
        return [round(data[0] + rng.laplace(0, step_count / 1.01)) for _ in range(step_count)]

    trace = dpaudit.trace(release_rounded_answers, PureDP(1), L1(1, 0, 9), runs=80, seed=1)
    assert (trace.verdict, trace.steps[0].calls) == ("overspent", step_count)
    assert trace.spent == pytest.approx(1.01)


@pytest.mark.parametrize("bug", bugs.CASES, ids=lambda bug: bug.name)
def test_bug_is_located_and_its_fix_passes(bug):
    # The benchmark gives each 500 calls. Only a few need them.
    runs = 500 if bug.name.startswith(("Bands", "Truncation", "Branch", "Keys", "Error")) else 200
    trace = dpaudit.trace(bug.mechanism, bug.claim, bug.neighbors, runs, seed=1)
    assert trace.verdict == "overspent"
    assert trace.findings[0].file == bug.mechanism.__code__.co_filename
    assert dpaudit.trace(bug.fixed, bug.claim, bug.neighbors, 60, 1).verdict == "no-violation"


def release_count_and_noise(data, rng):
    noise = rng.laplace()
    return len(data) + noise, noise


def clamp_by_true_size(data, rng):
    return min(sum(data) + rng.laplace(), len(data))


def divide_by_true_size(data, rng):
    return (sum(data) + rng.laplace()) / max(len(data), 1)


def subtract_from_true_size(data, rng):
    high = sum(record > 0.5 for record in data) + rng.laplace()
    return high, len(data) - high


def sample_one_row_per_record(data, rng):
    return rng.choice(2, len(data), p=[0.4, 0.6])


@pytest.mark.parametrize(
    "mechanism",
    [
        release_count_and_noise,
        clamp_by_true_size,
        divide_by_true_size,
        subtract_from_true_size,
        sample_one_row_per_record,
    ],
)
def test_data_that_bypasses_the_noise_is_overspent(mechanism):
    trace = dpaudit.trace(mechanism, PureDP(1), dpaudit.AddRemove(dpaudit.Floats(0, 1)), 500, 1)
    assert (trace.verdict, trace.spent) == ("overspent", math.inf)
    assert trace.findings[0].file == __file__
