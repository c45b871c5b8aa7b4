"""Rendering of audit results as plain text, for terminals and assertion messages."""

from dataclasses import replace

from dpaudit.report import datasets, formatting, layout, tables, witnesses, wording
from dpaudit.report.document import Document, Entry
from dpaudit.report.encoding import convert_for_stdout
from dpaudit.report.formatting import sanitize_text
from dpaudit.report.layout import add_label, format_field, wrap_text
from dpaudit.result import Result, Witness

_DATASET_WIDTH = 72


def render_result(result: Result) -> str:
    return convert_for_stdout(_render_entry(Entry(result)))


def render_failure(result: Result) -> str:
    """Return the message of an assertion that expected another verdict."""
    evidence = _render_evidence(result, witnesses.select_witnesses(result)[:1])
    footer = _render_footer(result, show_limits=not result.violated)
    return "\n".join([*_render_header(Entry(result)), *evidence, *footer])


def render_document(document: Document) -> str:
    parts = [sanitize_text(document.title)] if document.title else []
    if document.sweep is None:
        # Without a sweep, every entry has the params that the user wrote, so they are omitted.
        entries = [replace(entry, params={}) for entry in document.entries]
    else:
        parts.append("\n".join(layout.format_table(tables.build_overview_table(document))))
        entries = [e for e in document.entries if e.is_unexpected or e.result.inconclusive]
    return "\n\n".join([*parts, *map(_render_entry, entries)])


def _render_entry(entry: Entry) -> str:
    # A violation needs no second witness for δ, which keeps the terminal output short.
    selected = witnesses.select_witnesses(entry.result, include_delta=not entry.result.violated)
    evidence = _render_evidence(entry.result, selected)
    return "\n".join([*_render_header(entry), *evidence, *_render_footer(entry.result)])


def _render_header(entry: Entry) -> list[str]:
    result, claim = entry.result, entry.result.claim
    relation = f", under {sanitize_text(result.relation, 200)}" if result.relation else ""
    bounds = "; ".join(
        formatting.format_inequality(result, name) + formatting.format_condition(claim, name)
        for name, claimed in claim.claimed.items()
        if name == claim.headline or claimed or result.bounds[name]
    )
    verdict = formatting.capitalize_first(wording.describe_verdict(entry))
    confidence = f"({formatting.format_percent(result.confidence)} confidence)"
    explained_verdict = _render_explained_verdict(verdict, result)
    return [
        *(explained_verdict or [f"{verdict} {confidence}."]),
        *format_field("Claim", f"{claim}{relation}"),
        *format_field("Given", formatting.format_params(entry.params)),
        *format_field("Bounds", f"{bounds} {confidence}" if explained_verdict else bounds),
        *format_field("Exact", tables.format_exact_answers(entry)),
    ]


def _render_explained_verdict(verdict: str, result: Result) -> list[str]:
    """Return `verdict` with its inconclusive reason or pass strength, or [] if it has neither."""
    if inconclusive := result.inconclusive:
        headline = layout.format_headline(f"{verdict}. {sanitize_text(inconclusive.reason)}")
        return headline + format_field("Next", sanitize_text(inconclusive.advice))
    strength = wording.describe_pass_strength(result)
    return [f"{verdict}. {strength}"] if strength else []


def _render_evidence(result: Result, selected: list[tuple[str, Witness]]) -> list[str]:
    lines, explain_distance = [], True
    for label, witness in selected:
        lines += add_label(label, _render_witness(result, witness, explain_distance))
        explain_distance &= witness.distance <= 1  # A distance above 1 is explained only once.
    if secret_table := tables.build_secret_table(result):
        lines += add_label("Secret", layout.format_table(secret_table))
        lines += format_field("", witnesses.describe_secret_growth(result))
    lines += format_field("Cause", *witnesses.list_causes(result)[:1])
    return lines + format_field("Channel", *wording.describe_side_channels(result))


def _render_footer(result: Result, show_limits: bool = True) -> list[str]:
    return [
        *format_field("Unseen", wording.describe_detection_limits(result) if show_limits else ""),
        *format_field("Note", *wording.list_notes(result)),
        *format_field("Audit", wording.describe_settings(result)),
    ]


def _render_witness(result: Result, witness: Witness, explain_distance: bool) -> list[str]:
    steps = "" if explain_distance or witness.distance == 1 else f", {witness.distance} steps apart"
    bounds = f"(gives {witnesses.format_witness_bounds(result, witness)}{steps})"
    lines = wrap_text(
        f"{sanitize_text(witness.event)} {bounds.replace(' ', layout.NO_BREAK_SPACE)}"
    )
    if witness.method == "guesses":
        return [*lines, f"  {witnesses.describe_guesses(witness)}"]
    counts = [
        [f"{hit_count:,} of {run_count:,}", f"({formatting.format_rate(hit_count, run_count)})"]
        for _, hit_count, run_count in witnesses.list_sides(witness)
    ]
    pair = witness.dataset, witness.neighbor
    for count, dataset in zip(layout.format_table(counts, separator=" "), pair, strict=True):
        prefix = f"  {count}" if result.source == "scores" else f"  {count} on"
        description = datasets.describe_dataset(result, dataset, _DATASET_WIDTH)
        if len(line := f"{prefix} {description}") <= layout.TEXT_WIDTH:
            lines.append(line)
        else:
            lines += [prefix, *wrap_text(description, "    ")]
    if difference := datasets.describe_difference(result, pair, witness.distance, _DATASET_WIDTH):
        lines += wrap_text(f"They differ {difference}")
    distance = witnesses.describe_distance(result, witness) if explain_distance else ""
    return lines + wrap_text(f"{distance} {witnesses.describe_method(witness)}".strip())
