"""Pipelines whose last step reads the data again, after the noise."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.random import Generator

from dpaudit import ZCDP, AddRemove, ApproxDP, Categories, Floats, Integers, Local, PureDP, Rows
from dpaudit_mechanisms.suites.bugs.bug import Bug
from dpaudit_mechanisms.suites.pipelines import steps
from dpaudit_mechanisms.suites.pipelines.steps import (
    BOOLEANS,
    Row,
    Table,
    add_laplace_noise,
    add_normal_noise,
    make_response_weights,
    sum_by_key,
)

NAMED_SYSTEMS = ("android", "ios", "windows")
QUEUES = ("billing", "login", "shipping")
PRODUCTS = ("desk", "lamp", "rug", "shelf", "sofa")
HABITS = ("never", "weekly", "daily")


def release_crashes(data: Table, rng: Generator) -> dict[str, float]:
    """Compute "other" from the true total, so that the outputs sum to that total."""
    systems = [row["system"] for row in data if row["fatal"]]
    named = add_normal_noise({name: systems.count(name) for name in NAMED_SYSTEMS}, 2, rng)
    return named | {"other": len(systems) - sum(named.values())}


def release_crashes_fixed(data: Table, rng: Generator) -> dict[str, float]:
    """Release four disjoint counts, each with σ = 2."""
    systems = (row["system"] for row in data if row["fatal"])
    terms = ((name if name in NAMED_SYSTEMS else "other", 1) for name in systems)
    return add_normal_noise(sum_by_key((*NAMED_SYSTEMS, "other"), terms), 2, rng)


def release_mean_waits(data: Table, rng: Generator) -> dict[str, float]:
    """Divide by the true count, which the variance of the output reveals."""
    counts, waits = _aggregate_waits(data)
    return _compute_means(add_laplace_noise(waits, 120, rng), counts)


def release_mean_waits_fixed(data: Table, rng: Generator) -> dict[str, float]:
    """Spend ε = 1/2 on the counts and 1/2 on the sums. Dividing is post-processing."""
    counts, waits = _aggregate_waits(data)
    return _compute_means(add_laplace_noise(waits, 120, rng), add_laplace_noise(counts, 2, rng))


def _aggregate_waits(data: Table) -> tuple[dict[str, float], dict[str, float]]:
    waits = [(row["queue"], min(row["wait"], 60)) for row in data if row["answered"]]
    return sum_by_key(QUEUES, ((queue, 1) for queue, _ in waits)), sum_by_key(QUEUES, waits)


def _compute_means(sums: Mapping[str, float], counts: Mapping[str, float]) -> dict[str, float]:
    return {key: total / max(counts[key], 1) for key, total in sums.items()}


def release_top_product(data: Table, rng: Generator) -> dict[str, Any]:
    """Add noise to the top product's count, but select that product by the true counts."""
    counts = _count_returns(data)
    return _select_top_product(counts, add_laplace_noise(counts, 3, rng))


def release_top_product_fixed(data: Table, rng: Generator) -> dict[str, Any]:
    """Select by the noisy totals. One row changes one total by at most the noise scale."""
    noisy = add_laplace_noise(_count_returns(data), 3, rng)
    return _select_top_product(noisy, noisy)


def _count_returns(data: Table) -> dict[str, float]:
    return sum_by_key(
        PRODUCTS, ((row["product"], min(row["units"], 3)) for row in data if row["returned"])
    )


def _select_top_product(scores: Mapping[str, float], noisy: Mapping[str, float]) -> dict[str, Any]:
    product = max(scores, key=scores.__getitem__)
    return {"product": product, "units": round(noisy[product])}


def release_loan_histogram(data: Any, rng: Generator) -> dict[str, list[float]]:
    """Let NumPy compute the bin edges from the data."""
    return _release_loans(data, rng, None)


def release_loan_histogram_fixed(data: Any, rng: Generator) -> dict[str, list[float]]:
    """Use public bin edges, so that one row changes one count by 1."""
    return _release_loans(data, rng, (1, 80))


def _release_loans(
    frame: Any, rng: Generator, bin_range: tuple[int, int] | None
) -> dict[str, list[float]]:
    approved = frame["thousands"].to_numpy()[frame["approved"].to_numpy()]
    counts, edges = np.histogram(approved, bins=4, range=bin_range)
    return {"edges": edges.tolist(), "loans": [rng.laplace(n, 1) for n in counts.tolist()]}


def release_smoking_survey(data: Row) -> dict[str, Any]:
    """Skip the follow-up question depending on the true answer."""
    smokes, habit = _randomize_answers(data)
    return {"smokes": smokes, "habit": habit if data["smokes"] else "never"}


def release_smoking_survey_fixed(data: Row) -> dict[str, Any]:
    """Skip by the noisy answer, which is post-processing. Two answers at odds of 2 spend ln 4."""
    smokes, habit = _randomize_answers(data)
    return {"smokes": smokes, "habit": habit if smokes else "never"}


def _randomize_answers(row: Row) -> tuple[bool, str]:
    return (
        steps.sample_key(make_response_weights(row["smokes"], (False, True), 2)),
        steps.sample_key(make_response_weights(row["habit"], HABITS, 2)),
    )


CASES = (
    Bug(
        "Remainder from the true total",
        release_crashes,
        ZCDP(0.125),
        AddRemove(
            Rows(
                system=Categories([*NAMED_SYSTEMS, "linux", "macos"]),
                build=Integers(100, 140),
                fatal=BOOLEANS,
            )
        ),
        fixed=release_crashes_fixed,
    ),
    Bug(
        "Means over the true counts",
        release_mean_waits,
        ApproxDP(1, 1e-6),
        AddRemove(Rows(queue=Categories(QUEUES), wait=Floats(0, 240), answered=BOOLEANS)),
        fixed=release_mean_waits_fixed,
    ),
    Bug(
        "Winner by the true counts",
        release_top_product,
        PureDP(1),
        AddRemove(Rows(product=Categories(PRODUCTS), units=Integers(1, 10), returned=BOOLEANS)),
        ignore=(),
        fixed=release_top_product_fixed,
    ),
    Bug(
        "Bins from the data",
        release_loan_histogram,
        PureDP(1),
        AddRemove(Rows(thousands=Floats(1, 80), approved=BOOLEANS), container="pandas"),
        fixed=release_loan_histogram_fixed,
    ),
    Bug(
        "Question skipped by the true answer",
        release_smoking_survey,
        PureDP(1.4),
        Local(Rows(smokes=BOOLEANS, habit=Categories(HABITS), age=Integers(18, 90))),
        ignore=(),
        fixed=release_smoking_survey_fixed,
    ),
)
