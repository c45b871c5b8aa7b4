"""Private selection of a high score.

Neighbours: `LInf(5, -20, 20)`. One person can raise one score and lower the others, so the noise
has scale 2/ε.
"""

from numpy.random import Generator
from scipy.special import softmax

from dpaudit import batched
from dpaudit_mechanisms.arrays import Array


@batched
def exponential(data: Array, size: int, rng: Generator, *, epsilon: float = 1.0) -> Array:
    """Return an index with probability proportional to exp(ε·score/2)."""
    return rng.choice(len(data), size, p=softmax(epsilon * data / 2))


@batched
def noisy_max(data: Array, size: int, rng: Generator, *, epsilon: float = 1.0) -> Array:
    """Return the index of the highest score after adding Lap(2/ε) to each."""
    indices: Array = (data + rng.laplace(0, 2 / epsilon, (size, len(data)))).argmax(axis=1)
    return indices


def exact_epsilon(*, epsilon: float = 1.0) -> float:
    """Return `epsilon`. Both mechanisms approach it when selecting a score far below the rest."""
    return epsilon
