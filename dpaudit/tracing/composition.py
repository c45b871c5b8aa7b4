"""What independent steps spend together, in the parameter of a claim. It never overstates.

docs/tracing.md gives the method.
"""

import functools
import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, logsumexp, ndtri

from dpaudit.base.arrays import Array
from dpaudit.claims import ZCDP, Claim, GaussianDP, RenyiDP
from dpaudit.claims.epsilon_delta import EpsilonDelta
from dpaudit.errors import UsageError
from dpaudit.tracing.laws import DISCRETE_GAUSSIAN, GAUSSIAN, Law, Loss, Outcomes, Shift, binned

Losses = Mapping[Loss, int]
"""How many times each occurs."""

_ORDERS = 1 + np.geomspace(1e-4, 1e3, 48)
_LONGEST_GRID = 8000


def check_claim(claim: Claim) -> None:
    if not isinstance(claim, EpsilonDelta | GaussianDP | RenyiDP | ZCDP):
        raise UsageError(f"A trace cannot compose steps under a {type(claim).__name__} claim.")


def is_pure(claim: Claim) -> bool:
    return isinstance(claim, EpsilonDelta) and claim.delta == 0


def spent(claim: Claim, losses: Losses) -> float:
    """The least value of the claim's headline parameter that covers both directions."""
    return _spent(claim, frozenset(losses.items())) if losses else 0.0


@functools.lru_cache(maxsize=1024)
def _spent(claim: Claim, losses: Iterable[tuple[Loss, int]]) -> float:
    if is_pure(claim):
        return max(sum(count * _largest(loss, back) for loss, count in losses) for back in (0, 1))
    variance, others, is_symmetric = 0.0, [], True
    for loss, count in losses:
        if isinstance(loss, Outcomes):
            others.append((loss, count))
            is_symmetric = False
        elif loss.is_plain and _is_gaussian(claim, loss):
            variance += count * loss.size * loss.size
        else:
            others.append((binned(loss), count))
            is_symmetric &= loss.largest_loss < math.inf
    sides = [others] if is_symmetric else [others, [(o.flipped(), n) for o, n in others]]
    return max(_one_way(claim, math.sqrt(variance), side) for side in sides)


def _largest(loss: Loss, is_back: int) -> float:
    return (loss.flipped() if is_back and isinstance(loss, Outcomes) else loss).largest_loss


def _is_gaussian(claim: Claim, shift: Shift) -> bool:
    # A discrete Gaussian has the same ρ (Canonne, Kamath and Steinke, 2020).
    is_alike = shift.law.kind == DISCRETE_GAUSSIAN and isinstance(claim, ZCDP)
    return is_alike or shift.law.kind == GAUSSIAN


def _one_way(claim: Claim, mu: float, steps: list[tuple[Outcomes, int]]) -> float:
    if mu == math.inf:
        return mu
    if isinstance(claim, EpsilonDelta):
        return _epsilon(_composed(steps, claim.delta * 1e-7), mu, claim.delta)
    if any(outcomes.largest_loss == math.inf for outcomes, _ in steps):
        return math.inf
    if isinstance(claim, GaussianDP):
        return _mu(steps, mu)
    orders = np.array([claim.order]) if isinstance(claim, RenyiDP) else _ORDERS
    total = orders * mu**2 / 2 + sum(count * _renyi(step, orders) for step, count in steps)
    return float(np.max(total if isinstance(claim, RenyiDP) else total / orders))


def _renyi(outcomes: Outcomes, orders: Array) -> Array:
    possible = np.isfinite(outcomes.first) & np.isfinite(outcomes.second)
    first, second = outcomes.first[possible], outcomes.second[possible]
    moments = logsumexp(first + np.outer(orders - 1, first - second), axis=1) - logsumexp(first)
    return np.asarray(np.maximum(moments - 1e-15, 0) / (orders - 1))


class _Buckets(NamedTuple):
    """Outcomes merged by their privacy loss, which is post-processing.

    Each bucket keeps its exact mass on both datasets, so the grid's error is of second order.
    """

    step: float
    start: int
    first: Array
    tilted: Array
    """The mass on the neighbour, times e to the bucket's nominal loss, so that none underflows."""
    log_finite: float = 0.0
    """The log of the chance of an outcome that the neighbour can also give."""

    def masses_and_losses(self) -> tuple[Array, Array]:
        (kept,) = np.nonzero((self.first > 0) & (self.tilted > 0))
        excess = np.log(self.first[kept] / self.tilted[kept])
        return self.first[kept], (self.start + kept) * self.step + excess


