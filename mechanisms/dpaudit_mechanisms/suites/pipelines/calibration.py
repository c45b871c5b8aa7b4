"""Pipelines with a miscalculated noise scale or threshold."""

import math
import random
from itertools import accumulate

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
    PureDP,
    ReplaceOne,
    Rows,
    Strings,
)
from dpaudit_mechanisms.suites.bugs.bug import Bug
from dpaudit_mechanisms.suites.pipelines.steps import (
    BOOLEANS,
    Table,
    add_normal_noise,
    clip_value,
    release_frequent_keys,
    sum_by_key,
)

SYMPTOMS = ("cough", "fever", "nausea", "rash")
SCHOOLS = ("ash", "birch", "cedar")
SEARCH_DELTA = 1e-5


def release_failed_searches(data: Table, rng: Generator) -> dict[str, int]:
    """Compute the threshold with a base-10 logarithm."""
    threshold = 1 + math.log10(1 / (2 * SEARCH_DELTA))
    return release_frequent_keys(
        (row["query"] for row in data if row["results"] == 0), threshold, rng
    )


def release_failed_searches_fixed(data: Table, rng: Generator) -> dict[str, int]:
    """Use the natural logarithm, so that a query with count 1 is released with probability δ."""
    threshold = 1 + math.log(1 / (2 * SEARCH_DELTA))
    return release_frequent_keys(
        (row["query"] for row in data if row["results"] == 0), threshold, rng
    )


def release_signups_to_date(data: Table, rng: Generator) -> list[float]:
    """Calibrate the noise of running totals as if they were disjoint counts."""
    return [rng.normal(total, 2) for total in accumulate(_count_weekly_signups(data).values())]


def release_signups_to_date_fixed(data: Table, rng: Generator) -> list[float]:
    """Add σ = 2 to weekly counts of sensitivity 1. Accumulating them is post-processing."""
    return list(accumulate(add_normal_noise(_count_weekly_signups(data), 2, rng).values()))


def _count_weekly_signups(data: Table) -> dict[int, float]:
    signups = (row for row in data if row["confirmed"] and row["source"] != "test")
    return sum_by_key(range(1, 7), ((row["week"], 1) for row in signups))


def release_dose_moments(data: Table, rng: Generator) -> dict[str, float]:
    """Give the sum of squares the noise scale of the sum."""
    return _release_moments(data, rng, max_square=2)


def release_dose_moments_fixed(data: Table, rng: Generator) -> dict[str, float]:
    """Spend ε = 1/2 on each of three statistics, of sensitivity 1, 2 and 4."""
    return _release_moments(data, rng, max_square=4)


def _release_moments(data: Table, rng: Generator, max_square: float) -> dict[str, float]:
    doses = [
        clip_value(row["dose"], 0, 2)
        for row in data
        if row["arm"] == "treated" and row["age"] >= 18
    ]
    return {
        "patients": rng.laplace(len(doses), 2),
        "sum": rng.laplace(sum(doses), 4),
        "squares": rng.laplace(sum(dose * dose for dose in doses), 2 * max_square),
    }


def release_symptom_counts(data: Table) -> dict[str, int]:
    """Scale Laplace noise by the L2 sensitivity."""
    return _release_symptoms(data, math.sqrt(len(SYMPTOMS)))


def release_symptom_counts_fixed(data: Table) -> dict[str, int]:
    """Use noise scale 4, since each of four counts changes by at most 1."""
    return _release_symptoms(data, len(SYMPTOMS))


def _release_symptoms(data: Table, scale: float) -> dict[str, int]:
    rows = [row for row in data if not row["withdrew"]]
    counts = {name: sum(row[name] for row in rows) for name in SYMPTOMS}
    return {name: max(round(np.random.laplace(n, scale)), 0) for name, n in counts.items()}


def release_engineering_payroll(data: Table, rng: Generator) -> float:
    """Use the width of the range as the sensitivity, although a filtered row contributes 0."""
    return rng.laplace(_sum_payroll(data), 150 - 50)


def release_engineering_payroll_fixed(data: Table, rng: Generator) -> float:
    """Use noise scale 150, since each row contributes between 0 and 150."""
    return rng.laplace(_sum_payroll(data), 150)


def _sum_payroll(data: Table) -> float:
    return sum(
        clip_value(row["pay"], 50, 150)
        for row in data
        if row["team"] == "engineering" and row["active"]
    )


def release_absences(data: Table) -> dict[str, float]:
    """Add more noise for the schools whose true count is below 10."""
    return {
        school: random.gauss(count, 4 if count < 10 else 2)
        for school, count in _count_absences(data).items()
    }


def release_absences_fixed(data: Table) -> dict[str, float]:
    """Use σ = 2 for every school. One row changes one count by 1."""
    return {school: random.gauss(count, 2) for school, count in _count_absences(data).items()}


def _count_absences(data: Table) -> dict[str, float]:
    return sum_by_key(SCHOOLS, ((row["school"], 1) for row in data if row["days_missed"] >= 15))


CASES = (
    Bug(
        "Threshold from the wrong logarithm",
        release_failed_searches,
        ApproxDP(1, SEARCH_DELTA),
        AddRemove(Rows(query=Strings(12), results=Integers(0, 100))),
        fixed=release_failed_searches_fixed,
    ),
    Bug(
        "Running totals taken as disjoint",
        release_signups_to_date,
        ZCDP(0.125),
        AddRemove(
            Rows(
                week=Integers(1, 6), source=Categories(["ad", "test", "friend"]), confirmed=BOOLEANS
            )
        ),
        fixed=release_signups_to_date_fixed,
    ),
    Bug(
        "Squares with the noise of the sum",
        release_dose_moments,
        PureDP(1.5),
        AddRemove(
            Rows(arm=Categories(["placebo", "treated"]), age=Integers(0, 95), dose=Floats(0, 10))
        ),
        fixed=release_dose_moments_fixed,
    ),
    Bug(
        "Laplace noise for the L2 sensitivity",
        release_symptom_counts,
        PureDP(1),
        AddRemove(Rows(withdrew=BOOLEANS, **dict.fromkeys(SYMPTOMS, BOOLEANS))),
        ignore=(),
        fixed=release_symptom_counts_fixed,
    ),
    Bug(
        "Range that leaves out the filter's zero",
        release_engineering_payroll,
        PureDP(1),
        ReplaceOne(
            Rows(
                team=Categories(["sales", "legal", "engineering", "support"]),
                active=BOOLEANS,
                pay=Floats(20, 400),
            ),
            size=12,
        ),
        fixed=release_engineering_payroll_fixed,
    ),
    Bug(
        "Noise chosen by the true count",
        release_absences,
        GaussianDP(0.5),
        AddRemove(
            Rows(school=Categories(SCHOOLS), grade=Integers(1, 12), days_missed=Integers(0, 60))
        ),
        fixed=release_absences_fixed,
    ),
)
