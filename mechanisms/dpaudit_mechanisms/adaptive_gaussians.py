"""k Gaussian releases, each of a query that depends on the previous answer.

Neighbours: `L1(1, -100, 100)`. Adaptivity adds no privacy loss: the k releases are exactly as
private as one release of k fixed queries.
"""

import math

import numpy as np
from numpy.random import Generator

from dpaudit import batched
from dpaudit_mechanisms.arrays import Array
from dpaudit_mechanisms.composition import split_epsilon_advanced
from dpaudit_mechanisms.distributions import gaussian_delta


@batched
def adaptive_gaussians(
    data: Array,
    size: int,
    rng: Generator,
    *,
    k: int = 10,
    epsilon: float = 1.0,
    delta: float = 1e-5,
) -> Array:
    """Query `data[0]` first and after each positive answer, and `-data[0]` otherwise.

    The noise has σ = √(2k·ln(1/δ))/ε, which gives (ε, δ)-DP at ε = 1 but not at large ε.
    """
    answers = rng.normal(0, 1 / split_epsilon_advanced(k, epsilon, delta), (k, size))
    sign = np.ones(size)
    for answer in answers:
        answer += sign * data[0]
        sign = np.where(answer > 0, 1.0, -1.0)
    return answers.T


def exact_mu(*, k: int = 10, epsilon: float = 1.0, delta: float = 1e-5) -> float:
    """Return √k/σ."""
    return math.sqrt(k) * split_epsilon_advanced(k, epsilon, delta)


def exact_delta(*, k: int = 10, epsilon: float = 1.0, delta: float = 1e-5) -> float:
    """Return the smallest δ at `epsilon`. It exceeds `delta` at (8, 0.05)."""
    return gaussian_delta(exact_mu(k=k, epsilon=epsilon, delta=delta), epsilon)
