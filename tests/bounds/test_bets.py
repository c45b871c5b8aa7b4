import itertools
import math

import numpy as np
import pytest

from dpaudit import ApproxDP, PureDP
from dpaudit.bounds.bets import Bet, compute_betting_bounds, compute_log_payoff, make_weaker_claim


def make_tight_distributions(epsilon, delta):
    """Return two distributions on four outputs that meet (ε, δ) exactly, in both directions."""
    truthful_probability = 1 / (1 + math.exp(-epsilon))
    first = np.array(
        [delta, (1 - delta) * truthful_probability, (1 - delta) * (1 - truthful_probability), 0]
    )
    return first, first[::-1]


def compute_mean_payoff(claim, distance, distributions, scores):
    score_range, total = (scores.min(), scores.max()), 0.0
    for x, y in itertools.product(range(len(scores)), repeat=2):
        bet = Bet(distance, scores[[x]], scores[[y]], score_range)
        total += (
            distributions[0][x] * distributions[1][y] * math.exp(compute_log_payoff(claim, bet))
        )
    return total


def maximize_mean_payoff(claim, distance, distributions):
    rng = np.random.default_rng(0)
    trials = [*rng.uniform(0.001, 0.999, (30, 4)), *-np.sort(-rng.beta(0.3, 0.3, (30, 4)))]
    trials.append(np.array([0.999, 0.5, 0.5, 0.001]))
    return max(
        compute_mean_payoff(claim, distance, distributions, s.clip(1e-6, 1 - 1e-6)) for s in trials
    )


@pytest.mark.parametrize(("epsilon", "delta"), [(0, 0), (0, 0.1), (0.5, 0), (1, 0.05), (3, 0.3)])
def test_mean_payoff_is_at_most_one_under_a_true_claim(epsilon, delta):
    best = maximize_mean_payoff(
        ApproxDP(epsilon, delta), 1, make_tight_distributions(epsilon, delta)
    )
    assert 0.999 < best <= 1 + 1e-12


def test_mean_payoff_is_at_most_one_at_a_distance():
    epsilon, delta = 0.3, 0.02
    # These are the extreme rates that three steps allow, computed one step at a time.
    rate, other_rate = 0.1, 0.1
    for _ in range(3):
        rate = math.exp(epsilon) * rate + delta
    distributions = np.array([rate, 1 - rate, 0, 0]), np.array([other_rate, 1 - other_rate, 0, 0])
    assert maximize_mean_payoff(ApproxDP(epsilon, delta), 3, distributions) <= 1 + 1e-12
    assert (
        compute_mean_payoff(
            ApproxDP(epsilon, delta), 2, distributions, np.array([0.75, 0.5, 0.5, 0.5])
        )
        > 1
    )


@pytest.mark.parametrize("claim", [ApproxDP(0.7, 0.05), ApproxDP(1, 0.04)], ids=repr)
def test_control_mean_payoff_exceeds_one_under_a_false_claim(claim):
    assert maximize_mean_payoff(claim, 1, make_tight_distributions(1, 0.05)) > 1.001


@pytest.mark.parametrize(
    "claim",
    [PureDP(0), PureDP(1), ApproxDP(0.1, 1e-9), PureDP(99_999.5), ApproxDP(1, 1 - 1e-16)],
    ids=repr,
)
def test_each_claim_of_the_chain_follows_from_the_one_before(claim):
    chain = [claim, *(make_weaker_claim(claim, index) for index in range(110))]
    for strong, weak in itertools.pairwise(chain):
        assert strong.epsilon <= weak.epsilon and strong.delta <= weak.delta


def test_log_payoff_is_not_positive_when_the_slope_overflows():
    bet = Bet(50, np.full(100, 1 - 1e-9), np.full(100, 1e-9), (1e-9, 1 - 1e-9))
    assert compute_log_payoff(PureDP(500), bet) <= 0


def simulate_epsilon_bounds(trial_count, alpha):
    """Bet on randomized response at ε = 1 against a claim of 0.3, with optimal stopping."""
    rng, (first, second) = np.random.default_rng(1), make_tight_distributions(1, 0)
    scores = np.array([0.5, 0.8, 0.2, 0.5])
    for _ in range(trial_count):
        bets = [
            Bet(1, rng.choice(scores, 20, p=first), rng.choice(scores, 20, p=second), (0.2, 0.8))
            for _ in range(6)
        ]
        yield compute_betting_bounds(PureDP(0.3), bets, alpha).get("epsilon", 0)


def test_the_bound_rarely_exceeds_the_true_epsilon():
    bounds = np.array(list(simulate_epsilon_bounds(100, 0.1)))
    assert (bounds > 1).sum() <= 10 and np.median(bounds) > 0.6


def test_control_the_bound_exceeds_the_true_epsilon_at_alpha_near_one():
    assert sum(bound > 1 for bound in simulate_epsilon_bounds(100, 0.999)) > 10
