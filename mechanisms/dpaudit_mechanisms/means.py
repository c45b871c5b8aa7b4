"""Two mean estimators that need δ > 0, although neither has a `delta` parameter.

Neighbours: `ReplaceOne(Floats(0, 1), size=n)`.
"""

import math
from collections.abc import Sequence
from statistics import fmean

import numpy as np
from numpy.random import Generator

from dpaudit import batched
from dpaudit_mechanisms.arrays import Array
from dpaudit_mechanisms.sizes import require_size


@batched
def clamped_noise_mean(data: Sequence[float], size: int, rng: Generator, *, n: int = 10) -> Array:
    """Return the mean plus Lap(2/n) noise clamped to [−1, 1]. Unclamped, ε would be 1/2."""
    require_size(data, n)
    noise: Array = np.clip(rng.laplace(0, 2 / n, size), -1, 1)
    return fmean(data) + noise


def clamped_noise_mean_delta(*, n: int = 10) -> float:
    """Return the smallest δ at any ε ≥ 1/2."""
    # One end of the support lies 1/n beyond the neighbour's.
    uncovered_mass = math.exp(-(n - 1) / 2) / 2
    # At the other end clamping creates a point mass, where the neighbour has none.
    atom_mass = math.exp(-n / 2) / 2
    return uncovered_mass + atom_mass


@batched
def one_bit_mean(data: Sequence[float], size: int, rng: Generator, *, n: int = 10) -> Array:
    """Return 1 with probability equal to the mean, and 0 otherwise."""
    require_size(data, n)
    return (rng.random(size) < fmean(data)).astype(int)


def one_bit_mean_delta(*, n: int = 10) -> float:
    """Return the smallest δ at every ε.

    A dataset of zeros never outputs 1. Replacing one record by 1 raises that probability to 1/n.
    """
    return 1 / n
