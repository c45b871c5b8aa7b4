"""The one-run bounds hold when the trained model decides how many guesses are made."""

from bisect import bisect_left

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog
from scipy.special import expit, ndtr

from dpaudit import ApproxDP, GaussianDP, audit_scores
from dpaudit.bounds import one_run

ALPHA, CANARY_COUNT, GUESS_COUNTS = 0.05, 2000, (8, 12, 18, 27, 40, 64, 100, 160, 400)
# (probability, release rate, ε) of each mode. With the remaining probability nothing is released.
MIXTURE = (
    (0.01932, 1, 1.24),
    (0.0073, 0.3664, 1.42),
    (0.01111, 0.2218, 1.52),
    (0.01941, 0.0813, 1.68),
    (0.00426, 0.0298, 1.86),
    (0.02166, 0.0109, 1.98),
    (0.00327, 0.004, 2.34),
)


def compute_gaussian_delta(mu, epsilon):
    return ndtr(mu / 2 - epsilon / mu) - np.exp(epsilon) * ndtr(-mu / 2 - epsilon / mu)


def maximize_rejection_probability(is_rejected, guarantees):
    """Solve for the worst joint distribution of (guesses made, guesses right) under `guarantees`.

    Flipping the coin of a right guess turns a run with w right guesses into one with w − 1, so each
    (ε, δ) bounds the sum of the positive parts of w·P(r, w) − e^ε·(r − w + 1)·P(r, w − 1).
    """
    guess_counts, correct_counts = np.array([(r, w) for r in GUESS_COUNTS for w in range(r + 1)]).T
    first_rejected = {
        r: bisect_left(range(r + 1), True, key=lambda w, r=r: is_rejected(r, w))
        for r in GUESS_COUNTS
    }
    size = len(guess_counts)
    flipped = sparse.diags_array((guess_counts - correct_counts)[:-1] * 1.0, offsets=-1)
    excesses = [
        sparse.diags_array(correct_counts * 1.0) - np.exp(e) * flipped for e, _ in guarantees
    ]
    identity, ones = sparse.eye_array(len(guarantees)), np.ones((1, size))
    constraints = sparse.block_array(
        [
            [sparse.vstack(excesses), -sparse.eye_array(size * len(guarantees))],
            [None, sparse.kron(identity, ones)],
            [ones, None],
        ]
    )
    upper_bounds = [*[0] * size * len(guarantees), *(CANARY_COUNT * d for _, d in guarantees), 1]
    objective = np.zeros(constraints.shape[1])
    objective[:size] = correct_counts >= [first_rejected[r] for r in guess_counts]
    return -linprog(-objective, constraints, upper_bounds).fun


def make_test(claim, is_adaptive):
    def is_rejected(guess_count, correct_count):
        guesses = one_run.Guesses(CANARY_COUNT, guess_count, correct_count, is_adaptive)
        return one_run.is_rejected(claim, claim.claimed[claim.headline], guesses, ALPHA)

    return is_rejected


def list_gaussian_guarantees(mu):
    epsilons = mu * np.linspace(1, 4, 12) + mu**2 / 2
    return [(epsilon, compute_gaussian_delta(mu, epsilon)) for epsilon in epsilons]


@pytest.mark.parametrize("mu", [0.15, 0.5])
def test_no_gaussian_dp_mechanism_is_rejected_more_often_than_alpha(mu):
    test = make_test(GaussianDP(mu), is_adaptive=True)
    assert ALPHA / 4 < maximize_rejection_probability(test, list_gaussian_guarantees(mu)) <= ALPHA


def test_control_the_gaussian_test_for_a_fixed_count_exceeds_alpha():
    test = make_test(GaussianDP(0.5), is_adaptive=False)
    assert maximize_rejection_probability(test, list_gaussian_guarantees(0.5)) > ALPHA


@pytest.mark.parametrize(("epsilon", "delta"), [(0.3, 1e-4), (1, 2e-4)])
def test_no_approximate_dp_mechanism_is_rejected_more_often_than_alpha(epsilon, delta):
    claim = ApproxDP(epsilon, delta)
    adaptive, fixed = (
        maximize_rejection_probability(make_test(claim, is_adaptive), [(epsilon, delta)])
        for is_adaptive in (True, False)
    )
    assert ALPHA / 4 < adaptive <= ALPHA < fixed


def test_the_bounds_on_epsilon_and_delta_hold_together():
    guarantees = [(0.3, 2e-4), (0.8, 1e-5)]
    tests = [make_test(ApproxDP(*guarantee), is_adaptive=True) for guarantee in guarantees]
    probability = maximize_rejection_probability(
        lambda guess_count, correct_count: any(test(guess_count, correct_count) for test in tests),
        guarantees,
    )
    assert ALPHA / 4 < probability <= ALPHA


def estimate_mixture_violation_rate(claim, audit_count):
    """Stratify by mode, since the modes that can give a violation are rare."""
    rng, rate = np.random.default_rng(0), 0.0
    silent_mode = (1 - sum(mode[0] for mode in MIXTURE), 0, 0)
    for probability, release_rate, epsilon in (*MIXTURE, silent_mode):
        for seed in range(audit_count):
            is_member, is_released, is_truthful = (
                rng.random(100_000) < p for p in (0.5, release_rate, expit(epsilon))
            )
            scores = is_released * np.where(is_member == is_truthful, 1.0, -1.0)
            result = audit_scores(
                scores[is_member],
                scores[~is_member],
                claim,
                confidence=1 - ALPHA,
                one_run=True,
                seed=seed,
            )
            rate += probability * result.violated / audit_count
    return rate


def test_false_violation_rate_of_a_mixture_is_within_alpha():
    probability, release_rate, epsilon = np.array(MIXTURE).T
    grid = np.linspace(0, 3, 301)[:, None]
    excess = np.maximum(expit(epsilon) - np.exp(grid) * expit(-epsilon), 0)
    assert (excess @ (probability * release_rate) <= compute_gaussian_delta(0.5, grid[:, 0])).all()
    assert estimate_mixture_violation_rate(GaussianDP(0.5), 25) <= ALPHA
    assert estimate_mixture_violation_rate(GaussianDP(0.3), 5) > ALPHA
