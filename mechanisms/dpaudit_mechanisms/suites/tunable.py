"""Mechanisms whose true privacy parameter can be set to any value."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy.optimize import brentq
from scipy.special import expit

from dpaudit import (
    ZCDP,
    AddRemove,
    ApproxDP,
    GaussianDP,
    Integers,
    LInf,
    Local,
    PureDP,
    RenyiDP,
    batched,
)
from dpaudit.claims import Claim
from dpaudit.neighbors import Relation
from dpaudit_mechanisms.arrays import Array
from dpaudit_mechanisms.distributions import gaussian_delta

_ADD_REMOVE_BITS = AddRemove(Integers(0, 1))
_QUERY_COUNT = 50


@dataclass(frozen=True)
class TunableMechanism:
    name: str
    function: Callable[..., Array]
    """A batched mechanism with the signature (parameter, data, size, rng)."""
    claim: Claim
    neighbors: Relation
    to_parameter: Callable[[float], float] = float
    """Maps the true value of the claim's headline parameter to the `parameter` of `function`."""
    ignore: tuple[str, ...] = ()

    def make_batched(self, true_value: float) -> Callable[..., Any]:
        return batched(partial(self.function, self.to_parameter(true_value)))

    def make_unbatched(self, true_value: float) -> Callable[..., Any]:
        return partial(_sample_one_output, self.function, self.to_parameter(true_value))


def _sample_one_output(
    function: Callable[..., Array], parameter: float, data: Any, rng: Generator
) -> Any:
    return function(parameter, data, 1, rng)[0]


def release_laplace_count(epsilon: float, data: Any, size: int, rng: Generator) -> Array:
    return len(data) + rng.laplace(0, 1 / epsilon, size)


def release_geometric_count(epsilon: float, data: Any, size: int, rng: Generator) -> Array:
    first, second = rng.geometric(-math.expm1(-epsilon), (2, size))
    return np.asarray(len(data) + first - second)


def randomize_bit(epsilon: float, data: int, size: int, rng: Generator) -> Array:
    return np.asarray(np.where(rng.random(size) < expit(epsilon), data, 1 - data))


def select_exponential(epsilon: float, data: Array, size: int, rng: Generator) -> Array:
    """Run the exponential mechanism. Its loss nears `epsilon` on a score far below the rest."""
    return np.asarray((epsilon / 2 * data + rng.gumbel(size=(size, len(data)))).argmax(axis=1))


def release_gaussian_sum(mu: float, data: Any, size: int, rng: Generator) -> Array:
    return np.asarray(sum(data) + rng.normal(0, 1 / mu, size))


def release_repeated_counts(epsilon: float, data: Any, size: int, rng: Generator) -> Array:
    return len(data) + rng.laplace(0, _QUERY_COUNT / epsilon, (size, _QUERY_COUNT))


def _solve_for_mu(delta: float, epsilon: float) -> float:
    return float(brentq(lambda mu: gaussian_delta(mu, epsilon) - delta, 1e-4, 100))


def _make_gaussian(name: str, claim: Claim, to_mu: Callable[[float], float]) -> TunableMechanism:
    return TunableMechanism(
        name, release_gaussian_sum, claim, _ADD_REMOVE_BITS, to_mu, ("float-bits",)
    )


TUNABLE_MECHANISMS = (
    TunableMechanism(
        "Laplace", release_laplace_count, PureDP(1), _ADD_REMOVE_BITS, ignore=("float-bits",)
    ),
    TunableMechanism("Geometric", release_geometric_count, PureDP(1), _ADD_REMOVE_BITS),
    TunableMechanism("Randomized response", randomize_bit, PureDP(1), Local(Integers(0, 1))),
    TunableMechanism("Exponential", select_exponential, PureDP(1), LInf(5, 0, 20)),
    _make_gaussian("Gaussian, δ = 1e-6", ApproxDP(1, 1e-6), partial(_solve_for_mu, 1e-6)),
    _make_gaussian("Gaussian, δ = 1e-9", ApproxDP(1, 1e-9), partial(_solve_for_mu, 1e-9)),
    TunableMechanism(
        f"{_QUERY_COUNT} Laplace queries",
        release_repeated_counts,
        PureDP(1),
        _ADD_REMOVE_BITS,
        ignore=("float-bits",),
    ),
    _make_gaussian("Gaussian, μ", GaussianDP(0.5), float),
    _make_gaussian("Gaussian, ρ", ZCDP(0.125), lambda rho: math.sqrt(2 * rho)),
    _make_gaussian("Gaussian, Rényi", RenyiDP(2, 0.25), math.sqrt),
)
