"""The benchmark mechanisms match their definitions, and their known attacks are accurate."""

import math

import numpy as np
import pytest
from dpaudit_mechanisms.suites import held_out, means, sniper
from dpaudit_mechanisms.suites import sparse_vector_outputs as outputs
from scipy import stats

from dpaudit.batching import is_batched

RUN_COUNT = 40_000
SNIPER = {case.name: case.mechanism for case in sniper.CASES}
HELD_OUT = {case.name: case for case in held_out.CASES}
QUERY_ANSWERS = np.array([-10.0, 8, 3, -4, 10, 0, -7, 5, 1, -2])


@pytest.fixture
def rng():
    return np.random.default_rng(3)


def has_rate(hits, rate):
    return stats.binomtest(int(np.sum(hits)), len(hits), rate).pvalue > 1e-4


def matches_cdf(sample, cdf):
    return stats.kstest(sample, cdf).pvalue > 1e-4


def run_reference_sparse_vector(rng, threshold_scale, scale, cutoff, threshold=1, release=None):
    """Run the sparse vector technique once on `QUERY_ANSWERS`, one query at a time."""
    noisy_threshold, answers, above_count = rng.laplace(threshold, threshold_scale), [], 0
    for answer in QUERY_ANSWERS:
        noisy = rng.laplace(answer, scale)
        is_above = above_count < cutoff and noisy >= noisy_threshold
        if release is None:
            answers.append(int(is_above) if above_count < cutoff else -1)
        elif release == "compared":
            answers.append(noisy if is_above else -1000 if above_count < cutoff else -2000)
        else:
            answers.append(
                rng.laplace(answer, 60) if is_above else 0 if above_count < cutoff else -1000
            )
        above_count += is_above
    return answers


REFERENCE_ARGUMENTS = {
    "SVT1": [(20, 40, 1, 0.5)],
    "SVT2": [(20, 40, 1)],
    "SVT3": [(20, 20, 1, 1, "compared")],
    "SVT4": [(40, 40 / 3, 1)],
    "SVT5": [(20, 0, math.inf)],
    "SVT6": [(20, 20, math.inf)],
    "SVT34Parallel": [(20, 40, 2, 1, "compared"), (40, 40 / 3, 2)],
    "NumericalSVT": [(30, 120, 2, 1, "fresh")],
}


@pytest.mark.parametrize("name", REFERENCE_ARGUMENTS)
def test_sparse_vectors_match_the_reference_loop(name, rng):
    expected = np.hstack(
        [
            [run_reference_sparse_vector(rng, *arguments) for _ in range(5000)]
            for arguments in REFERENCE_ARGUMENTS[name]
        ]
    ).astype(float)

    def matches_reference(data):
        actual = SNIPER[name](data, 20_000, rng).astype(float)
        return stats.ks_2samp(actual, expected, method="asymp").pvalue.min() > 1e-4

    assert matches_reference(QUERY_ANSWERS)
    assert not matches_reference(QUERY_ANSWERS + 10)


@pytest.mark.parametrize(
    ("name", "summary", "cdf"),
    [
        ("Laplace", lambda y: y, stats.laplace(0, 10).cdf),
        ("NoisyHist1", lambda y: y[:, 2], stats.laplace(0, 10).cdf),
        ("NoisyHist2", lambda y: y[:, 2], stats.laplace(0, 0.1).cdf),
        ("NoisyMax3", lambda y: y, lambda y: stats.laplace.cdf(y, 0, 20) ** 5),
        ("NoisyMax4", lambda y: y, lambda y: stats.expon.cdf(y, 0, 20) ** 5),
        ("LaplaceParallel", lambda y: y[:, 19], stats.laplace(0, 200).cdf),
        ("PrefixSum", lambda y: y[:, 3] - y[:, 2], stats.laplace(0, 10).cdf),
    ],
)
def test_continuous_case_has_the_stated_distribution(name, summary, cdf, rng):
    sample = summary(SNIPER[name](np.zeros(1 if "Laplace" in name else 5), RUN_COUNT, rng))
    assert matches_cdf(sample, cdf)
    assert not matches_cdf(sample * 1.2, cdf)


