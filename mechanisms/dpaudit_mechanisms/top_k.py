"""Selection of k high scores by k rounds of the exponential mechanism.

Neighbours: `LInf(50, -20, 20)`, or any length of at least k.
"""

import math

import numpy as np
from numpy.random import Generator

from dpaudit import batched
from dpaudit_mechanisms.arrays import Array
from dpaudit_mechanisms.composition import split_epsilon_advanced


@batched
def top_k(
    data: Array,
    size: int,
    rng: Generator,
    *,
    k: int = 20,
    epsilon: float = 1.0,
    delta: float = 1e-6,
) -> Array:
    """Return k indices in order of selection. Advanced composition makes this (1, δ)-DP."""
    return _select_top_k(data, size, rng, k, split_epsilon_advanced(k, epsilon, delta))


def compute_pure_epsilon(*, k: int = 20, epsilon: float = 1.0, delta: float = 1e-6) -> float:
    """Return the total ε of the rounds of `top_k`.

    It is approached only if the range of the scores lets all k selected ones be far below the rest.
    Up to k = 2·ln(1/δ) it is at most `epsilon`, so `delta` is not needed.
    """
    return k * split_epsilon_advanced(k, epsilon, delta)


@batched
def unshared_budget(
    data: Array,
    size: int,
    rng: Generator,
    *,
    k: int = 20,
    epsilon: float = 1.0,
    delta: float = 1e-6,
) -> Array:
    """Broken: each round spends all of `epsilon`."""
    return _select_top_k(data, size, rng, k, epsilon)


def compute_unshared_pure_epsilon(
    *, k: int = 20, epsilon: float = 1.0, delta: float = 1e-6
) -> float:
    """Return the total ε of the rounds of `unshared_budget`."""
    return k * epsilon


def compute_shortfall_bound(
    candidate_count: int, beta: float, *, k: int = 20, epsilon: float = 1.0, delta: float = 1e-6
) -> float:
    """Bound the k-th highest score minus the lowest selected one, with probability 1 − `beta`."""
    return 2 * math.log(k * candidate_count / beta) / split_epsilon_advanced(k, epsilon, delta)


def compute_mean_shortfall_bound(
    candidate_count: int, *, k: int = 20, epsilon: float = 1.0, delta: float = 1e-6
) -> float:
    """Bound the mean of the k-th highest score minus the lowest selected one."""
    return 2 * (math.log(k * candidate_count) + 1) / split_epsilon_advanced(k, epsilon, delta)


def _select_top_k(scores: Array, size: int, rng: Generator, k: int, round_epsilon: float) -> Array:
    if k > len(scores):
        raise ValueError(f"Cannot choose k={k} of {len(scores)} scores: lower k or add scores.")
    # Ranking by Gumbel noise is the exponential mechanism repeated without replacement.
    noisy_scores = scores + rng.gumbel(0, 2 / round_epsilon, (size, len(scores)))
    return np.argsort(-noisy_scores, axis=1)[:, :k]
