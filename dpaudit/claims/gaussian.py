"""Gaussian differential privacy: along k steps, Φ⁻¹(p) − Φ⁻¹(q) ≤ kμ."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, ndtri_exp

from dpaudit.base import checks
from dpaudit.base.arrays import Array, Reals
from dpaudit.claims.claim import Claim


@dataclass(frozen=True, repr=False)
class GaussianDP(Claim, kind="gaussian"):
    """μ-GDP: outputs on neighbours are no easier to distinguish than N(0, 1) and N(μ, 1).

    Args:
        mu: the claimed μ, at least 0 and below 1,000.

    Raises:
        UsageError: if `mu` is not a number in that range.
    """

    mu: float

    def __post_init__(self) -> None:
        self._set_fields(mu=checks.check_float("mu", self.mu, minimum=0, below=1e3))

    def __str__(self) -> str:
        return f"Gaussian DP with μ = {self.mu:g}"

    @property
    def claimed(self) -> dict[str, float]:
        return {"mu": self.mu}

    @property
    def telling_distance(self) -> float:
        return 3 / max(self.mu, 1e-3)

    def lower_bound(self, parameter: str, rate: Reals, log_other: Reals, distance: int) -> Array:
        shift = ndtri(np.minimum(rate, 1 - 1e-16)) - ndtri_exp(log_other)
        return np.asarray(np.maximum(shift / distance, 0.0))
