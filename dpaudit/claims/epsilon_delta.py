"""Pure and approximate differential privacy.

Along k steps, (ε, δ)-DP gives p ≤ e^(kε)·(q + δ·w), where w = e^(−ε) + … + e^(−kε).
"""

import math
from dataclasses import dataclass

import numpy as np

from dpaudit.base import checks
from dpaudit.base.arrays import Array, Reals
from dpaudit.claims.claim import Claim, compute_exact_log

EPSILON_LIMIT = 1e5
_MAX_EXPONENT = 700


class EpsilonDelta(Claim):
    """The base class of `PureDP` and `ApproxDP`."""

    epsilon: float
    delta: float

    @property
    def claimed(self) -> dict[str, float]:
        return {"epsilon": self.epsilon, "delta": self.delta}

    @property
    def telling_distance(self) -> float:
        return 2 / max(self.epsilon, 8 * self.delta, 1e-3)

    def lower_bound(self, parameter: str, rate: Reals, log_other: Reals, distance: int) -> Array:
        compute = self._bound_epsilon if parameter == "epsilon" else self._bound_delta
        return np.asarray(np.maximum(compute(rate, log_other, distance), 0.0))

    def compute_rate_constraint(self, distance: int) -> tuple[float, float]:
        """Return `(slope, offset)` such that the claim implies rate / slope ≤ other + offset."""
        if distance * self.epsilon > _MAX_EXPONENT:
            # The true slope overflows a float, but this constraint holds for any two rates.
            return math.exp(_MAX_EXPONENT), math.exp(-_MAX_EXPONENT)
        weight = float(np.exp(_compute_log_delta_weight(self.epsilon, distance)))
        return math.exp(distance * self.epsilon), self.delta * weight

    def _bound_delta(self, rate: Reals, log_other: Reals, distance: int) -> Reals:
        group_epsilon = distance * self.epsilon
        excess = rate - np.exp(np.minimum(group_epsilon + log_other, 0.0))
        return np.asarray(
            excess * np.exp(-group_epsilon - _compute_log_delta_weight(self.epsilon, distance))
        )

    def _bound_epsilon(self, rate: Reals, log_other: Reals, distance: int) -> Reals:
        if self.delta == 0 or distance == 1:
            return np.asarray((compute_exact_log(rate - self.delta) - log_other) / distance)
        # Solving the inequality for the ε in e^(kε) is an increasing map, so from 0 every
        # iterate stays below the solution: stopping early keeps the bound valid.
        log_rate, epsilon = compute_exact_log(rate), np.zeros(())
        for _ in range(60):
            log_offset = math.log(self.delta) + _compute_log_delta_weight(epsilon, distance)
            previous = epsilon
            epsilon = np.maximum((log_rate - np.logaddexp(log_other, log_offset)) / distance, 0.0)
            if (epsilon - previous).max(initial=0) <= 1e-5 * epsilon.max(initial=0):
                break
        return epsilon


def _compute_log_delta_weight(epsilon: Reals, distance: int) -> Array:
    """Return log(e^(−ε) + … + e^(−kε)), where k is `distance`."""
    positive = np.maximum(epsilon, 1e-200)
    return np.asarray(np.log(np.expm1(-distance * positive) / np.expm1(-positive)) - positive)


def check_epsilon(epsilon: float) -> float:
    return checks.check_float("epsilon", epsilon, minimum=0, below=EPSILON_LIMIT)


@dataclass(frozen=True, repr=False)
class PureDP(EpsilonDelta, kind="pure"):
    """ε-differential privacy.

    Args:
        epsilon: the claimed ε, at least 0 and below 100,000.

    Raises:
        UsageError: if `epsilon` is not a number in that range.
    """

    epsilon: float
    delta = 0.0

    def __post_init__(self) -> None:
        self._set_fields(epsilon=check_epsilon(self.epsilon))

    def __str__(self) -> str:
        return f"pure DP with ε = {self.epsilon:g}"


@dataclass(frozen=True, repr=False)
class ApproxDP(EpsilonDelta, kind="approx"):
    """(ε, δ)-differential privacy.

    Args:
        epsilon: the claimed ε, at least 0 and below 100,000.
        delta: the claimed δ, at least 0 and below 1.

    Raises:
        UsageError: if `epsilon` or `delta` is not a number in its range.
    """

    epsilon: float
    delta: float

    def __post_init__(self) -> None:
        delta = checks.check_float("delta", self.delta, minimum=0, below=1)
        self._set_fields(epsilon=check_epsilon(self.epsilon), delta=delta)

    def __str__(self) -> str:
        return f"DP with ε = {self.epsilon:g}, δ = {self.delta:g}"
