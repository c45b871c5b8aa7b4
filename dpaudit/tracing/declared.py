"""`dpaudit.sampler`: tells a trace what a function draws. Outside a trace it changes nothing."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from dpaudit.base import checks
from dpaudit.base.signatures import get_signature
from dpaudit.errors import UsageError
from dpaudit.tracing import laws
from dpaudit.tracing.cells import refilled
from dpaudit.tracing.recorder import Recorder, active
from dpaudit.tracing.samplers import log_chances

Reading = str | float | Callable[..., Any]

_KINDS = {
    "laplace": laws.LAPLACE,
    "gaussian": laws.GAUSSIAN,
    "gumbel": laws.GUMBEL,
    "geometric": laws.DISCRETE_LAPLACE,
    "discrete-gaussian": laws.DISCRETE_GAUSSIAN,
}


def sampler[Function: Callable[..., Any]](
    noise: str,
    *,
    scale: Reading | None = None,
    value: Reading = 0.0,
    weights: Reading | None = None,
) -> Callable[[Function], Function]:
    """Declare what a function draws, so that `trace` takes it on trust and does not look inside.

    Each keyword is the name of one of the function's parameters, a number, or a function that
    takes the same arguments.

    Args:
        noise: "laplace", "gaussian", "gumbel", "geometric" (two-sided) or "discrete-gaussian";
            or "choice", for a function that returns an index.
        scale: Laplace's b, or σ. Geometric noise k has weight exp(−|k| / scale).
        value: what the noise is added to, if the function adds it.
        weights: for a choice, each index's weight.
    """
    checks.check_choice("noise", noise, [*_KINDS, "choice"])
    if (scale is None) != (noise == "choice") or (weights is None) == (noise == "choice"):
        raise UsageError('Give `weights` for a "choice", and `scale` for any other noise.')

    def declare(function: Function) -> Function:
        center, width = _reader(function, value), _reader(function, scale or weights or 0.0)

        def record(recorder: Recorder, *arguments: Any, **keywords: Any) -> Any:
            # Read first, as the function may add its noise in place.
            given = [np.array(read(*arguments, **keywords), float) for read in (center, width)]
            result = recorder.unheard(function, *arguments, **keywords)
            if noise == "choice":
                return refilled(result, recorder.choose("choice", log_chances(given[1]), result))
            return added(recorder, result, _KINDS[noise], *given)

        return traced(function, record)

    return declare


def added(recorder: Recorder, result: Any, kind: str, value: Any, scale: Any) -> Any:
    """Record that `result` is `value` plus noise of this kind and scale."""
    if kind not in laws.INTEGER_KINDS:
        return recorder.noise(result, laws.Law(kind), value, scale)
    width = float(np.min(scale))
    return recorder.noise(result, laws.Law(kind, width or 1.0), value, float(width > 0))


def traced[Function: Callable[..., Any]](
    function: Function, record: Callable[..., Any]
) -> Function:
    """Calls `record(recorder, …)` in the function's place while a trace is listening."""

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if (recorder := active()) is None:
            return function(*arguments, **keywords)
        return record(recorder, *arguments, **keywords)

    return call  # type: ignore[return-value]


def _reader(function: Callable[..., Any], reading: Reading) -> Callable[..., Any]:
    if callable(reading):
        return reading
    if not isinstance(reading, str):
        number = checks.check_float("A sampler's scale or value", reading)
        return lambda *arguments, **keywords: number
    signature = get_signature(function)
    checks.check_choice("parameter of the sampler", reading, signature.parameters)

    def read(*arguments: Any, **keywords: Any) -> Any:
        bound = signature.bind(*arguments, **keywords)
        bound.apply_defaults()
        return bound.arguments[reading]

    return read
