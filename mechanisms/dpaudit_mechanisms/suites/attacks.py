"""Pairs and events derived from a mechanism's definition. The auditor never receives them.

Spending every run on the best attack gives the reference limit for an audit's bound. The best
attack depends on the run count, so each function yields a family of attacks.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from dpaudit_mechanisms.composition import compute_composed_loss_pmf


class Attack(NamedTuple):
    """An event's probabilities on two datasets that are `distance` neighbouring steps apart."""

    p: float
    q: float
    distance: int
    description: str


def list_distances(max_distance: int) -> list[int]:
    """Return every small distance, then distances about 20% apart up to `max_distance`."""
    count = 2 + math.ceil(math.log(max_distance, 1.2))
    return sorted({round(distance) for distance in np.geomspace(1, max_distance, count)})


def iter_tail_attacks(
    epsilon: float, max_distance: int, *, discrete: bool = False
) -> Iterator[Attack]:
    """Yield attacks on one Laplace answer that each step shifts by `epsilon` noise scales."""
    p = 1 / (1 + math.exp(-epsilon)) if discrete else 0.5
    for distance in list_distances(max_distance):
        description = f"answers {distance} step(s) apart; the output reaches the higher one"
        yield Attack(p, p * math.exp(-distance * epsilon), distance, description)


def iter_gaussian_attacks(mu: float, max_distance: int) -> Iterator[Attack]:
    """Yield attacks on a Gaussian whose mean each step shifts by `mu` standard deviations."""
    for distance in list_distances(max_distance):
        for threshold in np.linspace(0, 5.5, 23):
            description = (
                f"means {distance} step(s) apart; "
                f"the output is {threshold:g} deviations from one towards the other"
            )
            p, q = ndtr(distance * mu - threshold), ndtr(-threshold)
            yield Attack(float(p), float(q), distance, description)


def iter_composed_attacks(k: int, query_epsilon: float, max_distance: int) -> Iterator[Attack]:
    """Yield attacks on `k` Laplace answers that each step shifts by `query_epsilon` scales."""
    for distance in list_distances(max_distance):
        pmf = compute_composed_loss_pmf(k, distance * query_epsilon)
        # By symmetry the other dataset has the same distribution, reversed.
        p, q = np.cumsum(pmf), np.cumsum(pmf[::-1])
        for index in range(0, len(pmf) // 2, len(pmf) // 80 + 1):
            description = (
                f"all answers {distance} step(s) apart; the outputs, clipped to the gap, "
                f"average {1 - index / (len(pmf) - 1):.0%} of the way across it"
            )
            yield Attack(float(p[index]), float(q[index]), distance, description)
