"""The interface of a privacy claim."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

import numpy as np

from dpaudit.base.arrays import Array, Reals
from dpaudit.base.declaration import Declared

SYMBOLS = {"epsilon": "ε", "delta": "δ", "mu": "μ", "rho": "ρ"}


class Claim(Declared, ABC):
    """Base class of privacy claims.

    A subclass defines `claimed`, `lower_bound` and `telling_distance`.
    """

    @property
    @abstractmethod
    def claimed(self) -> dict[str, float]:
        """The claimed value of each parameter that gets a bound, the main parameter first."""

    @abstractmethod
    def lower_bound(self, parameter: str, rate: Reals, log_other: Reals, distance: int) -> Array:
        """Compute the minimum value of `parameter` that allows an event's two probabilities.

        Args:
            parameter: a key of `claimed`.
            rate: the event's probability on one dataset.
            log_other: the logarithm of its probability on the other dataset. With a secret record,
                that probability is far below the smallest float.
            distance: the number of neighbouring steps between the datasets.

        Returns:
            The bound, broadcast over `rate` and `log_other`. It must be non-negative, and must not
            decrease when `rate` increases or `log_other` decreases.
        """

    @property
    @abstractmethod
    def telling_distance(self) -> float:
        """The approximate distance that gives the best bound if the claim is exactly met."""

    @property
    def max_distance(self) -> int | None:
        """The maximum distance at which the claim implies anything, or None for no limit."""
        return None

    @property
    def headline(self) -> str:
        """The name of the main parameter."""
        return next(iter(self.claimed))

    def is_refuted_by(self, bounds: Mapping[str, float]) -> bool:
        """Return True if any of the lower `bounds` exceeds its parameter's claimed value."""
        return any(bounds.get(name, 0.0) > claimed for name, claimed in self.claimed.items())

    def allowed_rate(self, other: Reals, distance: int = 1) -> Array:
        """Compute the maximum probability that the claim allows an event, by bisection.

        Args:
            other: the event's probability on the other dataset.
            distance: the number of neighbouring steps between the datasets.

        Returns:
            The maximum probability, in the shape of `other`.
        """
        low = np.array(other, dtype=float)
        high = np.ones_like(low)
        log_other = compute_clamped_log(low)
        for _ in range(52):
            middle = (low + high) / 2
            bound = self.lower_bound(self.headline, middle, log_other, distance)
            is_refuted = bound > self.claimed[self.headline]
            low, high = np.where(is_refuted, low, middle), np.where(is_refuted, middle, high)
        return low


def compute_clamped_log(values: Reals) -> Array:
    """Return the logarithm with a finite minimum, for a rate that is safe to overstate."""
    return np.asarray(np.log(np.maximum(values, 1e-300)))


def compute_exact_log(values: Reals) -> Array:
    """Return the logarithm, and −∞ for `values` at or below 0.

    A finite minimum would make a rate of 0 exceed the probability of guessing a long secret.
    """
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(np.maximum(values, 0.0)))
