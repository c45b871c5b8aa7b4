"""Composition formulas for k queries of sensitivity 1 that share one (ε, δ) budget."""

import functools
import math

import numpy as np

from dpaudit_mechanisms.arrays import Array
from dpaudit_mechanisms.distributions import compute_laplace_tail


def split_epsilon_basic(k: int, epsilon: float) -> float:
    """Return the per-query ε under basic composition."""
    return epsilon / k


def split_epsilon_advanced(k: int, epsilon: float, delta: float) -> float:
    """Return the per-query ε under advanced composition.

    This approximation is valid for `epsilon` near 1, and fails at large `epsilon`.
    """
    return epsilon / math.sqrt(2 * k * math.log(1 / delta))


def convert_rho_to_epsilon(rho: float, delta: float) -> float:
    """Return an ε such that `rho`-zCDP implies (ε, `delta`)-DP."""
    return rho + 2 * math.sqrt(rho * math.log(1 / delta))


def convert_epsilon_to_rho(epsilon: float, delta: float) -> float:
    """Invert `convert_rho_to_epsilon`."""
    log_inverse_delta = math.log(1 / delta)
    return (math.sqrt(log_inverse_delta + epsilon) - math.sqrt(log_inverse_delta)) ** 2


def basic_deviation(k: int, epsilon: float = 1.0) -> float:
    """Return the standard deviation of each answer's Laplace noise under basic composition."""
    return math.sqrt(2) / split_epsilon_basic(k, epsilon)


def advanced_deviation(k: int, epsilon: float = 1.0, delta: float = 1e-9) -> float:
    """Return the standard deviation of each answer's Laplace noise under advanced composition."""
    return math.sqrt(2) / split_epsilon_advanced(k, epsilon, delta)


def zcdp_deviation(k: int, epsilon: float = 1.0, delta: float = 1e-9) -> float:
    """Return the standard deviation of each answer's Gaussian noise under zCDP."""
    return math.sqrt(k / (2 * convert_epsilon_to_rho(epsilon, delta)))


def advanced_crossover(epsilon: float = 1.0, delta: float = 1e-9) -> int:
    """Return the smallest k at which advanced composition needs less noise than basic."""
    return _compute_crossover(advanced_deviation(1, epsilon, delta), epsilon)


def zcdp_crossover(epsilon: float = 1.0, delta: float = 1e-9) -> int:
    """Return the smallest k at which zCDP needs less noise than basic composition."""
    return _compute_crossover(zcdp_deviation(1, epsilon, delta), epsilon)


def _compute_crossover(single_query_deviation: float, epsilon: float) -> int:
    # The noise grows as k under basic composition, and as √k under the other two.
    return math.floor((single_query_deviation / basic_deviation(1, epsilon)) ** 2) + 1


def compute_composed_laplace_delta(k: int, query_epsilon: float, epsilon: float) -> float:
    """Return the smallest δ at `epsilon` for `k` Laplace releases, each `query_epsilon`-DP."""
    probabilities = compute_composed_loss_pmf(k, query_epsilon)
    losses = np.linspace(k * query_epsilon, -k * query_epsilon, len(probabilities))
    return float(probabilities @ (1 - np.exp(np.minimum(epsilon - losses, 0))))


def compute_composed_loss_pmf(k: int, query_epsilon: float, *, step_count: int = 64) -> Array:
    """Return the distribution of the total privacy loss of `k` Laplace releases.

    The grid is uniform, from k·query_epsilon down to −k·query_epsilon. The loss of one release
    falls from `query_epsilon` to `-query_epsilon` as its noise goes from 0 to 1. It is rounded to
    the nearest of `step_count` equal steps, so that the total is a convolution.
    """
    tail_probabilities = [
        compute_laplace_tail((step + 0.5) / step_count, 1 / query_epsilon)
        for step in range(step_count)
    ]
    single_release_pmf = -np.diff([1, *tail_probabilities, 0])
    return functools.reduce(np.convolve, [single_release_pmf] * k)
