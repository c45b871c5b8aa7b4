"""Rendering of the index of a directory of reports."""

from collections import Counter
from collections.abc import Sequence

from dpaudit.report import markup, tables
from dpaudit.report.document import Entry, IndexRow
from dpaudit.report.formatting import sanitize_text
from dpaudit.report.markup import escape_markdown
from dpaudit.report.traces.wording import build_verdict_row as build_trace_row

_TRACE_LEGEND = "A trace gives what the code's own noise spends on the worst pair found. "
_LEGEND = (
    "Audited figures are lower bounds, at the confidence that each report states. "
    "A bound on ε is at the claimed δ, and a bound on δ is at the claimed ε."
)


def render_index(rows: Sequence[IndexRow]) -> str:
    entries = [entry for row in rows if row.document for entry in row.document.entries]
    counts = Counter(entry.result.verdict for entry in entries)
    overspent = f", {counts['overspent']} overspent" if counts["overspent"] else ""
    totals = (
        f"Specs: {len(rows)}, of which {sum(row.error is not None for row in rows)} failed to run. "
        f"Claims: {len(entries)}, of which {counts['violation']} were refuted{overspent} "
        f"and {counts['inconclusive']} inconclusive. "
        f"Unexpected verdicts: {sum(entry.is_unexpected for entry in entries)}."
    )
    has_traces = any(not isinstance(entry, Entry) for entry in entries)
    table = markup.join_table([["audit", *tables.VERDICT_HEADER], *map(_render_row, rows)])
    return markup.join_blocks(["# Audits", totals, table, _TRACE_LEGEND * has_traces + _LEGEND])


def _render_row(row: IndexRow) -> list[str]:
    """Return the table row of one spec. Each cell has one line for each claim."""
    lines = [
        tables.build_verdict_row(entry) if isinstance(entry, Entry) else build_trace_row(entry)
        for entry in (row.document.entries if row.document else [])
    ]
    if row.error is not None:
        lines.append(["", "", "", f"FAILED: {sanitize_text(row.error, 300)}", ""])
    cells = (
        "<br>".join(escape_markdown(line[column_index] or "–") for line in lines)
        for column_index in range(len(tables.VERDICT_HEADER))
    )
    return [
        markup.format_link(row.name, row.link) if row.link else escape_markdown(row.name),
        *cells,
    ]
