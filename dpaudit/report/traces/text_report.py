"""Rendering of traces as plain text."""

from dpaudit.report.document import TraceDocument, TraceEntry
from dpaudit.report.encoding import convert_for_stdout
from dpaudit.report.formatting import capitalize_first, sanitize_text
from dpaudit.report.layout import add_label, format_field, format_headline, format_table, wrap_text
from dpaudit.report.traces import wording
from dpaudit.report.wording import describe_verdict
from dpaudit.tracing.result import Trace

_MAX_STEPS_SHOWN = 8


def render_text(trace: Trace) -> str:
    return convert_for_stdout(render_entry(TraceEntry(trace)))


def render_document(document: TraceDocument) -> str:
    return "\n\n".join([sanitize_text(document.title), *map(render_entry, document.entries)])


def render_entry(entry: TraceEntry) -> str:
    trace, verdict = entry.result, capitalize_first(describe_verdict(entry))
    lines = format_headline(f"{verdict}. {wording.summarize_trace(trace)}")
    for index, finding in enumerate(trace.findings):
        source = [wording.format_location(finding.file, finding.line)] if finding.file else []
        source += [f"  {sanitize_text(finding.source, 160)}"] if finding.source else []
        if index == 0:
            lines += add_label("Line", source + wrap_text(wording.describe_callers(trace)))
        else:
            lines += add_label("Also", wrap_text(sanitize_text(finding.reason)) + source)
    lines += format_field("Claim", f"{trace.claim}, under {sanitize_text(trace.relation, 200)}")
    lines += format_field("Exact", wording.format_exact_answers(entry))
    lines += format_field("Figures", wording.describe_synthetic_figures(trace))
    if trace.steps:
        rows = format_table(wording.build_steps_table(trace, trace.steps[:_MAX_STEPS_SHOWN]))
        if (omitted_count := len(trace.steps) - _MAX_STEPS_SHOWN) > 0:
            rows.append(f"and {omitted_count:,} more, which spend less")
        lines += add_label("Steps", rows)
    lines += format_field("Pair", *wording.describe_pair(trace, 72))
    lines += format_field("Next", wording.get_advice(trace))
    if trace.verdict == "no-violation":
        lines += format_field("Unseen", wording.DETECTION_LIMITS)
    return "\n".join(lines + format_field("Trace", wording.describe_settings(trace)))
