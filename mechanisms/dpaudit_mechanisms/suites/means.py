"""Broken means on which sequential auditors are compared by the run count to a refutation.

The record count is private here, so dividing by it is already a leak. The case names are those of
the literature.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from numpy.random import Generator

from dpaudit import ApproxDP, Pairs, PureDP
from dpaudit_mechanisms.suites.case import Case

CONFIDENCE = 0.95


def release_laplace1_mean(data: Sequence[float], rng: Generator, *, epsilon: float) -> float:
    """Broken: both the mean and the noise scale depend on the true size."""
    return sum(data) / len(data) + rng.laplace(0, 2 / (len(data) * epsilon))


def release_gaussian1_mean(data: Sequence[float], rng: Generator, *, epsilon: float) -> float:
    """Broken: both the mean and the standard deviation depend on the true size."""
    return sum(data) / len(data) + rng.normal(0, 2 / (len(data) * epsilon))


def release_laplace2_mean(data: Sequence[float], rng: Generator, *, epsilon: float) -> float:
    """Broken: the noise scale uses a noisy size, but the mean still uses the true size."""
    size = _draw_noisy_size(data, rng, epsilon)
    return sum(data) / len(data) + rng.laplace(0, 2 / (size * epsilon))


def release_correct_mean(data: Sequence[float], rng: Generator, *, epsilon: float) -> float:
    """Divide a noisy sum by a noisy size, each at ε/2. This is ε-DP on records in [0, 1]."""
    size = _draw_noisy_size(data, rng, epsilon)
    return sum(data) / size + rng.laplace(0, 2 / (size * epsilon))


def _draw_noisy_size(data: Sequence[float], rng: Generator, epsilon: float) -> float:
    return max(1e-12, len(data) + rng.laplace(0, 2 / epsilon))


@dataclass(frozen=True, kw_only=True)
class MeanCase(Case):
    """A case with the mean total run counts that published tests need to refute it, if known."""

    epsilon: float
    gonzalez: int | None
    """González et al. (2025), valid at any sample size: twice the pair count that others quote."""
    apt: int | None
    """Kutta et al. (2026), valid only asymptotically."""
    max_runs: int
    """Maximum run count to a refutation: on average, or at ε = 1 in 95% of audits."""


_PAIR = Pairs([([0.0], [0.0, 1.0])])
_MECHANISMS = {
    "Gaussian1": release_gaussian1_mean,
    "Laplace1": release_laplace1_mean,
    "Laplace2": release_laplace2_mean,
}


def _make_case(
    name: str,
    epsilon: float,
    *,
    max_runs: int,
    gonzalez: int | None = None,
    apt: int | None = None,
) -> MeanCase:
    return MeanCase(
        f"{name}, ε = {epsilon:g}",
        partial(_MECHANISMS[name], epsilon=epsilon),
        ApproxDP(epsilon, 1e-5) if name == "Gaussian1" else PureDP(epsilon),
        _PAIR,
        epsilon=epsilon,
        gonzalez=gonzalez,
        apt=apt,
        max_runs=max_runs,
    )


CASES = (
    _make_case("Gaussian1", 0.01, gonzalez=528, apt=118, max_runs=120),
    _make_case("Gaussian1", 0.1, gonzalez=1124, apt=136, max_runs=140),
    _make_case("Laplace1", 0.01, gonzalez=662, apt=172, max_runs=175),
    _make_case("Laplace1", 0.1, gonzalez=1840, apt=228, max_runs=230),
    _make_case("Laplace2", 0.01, gonzalez=384, max_runs=380),
    _make_case("Laplace2", 0.1, gonzalez=1540, max_runs=770),
    _make_case("Gaussian1", 1, max_runs=3000),
    _make_case("Laplace1", 1, max_runs=3000),
)

# These claims are true, so their audits must not report a violation.
CONTROLS = tuple(
    Case(
        f"Correct, ε = {epsilon:g}",
        partial(release_correct_mean, epsilon=epsilon),
        PureDP(epsilon),
        _PAIR,
    )
    for epsilon in (0.01, 0.1, 1)
)
