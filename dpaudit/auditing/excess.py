"""Enforces `max_excess`: an audit whose resolution is too coarse is inconclusive."""

import math

from msgspec import structs

from dpaudit.base.text import format_bound, format_number
from dpaudit.claims import SYMBOLS
from dpaudit.power.noise import GAUSSIAN, NoiseDistribution, get_default_noise, is_pure
from dpaudit.power.resolution import (
    ANY_NOISE,
    MIN_IDENTIFICATION_BUDGET,
    estimate_runs_to_resolve,
    format_largest_passing,
    get_max_excess,
)
from dpaudit.result import Inconclusive, Result

TRACE_ADVICE = "Or use `dpaudit trace`, which reads what the noise spends from a few hundred calls."
_MAX_OVERHEAD = 8


def enforce_max_excess(
    result: Result,
    max_excess: float | None,
    noises: tuple[NoiseDistribution, ...],
    seconds_per_run: float,
) -> Result:
    """Return `result`, made inconclusive if it is a pass that leaves over `max_excess` open.

    `noises` are the models behind its resolution, and are empty if those are not known.
    """
    result = structs.replace(result, max_excess=max_excess)
    limit = get_max_excess(result.claim, max_excess)
    if result.verdict != "no-violation" or 2 * result.resolution.epsilon <= limit:
        return result
    run_count = _estimate_run_count(result, limit, noises or (get_default_noise(result.claim),))
    if math.isinf(run_count):
        advice = "No number of runs resolves that."
    else:
        advice = format_run_advice(run_count, seconds_per_run)
    if result.resolution.noise == ANY_NOISE:
        advice += " If the mechanism needs particular data, give that with Pairs or `around`."
    advice += " To accept a weaker pass, raise `max_excess`."
    reason = _format_reason(result, limit, noises)
    inconclusive = Inconclusive("too-few-runs", reason, f"{advice} {TRACE_ADVICE}")
    return structs.replace(result, inconclusive=inconclusive)


def _format_reason(result: Result, limit: float, noises: tuple[NoiseDistribution, ...]) -> str:
    claim, noise = result.claim, result.resolution.noise
    symbol = SYMBOLS[claim.headline]
    if largest := format_largest_passing(claim, result.resolution):
        allowed = format_number(float(f"{claim.claimed[claim.headline] + limit:.12g}"))
        return (
            f"A true {symbol} up to about {largest} could have passed, if every call adds {noise}. "
            f"With max_excess={limit:g}, a pass must rule out {symbol} above {allowed}."
        )
    cause = "these runs are too few"
    if noise == ANY_NOISE:
        cause = "it saw too little variation in the output to measure the noise"
    elif noises == (GAUSSIAN,) and is_pure(claim):
        cause = "the noise looks Gaussian, which meets no pure claim"
    return f"The audit cannot tell how large a true {symbol} could have passed: {cause}."


def _estimate_run_count(
    result: Result, limit: float, noises: tuple[NoiseDistribution, ...]
) -> float:
    claim, alpha, budget = result.claim, 1 - result.confidence, result.budget
    distance = max((w.distance for w in result.witnesses if w.method != "secret"), default=1)

    def estimate_runs(noises: tuple[NoiseDistribution, ...], start: float, excess: float) -> float:
        return estimate_runs_to_resolve(claim, noises, alpha, distance, start, excess)

    overhead = 1.0
    if math.isfinite(excess := 2 * result.resolution.epsilon):
        # Early tests and many listed pairs leave the final test fewer runs than a plan assumes.
        overhead = max(budget / estimate_runs(noises, budget / _MAX_OVERHEAD, excess), 1)
    run_count = overhead * estimate_runs(noises, 2 * budget / overhead, limit)
    if budget < MIN_IDENTIFICATION_BUDGET and (
        laplace := tuple(n for n in noises if n.kind == "laplace")
    ):
        # A larger audit may rule out the other models.
        run_count = min(
            run_count, estimate_runs(laplace, MIN_IDENTIFICATION_BUDGET, limit / overhead**0.5)
        )
    return -float(format_bound(-run_count, 2)) if math.isfinite(run_count) else run_count


def format_run_advice(run_count: float, seconds_per_run: float) -> str:
    duration = f", {_format_duration(run_count * seconds_per_run)}" if seconds_per_run else ""
    return f"That needs about {run_count:,.0f} runs{duration}: pass runs={run_count:.0f}."


def _format_duration(seconds: float) -> str:
    """Format `seconds` so coarsely that the text of a fast audit is reproducible."""
    for unit, unit_seconds in (("days", 86_400), ("hours", 3_600), ("minutes", 60), ("seconds", 1)):
        if seconds >= max(2 * unit_seconds, 10):
            return f"or about {float(f'{seconds / unit_seconds:.2g}'):,.0f} {unit}"
    return "or a few seconds at most"
