"""The privacy cost of each correct pipeline, computed from the inputs and scales of its noise."""

import inspect
import itertools
import math
import random

import numpy as np
import pandas as pd
import polars as pl
import pytest
from dpaudit_mechanisms.distributions import compute_gaussian_epsilon
from dpaudit_mechanisms.suites.pipelines import BUGS, EXACT, calibration, exact, steps

from dpaudit import Categories, Integers, Local, ReplaceOne, Strings


def add_row(row, others=()):
    return [*others], [row, *others]


# The worst-case pair for each mechanism. Each row lists its values in column order.
WORST_PAIRS = {
    "release_territory_revenue": add_row((23, 200.0, True)),
    "release_settled_payments": add_row(("KWD", "settled", 100.0)),
    "release_review_stars": add_row((5, 1, 0), [(5, 1, 0)] * 51),
    "release_delivery_minutes": add_row(
        (120.0, True, 1), [(5.0, True, 1)] * 5 + [(120.0, True, 1)] * 4
    ),
    "release_parking_occupancy": add_row(("visitor", 4, 3)),
    "release_sampled_errors": add_row((0, "read", 500), [(0, "write", 500), (0, "read", 500)] * 3),
    "release_account_stages": ([(1, "trial")], [(1, "trial"), (1, "paying")]),
    "release_metered_energy": add_row((30.0, True), [(math.nan, True)] * 10),
    "release_exposed_workers": add_row((1, True), [(1, False)] * 10),
    "release_failed_searches": add_row(("a", 0)),
    "release_signups_to_date": add_row((1, "ad", True)),
    "release_dose_moments": add_row(("treated", 40, 2.0)),
    "release_symptom_counts": add_row((False, True, True, True, True)),
    "release_engineering_payroll": tuple(
        [(team, True, 150.0)] + [("sales", True, 20.0)] * 11 for team in ("sales", "engineering")
    ),
    "release_absences": add_row(("ash", 1, 20), [("ash", 1, 20)] * 9),
    "release_crashes": add_row(("linux", 100, True)),
    "release_mean_waits": add_row(("login", 60.0, True), [("login", 0.0, True)]),
    "release_top_product": add_row(("sofa", 3, True)),
    "release_loan_histogram": add_row((40.0, True)),
    "release_smoking_survey": ((False, "never", 30), (True, "daily", 30)),
    "release_french_app_sales": add_row(("fr", "app", False, 250.0)),
    "release_commute_table": ([("bus", 1.0)] * 10, [("car", 20.0)] + [("bus", 1.0)] * 9),
    "release_ward_stays": add_row(("general", 14, True)),
    "release_order_rollup": add_row(("web", True, 1)),
    "release_zone_usage": add_row((2, 40.0, 2)),
    "release_census_marginals": add_row((40, True, 3)),
    "release_checkout_funnel": add_row((3, False, "web")),
    "release_crashing_modules": add_row(("gpu", 5)),
    "select_meeting_slot": ([("noon", True)] * 6, [("evening", True)] + [("noon", True)] * 5),
    "release_device_report": (("web", 5), ("app", 90)),
    "release_page_views": ([], [("cart", 10.0)] * 3),
    "release_regression_sums": add_row((1.0, 1.0, "train")),
    "release_net_flow": tuple(
        [(kind, 500.0, True)] + [("inquiry", 0.0, False)] * 7 for kind in ("deposit", "withdrawal")
    ),
    "release_fever_alerts": add_row(("general", 39.0), [("general", 39.0)] * 7),
    "release_audience_sizes": add_row((32, 50.0, True)),
}
# These add noise only to the keys that occur, so a new key costs δ.
DELTA_BY_THRESHOLDED_MECHANISM = {
    calibration.release_failed_searches_fixed: calibration.SEARCH_DELTA,
    exact.release_crashing_modules: next(case.exact for case in EXACT if case.bound == "delta"),
}


def to_container(neighbors, data):
    columns = list(neighbors.records.columns)
    if isinstance(neighbors, Local):
        return dict(zip(columns, data, strict=True))
    if neighbors.container == "list":
        return [dict(zip(columns, row, strict=True)) for row in data]
    if neighbors.container == "numpy":
        return np.array(data).reshape(-1, len(columns))
    example = [
        draw_value(domain, random.Random(0)) for domain in neighbors.records.columns.values()
    ]
    # The example row gives an empty frame its types.
    table = dict(zip(columns, map(list, zip(example, *data, strict=True)), strict=True))
    return (pd if neighbors.container == "pandas" else pl).DataFrame(table)[1:]


def draw_value(domain, source):
    if isinstance(domain, Categories):
        return source.choice(domain.values)
    if isinstance(domain, Strings):
        return source.choice("abc")
    if isinstance(domain, Integers):
        return source.choice([domain.low, domain.high, source.randint(domain.low, domain.high)])
    endpoints = [float(domain.low), float(domain.high)]
    return source.choice([*endpoints, source.uniform(*endpoints)] + [math.nan] * domain.nan)


