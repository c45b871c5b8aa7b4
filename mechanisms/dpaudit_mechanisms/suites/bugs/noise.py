"""Bugs in how the noise is drawn or the budget is spent."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from numpy.random import Generator, default_rng

from dpaudit import ZCDP, AddRemove, ApproxDP, Categories, Floats, Local, PureDP
from dpaudit_mechanisms.suites.bugs.bug import Bug

BROWSERS = ("chrome", "edge", "firefox", "safari")


class Summary(NamedTuple):
    size: float
    total: float


def release_summary(data: Sequence[float], rng: Generator) -> Summary:
    """Spend the whole budget on each of two statistics."""
    return Summary(len(data) + rng.laplace(0, 2), sum(data) + rng.laplace(0, 2))


def release_summary_fixed(data: Sequence[float], rng: Generator) -> Summary:
    """Spend ε = 1/4 on each of two statistics of sensitivity 1."""
    return Summary(len(data) + rng.laplace(0, 4), sum(data) + rng.laplace(0, 4))


def release_votes(data: Sequence[str], rng: Generator) -> list[float]:
    """Add the same noise to both counts, so that their difference is exact."""
    noise = rng.laplace(0, 1)
    return [data.count(vote) + noise for vote in ("yes", "no")]


def release_votes_fixed(data: Sequence[str], rng: Generator) -> list[float]:
    """Add independent noise to each count. One person changes one count by 1."""
    return [data.count(vote) + rng.laplace(0, 1) for vote in ("yes", "no")]


def release_positive_count(data: Sequence[float], rng: Generator) -> float:
    """Resample until the count is non-negative, which conditions the noise on the data."""
    while (count := len(data) + rng.laplace(0, 2)) < 0:
        pass
    return count


def release_positive_count_fixed(data: Sequence[float], rng: Generator) -> float:
    """Clamp the noisy count, which is post-processing."""
    return max(len(data) + rng.laplace(0, 2), 0.0)


def release_bounded_count(data: Sequence[float], rng: Generator) -> int:
    """Clamp the noise to [−6, 6] to avoid outliers."""
    return len(data) + min(max(_draw_discrete_laplace(rng), -6), 6)


def release_bounded_count_fixed(data: Sequence[float], rng: Generator) -> int:
    """Add discrete Laplace noise at ε = 1. Clamping to a public range is post-processing."""
    return min(max(len(data) + _draw_discrete_laplace(rng), 0), 1000)


def _draw_discrete_laplace(rng: Generator) -> int:
    success_probability = 1 - math.exp(-1)
    return rng.geometric(success_probability) - rng.geometric(success_probability)


def release_seeded_sum(data: Sequence[float], rng: Generator) -> float:
    """Use a constant seed instead of `rng`."""
    return release_seeded_sum_fixed(data, default_rng(42))


def release_seeded_sum_fixed(data: Sequence[float], rng: Generator) -> float:
    """Add fresh noise of scale 1 to a sum of sensitivity 1."""
    return sum(data) + rng.laplace(0, 1)


def release_gaussian_count(data: Sequence[float], rng: Generator) -> float:
    """Pass the variance, 1/2ρ, as the standard deviation."""
    return len(data) + rng.normal(0, 1 / (2 * 0.8))


def release_gaussian_count_fixed(data: Sequence[float], rng: Generator) -> float:
    """Use variance 1/2ρ, which is ρ-zCDP at sensitivity 1."""
    return len(data) + rng.normal(0, math.sqrt(1 / (2 * 0.8)))


def report_browser(data: str, rng: Generator) -> str:
    """Use the truth probability for two values, although there are four."""
    return _randomize_browser(data, rng, truth_probability=math.e / (math.e + 1))


def report_browser_fixed(data: str, rng: Generator) -> str:
    """Make the true value e times as likely as each other value."""
    return _randomize_browser(data, rng, truth_probability=math.e / (math.e + len(BROWSERS) - 1))


def _randomize_browser(browser: str, rng: Generator, truth_probability: float) -> str:
    other_browsers = [other for other in BROWSERS if other != browser]
    return (
        browser
        if rng.random() < truth_probability
        else other_browsers[rng.integers(len(other_browsers))]
    )


_FRACTIONS = AddRemove(Floats(0, 1))

CASES = (
    Bug("Budget not split", release_summary, PureDP(0.5), _FRACTIONS, fixed=release_summary_fixed),
    Bug(
        "Noise reused",
        release_votes,
        PureDP(1),
        AddRemove(Categories(["yes", "no"])),
        fixed=release_votes_fixed,
    ),
    Bug(
        "Noise redrawn",
        release_positive_count,
        PureDP(0.5),
        _FRACTIONS,
        fixed=release_positive_count_fixed,
    ),
    Bug(
        "Truncated noise",
        release_bounded_count,
        ApproxDP(1, 1e-6),
        _FRACTIONS,
        ignore=(),
        fixed=release_bounded_count_fixed,
    ),
    Bug("Fixed seed", release_seeded_sum, PureDP(1), _FRACTIONS, fixed=release_seeded_sum_fixed),
    Bug(
        "Variance for standard deviation",
        release_gaussian_count,
        ZCDP(0.8),
        _FRACTIONS,
        fixed=release_gaussian_count_fixed,
    ),
    Bug(
        "Binary formula for four values",
        report_browser,
        PureDP(1),
        Local(Categories(BROWSERS)),
        ignore=(),
        fixed=report_browser_fixed,
    ),
)
