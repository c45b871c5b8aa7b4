"""The plain data that the verifier takes and returns."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from dpaudit.bounds.rates import Rates
from dpaudit.events import Graded, HoldsSecret, Threshold
from dpaudit.neighbors import Dataset, Pair
from dpaudit.result import Witness


class Prediction(NamedTuple):
    """An event and its expected counts. Wrong `rates` or a wrong `share` cost only power."""

    event: Threshold | Graded | HoldsSecret
    rates: Rates
    share: float = 1.0
    """Its share of the hypothesis's alpha, relative to the other predictions."""


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """States that the predicted events are likelier on the first dataset than the claim allows.

    It has no distance, channel or alpha. A hypothesis about a secret record has no `datasets`
    either: its one event specifies how to plant a secret, and the verifier draws the secret.
    """

    datasets: tuple[Dataset, Dataset] | None
    predictions: tuple[Prediction, ...]
    parameter: str
    """The parameter whose bound the runs are planned for."""
    weight: float = 1.0
    """Its share of the runs and of alpha, relative to the other hypotheses."""
    max_runs: float = math.inf


class Finding(NamedTuple):
    """The best witness of one hypothesis, and the pair as the verifier measured it."""

    witness: Witness
    pair: Pair
    hypothesis: Hypothesis
