"""Calls into OpenDP. Its measurements are slow to build and do not pickle, so each is cached."""

from functools import cache
from typing import Any

import opendp.prelude as dp
import polars as pl

dp.enable_features("contrib")

DEVIATIONS_SIZE = 1024
DEVIATIONS_BOUNDS = (2.0**50, 2.0**50 + 1)


def release_thresholded_counts(data: list[str], *, threshold: int = 27) -> dict[str, int]:
    """Return the noisy counts of the strings that reach `threshold`.

    The library's δ omits the case where a noisy count equals `threshold` (opendp/opendp#2922). At
    threshold=5 the true δ is below 0.0134.
    """
    return _make_thresholded_counts(threshold)(data)


@cache
def _make_thresholded_counts(threshold: int) -> dp.Measurement:
    counts = dp.t.make_count_by(dp.vector_domain(dp.atom_domain(T=str)), dp.symmetric_distance())
    return counts >> dp.m.then_laplace_threshold(scale=1.0, threshold=threshold)


def release_binned_sum(data: list[float]) -> int:
    """Sum bin codes, which Polars assigns in order of first occurrence (opendp/opendp#2944)."""
    frame = pl.LazyFrame({"x": data}, schema={"x": pl.Float64})
    return _make_binned_sum()(frame).collect().item()


@cache
def _make_binned_sum() -> dp.Measurement:
    column = dp.series_domain("x", dp.atom_domain(T=float, nan=False))
    domain = dp.with_margin(dp.lazyframe_domain([column]), dp.polars.Margin(max_length=50))
    total = pl.col("x").cut([1.0]).to_physical().dp.sum((0, 1), scale=1.0)
    query = pl.LazyFrame(schema={"x": pl.Float64}).select(total)
    metric = dp.frame_distance(dp.symmetric_distance())
    return dp.m.make_private_lazyframe(domain, metric, dp.max_divergence(), query)


def release_squared_deviations(data: list[float]) -> float:
    """Return a sum whose stated sensitivity omits the mean's rounding (opendp/opendp#2923)."""
    return _make_squared_deviations()(data)


@cache
def _make_squared_deviations() -> dp.Measurement:
    records = dp.atom_domain(bounds=DEVIATIONS_BOUNDS, nan=False)
    domain = dp.vector_domain(records, size=DEVIATIONS_SIZE)
    deviations = dp.t.make_sum_of_squared_deviations(domain, dp.symmetric_distance())
    # Replacing a record is one removal and one addition.
    return deviations >> dp.m.then_laplace(scale=deviations.map(2))


def release_laplace_count(data: list[Any]) -> float:
    """Return a count that satisfies ε = 1, including its float bits."""
    return _make_laplace()(float(len(data)))


@cache
def _make_laplace() -> dp.Measurement:
    domain = dp.atom_domain(T=float, nan=False)
    return dp.m.make_laplace(domain, dp.absolute_distance(T=float), scale=1.0)


def release_gaussian_count(data: list[float]) -> int:
    """Return a count that satisfies ρ = 0.125."""
    return _make_gaussian_count()(data)


@cache
def _make_gaussian_count() -> dp.Measurement:
    count = dp.t.make_count(dp.vector_domain(dp.atom_domain(T=float)), dp.symmetric_distance())
    return count >> dp.m.then_gaussian(scale=2.0)


def randomize_bit(data: int) -> bool:
    """Return a randomized response that satisfies ε = ln 3."""
    return _make_randomized_response()(bool(data))


@cache
def _make_randomized_response() -> dp.Measurement:
    return dp.m.make_randomized_response_bool(prob=0.75)
