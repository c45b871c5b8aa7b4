"""Laplace noise on one query answer of sensitivity 1.

Neighbours: `L1(1, -100, 100)`, with `integers=True` for the discrete form.
"""

import math

import numpy as np
from numpy.random import Generator

from dpaudit import batched
from dpaudit_mechanisms.arrays import Array


@batched
def laplace(data: Array, size: int, rng: Generator, *, epsilon: float = 1.0) -> Array:
    """Add Lap(1/ε). This is ε-DP over the reals, but a float's low bits reveal `data[0]`."""
    return float(data[0]) + rng.laplace(0, 1 / epsilon, size)


@batched
def discrete_laplace(data: Array, size: int, rng: Generator, *, epsilon: float = 1.0) -> Array:
    """Add discrete Laplace noise. This is ε-DP, and the integer output has no low bits to leak."""
    success_probability = -math.expm1(-epsilon)
    return (
        int(data[0])
        + rng.geometric(success_probability, size)
        - rng.geometric(success_probability, size)
    )


def exact_epsilon(*, epsilon: float = 1.0) -> float:
    """Return `epsilon`, the loss of both forms on every output not between the two answers."""
    return epsilon


def compute_privacy_loss(output: Array, *, epsilon: float = 1.0) -> Array:
    """Return the log-likelihood ratio of each `output` of `laplace`, for answer 0 against 1."""
    return np.asarray(epsilon * (np.abs(output - 1) - np.abs(output)))


def compute_mean_privacy_loss(*, epsilon: float = 1.0) -> float:
    """Return the mean of `compute_privacy_loss` on answer 0, which is about ε²/2."""
    return epsilon + math.expm1(-epsilon)
