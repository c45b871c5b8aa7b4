"""A hand-picked pair and event refute each bug, and do not refute its fixed version."""

import math

import numpy as np
import pandas as pd
import polars as pl
import pytest
from dpaudit_mechanisms.suites import bugs

from dpaudit import ZCDP, GaussianDP
from dpaudit.bounds.region import compute_joint_region

SEED = 2


def make_spend_frame(*regions):
    return pd.DataFrame({"region": regions, "spend": 0.0})


# Each value is (dataset, neighbor, an event that is more probable on the dataset, run count).
WITNESSES = {
    "release_signed_sum": ([1.0] + [0.0] * 9, [-1.0] + [0.0] * 9, lambda y: y > 1, 2000),
    "release_capped_income": ([-1e6], [], lambda y: y < -1e5, 200),
    "release_total_clicks": ([3] * 4, [], lambda y: y > 12, 500),
    "release_gradient_sum": ([{"a": 5, "b": 5, "c": 5}], [], lambda y: y.sum() > 1.5, 2000),
    "release_mean_weight": (
        np.r_[150.0, np.full(29, 40)],
        np.full(30, 40.0),
        lambda y: y > 44,
        500,
    ),
    "release_age_bands": (
        pl.DataFrame({"age": [18]}),
        pl.DataFrame(schema={"age": pl.Int64}),
        lambda y: min(y["0 to 18"], y["18 to 65"]) > 1,
        800,
    ),
    "release_first_rows_sum": (
        [1.0] + [0.0] * 19 + [-1.0],
        [0.0] * 19 + [-1.0],
        lambda y: y > 1,
        2000,
    ),
    "release_summary": ([1.0], [], lambda y: min(y) > 1, 3000),
    "release_votes": (["yes"], [], lambda y: y[0] - y[1] > 0.5, 500),
    "release_positive_count": ([], [0.0], lambda y: y < 0.4, 20_000),
    "release_bounded_count": ([0.0], [], lambda y: y >= 7, 40_000),
    "release_seeded_sum": ([1.0], [], lambda y: y > 1, 500),
    "release_gaussian_count": ([0.0], [], lambda y: y > 0.5, 20_000),
    "report_browser": ("edge", "safari", lambda y: y == "edge", 1000),
    "release_traced_sum": ([1.0], [], lambda y: y.get("trace") == 1, 50_000),
    "release_suppressed_count": ([0.0] * 25, [0.0] * 24, lambda y: y is not None, 500),
    "release_clipped_sum": (np.r_[math.nan, np.zeros(7)], np.zeros(8), math.isnan, 200),
    "release_spend_by_region": (
        make_spend_frame("east", "west"),
        make_spend_frame("west"),
        lambda y: "east" in y,
        60,
    ),
    "release_total_age": ([121], [], lambda y: y == "error", 200),
    "release_ranked_regions": (["north"], [], lambda y: list(y)[-1] == "north", 500),
}


def is_refuted(mechanism, bug):
    first, second, event, run_count = WITNESSES[bug.mechanism.__name__]
    rng = np.random.default_rng(SEED)

    def call_mechanism(data):
        try:
            return mechanism(data, rng)
        except ValueError:
            return "error"

    hits, other_hits = (
        sum(event(call_mechanism(data)) for _ in range(run_count)) for data in (first, second)
    )
    region = compute_joint_region(hits, run_count, other_hits, run_count, 0.001, 0.6)
    if isinstance(bug.claim, ZCDP):
        # One event is too coarse for ρ. The noise is Gaussian, so ρ is μ²/2.
        return region.compute_bound(GaussianDP(1), "mu", 1) ** 2 / 2 > bug.claim.claimed["rho"]
    bounds = region.compute_bounds(bug.claim, 1)
    return any(bounds[name] > claimed for name, claimed in bug.claim.claimed.items())


@pytest.mark.parametrize("bug", bugs.CASES, ids=lambda bug: bug.name)
def test_bug_is_refuted_and_its_fix_is_not(bug):
    assert is_refuted(bug.mechanism, bug)
    assert not is_refuted(bug.fixed, bug)
