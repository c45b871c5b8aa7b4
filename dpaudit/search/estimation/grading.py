"""Graded events for a Rényi divergence: a clipped likelihood ratio for each range of a score."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dpaudit.base.arrays import Array
from dpaudit.claims.renyi import DivergenceClaim
from dpaudit.events import Graded
from dpaudit.events.threshold import count_by_level
from dpaudit.search.estimation.forecast import Forecast
from dpaudit.search.estimation.thresholds import Thresholds

_MIN_TAIL_HITS, _CEILING_COUNT = 8, 12


class _Grading(NamedTuple):
    bounds: Array
    """The predicted bound at each of `Forecast.run_counts`."""
    edges: Array
    grades: Array
    order: float
    deviations: tuple[float, float]


def build_graded_event(
    thresholds: Thresholds, index: int, distance: int, forecast: Forecast
) -> Graded | None:
    """Return the best grading of the score of event `index`, or None if it predicts no bound."""
    gradings = _generate_gradings(thresholds, index, distance, forecast, margin=1)
    bounds, edges, grades, order, deviations = max(gradings, key=lambda g: float(g.bounds[-1]))
    if not bounds[-1]:
        return None
    return Graded(thresholds.build_event(index), edges.tolist(), grades.tolist(), order, deviations)


def estimate_graded_runs(
    thresholds: Thresholds, index: int, distance: int, forecast: Forecast
) -> int | None:
    """Return the runs with which a graded event would refute, if the observed rates were exact."""
    gradings = _generate_gradings(thresholds, index, distance, forecast, margin=0)
    return forecast.find_min_refuting_runs(np.max([g.bounds for g in gradings], axis=0))


def _generate_gradings(
    thresholds: Thresholds, index: int, distance: int, forecast: Forecast, margin: float
) -> Iterator[_Grading]:
    """Yield, for each order of the claim, the grading that is best at `forecast.runs`."""
    claim, run_count = forecast.claim, thresholds.rates.runs[0]
    assert isinstance(claim, DivergenceClaim)
    sides = thresholds.sides[::-1] if thresholds.is_flipped[index] else thresholds.sides
    edges = _choose_edges(sides)
    counts = np.array([count_by_level(side, edges - thresholds.tolerance) for side in sides], float)
    counts[:, -1] = run_count - counts.sum(axis=1)
    ratios, is_occupied = (counts[0] + 0.5) / (counts[1] + 1), counts.any(axis=0)
    ratios = np.where(is_occupied, ratios, ratios[is_occupied].min())
    ceilings = np.unique(ratios)[-_CEILING_COUNT:, None]
    grades = np.minimum(ratios, ceilings) / ceilings
    # Each mean gets its own betting interval, which is wider than a normal interval.
    width = np.sqrt(4 * np.log(2 / forecast.alpha) / forecast.run_counts)
    width += margin / np.sqrt(run_count)
    for order in claim.orders:
        mean, deviation = _compute_moments(grades ** (order - 1), counts[0] / run_count)
        other_mean, other_deviation = _compute_moments(grades**order, counts[1] / run_count)
        log_upper_limit = np.log(other_mean + width * other_deviation + 2 * width**2)
        bounds = claim.bound_from_moments(
            mean - width * deviation, log_upper_limit, order, distance
        )
        best = int(bounds[:, -1].argmax())
        deviations = float(deviation[best, 0]), float(other_deviation[best, 0])
        yield _Grading(bounds.max(axis=0), edges, grades[best], order, deviations)


def _choose_edges(sides: list[Array]) -> Array:
    """Return evenly spaced quantiles of each sorted side, and geometric ones in its tails."""
    edges = []
    for side in filter(len, sides):
        step_count = int(np.clip(len(side) ** (1 / 3), 2, 16))
        tail_ranks = [int(len(side) / step_count / 1.8**depth) for depth in range(1, 24)]
        tail_ranks = [rank for rank in tail_ranks if rank >= _MIN_TAIL_HITS]
        central_ranks = [len(side) * step // step_count for step in range(1, step_count)]
        edges.append(side[[*tail_ranks, *central_ranks, *(-rank for rank in tail_ranks)]])
    return np.unique(np.concatenate(edges))


def _compute_moments(values: Array, masses: Array) -> tuple[Array, Array]:
    """Return the mean and the standard deviation of each row of `values`."""
    mean = (values @ masses)[:, None]
    return mean, np.sqrt((values - mean) ** 2 @ masses)[:, None]
