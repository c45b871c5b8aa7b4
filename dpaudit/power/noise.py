"""Noise distributions, with the event rates and the true privacy parameters that they imply."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import expit, log_expit, log_ndtr, logsumexp, ndtr

from dpaudit.base.arrays import Array
from dpaudit.claims import Claim
from dpaudit.claims.claim import compute_clamped_log
from dpaudit.claims.renyi import DivergenceClaim

# The privacy loss of more Laplace answers than this is computed as that of Gaussian noise.
_MAX_COMPOSED_ANSWERS = 256
# Thresholds in units of the noise scale, from the mean of the likelier side out to δ = 1e-300.
_THRESHOLDS = np.concatenate([np.arange(-6, 9, 0.125), np.arange(9, 38, 0.5)])
_LOSS_LEVELS = np.linspace(-1, 1, 5)
_DISPLAY_NAMES = {"gaussian": "Gaussian", "laplace": "Laplace-like", "logistic": "logistic"}


@dataclass(frozen=True)
class NoiseDistribution:
    """Gaussian or logistic noise, or Laplace noise on each of the `answers` that one step moves.

    A shift is one step's change relative to the noise scale: μ, or the total ε of all answers.
    """

    kind: Literal["gaussian", "laplace", "logistic"] = "laplace"
    answers: int = 1
    is_choice: bool = False
    """True if the noise selects an outcome, as in noisy max. Only rare outcomes then reveal ε."""

    def __str__(self) -> str:
        answers = f" on {self.answers:,} answers" if self.answers > 1 else ""
        return f"{_DISPLAY_NAMES[self.kind]} noise{answers}"

    def compute_event_rates(self, shifts: Array) -> tuple[Array, Array]:
        """Return the optimal events' rates, and their log rates on the neighbour, per shift."""
        shifts = shifts[:, None]
        if self.kind == "gaussian" or self.answers > _MAX_COMPOSED_ANSWERS:
            mu = shifts / math.sqrt(self.answers)
            return ndtr(-_THRESHOLDS) + 0 * mu, log_ndtr(-_THRESHOLDS - mu)
        if self.kind == "logistic":
            return expit(-_THRESHOLDS) + 0 * shifts, log_expit(-_THRESHOLDS - shifts)
        if self.answers == 1:
            tail_rates = np.geomspace(0.5, 1e-4, 24)
            offsets = shifts * np.linspace(0, 1, 9)
            rates = np.hstack([tail_rates + 0 * shifts, 1 - np.exp(-offsets) / 2])
            return rates, np.hstack([np.log(tail_rates) - shifts, math.log(0.5) - shifts + offsets])
        masses = np.array(
            [_compose_losses(row, self.answers) for row in self._compute_loss_masses(shifts)]
        )
        rates = np.minimum(masses[:, ::-1].cumsum(axis=1), 1)
        return rates, np.minimum(compute_clamped_log(masses.cumsum(axis=1)), 0)

    def compute_true_value(self, claim: Claim, shifts: Array) -> Array:
        """Return the true value of the headline parameter of `claim` at each of `shifts`."""
        if isinstance(claim, DivergenceClaim) and self.kind != "logistic":
            orders = np.array(claim.orders)[:, None]
            divergences = self._compute_renyi_divergence(orders, shifts)
            return np.asarray(claim.convert_divergence(divergences, orders, 1).max(axis=0))
        if is_pure(claim):
            return np.full(len(shifts), np.inf) if self.kind == "gaussian" else shifts
        bounds = claim.lower_bound(claim.headline, *self.compute_event_rates(shifts), 1)
        return np.asarray(bounds.max(axis=1))

    def _compute_loss_masses(self, shifts: Array) -> Array:
        """Return one answer's privacy loss distribution. The neighbour's is its reverse."""
        epsilons = shifts / self.answers
        is_extreme = np.abs(_LOSS_LEVELS) == 1
        masses = np.where(is_extreme, 0.5, epsilons / 6) * np.exp(epsilons * (_LOSS_LEVELS - 1) / 2)
        return np.asarray(masses / masses.sum(axis=1, keepdims=True))

    def _compute_renyi_divergence(self, orders: Array, shifts: Array) -> Array:
        if self.kind == "gaussian":
            return np.asarray(orders * shifts**2 / 2)
        epsilons = shifts / self.answers
        terms = [np.log(orders) + (orders - 1) * epsilons, np.log(orders - 1) - orders * epsilons]
        moment = logsumexp(terms, axis=0) - np.log(2 * orders - 1)
        return np.asarray(self.answers * moment / (orders - 1))


GAUSSIAN = NoiseDistribution("gaussian")
LAPLACE = NoiseDistribution("laplace")
LOGISTIC = NoiseDistribution("logistic")
GAUSSIAN_CHOICE = NoiseDistribution("gaussian", is_choice=True)
LOGISTIC_CHOICE = NoiseDistribution("logistic", is_choice=True)


def is_pure(claim: Claim) -> bool:
    return claim.headline == "epsilon" and claim.claimed.get("delta") == 0


def describe_noises(noises: Sequence[NoiseDistribution]) -> str:
    """Return a phrase such as "Gaussian or logistic noise"."""
    if len(noises) == 1:
        return str(noises[0])
    *names, last = (
        name for kind, name in _DISPLAY_NAMES.items() if any(n.kind == kind for n in noises)
    )
    return f"{', '.join(names)} or {last} noise"


def get_default_noise(claim: Claim) -> NoiseDistribution:
    """Return the noise that mechanisms with this type of `claim` most often add."""
    return LAPLACE if is_pure(claim) else GAUSSIAN


def _compose_losses(masses: Array, count: int) -> Array:
    """Return the `count`-fold convolution of `masses`, by repeated squaring."""
    if count == 1:
        return masses
    half = _compose_losses(masses, count // 2)
    squared = np.convolve(half, half)
    return np.convolve(squared, masses) if count % 2 else squared
