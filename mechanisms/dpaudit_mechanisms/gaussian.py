"""Gaussian noise on one query answer, and its exact privacy under each definition.

Neighbours: `L1(1, -100, 100)`. The exact answers also take the relation's `sensitivity`, and the
claim's fixed parameter (`order`, `epsilon` or `delta`).
"""

from numpy.random import Generator

from dpaudit import batched
from dpaudit_mechanisms.arrays import Array
from dpaudit_mechanisms.distributions import compute_gaussian_epsilon, gaussian_delta


@batched
def gaussian(data: Array, size: int, rng: Generator, *, sigma: float = 1.0) -> Array:
    """Return `data[0]` plus N(0, σ²)."""
    return float(data[0]) + rng.normal(0, sigma, size)


def exact_mu(*, sigma: float = 1.0, sensitivity: float = 1.0) -> float:
    """Return the sensitivity in standard deviations."""
    return sensitivity / sigma


def exact_rho(*, sigma: float = 1.0, sensitivity: float = 1.0) -> float:
    """Return μ²/2, the mean privacy loss."""
    return exact_mu(sigma=sigma, sensitivity=sensitivity) ** 2 / 2


def exact_renyi(*, sigma: float = 1.0, sensitivity: float = 1.0, order: float = 2.0) -> float:
    """Return the Rényi divergence of `order`."""
    return order * exact_rho(sigma=sigma, sensitivity=sensitivity)


def compute_exact_delta(
    *, sigma: float = 1.0, sensitivity: float = 1.0, epsilon: float = 1.0
) -> float:
    """Return the smallest δ at `epsilon`."""
    return gaussian_delta(exact_mu(sigma=sigma, sensitivity=sensitivity), epsilon)


def exact_epsilon(*, sigma: float = 1.0, sensitivity: float = 1.0, delta: float = 1e-5) -> float:
    """Return the smallest ε at `delta`."""
    return compute_gaussian_epsilon(exact_mu(sigma=sigma, sensitivity=sensitivity), delta)
