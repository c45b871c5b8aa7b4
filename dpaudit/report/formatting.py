"""Formatting of the numbers and untrusted strings in a report."""

import math
from decimal import Decimal

from dpaudit.base.text import (
    escape_text,
    format_bound,
    format_value,
    make_decimal_context,
    truncate_text,
)
from dpaudit.claims import SYMBOLS, Claim, RenyiDP
from dpaudit.result import Result


def sanitize_text(text: object, width: int = 600) -> str:
    """Truncate and escape `text`, which may come from a mechanism or a saved file."""
    return escape_text(truncate_text(str(text), width))


def capitalize_first(text: str) -> str:
    return text[:1].upper() + text[1:]


def get_sample_unit(result: Result) -> str:
    return "scores" if result.source == "scores" else "runs"


def format_percent(confidence: float) -> str:
    # Decimal arithmetic keeps 0.9999999 from being rounded to 100%.
    context = make_decimal_context()
    return f"{Decimal(repr(confidence)).scaleb(2, context).normalize(context):f}%"


def format_rate(hit_count: int, run_count: int) -> str:
    return f"{100 * hit_count / run_count:.4g}%" if run_count else "–"


def format_claim_bound(claim: Claim, name: str, value: float) -> str:
    """Round `value` down, with enough digits to show that it exceeds the claim if it does."""
    claimed = claim.claimed[name]
    texts = (format_bound(value, digits) for digits in range(4, 16))
    return next((text for text in texts if value <= claimed or float(text) > claimed), repr(value))


def format_inequality(result: Result, name: str, value: float | None = None) -> str:
    """Return text such as "ε ≥ 0.93". The default `value` is the result's bound on `name`."""
    value = result.bounds[name] if value is None else value
    return f"{SYMBOLS[name]} ≥ {format_claim_bound(result.claim, name, value)}"


def format_condition(claim: Claim, name: str) -> str:
    """Return the parameters that stay fixed while `name` is bounded, such as " at δ = 0"."""
    if isinstance(claim, RenyiDP):
        return f" at Rényi order {claim.order:g}"
    others = (other for other in claim.claimed if other != name)
    return "".join(f" at {SYMBOLS[other]} = {claim.claimed[other]:g}" for other in others)


def format_exact_value(value: float) -> str:
    return f"{value:.5g}" if math.isfinite(value) else "∞"


def format_params(params: dict[str, object]) -> str:
    return ", ".join(f"{sanitize_text(name, 40)} = {format_value(params[name])}" for name in params)
