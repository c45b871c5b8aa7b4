"""Mechanisms simulated by post-processing a simpler one, which proves them at least as private.

Neighbours: `Local(Integers(0, 1))`. The bit selects one of two neighbouring datasets. Only the
simpler mechanism reads it.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from dpaudit import batched
from dpaudit_mechanisms.arrays import Array
from dpaudit_mechanisms.distributions import smallest_delta
from dpaudit_mechanisms.randomized_response import randomized_response

# These distributions are (1, 0.1)-close, and each has an outcome that the other cannot produce.
FIRST = (0.05, 0.55, 0.25, 0.15, 0.0)
SECOND = (0.0, 0.2, 0.3, 0.47, 0.03)


@batched
def laplace_from_bit(data: int, size: int, rng: Generator, *, epsilon: float = 1.0) -> Array:
    """Sample exactly `data` plus Lap(1/ε) from one randomized response.

    Let L₀ and L₁ be the two Laplace densities. After a report of 0, the output has the density
    (e^ε·L₀ − L₁)/(e^ε − 1): an exponential tail below 0, and a density proportional to sinh(ε(1 −
    y)) from 0 to 1. After a report of 1, it has the reflection of that density about 1/2.
    """
    report = randomized_response(data, size, rng, epsilon=epsilon)
    uniform = rng.random(size)
    interior_output = 1 - np.arccosh(1 + uniform * math.expm1(epsilon)) / epsilon
    output_if_zero = np.where(
        interior_output > 0, interior_output, -rng.exponential(1 / epsilon, size)
    )
    return np.where(report == 0, output_if_zero, 1 - output_if_zero)


def laplace_from_bit_epsilon(*, epsilon: float = 1.0) -> float:
    """Return the ε of the Laplace mechanism."""
    return epsilon


@batched
def pair_from_bit(
    data: int,
    size: int,
    rng: Generator,
    *,
    first: Sequence[float] = FIRST,
    second: Sequence[float] = SECOND,
    epsilon: float = 1.0,
    delta: float = 0.1,
) -> Array:
    """Sample exactly `first` on bit 0 and `second` on bit 1 from one leaky randomized response."""
    report = randomized_response(data, size, rng, epsilon=epsilon)
    report = np.where(rng.random(size) < delta, 2 + data, report)
    outcomes = np.empty(size, dtype=int)
    for report_code, probabilities in enumerate(
        build_post_processing_matrix(first, second, epsilon, delta)
    ):
        mask = report == report_code
        outcomes[mask] = rng.choice(len(probabilities), mask.sum(), p=probabilities)
    return outcomes


def pair_from_bit_delta(
    *,
    first: Sequence[float] = FIRST,
    second: Sequence[float] = SECOND,
    epsilon: float = 1.0,
    delta: float = 0.1,
) -> float:
    """Return the smallest δ of `first` and `second` at `epsilon`, which is at most `delta`."""
    return smallest_delta(first, second, epsilon)


def build_post_processing_matrix(
    first: Sequence[float], second: Sequence[float], epsilon: float, delta: float
) -> Array:
    """Return the output distribution for each report: 0, 1, revealed 0 and revealed 1."""
    if epsilon < 0 or not 0 <= delta < 1:
        raise ValueError(f"{epsilon=} and {delta=} must satisfy epsilon ≥ 0 and 0 ≤ delta < 1.")
    min_delta = smallest_delta(first, second, epsilon)
    if min_delta > delta + 1e-12:
        raise ValueError(f"At {epsilon=}, first and second need delta ≥ {min_delta}, not {delta}.")
    odds = math.exp(epsilon)
    pmfs = np.array([first, second], dtype=float)

    # Truncate each distribution to a core whose pointwise ratio to the other is at most e^ε.
    cores = np.minimum(pmfs, odds * pmfs[::-1])
    # Equalize the masses by moving the heavier core towards the lighter, which keeps that bound.
    lighter, heavier = np.argsort(cores.sum(axis=1))
    gap = cores[heavier] - cores[lighter]
    if gap.sum() > 0:
        surplus = np.maximum(gap, 0)
        cores[heavier] -= surplus * gap.sum() / surplus.sum()
    cores /= cores.sum(axis=1, keepdims=True)

    # Invert the mixing of randomized response. The revealed bit supplies the truncated mass.
    unmixed = odds * cores - cores[::-1] if epsilon > 0 else cores
    revealed = pmfs - (1 - delta) * cores if delta > 0 else pmfs
    matrix = np.maximum(np.vstack([unmixed, revealed]), 0)
    return np.asarray(matrix / matrix.sum(axis=1, keepdims=True))


@batched
def gaussian_from_gaussian(
    data: int,
    size: int,
    rng: Generator,
    *,
    answers: Sequence[float] = (3.0, 2.2),
    sigma: float = 1.0,
    sensitivity: float = 1.0,
) -> Array:
    """Sample exactly `answers[data]` plus N(0, σ²) from a noisy release of 0 or `sensitivity`."""
    slope = (answers[1] - answers[0]) / sensitivity
    if abs(slope) > 1:
        raise ValueError(f"{answers=} must be within {sensitivity=} of each other.")
    release = rng.normal(data * sensitivity, sigma, size)
    return slope * release + answers[0] + rng.normal(0, sigma * math.sqrt(1 - slope**2), size)


def gaussian_from_gaussian_mu(
    *, answers: Sequence[float] = (3.0, 2.2), sigma: float = 1.0, sensitivity: float = 1.0
) -> float:
    """Return the μ of the two `answers`, which is at most `sensitivity / sigma`."""
    return abs(answers[1] - answers[0]) / sigma
