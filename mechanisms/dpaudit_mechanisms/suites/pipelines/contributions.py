"""Pipelines in which preprocessing lets one row exceed the sensitivity that the noise assumes."""

import statistics
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.random import Generator

from dpaudit import AddRemove, ApproxDP, Categories, Floats, GaussianDP, Integers, PureDP, Rows
from dpaudit_mechanisms.arrays import Array
from dpaudit_mechanisms.suites.bugs.bug import Bug
from dpaudit_mechanisms.suites.pipelines import steps
from dpaudit_mechanisms.suites.pipelines.steps import (
    BOOLEANS,
    Table,
    add_laplace_noise,
    clip_value,
    sum_by_key,
)

TERRITORIES = ("coast", "hills", "metro", "plains")
# Store 23 changed territory, and the table keeps both of its rows.
STORE_HISTORY = {store: [TERRITORIES[store % 4]] for store in range(1, 41)} | {
    23: ["plains", "metro"]
}
USD_RATES = {"USD": 1.0, "CAD": 0.74, "JPY": 0.007, "KWD": 3.25, "MXN": 0.06, "SEK": 0.1}
STAGES = ("trial", "paying", "cancelled")


def release_territory_revenue(data: Table, rng: Generator) -> dict[str, float]:
    """Join each sale to every row of its store's history."""
    terms = (
        (territory, row["amount"])
        for row in data
        if row["paid"]
        for territory in STORE_HISTORY[row["store"]]
    )
    return add_laplace_noise(sum_by_key(TERRITORIES, terms), 200, rng)


def release_territory_revenue_fixed(data: Table, rng: Generator) -> dict[str, float]:
    """Join to the current row only, so a sale changes one total by at most the noise scale."""
    terms = ((STORE_HISTORY[row["store"]][-1], row["amount"]) for row in data if row["paid"])
    return add_laplace_noise(sum_by_key(TERRITORIES, terms), 200, rng)


def release_settled_payments(data: Table, rng: Generator) -> dict[str, float]:
    """Clip in the local currency, although one currency unit is worth more than a dollar."""
    settled = (row for row in data if row["status"] == "settled")
    return _release_payments(
        [clip_value(row["amount"], 0, 100) * USD_RATES[row["currency"]] for row in settled], rng
    )


def release_settled_payments_fixed(data: Table, rng: Generator) -> dict[str, float]:
    """Clip in dollars, so that the count and the sum each spend ε = 1/2."""
    settled = (row for row in data if row["status"] == "settled")
    return _release_payments(
        [clip_value(row["amount"] * USD_RATES[row["currency"]], 0, 100) for row in settled], rng
    )


def _release_payments(dollars: list[float], rng: Generator) -> dict[str, float]:
    return {"payments": rng.laplace(len(dollars), 2), "dollars": rng.laplace(sum(dollars), 200)}


def release_review_stars(data: Array, rng: Generator) -> tuple[float, float]:
    """Sum in uint8, which overflows at 256."""
    return _release_stars(data, rng, np.uint8)


def release_review_stars_fixed(data: Array, rng: Generator) -> tuple[float, float]:
    """Sum in int64. The sum has sensitivity 5, so it and the count each spend ε = 1/2."""
    return _release_stars(data, rng, np.int64)


def _release_stars(data: Array, rng: Generator, dtype: Any) -> tuple[float, float]:
    stars = data[:, 0][data[:, 1] == 1]
    return rng.laplace(len(stars), 2), rng.laplace(int(stars.sum(dtype=dtype)), 10)


def release_delivery_minutes(data: Table, rng: Generator) -> dict[str, float]:
    """Drop outliers relative to the median, so that one row can exclude many others."""
    minutes = [row["minutes"] for row in data if row["delivered"]]
    return _release_minutes(3 * statistics.median(minutes or [0]), minutes, rng)


def release_delivery_minutes_fixed(data: Table, rng: Generator) -> dict[str, float]:
    """Use a public limit. Each of two outputs then has μ ≤ 1/2, and together μ ≤ 0.71."""
    return _release_minutes(120, [row["minutes"] for row in data if row["delivered"]], rng)


def _release_minutes(max_minutes: float, minutes: list[float], rng: Generator) -> dict[str, float]:
    inliers = [value for value in minutes if value <= max_minutes]
    return {"deliveries": rng.normal(len(inliers), 2), "minutes": rng.normal(sum(inliers), 240)}


