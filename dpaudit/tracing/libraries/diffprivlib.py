"""diffprivlib. Its truncated and folded mechanisms post-process the plain ones, as is traced."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from diffprivlib import mechanisms

from dpaudit.tracing import laws
from dpaudit.tracing.declared import added
from dpaudit.tracing.libraries import Patch, not_understood
from dpaudit.tracing.recorder import Recorder
from dpaudit.tracing.samplers import log_chances

_UNKNOWN = ("LaplaceBoundedDomain", "LaplaceBoundedNoise", "Bingham", "Snapping", "Staircase")


def patches() -> Iterator[Patch]:
    yield mechanisms.Laplace, "randomise", _laplace
    yield mechanisms.Geometric, "randomise", _geometric
    yield mechanisms.Gaussian, "randomise", _gaussian
    yield mechanisms.GaussianDiscrete, "randomise", _gaussian
    yield mechanisms.Exponential, "randomise", _exponential
    yield mechanisms.PermuteAndFlip, "randomise", _exponential
    yield mechanisms.Binary, "randomise", _binary
    yield mechanisms.ExponentialCategorical, "randomise", _categorical
    for name in (*_UNKNOWN, "Uniform", "Vector"):
        yield getattr(mechanisms, name), "randomise", not_understood


def _laplace(recorder: Recorder, method: Any, self: Any, value: Any) -> Any:
    scale = self.sensitivity / (self.epsilon - math.log1p(-self.delta))
    return added(recorder, recorder.unheard(method, self, value), laws.LAPLACE, value, scale)


def _geometric(recorder: Recorder, method: Any, self: Any, value: Any) -> Any:
    result = recorder.unheard(method, self, value)
    return added(recorder, result, laws.DISCRETE_LAPLACE, value, self.sensitivity / self.epsilon)


def _gaussian(recorder: Recorder, method: Any, self: Any, value: Any) -> Any:
    kind = laws.GAUSSIAN if isinstance(self, mechanisms.Gaussian) else laws.DISCRETE_GAUSSIAN
    return added(recorder, recorder.unheard(method, self, value), kind, value, self._scale)


def _exponential(recorder: Recorder, method: Any, self: Any, value: Any = None) -> Any:
    options, self.candidates = self.candidates, None
    try:
        result = recorder.unheard(method, self, value)
    finally:
        self.candidates = options
    if isinstance(self, mechanisms.PermuteAndFlip):
        pick = recorder.select(laws.EXPONENTIAL, self._probabilities, result)
    else:
        # From the utilities, since its own running sums have lost the small probabilities.
        gaps = np.array(self.utility, float) - max(self.utility)
        with np.errstate(all="ignore"):
            rate = np.float64(self.epsilon) / self.sensitivity / (2 - self.monotonic)
            scores = np.where(gaps, rate * gaps, 0) + np.log(self.measure or 1)
            logs = laws.log_softmax(scores)
        (pick,) = recorder.choose("choice", logs, result).tolist()
    return options[pick] if options else type(result)(pick)


def _binary(recorder: Recorder, method: Any, self: Any, value: Any) -> Any:
    options, truth = [self.value0, self.value1], math.exp(self.epsilon) + self.delta
    weights = [truth if value == option else 1 - self.delta for option in options]
    return _reported(recorder, recorder.unheard(method, self, value), options, weights)


def _categorical(recorder: Recorder, method: Any, self: Any, value: Any) -> Any:
    result, options = recorder.unheard(method, self, value), list(self._normalising_constant)
    return _reported(recorder, result, options, [self._get_prob(value, o) for o in options])


def _reported(recorder: Recorder, result: Any, options: list[Any], weights: list[float]) -> Any:
    return options[recorder.choose("choice", log_chances(weights), options.index(result))[0]]
