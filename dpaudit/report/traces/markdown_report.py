"""Rendering of traces as Markdown."""

from collections.abc import Iterator

from dpaudit.base.text import truncate_text
from dpaudit.report import markup
from dpaudit.report.document import TraceDocument, TraceEntry
from dpaudit.report.formatting import capitalize_first, sanitize_text
from dpaudit.report.markdown import SavePicture, render_picture
from dpaudit.report.markup import CodeCell, escape_markdown, format_code
from dpaudit.report.traces import wording
from dpaudit.report.wording import describe_verdict
from dpaudit.tracing.result import Trace


def render_markdown(trace: Trace) -> str:
    """Render `trace` without a title or a picture."""
    entry = TraceEntry(trace)
    blocks = [_render_lead(entry), *_render_sections(entry, "###")]
    return markup.join_blocks([*blocks, *_render_reproduction([entry], "###")])


def render_document(document: TraceDocument, save_picture: SavePicture | None) -> str:
    """Render a full report. If `save_picture` is None, it has no pictures."""
    entries, is_single = document.entries, len(document.entries) == 1
    blocks = [
        f"# {escape_markdown(document.title or 'Privacy trace')}",
        _render_lead(entries[0]) if is_single else markup.format_list(map(_render_lead, entries)),
        *markup.format_paragraphs(document.description),
    ]
    for number, entry in enumerate(entries, start=1):
        picture = ""
        if save_picture is not None and entry.result.steps:
            from dpaudit.report.pictures import draw_trace

            prefix = "" if is_single else f"{number}-"
            picture = render_picture(draw_trace(entry.result), prefix, save_picture)
        if not is_single:
            blocks.append(f"## Claim {number}: {escape_markdown(str(entry.result.claim))}")
        blocks += _render_sections(entry, "##" if is_single else "###", picture)
    return markup.join_blocks([*blocks, *_render_reproduction(entries, "##", document.command)])


def _render_lead(entry: TraceEntry) -> str:
    summary = f"{wording.summarize_trace(entry.result)} The claim is {entry.result.claim}."
    return f"**{capitalize_first(describe_verdict(entry))}.** {escape_markdown(summary)}"


def _render_sections(entry: TraceEntry, level: str, picture: str = "") -> Iterator[str]:
    trace = entry.result
    for index, finding in enumerate(trace.findings):
        reason = escape_markdown(f"Also: {sanitize_text(finding.reason)}")
        yield reason if index else f"{level} Where"
        if finding.file:
            location = format_code(wording.format_location(finding.file, finding.line))
            callers = "" if index else escape_markdown(wording.describe_callers(trace))
            yield f"At {location}, {callers}:" if callers else f"At {location}:"
        yield markup.format_code_block(truncate_text(finding.source, 400))
    yield escape_markdown(wording.get_advice(trace))
    yield escape_markdown(wording.describe_synthetic_figures(trace))
    if trace.steps:
        header, *rows = wording.build_steps_table(trace, trace.steps)
        yield f"{level} Steps"
        yield markup.format_table([header, *([CodeCell(row[0]), *row[1:]] for row in rows)])
        total = f"Each figure is for that line alone. In all: {wording.describe_spent(trace)}."
        exact = wording.format_exact_answers(entry)
        yield escape_markdown(f"{total} The exact answer is {exact}." if exact else total)
    yield picture
    if pair := wording.describe_pair(trace, 160):
        yield f"{level} Pair"
        yield markup.format_list(map(format_code, pair))
    if trace.verdict == "no-violation":
        yield f"{level} What could not have been seen"
        yield wording.DETECTION_LIMITS


def _render_reproduction(entries: list[TraceEntry], level: str, command: str = "") -> Iterator[str]:
    trace = entries[0].result
    settings = {
        "mechanism": [trace.mechanism],
        "neighbours": [trace.relation],
        "trace": list(dict.fromkeys(wording.describe_settings(entry.result) for entry in entries)),
        "versions": [", ".join(f"{name} {version}" for name, version in trace.versions.items())],
    }
    yield f"{level} Reproduce"
    yield markup.format_code_block(command)
    yield markup.format_list(
        f"{name}: {'; '.join(format_code(sanitize_text(value)) for value in values)}"
        for name, values in settings.items()
    )