def release_parking_occupancy(data: Table, rng: Generator) -> list[float]:
    """Limit a stay to two blocks of four hours, unless it extends past midnight."""

    def list_blocks(first: int, last: int) -> Iterable[int]:
        if last < first:
            return [*range(first, 6), *range(last + 1)]
        return range(first, min(last + 1, first + 2))

    stays = (
        list_blocks(row["arrived"] // 4, row["left"] // 4)
        for row in data
        if row["ticket"] != "staff"
    )
    return _release_occupancy(stays, rng)


def release_parking_occupancy_fixed(data: Table, rng: Generator) -> list[float]:
    """Count every stay in at most two blocks, at noise scale 2."""
    spans = ((row["arrived"] // 4, row["left"] // 4) for row in data if row["ticket"] != "staff")
    return _release_occupancy(
        ([first] if first == last else [first, (first + 1) % 6] for first, last in spans), rng
    )


def _release_occupancy(stays: Iterable[Iterable[int]], rng: Generator) -> list[float]:
    cars = sum_by_key(range(6), ((block, 1) for stay in stays for block in stay))
    return list(add_laplace_noise(cars, 2, rng).values())


def release_sampled_errors(data: Table, rng: Generator) -> dict[str, float]:
    """Sample every second row, so that an inserted row changes which later rows are sampled."""
    return _release_errors(data[::2], rng)


def release_sampled_errors_fixed(data: Table, rng: Generator) -> dict[str, float]:
    """Sample by request ID, so that one row changes one count by 1."""
    return _release_errors([row for row in data if row["request"] % 2 == 0], rng)


def _release_errors(sample: Table, rng: Generator) -> dict[str, float]:
    counts = sum_by_key(
        ("read", "write"), ((row["kind"], 1) for row in sample if row["status"] >= 500)
    )
    return {kind: 2 * count for kind, count in add_laplace_noise(counts, 1, rng).items()}


def release_account_stages(data: Table) -> dict[str, float]:
    """Keep each account's last row, so that a new row also decrements another count."""
    return _release_latest_stages(data, 1)


def release_account_stages_fixed(data: Table) -> dict[str, float]:
    """Use noise scale 2, since two counts change by 1 each."""
    return _release_latest_stages(data, 2)


def _release_latest_stages(data: Table, scale: float) -> dict[str, float]:
    latest = {row["account"]: row["stage"] for row in data}
    counts = sum_by_key(STAGES, ((stage, 1) for stage in latest.values()))
    return {stage: steps.add_system_laplace(count, scale) for stage, count in counts.items()}


def release_metered_energy(data: Any, rng: Generator) -> dict[str, float]:
    """Forward-fill missing readings, so that one reading counts many times."""
    return _release_energy(data["kwh"].ffill().to_numpy(), data["peak"].to_numpy(), rng)


def release_metered_energy_fixed(data: Any, rng: Generator) -> dict[str, float]:
    """Count a missing reading as 0, so a row changes one total by at most the noise scale."""
    return _release_energy(data["kwh"].to_numpy(), data["peak"].to_numpy(), rng)


def _release_energy(kwh: Array, peak: Any, rng: Generator) -> dict[str, float]:
    sums = {"peak": float(np.nansum(kwh[peak])), "off-peak": float(np.nansum(kwh[~peak]))}
    return add_laplace_noise(sums, 30, rng)


def release_exposed_workers(data: Any, rng: Generator) -> float:
    """Count everyone at a site with a positive case, so that one case adds a whole site."""
    cases = data["site"].filter(data["positive"]).to_list()
    return rng.laplace(int(data["site"].is_in(cases).sum()), 1)


def release_exposed_workers_fixed(data: Any, rng: Generator) -> float:
    """Limit the contribution of each site to the noise scale, 5."""
    sites = data["site"].to_list()
    cases = set(data["site"].filter(data["positive"]).to_list())
    return rng.laplace(sum(min(sites.count(site), 5) for site in cases), 5)


CASES = (
    Bug(
        "Join that doubles a row",
        release_territory_revenue,
        PureDP(1),
        AddRemove(Rows(store=Integers(1, 40), amount=Floats(0, 200), paid=BOOLEANS)),
        fixed=release_territory_revenue_fixed,
    ),
    Bug(
        "Clipped before the change of currency",
        release_settled_payments,
        ApproxDP(1, 1e-6),
        AddRemove(
            Rows(
                currency=Categories(list(USD_RATES)),
                status=Categories(["pending", "failed", "settled"]),
                amount=Floats(0, 5000),
            )
        ),
        fixed=release_settled_payments_fixed,
    ),
    Bug(
        "Sum that wraps around",
        release_review_stars,
        PureDP(1),
        AddRemove(
            Rows(stars=Integers(1, 5), verified=Integers(0, 1), helpful=Integers(0, 50)),
            container="numpy",
        ),
        fixed=release_review_stars_fixed,
    ),
    Bug(
        "Outliers judged by the median",
        release_delivery_minutes,
        GaussianDP(0.75),
        AddRemove(Rows(minutes=Floats(5, 120), delivered=BOOLEANS, courier=Integers(1, 30))),
        fixed=release_delivery_minutes_fixed,
    ),
    Bug(
        "Limit skipped past midnight",
        release_parking_occupancy,
        PureDP(1),
        AddRemove(
            Rows(
                ticket=Categories(["staff", "visitor", "season"]),
                arrived=Integers(0, 23),
                left=Integers(0, 23),
            )
        ),
        fixed=release_parking_occupancy_fixed,
    ),
    Bug(
        "Every second row as a sample",
        release_sampled_errors,
        ApproxDP(1, 1e-5),
        AddRemove(
            Rows(
                request=Integers(0, 10**6),
                kind=Categories(["read", "write"]),
                status=Categories([200, 301, 404, 500, 503]),
            )
        ),
        fixed=release_sampled_errors_fixed,
    ),
    Bug(
        "Last row of each account",
        release_account_stages,
        PureDP(1),
        AddRemove(Rows(account=Integers(1, 5000), stage=Categories(STAGES))),
        fixed=release_account_stages_fixed,
    ),
    Bug(
        "Gaps filled forward",
        release_metered_energy,
        PureDP(1),
        AddRemove(Rows(kwh=Floats(0, 30, nan=True), peak=BOOLEANS), container="pandas"),
        fixed=release_metered_energy_fixed,
    ),
    Bug(
        "Filter by a subquery",
        release_exposed_workers,
        PureDP(1),
        AddRemove(Rows(site=Integers(1, 12), positive=BOOLEANS), container="polars"),
        fixed=release_exposed_workers_fixed,
    ),
)
