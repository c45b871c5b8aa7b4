"""Correct pipelines in many coding styles, and the same pipelines with too little noise.

Each pipeline takes `epsilon`, the ε that it spends on the worst-case pair.
"""

import heapq
import math
import random
from collections import Counter
from functools import partial
from random import gauss

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.random import laplace as imported_laplace
from scipy import stats
from scipy.special import softmax

import dpaudit
from dpaudit import AddRemove, Floats, GaussianDP, Integers, LInf, Local, PureDP, ReplaceOne

ADD_REMOVE, BINS = AddRemove(Floats(0, 1)), AddRemove(Integers(0, 3))
SCORES = LInf(4, -30, 30)
MODULE_RNG = np.random.default_rng()
STYLES = {}


def register_style(neighbors, claim=PureDP(1)):  # noqa: B008
    return lambda function: STYLES.setdefault(function.__name__, (function, claim, neighbors))


def count_bins(data):
    return np.bincount(np.array(data, int), minlength=4)


@register_style(ADD_REMOVE)
def pass_answer_as_loc(data, rng, epsilon):
    return rng.laplace(loc=sum(data), scale=1 / epsilon)


@register_style(ADD_REMOVE)
def scale_after_drawing(data, epsilon):
    return len(data) - np.random.laplace() / epsilon


@register_style(ADD_REMOVE)
def call_imported_sampler(data, epsilon):
    return imported_laplace(0, 1 / epsilon) + len(data)


@register_style(ADD_REMOVE)
def draw_from_module_generator(data, epsilon):
    return max(0, round(len(data) + MODULE_RNG.laplace(0, 1 / epsilon)))


@register_style(ADD_REMOVE)
def draw_from_new_generator(data, epsilon):
    draw = partial(np.random.default_rng().laplace, 0)
    return f"{len(data) + draw(1 / epsilon):.2f} records"


@register_style(ADD_REMOVE)
def subtract_exponentials(data, epsilon):
    return sum(data) + random.expovariate(epsilon) - random.expovariate(epsilon)


@register_style(ADD_REMOVE)
def add_scipy_laplace(data, epsilon):
    return len(data) + stats.laplace.rvs(scale=1 / epsilon)


@register_style(BINS)
def add_scipy_discrete_laplace(data, rng, epsilon):
    return count_bins(data) + stats.dlaplace(epsilon).rvs(size=4, random_state=rng)


@register_style(BINS)
def collect_noise_in_list(data, rng, epsilon):
    return count_bins(data) + np.array([rng.laplace(0, 1 / epsilon) for _ in range(4)])


@register_style(BINS)
def add_noise_in_pandas(data, rng, epsilon):
    frame = pd.DataFrame({"n": count_bins(data).astype(float)})
    frame["n"] += rng.laplace(0, 1 / epsilon, 4)
    return frame


@register_style(BINS)
def add_noise_in_polars(data, rng, epsilon):
    return (pl.Series(count_bins(data)) + pl.Series(rng.laplace(0, 1 / epsilon, 4))).to_list()


@register_style(BINS)
def add_noise_with_ufunc(data, rng, epsilon):
    return np.add(count_bins(data), rng.laplace(0, 1 / epsilon, 4)).clip(0)


@register_style(AddRemove(Integers(0, 3), max_size=40))
def add_records_to_noise(data, rng, epsilon):
    counts = rng.laplace(0, 1 / epsilon, size=4)
    for record in data:
        counts[record] += 1
    return counts


@register_style(ADD_REMOVE)
def subtract_geometrics(data, rng, epsilon):
    return len(data) + rng.geometric(1 - math.exp(-epsilon)) - rng.geometric(1 - math.exp(-epsilon))


@register_style(BINS)
def add_zipped_geometrics(data, rng, epsilon):
    up, down = rng.geometric(1 - math.exp(-epsilon), (2, 4))
    return [int(count + noise) for count, noise in zip(count_bins(data), up - down, strict=True)]


@register_style(ADD_REMOVE)
def add_rounded_noise(data, rng, epsilon):
    return len(data) + int(round(rng.laplace(0, 1 / epsilon)))  # noqa: RUF046


@register_style(ADD_REMOVE)
def branch_on_empty_data(data, rng, epsilon):
    if not data:
        return rng.laplace(0, 1 / epsilon)
    return sum(data) + rng.laplace(0, 1 / epsilon)


@register_style(ADD_REMOVE)
def release_ratio(data, rng, epsilon):
    return (sum(data) + rng.laplace(0, 2 / epsilon)) / max(
        len(data) + rng.laplace(0, 2 / epsilon), 1
    )


