"""Correct pipelines. Each claim is the exact answer, which the mechanism's docstring derives."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.random import Generator

from dpaudit import (
    ZCDP,
    AddRemove,
    ApproxDP,
    Categories,
    Floats,
    GaussianDP,
    Integers,
    Local,
    PureDP,
    ReplaceOne,
    Rows,
)
from dpaudit.claims import Claim
from dpaudit.neighbors import Relation
from dpaudit_mechanisms.arrays import Array
from dpaudit_mechanisms.distributions import compute_gaussian_epsilon
from dpaudit_mechanisms.suites.case import Case
from dpaudit_mechanisms.suites.pipelines import steps
from dpaudit_mechanisms.suites.pipelines.steps import (
    BOOLEANS,
    Row,
    Table,
    add_laplace_noise,
    add_normal_noise,
    clip_value,
    make_response_weights,
    release_frequent_keys,
    sum_by_key,
)

Bound = Literal["epsilon", "delta", "mu", "rho"]

CHANNELS = ("web", "app", "store")
WARDS = ("cardiac", "general", "maternity")
MODES = ("bike", "bus", "car")
PAGES = ("home", "search", "cart")
SLOTS = ("morning", "noon", "evening")
VOTER_COUNT = 6


@dataclass(frozen=True, kw_only=True)
class ExactCase(Case):
    """A case whose lower bound on the parameter `bound` is compared with `exact`."""

    bound: Bound
    exact: float


def release_french_app_sales(data: Table) -> float:
    """A row that passes the filter adds at most the noise scale, 250."""
    rows = (
        row
        for row in data
        if row["country"] == "fr" and row["channel"] == "app" and not row["refunded"]
    )
    return steps.add_system_laplace(sum(min(row["amount"], 250) for row in rows), 250)


def release_commute_table(data: Table, rng: Generator) -> list[list[float]]:
    """A replaced row changes two cells by 1, at noise scale 2."""
    cells = [[0, 0] for _ in MODES]
    for row in data:
        cells[MODES.index(row["mode"])][row["km"] > 10] += 1
    return [[rng.laplace(count, 2) for count in line] for line in cells]


def release_ward_stays(data: Table, rng: Generator) -> list[dict[str, Any]]:
    """A stay of 14 days spends ε = 0.4 on its ward's count and 0.8 on its sum."""
    report = []
    for ward in WARDS:
        stays = [min(row["days"], 14) for row in data if row["ward"] == ward and row["discharged"]]
        patients, days = rng.laplace(len(stays), 2.5), rng.laplace(sum(stays), 17.5)
        report.append({"ward": ward, "patients": patients, "mean": days / max(patients, 1)})
    return report


def release_order_rollup(data: Table, rng: Generator) -> dict[str, float]:
    """A gift order is in its channel's count, the gift count and the total, each at ε = 1/2."""
    orders = [row for row in data if row["items"] > 0]
    counts = sum_by_key(CHANNELS, ((row["channel"], 1) for row in orders))
    margins = {"gifts": sum(row["gift"] for row in orders), "all": len(orders)}
    return add_laplace_noise(counts | margins, 2, rng)


def release_zone_usage(data: Array, rng: Generator) -> Array:
    """A row changes one zone's sum by at most 40, and σ is 50."""
    litres = np.minimum(data[:, 1], 40) * (data[:, 2] >= 2)
    sums = np.bincount(data[:, 0].astype(int), weights=litres, minlength=4)
    return np.array([rng.normal(total, 50) for total in sums.tolist()])


