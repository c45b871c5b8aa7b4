"""Kinds of noise, and the two distributions that one noisy value has on a pair of datasets."""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, logsumexp

from dpaudit.base.arrays import Array

LAPLACE, GAUSSIAN, GUMBEL, EXPONENTIAL = "Laplace", "Gaussian", "Gumbel", "exponential"
GEOMETRIC, DISCRETE_LAPLACE = "one-sided geometric", "geometric"
DISCRETE_GAUSSIAN = "discrete Gaussian"
UNIFORM, OTHER = "uniform", "other"
INTEGER_KINDS = (GEOMETRIC, DISCRETE_LAPLACE, DISCRETE_GAUSSIAN)
TWO_SIDED = {GEOMETRIC: DISCRETE_LAPLACE, EXPONENTIAL: LAPLACE}
"""The difference of two equal one-sided draws."""

_BINS = 400
_MOST_INTEGERS = 20_000
# A probability this small is lost to underflow in the code under test, so it says nothing.
_NEGLIGIBLE = -650.0


class Law(NamedTuple):
    """Noise before it is scaled. `width` is its scale, and it is clipped to `low` and `high`."""

    kind: str
    width: float = 1.0
    low: float = -math.inf
    high: float = math.inf
    is_exact: bool = True
    """False if further noise was added to it, which can only lower the loss."""

    @property
    def is_known(self) -> bool:
        return self.kind not in (UNIFORM, OTHER)

    @property
    def is_clipped(self) -> bool:
        return self.low > -math.inf or self.high < math.inf

    def log_tails(self, values: Array) -> tuple[Array, Array]:
        """The logs of the chances that continuous noise is below, and above, each value."""
        x = values / self.width
        if self.kind in (GAUSSIAN, DISCRETE_GAUSSIAN):
            return log_ndtr(x), log_ndtr(-x)
        if self.kind == GUMBEL:
            below = -np.exp(-x)
            return below, np.where(x > 30, -x, _log_complement(below))
        if self.kind in TWO_SIDED:
            above = np.minimum(-x, 0)
            return _log_complement(above), above
        far = -np.abs(x) - math.log(2)
        near = _log_complement(far)
        return np.where(x < 0, far, near), np.where(x < 0, near, far)


def summed(first: Law, second: Law, factor: float) -> Law:
    """The law of the first noise plus `factor` times the second."""
    width = second.width * abs(factor)
    is_plain = not (first.is_clipped or second.is_clipped)
    is_exact = first.is_exact and second.is_exact
    if is_plain and first.kind == second.kind:
        if first.kind == GAUSSIAN:
            return Law(GAUSSIAN, math.hypot(first.width, width), is_exact=is_exact)
        is_opposite = math.isclose(factor, -1) or (first.kind == EXPONENTIAL and factor < 0)
        if first.kind in TWO_SIDED and is_opposite and math.isclose(first.width, width):
            return Law(TWO_SIDED[first.kind], first.width, is_exact=is_exact)
        if first.kind == LAPLACE:
            return Law(LAPLACE, max(first.width, width), is_exact=False)
    return first._replace(is_exact=False)


@dataclass(frozen=True, eq=False)
class Outcomes:
    """The log probabilities of the same outcomes on the dataset and on its neighbour."""

    first: Array
    second: Array

    def flipped(self) -> Outcomes:
        return Outcomes(self.second, self.first)

    @functools.cached_property
    def largest_loss(self) -> float:
        possible = (self.first > -np.inf) & ((self.first > _NEGLIGIBLE) | (self.second > -np.inf))
        return float(np.max(self.first[possible] - self.second[possible], initial=0.0))


def chances(first: Array, second: Array) -> Outcomes:
    """From two vectors of probabilities."""
    first, second = (np.log(np.where(p < 1e-300, 0.0, p)) for p in (first, second))
    return Outcomes(first, second)


class Shift(NamedTuple):
    """Noise of this law on the dataset, and `distance + ratio × noise` on its neighbour."""

    law: Law
    distance: float
    ratio: float = 1.0

    @property
    def size(self) -> float:
        return abs(self.distance) / self.law.width

    @property
    def is_plain(self) -> bool:
        """Whether the noise is only moved, and by an amount that it can hide."""
        is_whole = self.law.kind not in INTEGER_KINDS or self.distance % 1 == 0
        return self.ratio == 1 and not self.law.is_clipped and is_whole and self.size < math.inf

    @property
    def largest_loss(self) -> float:
        is_bounded = self.is_plain and self.law.kind in (LAPLACE, DISCRETE_LAPLACE)
        return self.size if is_bounded else math.inf


Loss = Shift | Outcomes
DISJOINT = Outcomes(np.array([0.0, -np.inf]), np.array([-np.inf, 0.0]))


