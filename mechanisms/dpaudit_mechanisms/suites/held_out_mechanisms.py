"""Mechanisms of the `held_out` suite, which states the relation and exact answer of each."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.random import Generator
from scipy.special import expit

from dpaudit import batched
from dpaudit_mechanisms.arrays import Array
from dpaudit_mechanisms.laplace import discrete_laplace
from dpaudit_mechanisms.selection import exponential

AXES = ("x", "y", "z")
COLOURS = ("red", "green", "blue", "grey")
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")


@batched
def release_low_epsilon_count(data: Sequence[float], size: int, rng: Generator) -> Array:
    return discrete_laplace(np.array([len(data)]), size, rng, epsilon=0.01)


@batched
def release_high_epsilon_sum(data: Sequence[float], size: int, rng: Generator) -> Array:
    return sum(data) + rng.laplace(0, 5 / 8, size)


@batched
def release_survey_mean(data: Array, size: int, rng: Generator) -> Array:
    return float(data.mean()) + rng.laplace(0, 10, size)


@batched
def release_laplace_answers(data: Array, size: int, rng: Generator, *, scale: float) -> Array:
    return data + rng.laplace(0, scale, (size, len(data)))


@batched
def release_gaussian_answers(data: Array, size: int, rng: Generator) -> Array:
    return data + rng.normal(0, 40, (size, len(data)))


@batched
def release_gaussian_sum(data: Sequence[float], size: int, rng: Generator) -> Array:
    return sum(data) + rng.normal(0, 20, size)


@batched
def release_centroid(
    data: Sequence[dict[str, float]], size: int, rng: Generator
) -> dict[str, Array]:
    return {axis: rng.normal(np.mean([row[axis] for row in data]), 0.25, size) for axis in AXES}


def release_colour_counts(data: Sequence[str], rng: Generator) -> dict[str, float]:
    counts = Counter(data)
    return {colour: counts[colour] + rng.laplace(0, 12) for colour in COLOURS}


@batched
def release_subsampled_count(data: Sequence[float], size: int, rng: Generator) -> Array:
    return rng.binomial(len(data), 0.1, size) + rng.laplace(0, 0.5, size)


@batched
def select_frequent_colour(data: Sequence[str], size: int, rng: Generator) -> Array:
    counts = np.array([data.count(colour) for colour in COLOURS])
    selected: Array = np.array(COLOURS)[exponential(counts, size, rng)]
    return selected


@batched
def release_uniform_noise_count(data: Sequence[float], size: int, rng: Generator) -> Array:
    return len(data) + rng.uniform(-25, 25, size)


def sample_records(data: Sequence[int], rng: Generator) -> list[int]:
    return sorted(record for record in data if rng.random() < 0.002)


def randomize_month(data: str, rng: Generator) -> str:
    is_truthful = rng.random() < math.expm1(2) / (math.expm1(2) + len(MONTHS))
    return data if is_truthful else MONTHS[rng.integers(len(MONTHS))]


@batched
def encode_unary(data: int, size: int, rng: Generator) -> Array:
    probabilities = np.where(np.arange(64) == data, 0.5, expit(-3))
    return np.asarray(rng.random((size, 64)) < probabilities)


@batched
def encode_one_bit(data: float, size: int, rng: Generator) -> Array:
    """Return an unbiased report of `data` in [−1, 1], at ε = 0.5."""
    bias = math.tanh(0.25)
    return np.where(rng.random(size) < (1 + bias * data) / 2, 1 / bias, -1 / bias)
