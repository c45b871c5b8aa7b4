"""Sentences about a whole result. They are plain text, which each renderer escapes."""

import math

from dpaudit.base.text import format_value
from dpaudit.claims import SYMBOLS, Claim
from dpaudit.claims.epsilon_delta import EpsilonDelta
from dpaudit.options import ERRORS, FLOAT_BITS, ORDER
from dpaudit.power.resolution import format_largest_passing
from dpaudit.report.document import Entry, TraceEntry
from dpaudit.report.formatting import (
    format_inequality,
    format_percent,
    get_sample_unit,
    sanitize_text,
)
from dpaudit.report.witnesses import list_leaking_channels
from dpaudit.result import Inconclusive, Result

_CHANNEL_EXPLANATIONS = {
    FLOAT_BITS: "Floating-point rounding leaks: the last bits of an output depend on the true "
    "answer. The usual fix is integer noise, or a sampler made safe for floats.",
    ORDER: "The order of the keys or rows depends on the data. The usual fix is to sort or "
    "shuffle them before release.",
    ERRORS: "Whether the mechanism raises or warns depends on the data. The usual fix is to clamp "
    "or drop bad records silently.",
}


def describe_verdict(entry: Entry | TraceEntry) -> str:
    """Return the verdict, and whether it was expected if `entry` has an expectation."""
    pass_label = "no violation found" if isinstance(entry, Entry) else "within budget"
    labels = {"no-violation": pass_label, "violation": "violation found"}
    verdict = labels.get(entry.result.verdict, entry.result.verdict)
    if not entry.expected:
        return verdict
    return f"{verdict}, {'NOT as expected' if entry.is_unexpected else 'as expected'}"


def describe_pass_strength(result: Result) -> str:
    """Describe the largest true value that could have passed, for a pass with measured noise."""
    if result.verdict != "no-violation" or result.resolution.noise is None:
        return ""
    symbol = SYMBOLS[result.claim.headline]
    if (largest := format_largest_passing(result.claim, result.resolution)) is None:
        return f"The audit cannot tell how large a true {symbol} could have passed."
    noise = sanitize_text(result.resolution.noise)
    return f"A true {symbol} up to about {largest} could have passed, if every call adds {noise}."


def describe_inconclusive(inconclusive: Inconclusive) -> str:
    return f"{sanitize_text(inconclusive.reason)} {sanitize_text(inconclusive.advice)}"


def summarize_result(result: Result) -> str:
    """Return the sentences that follow the verdict in a Markdown report."""
    claim, confidence = result.claim, f"{format_percent(result.confidence)} confidence"
    if result.violated:
        channels = (
            [] if claim.is_refuted_by(result.values_bounds) else list_leaking_channels(result)
        )
        channel = f", through the {channels[0]} channel" if channels else ""
        bound = format_inequality(result, _find_exceeded_parameter(claim, result.bounds))
        return f"The claim of {claim} is false{channel}: {bound} with {confidence}."
    summary = f"{result.runs:,} {get_sample_unit(result)} did not refute {claim} at {confidence}"
    if result.inconclusive:
        return f"{describe_inconclusive(result.inconclusive)} {summary}, but that is not a pass."
    return (
        f"{describe_pass_strength(result)} {summary}, which is not a proof that it holds.".lstrip()
    )


def _find_exceeded_parameter(claim: Claim, bounds: dict[str, float]) -> str:
    """Return the first parameter whose bound exceeds the claim, or else the headline parameter."""
    exceeded = (name for name, claimed in claim.claimed.items() if bounds[name] > claimed)
    return next(exceeded, claim.headline)


def describe_side_channels(result: Result) -> list[str]:
    """Describe the bound from values alone, then each leaking channel and how to waive it."""
    if not (channels := list_leaking_channels(result)):
        return []
    bounds = result.values_bounds
    if result.claim.is_refuted_by(bounds):
        conclusion = "so the claim is false even without a side channel"
    elif channels == [FLOAT_BITS]:
        conclusion = "within the claim: as far as these runs show, the mathematics is fine"
    else:
        conclusion = "within the claim"
    name = _find_exceeded_parameter(result.claim, bounds)
    paragraphs = [
        f"The values alone give {format_inequality(result, name, bounds[name])}, {conclusion}."
    ]
    for channel in channels:
        waiver = f'To waive this, pass ignore="{channel}" (--ignore {channel}).'
        paragraphs.append(f"{_CHANNEL_EXPLANATIONS[channel]} {waiver}")
    return paragraphs


def describe_detection_limits(result: Result) -> str:
    """Describe the leaks that the audit could not detect. An inconclusive one excludes none."""
    if result.verdict == "inconclusive":
        return ""
    sentences, noise = [], result.resolution.noise
    largest = format_largest_passing(result.claim, result.resolution)
    # A pass already gives this value in its first line.
    if result.violated and noise is not None and largest is not None:
        value = f"a true {SYMBOLS[result.claim.headline]} up to about {largest}"
        sentences.append(f"With {sanitize_text(noise)}, {value} could have passed.")
    sentences.append(_describe_sampling_limits(result))
    if result.source == "scores":
        sentences.append("A better score may show more.")
    else:
        if any(witness.method == "secret" for witness in result.witnesses):
            sentences.append("Only a released secret shows rarer leaks.")
        sentences.append("Untried datasets and events may leak more.")
    return " ".join(filter(None, sentences))


def _describe_sampling_limits(result: Result) -> str:
    """Describe the smallest leaks that the audit's run count could detect in the best case."""
    is_noise_measured = result.resolution.noise is not None
    if isinstance(result.claim, EpsilonDelta):
        excess_label, rare_label = "an excess in ε", "an excess in δ"
    else:
        excess_label, rare_label = "an excess in log-odds", "a leak with probability"
    sizes = {
        excess_label: math.inf if is_noise_measured else result.resolution.epsilon,
        rare_label: result.resolution.delta,
    }
    if limits := [
        f"{name} below {size:.2g}" for name, size in sizes.items() if math.isfinite(size)
    ]:
        scope = "" if result.source == "scores" else " between direct neighbours"
        return f"Sampling could not have shown {' or '.join(limits)}{scope}."
    if is_noise_measured:
        return ""
    return f"These {get_sample_unit(result)} are too few for sampling to refute the claim."


def list_notes(result: Result) -> list[str]:
    note = f"The audit was cut short ({result.cut_short}); the bounds shown are still valid."
    return [*([note] if result.cut_short else []), *map(sanitize_text, result.notes)]


def describe_settings(result: Result) -> str:
    run_count = f"{result.runs:,}"
    if result.stop_early and result.runs < result.budget:
        run_count = f"stopped after {run_count} of {result.budget:,}"
    ignored = f", ignoring {sanitize_text(' and '.join(result.ignore))}" if result.ignore else ""
    return f"{run_count} {get_sample_unit(result)}, seed {format_value(result.seed)}{ignored}"
