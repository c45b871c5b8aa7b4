"""Randomized response on one private bit.

Neighbours: `Local(Integers(0, 1))`.
"""

import numpy as np
from numpy.random import Generator
from scipy.special import expit, ndtri

from dpaudit import batched
from dpaudit_mechanisms.arrays import Array


@batched
def randomized_response(data: int, size: int, rng: Generator, *, epsilon: float = 1.0) -> Array:
    """Return the bit `data` with probability e^ε/(1 + e^ε), and its complement otherwise."""
    return np.asarray(np.where(rng.random(size) < expit(epsilon), data, 1 - data))


@batched
def from_gaussian(data: int, size: int, rng: Generator, *, epsilon: float = 1.0) -> Array:
    """Sample the same distribution by rounding a Gaussian release, which proves μ-Gaussian DP."""
    mu = exact_mu(epsilon=epsilon)
    return (rng.normal(data * mu, 1, size) > mu / 2).astype(int)


def exact_epsilon(*, epsilon: float = 1.0) -> float:
    """Return the log odds of a truthful report."""
    return epsilon


def exact_mu(*, epsilon: float = 1.0) -> float:
    """Return 2Φ⁻¹(e^ε/(1 + e^ε)), which is about 1.25ε for small ε and 2√(2ε) for large ε."""
    return float(-2 * ndtri(expit(-epsilon)))
