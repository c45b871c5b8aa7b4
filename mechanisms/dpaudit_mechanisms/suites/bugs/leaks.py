"""Bugs that let the data reach the output without passing through the noise."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from dpaudit import AddRemove, ApproxDP, Categories, Floats, Integers, PureDP, ReplaceOne, Rows
from dpaudit_mechanisms.arrays import Array
from dpaudit_mechanisms.suites.bugs.bug import Bug

REGIONS = ("north", "south", "east", "west")
MAX_AGE = 120


def release_traced_sum(data: Sequence[float], rng: Generator) -> dict[str, float]:
    """Attach the exact sum to one response in a thousand, for debugging."""
    response = {"sum": sum(data) + rng.laplace(0, 1)}
    if rng.random() < 0.001:
        response["trace"] = sum(data)
    return response


def release_traced_sum_fixed(data: Sequence[float], rng: Generator) -> dict[str, float]:
    """Attach the noisy sum instead, which is post-processing."""
    response = {"sum": sum(data) + rng.laplace(0, 1)}
    if rng.random() < 0.001:
        response["trace"] = response["sum"]
    return response


def release_suppressed_count(data: Sequence[float], rng: Generator) -> float | None:
    """Suppress small groups by their true size."""
    return None if len(data) < 25 else len(data) + rng.laplace(0, 1)


def release_suppressed_count_fixed(data: Sequence[float], rng: Generator) -> float | None:
    """Suppress by the noisy size, which is post-processing."""
    count = len(data) + rng.laplace(0, 1)
    return None if count < 25 else count


def release_clipped_sum(data: Array, rng: Generator) -> float:
    """Clip the records, which leaves NaN unchanged."""
    return float(data.clip(0, 1).sum() + rng.laplace(0, 1))


def release_clipped_sum_fixed(data: Array, rng: Generator) -> float:
    """Replace NaN by 0, so that each term lies in [0, 1]."""
    return release_clipped_sum(np.nan_to_num(data), rng)


def release_spend_by_region(data: Any, rng: Generator) -> dict[str, float]:
    """Release the keys of a pandas `groupby`, which lists only the regions that occur."""
    totals = data.groupby("region", observed=True)["spend"].sum()
    return {region: total + rng.laplace(0, 50) for region, total in totals.items()}


def release_spend_by_region_fixed(data: Any, rng: Generator) -> dict[str, float]:
    """Use public keys. One person changes one total by at most the noise scale, 50."""
    totals = data.groupby("region", observed=True)["spend"].sum()
    # Without float(), the type of a total would reveal whether its region occurs.
    return {region: float(totals.get(region, 0)) + rng.laplace(0, 50) for region in REGIONS}


def release_total_age(data: Sequence[int], rng: Generator) -> float:
    """Raise ValueError if an age exceeds `MAX_AGE`."""
    if any(age > MAX_AGE for age in data):
        raise ValueError("implausible age")
    return release_total_age_fixed(data, rng)


def release_total_age_fixed(data: Sequence[int], rng: Generator) -> float:
    """Clip without raising, so that each term lies between 0 and the noise scale."""
    return sum(min(age, MAX_AGE) for age in data) + rng.laplace(0, MAX_AGE)


def release_ranked_regions(data: Sequence[str], rng: Generator) -> dict[str, float]:
    """Sort the keys by the true counts."""
    noisy = _draw_noisy_counts(data, rng)
    return {region: noisy[region] for region in sorted(REGIONS, key=data.count)}


def release_ranked_regions_fixed(data: Sequence[str], rng: Generator) -> dict[str, float]:
    """Sort the keys by the noisy counts, which is post-processing."""
    noisy = _draw_noisy_counts(data, rng)
    return {region: noisy[region] for region in sorted(REGIONS, key=noisy.__getitem__)}


def _draw_noisy_counts(data: Sequence[str], rng: Generator) -> dict[str, float]:
    return {region: data.count(region) + rng.laplace(0, 1) for region in REGIONS}


CASES = (
    Bug(
        "Rare raw release",
        release_traced_sum,
        ApproxDP(1, 1e-6),
        AddRemove(Floats(0, 1)),
        fixed=release_traced_sum_fixed,
    ),
    Bug(
        "Branch on the dataset's size",
        release_suppressed_count,
        PureDP(1),
        AddRemove(Floats(0, 1)),
        fixed=release_suppressed_count_fixed,
    ),
    Bug(
        "NaN passes the clip",
        release_clipped_sum,
        PureDP(1),
        ReplaceOne(Floats(-5, 5, nan=True), size=8, container="numpy"),
        fixed=release_clipped_sum_fixed,
    ),
    Bug(
        "Keys from the data",
        release_spend_by_region,
        PureDP(1),
        AddRemove(Rows(region=Categories(REGIONS), spend=Floats(0, 50)), container="pandas"),
        fixed=release_spend_by_region_fixed,
    ),
    Bug(
        "Error that depends on the data",
        release_total_age,
        PureDP(1),
        AddRemove(Integers(0, 150)),
        fixed=release_total_age_fixed,
    ),
    Bug(
        "Keys sorted by the true counts",
        release_ranked_regions,
        PureDP(1),
        AddRemove(Categories(REGIONS)),
        fixed=release_ranked_regions_fixed,
    ),
)
