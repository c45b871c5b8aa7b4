"""Each mechanism draws from the distribution that its exact answer describes."""

import math

import numpy as np
import pytest
from dpaudit_mechanisms import (
    adaptive_gaussians,
    composition,
    counting_queries,
    gaussian,
    laplace,
    means,
    randomized_response,
    selection,
    simulations,
    stable_histogram,
    supermajority,
    top_k,
)
from dpaudit_mechanisms.distributions import smallest_delta
from scipy import stats
from scipy.special import expit, softmax

RUN_COUNT = 100_000
SIGNIFICANCE_LEVEL = 1e-4


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def matches_distribution(sample, distribution):
    return stats.kstest(sample, distribution.cdf).pvalue > SIGNIFICANCE_LEVEL


def has_rate(hits, rate):
    return stats.binomtest(int(np.sum(hits)), len(hits), rate).pvalue > SIGNIFICANCE_LEVEL


def has_rates(sample, rates):
    return all(has_rate(sample == outcome, rate) for outcome, rate in enumerate(rates))


def test_stable_histograms_release_a_unique_value_at_their_exact_delta(rng):
    def sample_releases(mechanism):
        return ["a" in mechanism(["a"], rng, delta=0.02) for _ in range(10_000)]

    exact_delta = stable_histogram.exact_delta(delta=0.02)
    low_threshold_releases = sample_releases(stable_histogram.low_threshold)
    assert has_rate(sample_releases(stable_histogram.stable_histogram), exact_delta)
    assert has_rate(low_threshold_releases, stable_histogram.low_threshold_delta(delta=0.02))
    assert not has_rate(low_threshold_releases, exact_delta)
    assert all(sample_releases(stable_histogram.no_threshold))


def test_only_the_unsorted_histogram_follows_the_order_of_the_data(rng):
    data = ["b"] * 60 + ["a"] * 60
    assert list(stable_histogram.stable_histogram(data, rng)) == ["a", "b"]
    assert list(stable_histogram.unsorted_keys(data, rng)) == ["b", "a"]


def test_laplace_has_the_stated_distribution_and_mean_loss(rng):
    outputs = laplace.laplace(np.zeros(1), RUN_COUNT, rng, epsilon=0.5)
    assert matches_distribution(outputs, stats.laplace(0, 2))
    assert not matches_distribution(outputs, stats.laplace(0, 2.2))
    losses = laplace.compute_privacy_loss(outputs, epsilon=0.5)
    assert losses.mean() == pytest.approx(laplace.compute_mean_privacy_loss(epsilon=0.5), abs=0.006)


def test_discrete_laplace_has_the_stated_distribution(rng):
    outputs = laplace.discrete_laplace(np.array([3]), RUN_COUNT, rng)
    assert outputs.dtype.kind == "i"
    assert has_rates(outputs, stats.dlaplace(1, loc=3).pmf(range(8)))
    assert not has_rates(outputs, stats.dlaplace(1.1, loc=3).pmf(range(8)))


@pytest.mark.parametrize("bit", [0, 1])
@pytest.mark.parametrize(
    "mechanism", [randomized_response.randomized_response, randomized_response.from_gaussian]
)
def test_randomized_response_has_the_stated_truth_probability(mechanism, bit, rng):
    is_truthful = mechanism(bit, RUN_COUNT, rng) == bit
    assert has_rate(is_truthful, expit(1))
    assert not has_rate(is_truthful, expit(1.1))


@pytest.mark.parametrize("bit", [0, 1])
@pytest.mark.parametrize("epsilon", [0.1, 1, 4])
def test_laplace_from_a_bit_is_laplace(bit, epsilon, rng):
    outputs = simulations.laplace_from_bit(bit, RUN_COUNT, rng, epsilon=epsilon)
    assert matches_distribution(outputs, stats.laplace(bit, 1 / epsilon))
    assert not matches_distribution(outputs, stats.laplace(1 - bit, 1 / epsilon))