@pytest.mark.parametrize(
    ("name", "data", "output", "rate"),
    [
        ("TruncatedGeometric", [3], 5, 9 / 17 * (8 / 9) ** 2),
        ("NoisyMax1", [0.0, 20], 0, 3 / (4 * math.e)),
        ("NoisyMax2", [-10.0, 10, 10, 10, 10], 0, 1 / (5 * math.e)),
    ],
)
def test_discrete_case_has_the_stated_rate(name, data, output, rate, rng):
    hits = SNIPER[name](np.array(data), RUN_COUNT, rng) == output
    assert has_rate(hits, rate)
    assert not has_rate(hits, rate * 1.2)


@pytest.mark.parametrize(
    ("name", "replace_probability", "one_probability_if_set"),
    [("OneTimeRappor", 0.95, 1), ("Rappor", 0.75, 0.55)],
)
def test_rappor_matches_its_two_steps(name, replace_probability, one_probability_if_set, rng):
    bits = sniper.build_bloom_filter(7)
    permanent = np.where(
        rng.random((RUN_COUNT, 20)) < replace_probability, rng.random((RUN_COUNT, 20)) < 0.5, bits
    )
    steps = rng.random((RUN_COUNT, 20)) < np.where(
        permanent, one_probability_if_set, 1 - one_probability_if_set
    )
    agreement = np.mean(SNIPER[name](np.array([7]), RUN_COUNT, rng) == bits)
    assert agreement == pytest.approx(np.mean(steps == bits), abs=0.003)
    assert agreement > 0.51


@pytest.mark.parametrize("name", ["SVT1", "SVT4", "SVT6"])
def test_quadrature_gives_the_rates_of_answers(name, rng):
    parameters = SNIPER[name].keywords
    pmf = outputs.compute_answer_pmf(QUERY_ANSWERS, **parameters)
    is_fifth_above = outputs.list_patterns(10, parameters["cutoff"])[:, 4] == 1
    hits = SNIPER[name](QUERY_ANSWERS, 5 * RUN_COUNT, rng)[:, 4] == 1
    assert pmf.sum() == pytest.approx(1)
    assert has_rate(hits, pmf[is_fifth_above].sum())
    assert not has_rate(
        hits, outputs.compute_answer_pmf(-QUERY_ANSWERS, **parameters)[is_fifth_above].sum()
    )


def test_quadrature_over_released_values_loses_no_mass():
    assert outputs.compute_value_pmf(QUERY_ANSWERS, scale=20, cutoff=1).sum() == pytest.approx(
        1, abs=0.01
    )
    assert outputs.compute_value_pmf(QUERY_ANSWERS, scale=40, cutoff=2).sum() == pytest.approx(
        1, abs=0.01
    )
    assert outputs.compute_fresh_value_pmf(QUERY_ANSWERS).sum() == pytest.approx(1)


def test_quadrature_gives_the_rate_of_a_released_value(rng):
    # Index 0 is the all-below pattern. The last query's 40 bins follow, and half are below 0.
    probability = outputs.compute_value_pmf(QUERY_ANSWERS + 20, scale=20, cutoff=1)[1:41].sum()
    assert has_rate(
        SNIPER["SVT3"](QUERY_ANSWERS + 20, 5 * RUN_COUNT, rng)[:, 9] > -1000, probability
    )
    probability = outputs.compute_value_pmf(QUERY_ANSWERS - 20, scale=20, cutoff=1)[1:21].sum()
    last = SNIPER["SVT3"](QUERY_ANSWERS - 20, 10 * RUN_COUNT, rng)[:, 9]
    assert has_rate((last > -1000) & (last < 0), probability)
    assert not has_rate(last > -1000, probability)


