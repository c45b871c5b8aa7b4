"""Bugs that underestimate the sensitivity of a query."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from dpaudit import AddRemove, Floats, GaussianDP, Integers, PureDP, ReplaceOne, Rows
from dpaudit_mechanisms.arrays import Array
from dpaudit_mechanisms.suites.bugs.bug import Bug

AGE_BANDS = ((0, 18), (18, 65), (65, 100))
AXES = ("a", "b", "c")


def release_signed_sum(data: Sequence[float], rng: Generator) -> float:
    """Use the maximum magnitude as the sensitivity, which is valid only for adding a record."""
    return sum(data) + rng.laplace(0, 1)


def release_signed_sum_fixed(data: Sequence[float], rng: Generator) -> float:
    """Use noise scale 2, the change from replacing −1 by 1."""
    return sum(data) + rng.laplace(0, 2)


def release_capped_income(data: Sequence[float], rng: Generator) -> float:
    """Clip only from above, although an income can be negative."""
    return sum(min(income, 100) for income in data) + rng.laplace(0, 100)


def release_capped_income_fixed(data: Sequence[float], rng: Generator) -> float:
    """Clip each term to [0, 100], at noise scale 100."""
    return sum(min(max(income, 0), 100) for income in data) + rng.laplace(0, 100)


def release_total_clicks(data: Sequence[int], rng: Generator) -> int:
    """Calibrate the noise for one row, although a person has up to four."""
    return round(sum(data) + rng.laplace(0, 3))


def release_total_clicks_fixed(data: Sequence[int], rng: Generator) -> int:
    """Use noise scale 12, the maximum sum of four rows of at most 3."""
    return round(sum(data) + rng.laplace(0, 12))


def release_gradient_sum(data: Sequence[dict[str, float]], rng: Generator) -> Array:
    """Clip each coordinate to 1, which lets the norm reach √3."""
    return np.asarray(_stack_gradients(data).clip(-1, 1).sum(axis=0) + rng.normal(0, 2, len(AXES)))


def release_gradient_sum_fixed(data: Sequence[dict[str, float]], rng: Generator) -> Array:
    """Clip the norm of each row to 1. With σ = 2, μ is 1/2."""
    gradients = _stack_gradients(data)
    clipped = gradients / np.maximum(np.linalg.norm(gradients, axis=1, keepdims=True), 1)
    return np.asarray(clipped.sum(axis=0) + rng.normal(0, 2, len(AXES)))


def _stack_gradients(data: Sequence[dict[str, float]]) -> Array:
    return np.array([[row[axis] for axis in AXES] for row in data]).reshape(-1, len(AXES))


def release_mean_weight(data: Array, rng: Generator) -> float:
    """Compute the bounds from the data."""
    return float(data.mean() + rng.laplace(0, np.ptp(data) / len(data)))


def release_mean_weight_fixed(data: Array, rng: Generator) -> float:
    """Use the public range, 110. The dataset size is public too."""
    return float(data.mean() + rng.laplace(0, 110 / len(data)))


def release_age_bands(data: Any, rng: Generator) -> dict[str, float]:
    """Include both ends of each band, as Polars does by default, so 18 and 65 count twice."""
    return _count_bands(data, rng, closed="both")


def release_age_bands_fixed(data: Any, rng: Generator) -> dict[str, float]:
    """Use disjoint bands, so that one person changes one count by 1."""
    return _count_bands(data, rng, closed="left")


def _count_bands(frame: Any, rng: Generator, closed: str) -> dict[str, float]:
    return {
        f"{low} to {high}": frame["age"].is_between(low, high, closed).sum() + rng.laplace(0, 1)
        for low, high in AGE_BANDS
    }


def release_first_rows_sum(data: Sequence[float], rng: Generator) -> float:
    """Sum the first 20 rows, so that an inserted row also displaces another."""
    return sum(data[:20]) + rng.laplace(0, 1)


def release_first_rows_sum_fixed(data: Sequence[float], rng: Generator) -> float:
    """Use noise scale 2, the maximum change from inserting one row and displacing another."""
    return sum(data[:20]) + rng.laplace(0, 2)


CASES = (
    Bug(
        "Sensitivity for the wrong relation",
        release_signed_sum,
        PureDP(1),
        ReplaceOne(Floats(-1, 1), size=10),
        fixed=release_signed_sum_fixed,
    ),
    Bug(
        "Clipped on one side only",
        release_capped_income,
        PureDP(1),
        AddRemove(Floats(-math.inf, math.inf)),
        fixed=release_capped_income_fixed,
    ),
    Bug(
        "Rows bounded instead of people",
        release_total_clicks,
        PureDP(1),
        AddRemove(Integers(0, 3), per_person=4),
        fixed=release_total_clicks_fixed,
    ),
    Bug(
        "Coordinates clipped instead of the norm",
        release_gradient_sum,
        GaussianDP(0.5),
        AddRemove(Rows(a=Floats(-10, 10), b=Floats(-10, 10), c=Floats(-10, 10))),
        fixed=release_gradient_sum_fixed,
    ),
    Bug(
        "Bounds from the data",
        release_mean_weight,
        PureDP(1),
        ReplaceOne(Floats(40, 150), size=30, container="numpy"),
        fixed=release_mean_weight_fixed,
    ),
    Bug(
        "Bands that overlap at their ends",
        release_age_bands,
        PureDP(1),
        AddRemove(Rows(age=Integers(0, 99)), container="polars"),
        fixed=release_age_bands_fixed,
    ),
    Bug(
        "Truncation that depends on order",
        release_first_rows_sum,
        PureDP(1),
        AddRemove(Floats(-1, 1)),
        fixed=release_first_rows_sum_fixed,
    ),
)