def release_census_marginals(data: Table, rng: Generator) -> dict[str, list[float]]:
    """An adult changes one cell in each of three marginals, so ρ is 3/2σ²."""
    ages, owners, sizes = [0, 0, 0], [0, 0], [0, 0]
    for row in data:
        if row["age"] >= 18:
            ages[min(row["age"] // 30, 2)] += 1
            owners[row["owner"]] += 1
            sizes[row["household"] > 2] += 1
    marginals = {"age": ages, "owner": owners, "household": sizes}
    return {name: [rng.normal(n, 2) for n in counts] for name, counts in marginals.items()}


def release_checkout_funnel(data: Table, rng: Generator) -> dict[str, float]:
    """A buyer is in all four counts, so μ is 2/σ."""
    depths = [row["depth"] for row in data if not row["bot"]]
    names = ("visited", "browsed", "added", "bought")
    reached = {name: sum(depth >= level for depth in depths) for level, name in enumerate(names)}
    return add_normal_noise(reached, 2, rng)


def release_crashing_modules(data: Table, rng: Generator) -> dict[str, int]:
    """An existing key costs ε = 1, and a new key is released with probability e⁻³/2."""
    return release_frequent_keys((row["module"] for row in data if row["severity"] >= 4), 4, rng)


def select_meeting_slot(data: Table, rng: Generator) -> str:
    """Run the exponential mechanism. The worst case changes one vote of a unanimous dataset."""
    votes = sum_by_key(SLOTS, ((row["slot"], 1) for row in data if row["attending"]))
    return steps.sample_key({slot: math.exp(count / 2) for slot, count in votes.items()}, rng)


def release_device_report(data: Row, rng: Generator) -> dict[str, Any]:
    """Release two randomized responses, at odds of 3 and 2."""
    return {
        "channel": steps.sample_key(make_response_weights(data["channel"], CHANNELS, 3), rng),
        "low_battery": steps.sample_key(
            make_response_weights(data["battery"] < 20, (False, True), 2), rng
        ),
    }


def release_page_views(data: Table) -> dict[str, int]:
    """Three views change one count by the noise scale, 3. Rounding preserves the tail ratio."""
    views = sum_by_key(PAGES, ((row["page"], 1) for row in data if row["seconds"] >= 5))
    return {page: max(round(np.random.laplace(n, 3)), 0) for page, n in views.items()}


def release_regression_sums(data: Table) -> dict[str, float]:
    """A training row with |x| = |y| = 1 changes four sums by 1, so μ is 2/σ."""
    x_sum = y_sum = xx = xy = 0.0
    for row in data:
        if row["split"] == "train":
            x, y = clip_value(row["x"], -1, 1), clip_value(row["y"], -1, 1)
            x_sum, y_sum, xx, xy = x_sum + x, y_sum + y, xx + x * x, xy + x * y
    sums = {"x": x_sum, "y": y_sum, "xx": xx, "xy": xy}
    return {name: random.gauss(total, 2) for name, total in sums.items()}


def release_net_flow(data: Table, rng: Generator) -> float:
    """Replacing the largest withdrawal by the largest deposit changes the sum by 800."""
    limits = {"deposit": (1, 500), "withdrawal": (-1, 300), "inquiry": (0, 0)}
    terms = ((limits[row["kind"]], row["amount"]) for row in data if row["cleared"])
    return rng.laplace(sum(sign * min(amount, limit) for (sign, limit), amount in terms), 1600)


def release_fever_alerts(data: Table, rng: Generator) -> list[str]:
    """Below the threshold, one more fever makes its ward's alert e times as likely."""
    fevers = sum_by_key(WARDS, ((row["ward"], 1) for row in data if row["celsius"] >= 38.5))
    return [ward for ward, count in add_laplace_noise(fevers, 1, rng).items() if count > 8]


def release_audience_sizes(data: Table, rng: Generator) -> dict[str, float]:
    """Only a subscriber aged 30 to 34 with a middle income is in all three counts, each at 0.4."""
    sizes = {
        "young": sum(18 <= row["age"] < 35 for row in data),
        "settled": sum(30 <= row["age"] < 55 and row["income"] >= 40 for row in data),
        "thrifty": sum(row["subscriber"] and row["income"] < 70 for row in data),
    }
    return add_laplace_noise(sizes, 2.5, rng)


def _compute_slot_epsilon() -> float:
    before = 1 / (2 + math.exp(VOTER_COUNT / 2))
    after = math.exp(0.5) / (1 + math.exp(0.5) + math.exp((VOTER_COUNT - 1) / 2))
    return math.log(after / before)


def _make_case(
    name: str, mechanism: Callable[..., Any], claim: Claim, bound: Bound, neighbors: Relation
) -> ExactCase:
    return ExactCase(name, mechanism, claim, neighbors, bound=bound, exact=claim.claimed[bound])


CASES = (
    _make_case(
        "Sum behind three filters",
        release_french_app_sales,
        PureDP(1),
        "epsilon",
        AddRemove(
            Rows(
                country=Categories(["de", "es", "fr", "it", "uk"]),
                channel=Categories(CHANNELS),
                refunded=BOOLEANS,
                amount=Floats(0, 1000),
            )
        ),
    ),
    _make_case(
        "Two-way table",
        release_commute_table,
        PureDP(1),
        "epsilon",
        ReplaceOne(Rows(mode=Categories(MODES), km=Floats(0, 80)), size=10),
    ),
    _make_case(
        "Count and mean by group",
        release_ward_stays,
        PureDP(1.2),
        "epsilon",
        AddRemove(Rows(ward=Categories(WARDS), days=Integers(0, 60), discharged=BOOLEANS)),
    ),
    _make_case(
        "Counts with margins",
        release_order_rollup,
        PureDP(1.5),
        "epsilon",
        AddRemove(Rows(channel=Categories(CHANNELS), gift=BOOLEANS, items=Integers(0, 12))),
    ),
    _make_case(
        "Gaussian sums by group",
        release_zone_usage,
        GaussianDP(0.8),
        "mu",
        AddRemove(
            Rows(zone=Integers(0, 3), litres=Floats(0, 100), residents=Integers(0, 8)),
            container="numpy",
        ),
    ),
    _make_case(
        "Three marginals",
        release_census_marginals,
        ZCDP(0.375),
        "rho",
        AddRemove(Rows(age=Integers(0, 99), owner=BOOLEANS, household=Integers(1, 8))),
    ),
    _make_case(
        "Funnel",
        release_checkout_funnel,
        ApproxDP(compute_gaussian_epsilon(1, 0.01), 0.01),
        "epsilon",
        AddRemove(Rows(depth=Integers(0, 3), bot=BOOLEANS, channel=Categories(CHANNELS))),
    ),
    _make_case(
        "Keys above a threshold",
        release_crashing_modules,
        ApproxDP(1, math.exp(-3) / 2),
        "delta",
        AddRemove(
            Rows(module=Categories(["audio", "disk", "gpu", "net", "usb"]), severity=Integers(1, 5))
        ),
    ),
    _make_case(
        "Choice by votes",
        select_meeting_slot,
        PureDP(_compute_slot_epsilon()),
        "epsilon",
        ReplaceOne(Rows(slot=Categories(SLOTS), attending=BOOLEANS), size=VOTER_COUNT),
    ),
    _make_case(
        "Local report of two fields",
        release_device_report,
        PureDP(math.log(6)),
        "epsilon",
        Local(Rows(channel=Categories(CHANNELS), battery=Integers(0, 100))),
    ),
    _make_case(
        "Three rows a person",
        release_page_views,
        PureDP(1),
        "epsilon",
        AddRemove(Rows(page=Categories(PAGES), seconds=Floats(0, 600)), per_person=3),
    ),
    _make_case(
        "Sums for a regression",
        release_regression_sums,
        GaussianDP(1),
        "mu",
        AddRemove(Rows(x=Floats(-3, 3), y=Floats(-3, 3), split=Categories(["test", "train"]))),
    ),
    _make_case(
        "Signed sum with two limits",
        release_net_flow,
        PureDP(0.5),
        "epsilon",
        ReplaceOne(
            Rows(
                kind=Categories(["inquiry", "deposit", "withdrawal"]),
                amount=Floats(0, 2000),
                cleared=BOOLEANS,
            ),
            size=8,
        ),
    ),
    _make_case(
        "Alerts by group",
        release_fever_alerts,
        PureDP(1),
        "epsilon",
        AddRemove(Rows(ward=Categories(WARDS), celsius=Floats(35, 42))),
    ),
    _make_case(
        "Overlapping audiences",
        release_audience_sizes,
        PureDP(1.2),
        "epsilon",
        AddRemove(Rows(age=Integers(13, 90), income=Floats(0, 250), subscriber=BOOLEANS)),
    ),
)
