"""A histogram of values that are not known in advance, and three broken variants.

Neighbours: `AddRemove(Strings())`. Noise hides a value's count but not its presence. So a value is
released only if its noisy count exceeds a threshold that a count of 1 rarely reaches.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from numpy.random import Generator

from dpaudit_mechanisms.distributions import compute_laplace_tail


def stable_histogram(
    data: Sequence[str], rng: Generator, *, epsilon: float = 1.0, delta: float = 1e-9
) -> dict[str, float]:
    """Release the noisy counts above the threshold. This is (ε, δ)-DP, but not ε-DP for any ε."""
    return _release_counts(
        sorted(Counter(data).items()), rng, epsilon, compute_threshold(epsilon, delta)
    )


def exact_delta(*, epsilon: float = 1.0, delta: float = 1e-9) -> float:
    """Return δ/2, the probability of releasing a value with count 1. At count 0 it is 0."""
    return compute_laplace_tail(compute_threshold(epsilon, delta) - 1, 1 / epsilon)


def low_threshold(
    data: Sequence[str], rng: Generator, *, epsilon: float = 1.0, delta: float = 1e-9
) -> dict[str, float]:
    """Broken: the threshold is 3/ε too low."""
    return _release_counts(
        sorted(Counter(data).items()), rng, epsilon, _compute_low_threshold(epsilon, delta)
    )


def low_threshold_delta(*, epsilon: float = 1.0, delta: float = 1e-9) -> float:
    """Return the smallest δ, which is e³/2 times `delta` when `delta` is small."""
    return compute_laplace_tail(_compute_low_threshold(epsilon, delta) - 1, 1 / epsilon)


def no_threshold(
    data: Sequence[str], rng: Generator, *, epsilon: float = 1.0, delta: float = 1e-9
) -> dict[str, float]:
    """Broken: every value in `data` is released, regardless of `delta`."""
    return _release_counts(sorted(Counter(data).items()), rng, epsilon, -math.inf)


def no_threshold_delta(*, epsilon: float = 1.0, delta: float = 1e-9) -> float:
    """Return 1, because a value with count 1 is always released."""
    return 1.0


def unsorted_keys(
    data: Sequence[str], rng: Generator, *, epsilon: float = 1.0, delta: float = 1e-9
) -> dict[str, float]:
    """Broken: the keys are in order of first occurrence in `data`."""
    return _release_counts(Counter(data).items(), rng, epsilon, compute_threshold(epsilon, delta))


def unsorted_keys_delta(*, epsilon: float = 1.0, delta: float = 1e-9) -> float:
    """Return 1: one prepended record swaps two frequent keys, which are almost surely released."""
    return 1.0


def compute_threshold(epsilon: float, delta: float) -> float:
    return 1 + math.log(1 / delta) / epsilon


def _compute_low_threshold(epsilon: float, delta: float) -> float:
    return compute_threshold(epsilon, delta) - 3 / epsilon


def _release_counts(
    counts: Iterable[tuple[str, int]], rng: Generator, epsilon: float, threshold: float
) -> dict[str, float]:
    noisy_counts = ((value, count + rng.laplace(0, 1 / epsilon)) for value, count in counts)
    return {value: count for value, count in noisy_counts if count > threshold}
