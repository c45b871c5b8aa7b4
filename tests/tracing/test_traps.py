"""Correct mechanisms whose noise steps, if each were a release, would exceed their claims."""

import math
import os
import random
import secrets
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pytest
from dpaudit_mechanisms.simulations import pair_from_bit

import dpaudit
from dpaudit import (
    AddRemove,
    ApproxDP,
    Floats,
    GaussianDP,
    Integers,
    LInf,
    Local,
    PureDP,
    ReplaceOne,
    Strings,
)

ADD_REMOVE, QUERIES = AddRemove(Floats(0, 1)), LInf(8, -10, 10)
MECHANISMS = {}


def register_mechanism(neighbors, claim=PureDP(1)):  # noqa: B008
    return lambda function: MECHANISMS.setdefault(function.__name__, (function, claim, neighbors))


def compute_base_epsilon(rate):
    """Return the ε that subsampling at `rate` amplifies to 1."""
    return math.log1p(math.expm1(1) / rate)


@register_mechanism(QUERIES)
def run_sparse_vector(data, rng):
    threshold = rng.laplace(0, 2)
    return next(
        (index for index, answer in enumerate(data) if answer + rng.laplace(0, 4) >= threshold),
        None,
    )


@register_mechanism(QUERIES)
def run_sparse_vector_with_gap(data, rng):
    threshold = rng.laplace(0, 2)
    for index, answer in enumerate(data):
        if (gap := answer + rng.laplace(0, 4) - threshold) >= 0:
            return index, gap
    return None


@register_mechanism(QUERIES)
def select_top_three(data, rng):
    return pd.Series(data + rng.laplace(0, 6, 8)).nlargest(3).index.tolist()


@register_mechanism(QUERIES)
def release_one_of_many_answers(data, rng):
    return (data + rng.laplace(0, 1, 8))[0]


@register_mechanism(AddRemove(Strings()), ApproxDP(1, 1e-6))
def draw_noise_in_data_order(data, rng):
    noisy = {key: count + rng.laplace(0, 1) for key, count in Counter(data).items()}
    return {key: noisy[key] for key in sorted(noisy) if noisy[key] > 15}


@register_mechanism(ReplaceOne(Strings(), size=40), ApproxDP(1, 1e-6))
def release_keys_under_replacement(data, rng):
    noisy = [(key, count + rng.laplace(0, 2)) for key, count in Counter(data).items()]
    return sorted((key, round(count)) for key, count in noisy if count > 30)


@register_mechanism(AddRemove(Integers(0, 3)))
def visit_public_keys_in_data_order(data, rng):
    keys = dict.fromkeys([*data, 0, 1, 2, 3])
    return sorted((key, data.count(key) + rng.laplace(0, 1)) for key in keys)


@register_mechanism(AddRemove(Integers(0, 3)))
def release_counts_without_keys(data, rng):
    keys = dict.fromkeys([*data, 0, 1, 2, 3])
    return sorted(data.count(key) + rng.laplace(0, 1) for key in keys)


@register_mechanism(ADD_REMOVE)
def sum_poisson_sample(data, rng):
    return sum(x for x in data[:30] if rng.random() < 0.9) / 2 + rng.laplace(
        0, 1 / compute_base_epsilon(0.9)
    )


@register_mechanism(AddRemove(Floats(0, 1), container="numpy"))
def sum_masked_sample(data, rng):
    return data[rng.random(len(data)) < 0.95].sum() + rng.laplace(0, 1 / compute_base_epsilon(0.95))


@register_mechanism(ReplaceOne(Floats(0, 1), size=20))
def sum_fixed_size_sample(data):
    return sum(random.sample(data, 19)) + np.random.laplace(0, 1 / compute_base_epsilon(0.95))


@register_mechanism(ReplaceOne(Floats(0, 1), size=20, container="numpy"))
def sample_by_pandas(data):
    return pd.Series(data).sample(18).sum() + np.random.laplace(0, 1 / compute_base_epsilon(0.9))


@register_mechanism(ReplaceOne(Floats(0, 1), size=20))
def sample_by_polars(data):
    return pl.Series(data).sample(19).sum() + np.random.laplace(0, 1 / compute_base_epsilon(0.95))


@register_mechanism(LInf(3, -9, 9))
def select_by_sequential_trials(data, rng):
    weights = np.exp(data / 2)
    index = next(
        index for index in range(3) if rng.random() <= weights[index] / weights[index:].sum()
    )
    return index, rng.laplace()


@register_mechanism(ADD_REMOVE)
def count_binomial_sample(data, rng):
    return rng.binomial(len(data), 0.9) + rng.laplace(0, 1 / compute_base_epsilon(0.9))


@register_mechanism(ReplaceOne(Integers(0, 1), size=500, container="numpy"), ApproxDP(1, 1e-4))
def shuffle_reports(data, rng):
    return rng.permutation(np.where(rng.random(500) < 0.8, data, 1 - data))


@register_mechanism(ReplaceOne(Integers(0, 1), size=500, container="numpy"), ApproxDP(1, 1e-4))
def count_reports(data, rng):
    return rng.binomial(1, np.where(data, 0.8, 0.2)).sum()


@register_mechanism(ReplaceOne(Floats(0, 1), size=5, container="numpy"))
def round_randomly(data, rng):
    return (rng.random(5) < data).sum() + rng.laplace(0, 1)


@register_mechanism(ADD_REMOVE)
def add_laplace_by_inverse_cdf(data):
    u = random.random() - 0.5
    return len(data) - math.copysign(1, u) * math.log(1 - 2 * abs(u))


@register_mechanism(ADD_REMOVE)
def add_signed_exponential(data, rng):
    return len(data) + rng.choice([-1, 1]) * rng.exponential(1)