@pytest.mark.parametrize("epsilon", [0, 0.1, 1, 6])
@pytest.mark.parametrize("slack", [0, 0.3])
def test_post_processing_gives_any_close_pair_exactly(epsilon, slack, rng):
    for _ in range(50):
        pair = rng.dirichlet(np.ones(6), 2)
        min_delta = smallest_delta(*pair, epsilon)
        delta = min_delta + slack * (1 - min_delta)
        truth_probability, flip_probability = (
            (1 - delta) * expit(epsilon),
            (1 - delta) * expit(-epsilon),
        )
        reports = np.array(
            [
                [truth_probability, flip_probability, delta, 0],
                [flip_probability, truth_probability, 0, delta],
            ]
        )
        matrix = simulations.build_post_processing_matrix(*pair, epsilon, delta)
        assert (matrix >= 0).all()
        np.testing.assert_allclose(reports @ matrix, pair, atol=1e-12)


def test_pair_from_bit_samples_both_distributions(rng):
    on_zero, on_one = (simulations.pair_from_bit(bit, RUN_COUNT, rng) for bit in (0, 1))
    assert has_rates(on_zero, simulations.FIRST)
    assert has_rates(on_one, simulations.SECOND)
    assert not has_rates(on_one, simulations.FIRST)


@pytest.mark.parametrize("bit", [0, 1])
def test_gaussian_from_a_gaussian_is_gaussian(bit, rng):
    answers = (5.0, 3.5)
    outputs = simulations.gaussian_from_gaussian(
        bit, RUN_COUNT, rng, answers=answers, sigma=3, sensitivity=2
    )
    assert matches_distribution(outputs, stats.norm(answers[bit], 3))
    assert not matches_distribution(outputs, stats.norm(answers[bit], 3.3))


def test_gaussian_has_the_stated_distribution(rng):
    outputs = gaussian.gaussian(np.array([4.0]), RUN_COUNT, rng, sigma=2)
    assert matches_distribution(outputs, stats.norm(4, 2))
    assert not matches_distribution(outputs, stats.norm(4, 2.2))


def test_adaptive_gaussians_leak_as_one_gaussian(rng):
    value, k = 5.0, 10
    answers = adaptive_gaussians.adaptive_gaussians(np.array([value]), RUN_COUNT, rng)
    signs = np.column_stack([np.ones(RUN_COUNT), np.sign(answers[:, :-1])])
    one_release = stats.norm(value, 1 / adaptive_gaussians.exact_mu())
    assert matches_distribution((signs * answers).sum(axis=1) / k, one_release)
    assert not matches_distribution(answers.sum(axis=1) / k, one_release)


@pytest.mark.parametrize("mechanism", [selection.exponential, selection.noisy_max])
def test_selection_loss_approaches_epsilon_on_a_low_score(mechanism, rng):
    near, far = np.array([1.0, 3, 3, 3, 3]), np.array([0.0, 4, 4, 4, 4])
    rates = [np.mean(mechanism(scores, 5 * RUN_COUNT, rng) == 0) for scores in (near, far)]
    assert 0.9 < math.log(rates[0] / rates[1]) < 1.03


def test_top_k_is_the_exponential_mechanism_without_replacement(rng):
    scores = np.array([0.0, 10, 20])
    hits = (top_k.top_k(scores, RUN_COUNT, rng, k=2) == [2, 0]).all(axis=1)

    def compute_probability(round_epsilon):
        return softmax(round_epsilon * scores / 2)[2] * softmax(round_epsilon * scores[:2] / 2)[0]

    assert has_rate(hits, compute_probability(composition.split_epsilon_advanced(2, 1, 1e-6)))
    assert not has_rate(hits, compute_probability(1))
    broken = top_k.unshared_budget(scores, RUN_COUNT, rng, k=2)
    assert has_rate((broken == [2, 0]).all(axis=1), compute_probability(1))


