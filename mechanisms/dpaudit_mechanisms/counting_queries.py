"""k counts released under one (ε, δ) budget, by three kinds of composition.

Neighbours: `LInf(k, 0, 100, integers=True)`. With length 1, the same count is queried k times,
which has the same privacy loss. The `composition` module computes the noise for each kind.
"""

import math

from numpy.random import Generator

from dpaudit import batched
from dpaudit_mechanisms.arrays import Array
from dpaudit_mechanisms.composition import (
    compute_composed_laplace_delta,
    split_epsilon_advanced,
    split_epsilon_basic,
    zcdp_deviation,
)
from dpaudit_mechanisms.distributions import gaussian_delta


@batched
def basic(
    data: Array,
    size: int,
    rng: Generator,
    *,
    k: int = 50,
    epsilon: float = 1.0,
    delta: float = 1e-9,
) -> Array:
    """Add Laplace noise at ε/k to each count. This is ε-DP, so `delta` is unused."""
    return data + rng.laplace(0, 1 / split_epsilon_basic(k, epsilon), (size, k))


def basic_delta(*, k: int = 50, epsilon: float = 1.0, delta: float = 1e-9) -> float:
    """Return the smallest δ at `epsilon`, which is 0 because the loss never exceeds `epsilon`."""
    return compute_composed_laplace_delta(k, split_epsilon_basic(k, epsilon), epsilon)


@batched
def advanced(
    data: Array,
    size: int,
    rng: Generator,
    *,
    k: int = 50,
    epsilon: float = 1.0,
    delta: float = 1e-9,
) -> Array:
    """Add Laplace noise at ε/√(2k·ln(1/δ)) to each count."""
    return data + rng.laplace(0, 1 / split_epsilon_advanced(k, epsilon, delta), (size, k))


def advanced_delta(*, k: int = 50, epsilon: float = 1.0, delta: float = 1e-9) -> float:
    """Return the smallest δ at `epsilon`."""
    return compute_composed_laplace_delta(k, split_epsilon_advanced(k, epsilon, delta), epsilon)


@batched
def zcdp(
    data: Array,
    size: int,
    rng: Generator,
    *,
    k: int = 50,
    epsilon: float = 1.0,
    delta: float = 1e-9,
) -> Array:
    """Add Gaussian noise of variance k/2ρ to each count, for a ρ that implies (ε, δ)-DP."""
    return data + rng.normal(0, zcdp_deviation(k, epsilon, delta), (size, k))


def zcdp_delta(*, k: int = 50, epsilon: float = 1.0, delta: float = 1e-9) -> float:
    """Return the smallest δ at `epsilon`."""
    return gaussian_delta(math.sqrt(k) / zcdp_deviation(k, epsilon, delta), epsilon)


@batched
def unshared_budget(
    data: Array,
    size: int,
    rng: Generator,
    *,
    k: int = 50,
    epsilon: float = 1.0,
    delta: float = 1e-9,
) -> Array:
    """Broken: each count spends all of `epsilon`."""
    return data + rng.laplace(0, 1 / epsilon, (size, k))


def unshared_budget_delta(*, k: int = 50, epsilon: float = 1.0, delta: float = 1e-9) -> float:
    """Return the smallest δ at `epsilon`."""
    return compute_composed_laplace_delta(k, epsilon, epsilon)