def _composed(steps: list[tuple[Outcomes, int]], tail: float) -> _Buckets:
    parts, variance, log_finite = [], 0.0, 0.0
    for outcomes, count in steps:
        masses, losses = np.exp(outcomes.first), outcomes.first - outcomes.second
        log_finite += count * np.log1p(-min(masses[losses == np.inf].sum(), 1))
        kept = np.isfinite(losses) & (masses > tail * 1e-3)
        if kept.any():
            masses, losses = masses[kept], losses[kept]
            variance += count * (masses @ (losses - masses @ losses) ** 2)
            parts.append((masses, losses, count))
    number = max(sum(count for *_, count in parts), 1)
    reach = min(sum(n * np.ptp(losses) for _, losses, n in parts), 20 * math.sqrt(variance))
    widest = max((np.ptp(losses) for _, losses, _ in parts), default=0.0)
    step = math.sqrt(variance) / max(100, 6 * math.sqrt(number))
    step = max(step, max(reach, widest) / _LONGEST_GRID, 1e-12)
    total = _Buckets(step, 0, np.ones(1), np.ones(1))
    for masses, losses, count in parts:
        nominal = np.rint(losses / step)
        index = (nominal - nominal.min()).astype(int)
        tilted = masses * np.exp(np.clip(nominal * step - losses, -50, 50))
        power = _Buckets(
            step, int(nominal.min()), np.bincount(index, masses), np.bincount(index, tilted)
        )
        while count:
            total = _convolved(total, power, tail) if count % 2 else total
            count //= 2
            power = _convolved(power, power, tail) if count else power
    return total._replace(log_finite=log_finite)


def _convolved(one: _Buckets, other: _Buckets, tail: float) -> _Buckets:
    # Not by FFT, whose rounding would swamp a δ of 1e-12.
    first = np.convolve(one.first, other.first)
    (kept,) = np.nonzero(first >= min(tail / len(first), first.max()))
    part = slice(kept[0], kept[-1] + 1)
    tilted = np.convolve(one.tilted, other.tilted)
    return _Buckets(one.step, one.start + other.start + int(kept[0]), first[part], tilted[part])


def _epsilon(buckets: _Buckets, mu: float, delta: float) -> float:
    masses, losses = buckets.masses_and_losses()
    allowed = delta + math.expm1(buckets.log_finite)
    if allowed < -1e-9 * delta:
        return math.inf

    def is_covered(epsilon: float) -> bool:
        gaps = epsilon - losses
        if mu == 0:
            return bool(masses @ -np.expm1(np.minimum(gaps, 0)) <= max(allowed, 0))
        upper, lower = log_ndtr(mu / 2 - gaps / mu), log_ndtr(-mu / 2 - gaps / mu) + gaps
        return bool(masses @ (np.exp(upper) * -np.expm1(np.minimum(lower - upper, 0))) <= allowed)

    if is_covered(0):
        return 0.0
    low, high = 0.0, float(losses.max(initial=0)) + mu * (mu / 2 + 40)
    for _ in range(36):
        middle = (low + high) / 2
        low, high = (low, middle) if is_covered(middle) else (middle, high)
    return low


def _mu(steps: list[tuple[Outcomes, int]], mu: float) -> float:
    """The widest gap between the two error rates of any test, in standard deviations."""
    if not steps:
        return mu
    gaussian = [(binned(Shift(Law(GAUSSIAN), mu)), 1)] if mu else []
    masses, losses = _composed([*steps, *gaussian], 1e-25).masses_and_losses()
    order = np.argsort(-losses)
    hits, false = np.cumsum(masses[order]), np.cumsum((masses * np.exp(-losses))[order])
    # The neighbour's mass is complete only where the dataset's own tail was not cut off.
    kept = (hits > 1e-12) & (hits < 1 - 1e-9)
    return max(float(np.max(ndtri(hits[kept]) - ndtri(false[kept]), initial=0.0)), mu)
