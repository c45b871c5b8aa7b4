"""Tables that the text and Markdown reports share: a header and rows, as plain text."""

import math

from scipy.special import ndtri

from dpaudit.base.text import format_bound, format_value
from dpaudit.bounds.region import compute_lower_limit, compute_upper_limit
from dpaudit.claims import SYMBOLS
from dpaudit.power.resolution import format_largest_passing
from dpaudit.report import formatting, witnesses, wording
from dpaudit.report.document import Document, Entry
from dpaudit.report.formatting import format_exact_value, sanitize_text
from dpaudit.result import Result

type Table = list[list[str]]
VERDICT_HEADER = ["claim", "audited", "exact", "verdict", "could have passed"]


def build_bounds_table(entry: Entry) -> Table:
    claim = entry.result.claim
    rows = [["parameter", "claimed", "audited lower bound", "exact", "bound ÷ exact"]]
    for name, claimed in claim.claimed.items():
        bound, exact = entry.result.bounds[name], entry.exact.get(name)
        rows.append(
            [
                SYMBOLS[name] + formatting.format_condition(claim, name),
                f"{claimed:g}",
                formatting.format_claim_bound(claim, name, bound),
                "" if exact is None else format_exact_value(exact),
                f"{bound / exact:.3f}" if exact and 0 < exact < math.inf else "",
            ]
        )
    return drop_empty_columns(rows)


def build_overview_table(document: Document) -> Table:
    parameter = document.sweep.parameter if document.sweep else ""
    rows = [[sanitize_text(parameter, 20), *VERDICT_HEADER]]
    for entry in document.entries:
        value = format_value(entry.params[parameter], 20) if parameter in entry.params else ""
        rows.append([value, *build_verdict_row(entry)])
    return drop_empty_columns(rows)


def build_secret_table(result: Result) -> Table:
    """Tabulate the bound on pure ε by secret length. Return [] for fewer than two lengths."""
    rows = [["secret bits", "steps", "runs that released it", "pure ε ≥"]]
    for witness in witnesses.list_secret_witnesses(result):
        counts, bound = f"{witness.hits:,} of {witness.runs:,}", witness.bound("epsilon")
        rows.append(
            [f"{witness.secret_bits:,.0f}", str(witness.distance), counts, format_bound(bound)]
        )
    return rows if len(rows) > 2 else []


def build_verdict_row(entry: Entry) -> list[str]:
    """Return the cells of one audit under `VERDICT_HEADER`."""
    result, names = entry.result, select_reported_parameters(entry)
    bounds = ", ".join(formatting.format_inequality(result, name) for name in names)
    verdict, strength = wording.describe_verdict(entry), format_pass_strength(result)
    return [str(result.claim), bounds, format_exact_answers(entry), verdict, strength]


def format_pass_strength(result: Result) -> str:
    """Return the largest true value that could have passed, or "" if `result` is not a pass."""
    if not wording.describe_pass_strength(result):
        return ""
    if (largest := format_largest_passing(result.claim, result.resolution)) is None:
        return "cannot tell"
    noise = sanitize_text(result.resolution.noise, 60)
    return f"{SYMBOLS[result.claim.headline]} up to {largest}, with {noise}"


def select_reported_parameters(entry: Entry) -> list[str]:
    """Return the parameters that have an exact answer, or else the headline parameter.

    Return all parameters if those have only zero bounds, or do not show the violation.
    """
    result, claimed = entry.result, entry.result.claim.claimed
    names = [name for name in claimed if name in entry.exact] or [result.claim.headline]
    hides_violation = result.violated and not any(result.bounds[n] > claimed[n] for n in names)
    if hides_violation or not any(result.bounds[name] for name in names):
        return list(claimed)
    return names


def format_exact_answers(entry: Entry) -> str:
    names = (name for name in entry.result.claim.claimed if name in entry.exact)
    return ", ".join(f"{SYMBOLS[name]} = {format_exact_value(entry.exact[name])}" for name in names)


def format_interval(hit_count: int, run_count: int, confidence: float) -> str:
    """Return the two-sided Clopper–Pearson interval, rounded outwards."""
    z_score = -ndtri((1 - confidence) / 2)
    low = 100 * float(compute_lower_limit(hit_count, run_count, z_score))
    high = 100 * float(compute_upper_limit(hit_count, run_count, z_score))
    return f"{format_bound(low)}% to {format_bound(-high).removeprefix('-')}%"


def collect_settings(entry: Entry) -> dict[str, str]:
    """Return the settings that reproduce the audit. An unused setting is ""."""
    result = entry.result
    settings = {
        "mechanism": result.mechanism,
        "parameters": formatting.format_params(entry.params),
        "neighbours": result.relation,
        "fingerprint of your dataset": result.around or "",
        "ignored": ", ".join(result.ignore),
        "largest distance": format_value(result.max_distance) if result.max_distance else "",
        "largest excess": f"{result.max_excess:g}" if result.max_excess else "",
        "stop early": "yes" if result.stop_early else "",
        f"{formatting.get_sample_unit(result)} used": str(result.runs),
        "budget": str(result.budget) if result.source != "scores" else "",
        "confidence": str(result.confidence),
        "seed": format_value(result.seed),
        "versions": ", ".join(f"{name} {version}" for name, version in result.versions.items()),
    }
    return {name: sanitize_text(value) for name, value in settings.items()}


def drop_empty_columns(table: Table) -> Table:
    columns = (column for column in zip(*table, strict=True) if any(column[1:]))
    return [list(row) for row in zip(*columns, strict=True)]