def generate_random_pairs(neighbors, pair_count):
    source = random.Random(0)

    def draw_rows(size):
        domains = neighbors.records.columns.values()
        return [tuple(draw_value(domain, source) for domain in domains) for _ in range(size)]

    for _ in range(pair_count):
        if isinstance(neighbors, Local):
            yield draw_rows(2)
        elif isinstance(neighbors, ReplaceOne):
            data = draw_rows(neighbors.size)
            yield data, draw_rows(1) + data[1:]
        else:
            data = draw_rows(source.randrange(15))
            index = source.randint(0, len(data))
            yield data, data[:index] + draw_rows(neighbors.per_person) + data[index:]


class NoiseRecorder:
    """A replacement for every noise source that records the arguments of each call."""

    def __init__(self, offset=0.0):
        self.steps, self.offset = [], offset

    def laplace(self, value, scale):
        self.steps.append(("laplace", value, scale))
        return float(value) + self.offset

    def normal(self, value, sigma):
        self.steps.append(("normal", value, sigma))
        return float(value)

    def sample_key(self, weights, rng=None):
        self.steps.append(
            ("sample_key", np.log([*weights.values()]) - np.log(sum(weights.values())), 1)
        )
        return next(iter(weights))


def record_noise_steps(mechanism, data):
    recorder = NoiseRecorder()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(np.random, "laplace", recorder.laplace)
        patch.setattr(random, "gauss", recorder.normal)
        patch.setattr(steps, "add_system_laplace", recorder.laplace)
        patch.setattr(steps, "sample_key", recorder.sample_key)
        mechanism(*[data, recorder][: len(inspect.signature(mechanism).parameters)])
    return recorder.steps


def compute_spent_fraction(mechanism, case, pair):
    """Return the fraction of `case.claim` that the noise steps spend on `pair`."""
    first, second = (
        record_noise_steps(mechanism, to_container(case.neighbors, data)) for data in pair
    )
    assert [(kind, scale) for kind, _, scale in first] == [(kind, s) for kind, _, s in second]
    shifts = [np.abs(a - b).max() / s for (_, a, s), (_, b, _) in zip(first, second, strict=True)]
    claimed = case.claim.claimed
    if all(kind != "normal" for kind, _, _ in first):
        return sum(shifts) / claimed["epsilon"]
    assert all(kind == "normal" for kind, _, _ in first)
    mu = math.hypot(*shifts)
    if "rho" in claimed:
        return mu**2 / 2 / claimed["rho"]
    if "mu" in claimed:
        return mu / claimed["mu"]
    return mu and compute_gaussian_epsilon(mu, claimed["delta"]) / claimed["epsilon"]


def compute_max_spent_fraction(mechanism, case):
    pairs = [WORST_PAIRS[case.mechanism.__name__], *generate_random_pairs(case.neighbors, 150)]
    if mechanism in DELTA_BY_THRESHOLDED_MECHANISM:
        new_key_data = WORST_PAIRS[case.mechanism.__name__][1]
        pairs = [(new_key_data, new_key_data * 2)]
    return max(compute_spent_fraction(mechanism, case, pair) for pair in pairs)


@pytest.mark.parametrize("bug", BUGS)
def test_fixed_pipeline_satisfies_its_claim(bug):
    assert 0.9 < compute_max_spent_fraction(bug.fixed, bug) < 1 + 1e-9


@pytest.mark.parametrize("case", EXACT)
def test_exact_value_is_reached_and_never_exceeded(case):
    assert compute_max_spent_fraction(case.mechanism, case) == pytest.approx(1)


def test_insufficient_noise_is_detected():
    bug = next(bug for bug in BUGS if bug.mechanism is calibration.release_dose_moments)
    assert compute_max_spent_fraction(bug.mechanism, bug) == pytest.approx(2 / 1.5)


@pytest.mark.parametrize("mechanism", DELTA_BY_THRESHOLDED_MECHANISM, ids=itertools.count())
def test_new_key_is_released_with_probability_delta(mechanism):
    data = [{"query": "a", "results": 0, "module": "gpu", "severity": 5}]
    # Laplace noise of scale 1 is above this with probability δ.
    noise_quantile = -math.log(2 * DELTA_BY_THRESHOLDED_MECHANISM[mechanism])
    assert mechanism(data, NoiseRecorder(noise_quantile + 1e-6))
    assert not mechanism(data, NoiseRecorder(noise_quantile - 1e-6))


def test_slot_epsilon_is_the_maximum_over_all_votes():
    case = next(case for case in EXACT if case.mechanism is exact.select_meeting_slot)
    votes = [("noon", False), *((slot, True) for slot in exact.SLOTS)]
    fractions = (
        compute_spent_fraction(case.mechanism, case, ([a, *others], [b, *others]))
        for others in itertools.combinations_with_replacement(votes, exact.VOTER_COUNT - 1)
        for a, b in itertools.combinations(votes, 2)
    )
    assert max(fractions) == pytest.approx(1)
