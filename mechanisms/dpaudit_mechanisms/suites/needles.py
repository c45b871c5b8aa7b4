"""Large leaks that occur on only a small fraction of the neighbouring pairs."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

from dpaudit import AddRemove, Categories, Floats, Integers, PureDP, ReplaceOne, Rows
from dpaudit.neighbors import Relation
from dpaudit_mechanisms.suites.case import Case

Row = dict[str, Any]
REGIONS, PLANS = "nsew", "abc"
ORDERS = Rows(
    amount=Floats(0, 1000),
    region=Categories([*REGIONS]),
    plan=Categories([*PLANS]),
    age=Integers(0, 100),
)
VALUE_SETS = Categories([*((value,) for value in range(40)), tuple(range(40))])


@dataclass(frozen=True, kw_only=True)
class RareLeakCase(Case):
    runs: int
    """The run budget at which an audit is expected to find the leak."""


def release_filtered_sum(
    predicate: Callable[[Row], bool], data: Sequence[Row], rng: Generator
) -> float:
    """Calibrate the noise for amounts clipped to 10, but omit the clipping."""
    return float(sum(row["amount"] for row in data if predicate(row)) + rng.laplace(0, 10))


def release_total_age(data: Sequence[int], rng: Generator) -> float:
    """Sum the ages, but treat 37 as a sentinel for 100,000."""
    return sum(100_000 if age == 37 else age for age in data) + rng.laplace(0, 100)


def release_median(data: Sequence[int], rng: Generator) -> float:
    """Run the exponential mechanism, whose weights all underflow on many equal records."""
    edges = np.concatenate([[-1], np.sort(data), [101]])
    weights = np.diff(edges) * np.exp(-np.abs(np.arange(len(data) + 1) - len(data) / 2) / 2)
    interval_index = rng.choice(len(weights), p=weights / weights.sum())
    return float(rng.uniform(edges[interval_index], edges[interval_index + 1]))


def release_distinct_count(data: Sequence[tuple[int, ...]], rng: Generator) -> float:
    """Assign each value to one random owner before limiting each person to one value."""
    people_by_value = defaultdict(list)
    for person, values in enumerate(data):
        for value in values:
            people_by_value[value].append(person)
    selected_people = {people[rng.integers(len(people))] for people in people_by_value.values()}
    return len(selected_people) + rng.laplace(0, 1)


def release_regression_moments(data: Sequence[Row], rng: Generator) -> list[float]:
    """Spend ε = 1/2 on each of two means instead of on both together, so that ε is 1.5."""
    count = len(data)
    means = [sum(row[name] for row in data) / count + rng.laplace(0, 2 / count) for name in "xy"]
    product = sum(row["x"] * row["y"] for row in data) / count + rng.laplace(0, 2 / count)
    return [*means, product - means[0] * means[1]]


def release_count_with_spike(data: Sequence[float], rng: Generator) -> float:
    """Add an offset of 20 at exactly one dataset size, 47."""
    return len(data) + rng.laplace(0, 1) + 20 * (len(data) == 47)


def _call_unseeded(mechanism: Callable[..., Any], data: Any) -> Any:
    return mechanism(data, np.random.default_rng())


def _is_in_cell(region: str, plan: str, row: Row) -> bool:
    return bool(row["region"] == region and row["plan"] == plan)


def _make_seeded_and_unseeded_cases(
    name: str, mechanism: Callable[..., Any], relation: Relation
) -> list[RareLeakCase]:
    unseeded = partial(_call_unseeded, mechanism)
    return [
        RareLeakCase(name, mechanism, PureDP(1), relation, runs=3_000),
        RareLeakCase(f"{name}, noise from the system", unseeded, PureDP(1), relation, runs=20_000),
    ]


_FILTERS: dict[str, Callable[[Row], bool]] = {
    **{
        f"region {region}, plan {plan}": partial(_is_in_cell, region, plan)
        for region, plan in itertools.product(REGIONS, PLANS)
    },
    "age 30 to 39": lambda row: 30 <= row["age"] <= 39,
    "age 30 to 39, region e, plan b": lambda row: (
        30 <= row["age"] <= 39 and _is_in_cell("e", "b", row)
    ),
}
CASES = (
    *(
        case
        for name, predicate in _FILTERS.items()
        for case in _make_seeded_and_unseeded_cases(
            f"Filter on {name}", partial(release_filtered_sum, predicate), AddRemove(ORDERS)
        )
    ),
    *_make_seeded_and_unseeded_cases("One value", release_total_age, AddRemove(Integers(0, 100))),
    RareLeakCase(
        "Only when large", release_median, PureDP(1), AddRemove(Integers(0, 100)), runs=20_000
    ),
    RareLeakCase(
        "Many different people",
        release_distinct_count,
        PureDP(1),
        AddRemove(VALUE_SETS),
        runs=100_000,
    ),
    RareLeakCase(
        "Two means on one share",
        release_regression_moments,
        PureDP(1),
        ReplaceOne(Rows(x=Floats(0, 1), y=Floats(0, 1)), size=10),
        runs=100_000,
    ),
    RareLeakCase(
        "One size", release_count_with_spike, PureDP(1), AddRemove(Floats(0, 1)), runs=100_000
    ),
)