@register_style(ADD_REMOVE)
def compute_unreleased_error(data, rng, epsilon):
    noisy = len(data) + rng.laplace(0, 1 / epsilon)
    _error = noisy - len(data)
    return noisy


@register_style(BINS)
def sample_synthetic_records(data, rng, epsilon):
    counts = np.maximum(count_bins(data) + rng.laplace(0, 1 / epsilon, 4), 1e-3)
    return rng.choice(4, size=20, p=counts / counts.sum())


@register_style(ADD_REMOVE)
def fit_k_means(data, rng, epsilon):
    centres, points = rng.normal(0.5, 0.3, 2), np.array(data)
    for _ in range(2):
        nearest = np.abs(points[:, None] - centres).argmin(axis=1)
        sizes = np.bincount(nearest, minlength=2) + rng.laplace(0, 4 / epsilon, 2)
        sums = np.bincount(nearest, points, 2) + rng.laplace(0, 4 / epsilon, 2)
        centres = sums / np.maximum(sizes, 1)
    return centres


@register_style(ADD_REMOVE, GaussianDP(1))
def add_gaussian_in_shares(data, epsilon):
    total = sum(data)
    for _ in range(4):
        total += gauss(0, 0.5 / epsilon)
    return total


@register_style(ReplaceOne(Floats(0, 1), size=9), GaussianDP(1))
def add_noise_per_record(data, rng, epsilon):
    return sum(record + rng.normal(0, 1 / (3 * epsilon)) for record in data)


@register_style(ReplaceOne(Floats(0, 1), size=9, container="numpy"), GaussianDP(1))
def add_noise_per_array_element(data, rng, epsilon):
    return (data + rng.normal(0, 1 / (3 * epsilon), 9)).mean()


@register_style(AddRemove(Floats(-50, 50)), GaussianDP(1))
def run_gradient_descent(data, rng, epsilon):
    weight = rng.standard_normal()
    for _ in range(4):
        gradient = np.clip(weight - np.array(data), -1, 1).sum()
        weight -= 0.05 * (gradient + 2 / epsilon * rng.standard_normal())
    return weight


@register_style(SCORES)
def choose_by_weight(data, epsilon):
    return random.choices("abcd", weights=np.exp(epsilon * data / 2))[0]


@register_style(SCORES)
def select_noisy_max(data, rng, epsilon):
    return np.argmax(data + rng.laplace(0, 2 / epsilon, 4))


@register_style(SCORES)
def select_noisy_min_with_heap(data, rng, epsilon):
    noisy = {
        name: score + rng.laplace(0, 2 / epsilon) for name, score in zip("abcd", data, strict=True)
    }
    return heapq.nsmallest(1, noisy, key=noisy.get)


@register_style(SCORES)
def select_with_gumbel_noise(data, epsilon):
    return np.argmax(epsilon * data / 2 + stats.gumbel_r.rvs(size=4))


@register_style(SCORES)
def select_then_measure(data, rng, epsilon):
    best = rng.choice(4, p=softmax(epsilon * data / 4))
    return best, data[best] + rng.laplace(0, 2 / epsilon)


@register_style(Local(Integers(0, 1)))
def randomize_bit(data, epsilon):
    return data if random.random() < 1 / (1 + math.exp(-epsilon)) else 1 - data


@register_style(Local(Integers(0, 19)))
def flip_bits(data, rng, epsilon):
    return (np.arange(20) == data) ^ (rng.random(20) < 1 / (1 + math.exp(epsilon / 2)))


@register_style(ReplaceOne(Integers(0, 1), size=12))
def randomize_each_bit(data, rng, epsilon):
    return [bit if rng.random() < 1 / (1 + math.exp(-epsilon)) else 1 - bit for bit in data]


@register_style(AddRemove(Integers(0, 3)))
def release_counts_by_key(data, rng, epsilon):
    counts = Counter(data)
    noisy = {key: counts[key] + rng.laplace(0, 1 / epsilon) for key in range(4)}
    return dict(sorted(noisy.items(), key=lambda item: item[1])), sum(noisy.values())


@pytest.mark.parametrize("name", STYLES)
def test_cost_is_exact_and_two_percent_overspend_is_detected(name):
    function, claim, neighbors = STYLES[name]
    exact = dpaudit.trace(partial(function, epsilon=1.0), claim, neighbors, runs=70, seed=1)
    assert exact.verdict == "no-violation", exact.findings
    assert 0.99 <= exact.spent <= 1 + 1e-9
    overspent = dpaudit.trace(partial(function, epsilon=1.02), claim, neighbors, runs=100, seed=1)
    assert overspent.verdict == "overspent", overspent.findings
    assert overspent.steps[0].file == __file__
