"""Rendering of traces as plain text and as Markdown."""

from dpaudit.report.traces.markdown_report import render_markdown
from dpaudit.report.traces.text_report import render_text

__all__ = ["render_markdown", "render_text"]