@pytest.mark.parametrize("gap", [100, 300, 470, 1000])
def test_top_k_satisfies_its_error_bounds(gap, rng):
    scores = np.repeat([gap, 0.0], [20, 30])
    shortfalls = gap - scores[top_k.top_k(scores, 5000, rng)].min(axis=1)
    assert np.mean(shortfalls > top_k.compute_shortfall_bound(50, 0.05)) <= 0.05
    assert shortfalls.mean() <= top_k.compute_mean_shortfall_bound(50)


def test_top_k_with_too_much_noise_exceeds_the_error_bounds(rng):
    scores = np.repeat([500, 0.0], [20, 30])
    shortfalls = 500 - scores[top_k.top_k(scores, 5000, rng, epsilon=0.4)].min(axis=1)
    assert np.mean(shortfalls > top_k.compute_shortfall_bound(50, 0.05)) > 0.05
    assert shortfalls.mean() > top_k.compute_mean_shortfall_bound(50)


@pytest.mark.parametrize(
    ("mechanism", "deviation"),
    [
        (counting_queries.basic, composition.basic_deviation(50)),
        (counting_queries.advanced, composition.advanced_deviation(50)),
        (counting_queries.zcdp, composition.zcdp_deviation(50)),
        (counting_queries.unshared_budget, math.sqrt(2)),
    ],
)
def test_counting_queries_have_the_stated_noise(mechanism, deviation, rng):
    counts = np.arange(50)
    assert np.std(mechanism(counts, 4000, rng) - counts) == pytest.approx(deviation, rel=0.01)


def test_composed_laplace_delta_agrees_with_sampled_losses(rng):
    outputs = counting_queries.unshared_budget(np.zeros(1), RUN_COUNT, rng, k=5)
    losses = laplace.compute_privacy_loss(outputs).sum(axis=1)
    sampled = np.maximum(1 - np.exp(1 - losses), 0).mean()
    assert sampled == pytest.approx(counting_queries.unshared_budget_delta(k=5), abs=0.005)
    assert sampled != pytest.approx(counting_queries.unshared_budget_delta(k=4), abs=0.005)


def test_clamped_noise_has_outputs_that_a_neighbor_never_gives(rng):
    def sample_distinguishing_event(data):
        outputs = means.clamped_noise_mean(data, RUN_COUNT, rng)
        return (outputs < 0.1 - 1) | (outputs == 1)

    assert has_rate(sample_distinguishing_event([0.0] * 10), means.clamped_noise_mean_delta())
    assert not sample_distinguishing_event([1.0] + [0.0] * 9).any()


def test_one_bit_mean_outputs_one_at_its_exact_delta(rng):
    assert has_rate(
        means.one_bit_mean([1.0] + [0.0] * 9, RUN_COUNT, rng), means.one_bit_mean_delta()
    )
    assert not means.one_bit_mean([0.0] * 10, RUN_COUNT, rng).any()


def test_supermajority_leaks_at_a_near_tie(rng):
    def sample_releases_of_a(vote_count):
        data = ["a"] * vote_count + ["b"] * (51 - vote_count)
        return [supermajority.supermajority(data, rng) == "a" for _ in range(10_000)]

    assert has_rate(sample_releases_of_a(26), supermajority.exact_delta())
    assert not any(sample_releases_of_a(25))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda rng: means.one_bit_mean([0.0], 1, rng), "set n"),
        (lambda rng: supermajority.exact_delta(n=50), "odd"),
        (lambda rng: top_k.top_k(np.zeros(5), 1, rng), "lower k"),
        (lambda rng: simulations.pair_from_bit(0, 1, rng, delta=0.01), "need delta"),
        (lambda rng: simulations.pair_from_bit(0, 1, rng, delta=1), "delta < 1"),
        (lambda rng: simulations.gaussian_from_gaussian(0, 1, rng, answers=(0, 2)), "within"),
    ],
)
def test_invalid_parameters_raise_value_error(call, message, rng):
    with pytest.raises(ValueError, match=message):
        call(rng)