@functools.lru_cache(maxsize=4096)
def binned(shift: Shift) -> Outcomes:
    """The two laws on a grid. Binning is post-processing, so no loss is overstated."""
    law, distance, ratio = shift
    if not (math.isfinite(distance) and 0 < abs(ratio) < math.inf):
        return DISJOINT
    if law.kind in INTEGER_KINDS:
        if distance % 1 or abs(ratio) != 1:
            return DISJOINT
        if 80 * law.width + abs(distance) < _MOST_INTEGERS:
            return _on_integers(law, int(distance), int(ratio))
    if shift.is_plain and law.kind in (LAPLACE, DISCRETE_LAPLACE):
        edges = np.linspace(min(distance, 0), max(distance, 0), _BINS // 4)
    else:
        reach = np.linspace(-1, 1, _BINS) * law.width * (12 if law.kind == GAUSSIAN else 40)
        ends = np.array([end for end in (law.low, law.high) if math.isfinite(end)])
        # A narrow bin around each end holds the mass that clipping piles there.
        reach = np.concatenate([reach, [0], ends - 1e-9 * law.width, ends + 1e-9 * law.width])
        edges = np.unique(np.concatenate([reach, distance + ratio * reach]))
    moved = (edges - distance) / ratio
    second = _log_masses(law, moved) if ratio > 0 else _log_masses(law, moved[::-1])[::-1]
    return Outcomes(_log_masses(law, edges), second)


def truncated(law: Law, distance: float, low: float, high: float) -> Outcomes:
    """Continuous noise around 0 and around `distance`, each given that it falls in this range."""
    inner = np.concatenate([np.linspace(-12, 12, _BINS), np.linspace(0, distance, _BINS // 4)])
    ends = [low, low + 1e-4, high - 1e-4, high]
    edges = np.unique(np.clip(np.concatenate([inner, ends]), low, high))
    sides = (_log_masses(law, edges - center)[1:-1] for center in (0, distance))
    return Outcomes(*map(log_softmax, sides))


def _log_masses(law: Law, edges: Array) -> Array:
    edges = np.where(edges < law.low, -np.inf, np.where(edges >= law.high, np.inf, edges))
    below, above = law.log_tails(np.concatenate([[-np.inf], edges, [np.inf]]))
    # Each bin is measured from the nearer tail, where the difference keeps its digits.
    is_low = below[1:] < math.log(0.5)
    larger, smaller = (
        np.where(is_low, below[1:], above[:-1]),
        np.where(is_low, below[:-1], above[1:]),
    )
    return np.asarray(
        np.where(larger > smaller, larger + _log_complement(smaller - larger), -np.inf)
    )


def _on_integers(law: Law, distance: int, sign: int) -> Outcomes:
    reach = int(40 * law.width) + 1 + abs(distance)
    wide = np.arange(-2 * reach, 2 * reach + 1)
    logs = -np.abs(wide) / law.width
    if law.kind == DISCRETE_GAUSSIAN:
        logs = -(logs**2) / 2
    elif law.kind == GEOMETRIC:
        logs = np.where(wide > 0, logs, -np.inf)
    logs -= logsumexp(logs)
    noise = np.clip(wide, law.low, law.high).astype(int)
    sides = np.full((2, 2 * reach + 1), -np.inf)
    for side, values in zip(sides, (noise, distance + sign * noise), strict=True):
        np.logaddexp.at(side, np.clip(values, -reach, reach) + reach, logs)
    return Outcomes(*sides)


def _log_complement(logs: Array) -> Array:
    return np.asarray(np.log(-np.expm1(np.minimum(logs, 0))))


def log_softmax(scores: Array) -> Array:
    scores = scores - scores.max()
    return np.asarray(scores - np.log(np.exp(scores).sum()))


def noisy_max(kind: str, first: Array, second: Array) -> Outcomes:
    """Which index is highest once noise of scale 1 is added to each of these scores."""
    if kind == GUMBEL:
        return Outcomes(log_softmax(first), log_softmax(second))
    ours, theirs = (_log_wins(Law(kind), scores) for scores in (first, second))
    is_finite = np.isfinite(first) & np.isfinite(second)
    if kind != GAUSSIAN and is_finite.any():
        # The error of the integral must not carry a loss past the bound that the noise guarantees.
        bound = np.ptp(first[is_finite] - second[is_finite])
        theirs = np.where(is_finite, np.clip(theirs, ours - bound, ours + bound), theirs)
    return Outcomes(ours, np.where(is_finite, ours + (theirs - ours) * 0.999, theirs))


def _log_wins(law: Law, scores: Array) -> Array:
    """Integrates over the winning value, in cells whose edges include the highest scores."""
    scores = scores - scores.max()
    top = np.sort(scores[np.isfinite(scores)])[-8:]
    lowest = top[max(len(top) - 2, 0)] - 15
    edges = np.unique(np.concatenate([np.linspace(lowest, 25, 200), np.linspace(-6, 10, 300), top]))
    distinct, inverse, counts = np.unique(scores, return_inverse=True, return_counts=True)
    below = law.log_tails((edges[1:] + edges[:-1]) / 2 - distinct[:, None])[0].clip(-1e6)
    masses = np.array([_log_masses(law, edges - score)[1:-1] for score in distinct])
    wins = logsumexp(masses + counts @ below - below, axis=1)[inverse]
    return log_softmax(np.where(np.isfinite(scores), wins, -np.inf))
