"""A test of an (ε, δ) claim that is valid at any stopping time."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dpaudit.base.arrays import Array, Reals
from dpaudit.claims import ApproxDP
from dpaudit.claims.epsilon_delta import EPSILON_LIMIT, EpsilonDelta

_CHAIN_LENGTH = 110
# This is the slope of δ against ε along the chain of weaker claims.
_DELTA_PER_EPSILON = 0.01


class Bet(NamedTuple):
    """Equally many fresh runs on two sides, scored by a function that was fixed before them.

    A score in (0, 1) estimates the probability that the run came from the first side. No possible
    output has a score outside `score_range`.
    """

    distance: int
    first_scores: Array
    second_scores: Array
    score_range: tuple[float, float]


def compute_log_payoff(claim: EpsilonDelta, bet: Bet) -> float:
    """Return the log of a factor whose mean is at most 1 if `claim` holds."""
    slope, offset = claim.compute_rate_constraint(bet.distance)

    def compute_stake(probability: Reals) -> Array:
        return np.asarray(np.maximum(1 - (1 + slope) * (1 - probability), 0.0))

    def compute_factors(probability: Array) -> Array:
        return np.asarray(1 + compute_stake(probability) / slope - compute_stake(1 - probability))

    # δ lets each direction gain `offset` for each unit of its largest stake.
    low, high = bet.score_range
    allowance = offset * float(compute_stake(high) + compute_stake(1 - low))
    log_payoff = np.log(compute_factors(bet.first_scores)).sum()
    log_payoff += np.log(compute_factors(1 - bet.second_scores)).sum()
    return float(log_payoff - 2 * len(bet.first_scores) * math.log1p(allowance / 2))


def make_weaker_claim(claim: EpsilonDelta, index: int) -> ApproxDP:
    """Return claim `index` of a chain that is fixed in advance, where each implies the next."""
    step = 1e-3 * max(claim.epsilon, 0.01) * 1.12**index
    delta_headroom = 1 - claim.delta
    return ApproxDP(
        min(claim.epsilon + step, math.nextafter(EPSILON_LIMIT, 0)),
        min(
            claim.delta + delta_headroom * min(_DELTA_PER_EPSILON * step, 0.5), math.nextafter(1, 0)
        ),
    )


def compute_betting_bounds(
    claim: EpsilonDelta, bets: Sequence[Bet], alpha: float
) -> dict[str, float]:
    """Return the last claim of the chain up to which `bets` reject all, or {} if there is none."""
    bounds: dict[str, float] = {}
    for index in range(_CHAIN_LENGTH):
        weaker_claim = make_weaker_claim(claim, index)
        log_wealth = np.cumsum([compute_log_payoff(weaker_claim, bet) for bet in bets])
        if log_wealth.max(initial=0) < -math.log(alpha):
            break
        bounds = weaker_claim.claimed
    return bounds
