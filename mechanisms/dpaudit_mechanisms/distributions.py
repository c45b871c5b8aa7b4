"""Exact privacy parameters of pairs of known distributions."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq
from scipy.special import log_ndtr, ndtr


def compute_one_way_delta(first: ArrayLike, second: ArrayLike, epsilon: float) -> float:
    """Return the maximum over events S of first(S) − e^epsilon·second(S).

    `first` and `second` list the probabilities of the same outcomes.
    """
    first, second = np.asarray(first, dtype=float), np.asarray(second, dtype=float)
    if first.shape != second.shape:
        raise ValueError(
            f"first.shape={first.shape} differs from second.shape={second.shape}: "
            "list the same outcomes in both, with 0 for an impossible one."
        )
    for name, pmf in (("first", first), ("second", second)):
        if (pmf < 0).any() or not math.isclose(pmf.sum(), 1):
            raise ValueError(f"The probabilities {name}={pmf} must be at least 0 and sum to 1.")
    return float(np.maximum(first - math.exp(epsilon) * second, 0).sum())


def smallest_delta(first: ArrayLike, second: ArrayLike, epsilon: float) -> float:
    """Return the smallest δ at which `first` and `second` are (`epsilon`, δ)-indistinguishable.

    Both list the probabilities of the same outcomes. Raise ValueError if they do not.
    """
    return max(
        compute_one_way_delta(first, second, epsilon), compute_one_way_delta(second, first, epsilon)
    )


def gaussian_delta(mu: float, epsilon: float) -> float:
    """Return the smallest δ at `epsilon` for two Gaussians `mu` standard deviations apart."""
    center = -epsilon / mu
    return float(ndtr(center + mu / 2) - math.exp(epsilon + log_ndtr(center - mu / 2)))


def compute_gaussian_epsilon(mu: float, delta: float) -> float:
    """Return the smallest ε at `delta` > 0 for two Gaussians `mu` standard deviations apart."""
    if gaussian_delta(mu, 0) <= delta:
        return 0.0
    tail_bound = mu**2 / 2 + mu * math.sqrt(-2 * math.log(delta))
    return float(brentq(lambda epsilon: gaussian_delta(mu, epsilon) - delta, 0, tail_bound))


def compute_laplace_tail(threshold: float, scale: float) -> float:
    """Return the probability that Laplace noise of `scale` exceeds `threshold`."""
    tail = math.exp(-abs(threshold) / scale) / 2
    return tail if threshold >= 0 else 1 - tail
