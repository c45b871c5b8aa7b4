"""Steps that several pipelines share."""

import random
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from numpy.random import Generator

from dpaudit import Categories

Row = Mapping[str, Any]
Table = Sequence[Row]

BOOLEANS = Categories([False, True])
_SYSTEM_RANDOM = random.SystemRandom()


def clip_value(value: float, low: float, high: float) -> float:
    return low if value < low else high if value > high else value


def sum_by_key[Key](keys: Iterable[Key], terms: Iterable[tuple[Key, float]]) -> dict[Key, float]:
    """Sum `terms` by key, and return a total for each of the public `keys`."""
    sums = dict.fromkeys(keys, 0.0)
    for key, term in terms:
        sums[key] += term
    return sums


def add_laplace_noise[Key](
    sums: Mapping[Key, float], scale: float, rng: Generator
) -> dict[Key, float]:
    return {key: rng.laplace(total, scale) for key, total in sums.items()}


def add_normal_noise[Key](
    sums: Mapping[Key, float], sigma: float, rng: Generator
) -> dict[Key, float]:
    return {key: rng.normal(total, sigma) for key, total in sums.items()}


def release_frequent_keys(keys: Iterable[str], threshold: float, rng: Generator) -> dict[str, int]:
    """Return the rounded counts that exceed `threshold` after adding Laplace noise of scale 1."""
    key_list = list(keys)
    noisy = add_laplace_noise(
        sum_by_key(sorted(set(key_list)), ((key, 1) for key in key_list)), 1, rng
    )
    return {key: round(count) for key, count in noisy.items() if count > threshold}


def add_system_laplace(value: float, scale: float) -> float:
    """Add Laplace noise from the operating system's random source."""
    return value + scale * (_SYSTEM_RANDOM.expovariate(1) - _SYSTEM_RANDOM.expovariate(1))


def sample_key[Key](
    weights: Mapping[Key, float], rng: Generator | random.Random = _SYSTEM_RANDOM
) -> Key:
    """Sample a key with probability proportional to its weight."""
    remaining_weight = rng.random() * sum(weights.values())
    for key, weight in weights.items():
        remaining_weight -= weight
        if remaining_weight < 0:
            return key
    return key


def make_response_weights[Key](
    true_answer: Key, answers: Iterable[Key], odds: float
) -> dict[Key, float]:
    """Return weights that make `true_answer` `odds` times as likely as each other answer."""
    return {answer: odds if answer == true_answer else 1.0 for answer in answers}