def test_broken_means_scale_their_noise_by_the_true_size(rng):
    def sample_outputs(mechanism):
        return [mechanism([0.0, 1.0], rng, epsilon=0.5) for _ in range(5000)]

    assert matches_cdf(sample_outputs(means.release_laplace1_mean), stats.laplace(0.5, 2).cdf)
    assert matches_cdf(sample_outputs(means.release_gaussian1_mean), stats.norm(0.5, 2).cdf)
    assert not matches_cdf(sample_outputs(means.release_laplace2_mean), stats.laplace(0.5, 2).cdf)


def test_only_the_correct_mean_divides_by_the_noisy_size(rng):
    def estimate_large_output_rate(mechanism):
        return np.mean([mechanism([1.0] * 2, rng, epsilon=1) > 1e11 for _ in range(10_000)])

    # The noisy size is floored at rate 1/2e. Only a sum divided by it then shifts the noise.
    assert estimate_large_output_rate(means.release_laplace2_mean) == pytest.approx(
        math.exp(-1.05) / 4, abs=0.01
    )
    assert estimate_large_output_rate(means.release_correct_mean) == pytest.approx(
        (1 - math.exp(-0.95) / 2) / (2 * math.e), abs=0.012
    )


def make_corner_row(value):
    return [dict.fromkeys("xyz", value)]


# Two direct neighbours and an event, whose rates must be among the row's known attacks.
WITNESSES = {
    "Count at a small ε": ([0.0], [], lambda y: y >= 1),
    "Sum at a large ε": ([-5.0], [], lambda y: y <= -5),
    "Mean of 200 records": (np.r_[100, np.zeros(199)], np.zeros(200), lambda y: y >= 0.5),
    "Histogram of 1,000 bins": (np.eye(1000)[0], np.zeros(1000), lambda y: y[:, 0] >= 1),
    "Eight Laplace answers": (np.ones(8), np.zeros(8), lambda y: y.min(axis=1) >= 1 - 1 / 128),
    "Three visits a person": (["red"] * 3, [], lambda y: y["red"] >= 3),
    "Subsampled count": ([0.0], [], lambda y: y > 1),
    "Most frequent colour": (["red"] + ["green"] * 7, ["green"] * 8, lambda y: y == "red"),
    "Randomized month": ("may", "jun", lambda y: y == "may"),
    "Unary encoding of 64 values": (5, 6, lambda y: y[:, 5] & ~y[:, 6]),
    "One bit for a value": (1.0, -1.0, lambda y: y > 0),
    "Gaussian sum": ([10.0], [], lambda y: y > 0),
    "200 Gaussian answers": (np.ones(200), np.zeros(200), lambda y: y.sum(axis=1) > 0),
    "Gaussian centroid": (
        make_corner_row(1) + make_corner_row(-1) * 19,
        make_corner_row(-1) * 20,
        lambda y: sum(y.values()) > -3,
    ),
    "Uniform noise on a count": ([0.0], [], lambda y: y > 25),
    "Random sample of the records": ([4], [], bool),
}


@pytest.mark.parametrize("name", HELD_OUT)
def test_held_out_mechanisms_have_the_rates_of_their_first_attack(name, rng):
    case = HELD_OUT[name]
    first, second, event = WITNESSES[name]
    run_count = 4000 if "1,000" in name else RUN_COUNT // 2

    def sample_hits(data):
        if is_batched(case.mechanism):
            return event(case.mechanism(data, run_count, rng))
        return [event(case.mechanism(data, rng)) for _ in range(run_count)]

    attack, first_hits = case.known_attacks[0], sample_hits(first)
    assert attack.distance == 1
    assert has_rate(first_hits, attack.p)
    assert has_rate(sample_hits(second), attack.q)
    assert not has_rate(first_hits, attack.p / 3)


@pytest.mark.parametrize("name", HELD_OUT)
def test_known_attacks_approach_the_exact_answer_from_below(name):
    case = HELD_OUT[name]
    max_bound = max(
        case.claim.lower_bound(case.bound, np.array(p), np.log(max(q, 1e-300)), distance)
        for p, q, distance, _ in case.known_attacks
    )
    min_ratio = 0.6 if case.bound == "rho" else 0.99
    assert min_ratio * case.exact < max_bound < case.exact * (1 + 1e-6)
