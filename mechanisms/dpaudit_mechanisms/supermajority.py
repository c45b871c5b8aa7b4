"""The most frequent string, released only when about two thirds of the records equal it.

Neighbours: `ReplaceOne(Strings(), size=n)`, for odd n.
"""

from collections import Counter
from collections.abc import Sequence

from numpy.random import Generator

from dpaudit_mechanisms.distributions import compute_laplace_tail
from dpaudit_mechanisms.sizes import require_size

NOISE_SCALE = 3


def supermajority(data: Sequence[str], rng: Generator, *, n: int = 51) -> str | None:
    """Return the mode, or None if its noisy count is too low. While the mode is fixed, ε is 1/3."""
    require_size(data, n)
    mode, count = Counter(data).most_common(1)[0]
    return mode if count + rng.laplace(0, NOISE_SCALE) >= 2 * n / 3 else None


def exact_delta(*, n: int = 51) -> float:
    """Return the smallest δ at ε = 1/3.

    It is the probability of releasing a mode that one replaced record would change.
    """
    min_majority = n // 2 + 1
    if n % 2 == 0:
        raise ValueError(f"n={n} must be odd for the exact answer.")
    return compute_laplace_tail(2 * n / 3 - min_majority, NOISE_SCALE)
