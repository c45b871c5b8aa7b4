import numpy as np
import pytest
from scipy.special import expit, ndtr
from scipy.stats import binom

from dpaudit import ApproxDP, GaussianDP, PureDP
from dpaudit.bounds.one_run import Guesses, compute_delta_bound, compute_guess_bounds, is_rejected
from dpaudit.power.noise import LAPLACE
from dpaudit.power.one_run import compute_one_run_resolution


def compute_p_value(guesses, epsilon, delta):
    """Return β + mδ · max g, with the certificate g summed term by term."""
    canary_count, guess_count, correct_count, _ = guesses
    counts, accuracy = np.arange(guess_count + 1), expit(epsilon)
    log_masses = binom.logpmf(counts, guess_count, accuracy)
    log_above = np.logaddexp.accumulate(log_masses[::-1])[::-1]
    log_below = np.logaddexp.accumulate(log_masses)
    counts = counts[1:]
    log_products = (
        log_above[np.maximum(counts, correct_count)]
        + log_below[np.minimum(counts, correct_count) - 1]
    )
    log_certificate = log_products - np.log(counts) - log_masses[1:]
    return np.exp(log_above[correct_count]) + canary_count * delta * np.exp(log_certificate.max())


@pytest.mark.parametrize(
    ("guesses", "delta", "published_epsilon", "mu"),
    [
        ((100, 100, 75), 0, 0.70221, 0.40431),
        ((100, 100, 75), 1e-4, 0.69947, 0.40431),
        ((1000, 100, 75), 1e-4, 0.67298, 0.26949),
        ((100_000, 1510, 1439), 1e-5, 2.67585, 0.78386),
    ],
)
def test_reference_values(guesses, delta, published_epsilon, mu):
    """ε is at least that of Steinke, Nasr and Jagielski's test, and equal to it at δ = 0."""
    guesses = Guesses(*guesses)
    epsilon = compute_guess_bounds(ApproxDP(1, delta), guesses, 0.05)["epsilon"]
    assert epsilon >= published_epsilon - 1e-5
    assert compute_p_value(guesses, epsilon, delta) == pytest.approx(0.05, rel=1e-4)
    assert compute_guess_bounds(GaussianDP(1), guesses, 0.05) == {"mu": pytest.approx(mu, abs=1e-5)}


def test_the_delta_bound_is_where_the_p_value_reaches_alpha():
    rng = np.random.default_rng(0)
    for _ in range(100):
        guess_count = int(10 ** rng.uniform(1.5, 4.3))
        guesses = Guesses(3 * guess_count, guess_count, int(guess_count * rng.uniform(0.9, 1)))
        epsilon = rng.uniform(0, 0.8)
        delta = compute_delta_bound(guesses, epsilon, 0.05)
        assert 0.05 * (1 - 1e-6) <= compute_p_value(guesses, epsilon, delta) <= 0.05


@pytest.mark.parametrize("epsilon", [0, 0.05, 0.4, 0.7, 1, 2])
def test_the_delta_bound_uses_the_largest_certificate_value_at_every_small_count(epsilon):
    for guess_count in range(1, 20):
        for correct_count in range(1, guess_count + 1):
            guesses = Guesses(guess_count, guess_count, correct_count)
            p_value = compute_p_value(guesses, epsilon, compute_delta_bound(guesses, epsilon, 0.8))
            assert p_value == pytest.approx(
                max(compute_p_value(guesses, epsilon, 0), 0.8), rel=1e-6
            )


@pytest.mark.parametrize("guess_count", [5, 40, 1100, 3000, 100_000])
@pytest.mark.parametrize("accuracy", [0.55, 0.8, 0.99, 1])
@pytest.mark.parametrize("epsilon", [0, 0.1, 3])
def test_the_delta_bound_uses_the_largest_certificate_value_where_tails_underflow(
    guess_count, accuracy, epsilon
):
    guesses = Guesses(guess_count, guess_count, round(guess_count * accuracy))
    tail = compute_p_value(guesses, epsilon, 0)
    p_value = compute_p_value(guesses, epsilon, compute_delta_bound(guesses, epsilon, 0.05))
    assert p_value == pytest.approx(max(tail, 0.05), rel=1e-6)


@pytest.mark.parametrize("guess_count", [1, 2, 10, 100, 500])
@pytest.mark.parametrize(
    ("claim", "accuracy"),
    [(PureDP(0), 0.5), (PureDP(1), expit(1)), (GaussianDP(0), 0.5), (GaussianDP(1), ndtr(0.5))],
)
def test_exact_false_alarm_rate_on_randomized_response(claim, accuracy, guess_count):
    claimed = claim.claimed[claim.headline]
    counts = [
        n
        for n in range(guess_count + 1)
        if is_rejected(claim, claimed, Guesses(guess_count, guess_count, n), 0.05)
    ]
    assert binom.pmf(counts, guess_count, accuracy).sum() <= 0.05
    if guess_count == 500:
        assert binom.pmf(counts, guess_count, 0.95).sum() > 0.9


def test_the_resolution_in_delta_is_the_first_leak_that_is_rejected():
    exposed_count = round(
        1000 * (1e-4 + compute_one_run_resolution(ApproxDP(1, 1e-4), (), 1000, 0.01).delta)
    )
    for count, is_expected_to_reject in ((exposed_count, True), (exposed_count - 1, False)):
        assert (
            compute_p_value(Guesses(1000, count, count), 1, 1e-4) < 0.01
        ) == is_expected_to_reject
    assert compute_one_run_resolution(PureDP(8), (LAPLACE,), 1000, 0.01).epsilon == np.inf
