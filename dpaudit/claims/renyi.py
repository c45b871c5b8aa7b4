"""Rényi DP and zCDP: bounds on Rényi divergences."""

import math
from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from dpaudit.base import checks
from dpaudit.base.arrays import Array, Reals
from dpaudit.claims.claim import Claim, compute_clamped_log, compute_exact_log
from dpaudit.claims.epsilon_delta import check_epsilon

# Dividing by order − 1 magnifies rounding error without limit, so this is subtracted first.
_MAX_ROUNDING_ERROR = 1e-14


class DivergenceClaim(Claim):
    """A claim that graded events also test, since a binary event loses part of a divergence."""

    @property
    @abstractmethod
    def orders(self) -> tuple[float, ...]:
        """The Rényi orders at which the claim is tested."""

    @abstractmethod
    def convert_divergence(self, divergence: Reals, order: Reals, distance: int) -> Array:
        """Return the minimum parameter that allows `divergence` at `order` and `distance`."""

    def lower_bound(self, parameter: str, rate: Reals, log_other: Reals, distance: int) -> Array:
        # Reporting only whether the event happened cannot raise a divergence.
        order = np.array(self.orders).reshape(-1, *[1] * np.broadcast(rate, log_other).ndim)
        log_rate = compute_exact_log(rate)
        hit = order * log_rate + (1 - order) * log_other
        log_other_miss = compute_clamped_log(-np.expm1(log_other))
        miss = order * compute_exact_log(1 - rate) + (1 - order) * log_other_miss
        log_moment = np.logaddexp(hit, miss) - _MAX_ROUNDING_ERROR
        divergence = np.where(log_rate > log_other, log_moment / (order - 1), 0.0)
        bounds = self.convert_divergence(divergence, order, distance)
        return np.asarray(np.maximum(bounds.max(axis=0), 0))

    def bound_from_moments(
        self, mean: Reals, log_other: Reals, order: float, distance: int
    ) -> Array:
        """Bound the parameter by Hölder's inequality, which holds for any function g ≥ 0.

        With a = `order`, `mean` is E_P[g^(a−1)] and `log_other` is log E_Q[g^a].
        """
        divergence = order / (order - 1) * compute_exact_log(mean) - log_other
        return np.asarray(np.maximum(self.convert_divergence(divergence, order, distance), 0.0))


@dataclass(frozen=True, repr=False)
class RenyiDP(DivergenceClaim, kind="renyi"):
    """Rényi DP: the divergence of one order between outputs on neighbours is at most ε.

    Args:
        order: the order of the divergence, above 1 and below 1,000,000.
        epsilon: the claimed ε, at least 0 and below 100,000.

    Raises:
        UsageError: if `order` or `epsilon` is not a number in its range.
    """

    order: float
    epsilon: float

    def __post_init__(self) -> None:
        order = checks.check_float("order", self.order, above=1, below=1e6)
        self._set_fields(order=order, epsilon=check_epsilon(self.epsilon))

    def __str__(self) -> str:
        return f"Rényi DP with ε = {self.epsilon:g} at order {self.order:g}"

    @property
    def claimed(self) -> dict[str, float]:
        return {"epsilon": self.epsilon}

    @property
    def telling_distance(self) -> float:
        return 1

    @property
    def max_distance(self) -> int:
        return 1

    @property
    def orders(self) -> tuple[float, ...]:
        return (self.order,)

    def convert_divergence(self, divergence: Reals, order: Reals, distance: int) -> Array:
        return np.asarray(divergence * (distance == 1))


@dataclass(frozen=True, repr=False)
class ZCDP(DivergenceClaim, kind="zcdp"):
    """ρ-zCDP: the Rényi divergence of every order a is at most aρ, and ak²ρ along k steps.

    Args:
        rho: the claimed ρ, at least 0 and below 100,000.

    Raises:
        UsageError: if `rho` is not a number in that range.
    """

    rho: float

    def __post_init__(self) -> None:
        self._set_fields(rho=checks.check_float("rho", self.rho, minimum=0, below=1e5))

    def __str__(self) -> str:
        return f"zCDP with ρ = {self.rho:g}"

    @property
    def claimed(self) -> dict[str, float]:
        return {"rho": self.rho}

    @property
    def telling_distance(self) -> float:
        return 1.5 / max(math.sqrt(2 * self.rho), 1e-3)

    @property
    def orders(self) -> tuple[float, ...]:
        return (1.02, 1.1, 1.3, 2, 3, 5, 10, 30)

    def convert_divergence(self, divergence: Reals, order: Reals, distance: int) -> Array:
        return np.asarray(divergence / (order * distance**2))
