"""Sentences and tables about a trace. They are plain text, which each renderer escapes."""

import math
import os

from msgspec.structs import replace

from dpaudit.claims.claim import SYMBOLS, Claim
from dpaudit.report import datasets, formatting, tables
from dpaudit.report.document import TraceEntry
from dpaudit.report.formatting import sanitize_text
from dpaudit.report.wording import describe_verdict
from dpaudit.tracing.result import Step, Trace

_DEFAULT_ADVICE = "Let `audit` judge the claim by sampling."
_OR_AUDIT = "Or let `audit` judge the claim by sampling."
_ADVICE_BY_KIND = {
    "budget": "Add noise, or bound the input, until the steps add up to the claim.",
    "scale": "Compute the scale from public bounds or from noisy values only.",
    "leak": "Compute the output from noisy values and public constants only.",
    "seed": "Draw from `rng`, or from a generator that has no fixed seed.",
    "not-understood": f"If it is a sampler, declare it with dpaudit.sampler. {_OR_AUDIT}",
    "unmatched": f"Draw for a public list of keys in a fixed order. {_OR_AUDIT}",
    "no-effect": "Check that the relation's domain holds records that the mechanism reads.",
    "too-few-runs": "Trace again with more `runs`.",
}
DETECTION_LIMITS = "Pairs that were not tried, faults inside a sampler, and the low bits of floats."


def format_amount(value: float, claimed: float = math.nan) -> str:
    """Format `value` with 4 digits, or with enough to show that it exceeds `claimed`."""
    if math.isinf(value):
        return "∞"
    texts = (f"{value:.{digits}g}" for digits in (4, 6, 8))
    return next(text for text in texts if float(text) != claimed or value <= claimed * (1 + 1e-6))


def get_reported_spent(trace: Trace) -> float | None:
    """Return the total that belongs to `trace.steps`, or None if no pair gave figures."""
    return trace.synthetic_spent if trace.has_synthetic_figures else trace.spent


def format_spent(trace: Trace, suffix: str = "") -> str:
    """Format the total, followed by `suffix` and, with `around`, by its source."""
    if (spent := get_reported_spent(trace)) is None:
        return "a withheld amount"
    amount = format_amount(spent, trace.claim.claimed[trace.claim.headline])
    return f"{amount}{suffix}{' on synthetic pairs' * trace.has_synthetic_figures}"


def describe_spent(trace: Trace) -> str:
    """Return the total with its symbol and condition, such as "ε = 1.5 at δ = 1e-09"."""
    symbol = "" if get_reported_spent(trace) is None else f"{SYMBOLS[trace.claim.headline]} = "
    return symbol + format_spent(trace, format_condition(trace.claim))


def format_condition(claim: Claim) -> str:
    is_pure = claim.claimed.get("delta") == 0
    return "" if is_pure else formatting.format_condition(claim, claim.headline)


def format_location(file: str, line: int) -> str:
    """Return `file:line`, relative to site-packages or the working directory, never absolute."""
    path = os.path.normpath(file).rpartition(f"-packages{os.sep}")[2]
    if os.path.isabs(path):
        path = path.removeprefix(os.getcwd() + os.sep)
    return sanitize_text(f"{os.path.basename(file) if os.path.isabs(path) else path}:{line}", 90)


def build_verdict_row(entry: TraceEntry) -> list[str]:
    """Return the cells of one trace under `tables.VERDICT_HEADER`."""
    claim, spent = str(entry.result.claim), f"spends {describe_spent(entry.result)}"
    return [claim, spent, format_exact_answers(entry), describe_verdict(entry), ""]


def format_exact_answers(entry: TraceEntry) -> str:
    return ", ".join(
        f"{SYMBOLS[name]} = {format_amount(entry.exact[name])}" for name in entry.exact
    )


def summarize_trace(trace: Trace) -> str:
    if trace.verdict == "no-violation":
        if trace.has_synthetic_figures:
            return "No pair tried near your dataset spends more than the claim."
        return f"The worst pair tried spends {describe_spent(trace)}."
    if trace.findings[0].kind != "budget":
        return sanitize_text(trace.findings[0].reason)
    if trace.has_synthetic_figures:
        return "Near your dataset, the steps spend more than the claim."
    return f"The steps spend {describe_spent(trace)}, more than the claim."


def describe_synthetic_figures(trace: Trace) -> str:
    """Explain which parts of a trace with `around` come from real rows, and which do not."""
    if not trace.has_synthetic_figures:
        return ""
    if trace.synthetic_spent is None:
        return (
            "Figures from pairs near your dataset would reveal its records, and no synthetic pair "
            "could be traced. For figures, trace without `around`."
        )
    text = (
        f"The steps spend {describe_spent(trace)}, which hold no real row. The steps and the pair "
        "shown are synthetic too. Pairs near your dataset decide the verdict and may spend more "
        "or less; their figures would reveal its records."
    )
    if trace.verdict == "no-violation" and trace.synthetic_spent > trace.spent:
        text += " The synthetic figure exceeds the claim: trace without `around` to check it."
    return text


def get_advice(trace: Trace) -> str:
    if not trace.findings:
        return ""
    advice = _ADVICE_BY_KIND.get(trace.findings[0].kind, _DEFAULT_ADVICE)
    if trace.verdict != "overspent":
        return advice
    relation = "the same relation" if trace.around else "trace.pair, or add --audit"
    return f"{advice} Only an audit refutes the claim: give it {relation}."


def build_steps_table(trace: Trace, steps: tuple[Step, ...]) -> tables.Table:
    claimed = trace.claim.claimed[trace.claim.headline]
    header = ["place", "noise", "calls", "scale", "moved", "spent", "of claim"]
    rows = [
        [
            format_location(os.path.basename(step.file), step.line),
            sanitize_text(step.noise, 40),
            f"{step.calls:,}",
            *("" if value is None else format_amount(value) for value in (step.scale, step.moved)),
            format_amount(step.spent, claimed),
            f"{step.spent / claimed:,.0%}" if step.spent < 1e4 * claimed else "",
        ]
        for step in steps
    ]
    return tables.drop_empty_columns([header, *rows])


def describe_callers(trace: Trace) -> str:
    """Describe the call stack of the first finding, if its line is in a helper or a library."""
    locations = [(finding.file, finding.line) for finding in trace.findings[:1]]
    callers = next(
        (step.callers for step in trace.steps if (step.file, step.line) in locations), ()
    )
    shown = callers if len(callers) <= 3 else (*callers[:2], callers[-1])
    stack = ", from ".join(format_location(*caller) for caller in shown)
    return stack and f"called from {stack}"


def describe_pair(trace: Trace, width: int) -> list[str]:
    if trace.has_synthetic_figures:
        if trace.synthetic_spent is None:
            return []
        trace = replace(trace, around=None)  # A synthetic pair has whole datasets, not edits.
    pair = trace.dataset, trace.neighbor
    lines = [datasets.describe_dataset(trace, dataset, width) for dataset in pair]
    difference = datasets.describe_difference(trace, pair, 1, width)
    return [*lines, f"They differ {difference}"] if difference else lines


def describe_settings(trace: Trace) -> str:
    ignored = f", ignoring {', '.join(trace.ignore)}" if trace.ignore else ""
    counts = f"{trace.runs:,} calls on {trace.pairs_tried:,} pair{'s' * (trace.pairs_tried != 1)}"
    if trace.has_synthetic_figures:
        synthetic = f", with {counts} of synthetic datasets" if trace.runs else ""
        counts = f"at most {trace.budget:,} calls{synthetic}"
    return sanitize_text(f"{counts}, seed {trace.seed}{ignored}")
