"""Layout of labelled paragraphs and tables in a terminal."""

import re
import textwrap

from dpaudit.report.encoding import convert_for_stdout
from dpaudit.report.tables import Table

_LABEL_WIDTH = 11
TEXT_WIDTH = 88 - _LABEL_WIDTH
# textwrap never breaks at this character. User text has it escaped, so it is safe to replace.
NO_BREAK_SPACE = "\N{NO-BREAK SPACE}"


def format_field(label: str, *paragraphs: str | None) -> list[str]:
    """Wrap the non-empty `paragraphs`, and put `label` before the first line."""
    return add_label(label, [line for text in paragraphs if text for line in wrap_text(text)])


def add_label(label: str, lines: list[str]) -> list[str]:
    return [f"{'' if index else label:<{_LABEL_WIDTH}}{line}" for index, line in enumerate(lines)]


def format_headline(text: str) -> list[str]:
    """Wrap `text`, and indent every line but the first to the end of the labels."""
    first_line, *other_lines = wrap_text(text)
    return [first_line, *add_label("", other_lines)]


def wrap_text(text: str, indent: str = "") -> list[str]:
    text = re.sub(r" ([≥≤=]) ", rf"{NO_BREAK_SPACE}\1{NO_BREAK_SPACE}", text)
    lines = textwrap.wrap(
        text, TEXT_WIDTH, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False
    )
    return [line.replace(NO_BREAK_SPACE, " ") for line in lines]


def format_table(rows: Table, separator: str = "  ") -> list[str]:
    rows = [list(map(convert_for_stdout, row)) for row in rows]  # Transliteration widens a cell.
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [separator.join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows]