@register_mechanism(ADD_REMOVE)
def add_gaussian_scale_mixture(data, rng):
    return len(data) + rng.normal(0, math.sqrt(2 * rng.exponential()))


@register_mechanism(ADD_REMOVE)
def add_gamma_differences(data, rng):
    return len(data) + sum(rng.gamma(0.25) - rng.gamma(0.25) for _ in range(4))


@register_mechanism(ADD_REMOVE)
def add_spherical_noise(data, rng):
    direction = rng.normal(size=2)
    noise = direction / np.linalg.norm(direction) * rng.gamma(2, math.sqrt(2))
    return np.array([len(data), sum(data)]) + noise


@register_mechanism(ADD_REMOVE)
def add_gaussian_and_logistic_noise(data, rng):
    return len(data) + rng.normal(0, 0.1) + rng.logistic(0, 1)


@register_mechanism(LInf(4, 0, 9), GaussianDP(1))
def add_shared_and_independent_noise(data, rng):
    return data.sum() + 4 * rng.normal() + rng.normal(0, 0.1, 3)


@register_mechanism(dpaudit.L1(4, 0, 9))
def release_tree_counts(data, rng):
    a, b, c, d = rng.laplace(0, 2, 4)
    totals = np.cumsum(data)
    return totals[0] + a, totals[1] + b, totals[2] + b + c, totals[3] + b + d


@register_mechanism(ReplaceOne(Floats(0, 1), size=9, container="numpy"), GaussianDP(1))
def sum_noisy_records_with_einsum(data, rng):
    return np.einsum("i->", data + rng.normal(0, 1 / 3, 9))


@register_mechanism(AddRemove(Integers(0, 3)))
def add_records_with_ufunc_at(data, rng):
    counts = rng.laplace(0, 1, 4)
    np.add.at(counts, np.array(data, int), 1)
    return counts


@register_mechanism(ADD_REMOVE)
def resample_until_in_range(data, rng):
    while not 0 <= (noisy := min(len(data), 5) + rng.laplace(0, 2)) <= 5:
        pass
    return noisy


@register_mechanism(LInf(2, -9, 9))
def compare_with_data(data, rng):
    return bool(data[0] + rng.laplace(0, 2) > data[1])


@register_mechanism(ReplaceOne(Floats(0, 1), size=5))
def select_median_interval(data, rng):
    edges = np.array([0, *sorted(data), 1])
    weights = np.diff(edges) * np.exp(-np.abs(np.arange(6) - 2.5) / 2)
    index = rng.choice(6, p=weights / weights.sum())
    return edges[index] + rng.random() * (edges[index + 1] - edges[index])


@register_mechanism(LInf(4, -9, 9))
def select_by_cumulative_weight(data):
    weights, uniform, total = np.exp(data / 2), random.random(), 0
    for index, weight in enumerate(weights / weights.sum()):
        total += weight
        if uniform < total:
            return index
    return 3


@register_mechanism(Local(Integers(0, 1)), PureDP(3))
def randomize_with_urandom(data):
    return data if os.urandom(1)[0] < 243 else 1 - data


@register_mechanism(Local(Integers(0, 1)), PureDP(5))
def randomize_with_secrets(data):
    return data if secrets.randbelow(100) else 1 - data


@register_mechanism(Local(Integers(0, 1)))
def randomize_in_two_stages(data, rng):
    first_response = rng.random() < (0.9 if data else 0.1)
    return first_response ^ (rng.random() < 0.25)


@register_mechanism(Local(Integers(0, 1)))
def randomize_then_add_noise(data, rng):
    return (data if rng.random() < 0.73 else 1 - data) + rng.laplace(0, 0.1)


@register_mechanism(Local(Integers(0, 1)))
def randomize_then_choose(data, rng):
    report = (data + rng.choice(2, p=[0.73, 0.27])) % 2
    return rng.choice(2, p=[0.99, 0.01] if report else [0.01, 0.99]), rng.gamma(2)


@register_mechanism(Local(Integers(0, 4)))
def mask_then_add_noise(data):
    return (data + random.randrange(5)) % 5 + random.gauss(0, 0.1)


@register_mechanism(ADD_REMOVE, ApproxDP(1, 0.02))
def release_exact_count_rarely(data, rng):
    return len(data) if rng.random() < 0.01 else len(data) + rng.laplace(0, 1)


@register_mechanism(ADD_REMOVE, ApproxDP(1, 0.02))
def release_after_noisy_test(data, rng):
    is_large = len(data) + rng.laplace(0, 1) > 14
    return min(len(data), 10) if is_large else None


MECHANISMS["pair_from_bit"] = pair_from_bit, ApproxDP(1, 0.1), Local(Integers(0, 1))


@pytest.mark.parametrize("name", MECHANISMS)
def test_correct_code_is_never_overspent(name):
    trace = dpaudit.trace(*MECHANISMS[name], runs=150, seed=1)
    assert trace.verdict != "overspent", trace.findings
    if trace.verdict == "inconclusive":
        assert trace.findings[0].source


@pytest.mark.parametrize("runs", [20, 30, 40, 200])
def test_a_fixed_seed_never_passes_when_the_calls_run_out(runs):
    def release_sum(data, seed):
        return sum(data) + np.random.default_rng(seed).laplace(0, 1)

    def get_verdict(seed):
        relation = dpaudit.AddRemove(dpaudit.Floats(0, 1))
        mechanism = lambda data: release_sum(data, seed)  # noqa: E731
        return dpaudit.trace(mechanism, dpaudit.PureDP(1), relation, runs=runs, seed=1).verdict

    assert get_verdict(seed=42) != "no-violation"
    assert get_verdict(seed=None) == "no-violation"
