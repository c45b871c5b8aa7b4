"""Markdown syntax. Text that these functions escape is displayed literally, never as markup."""

import html
import re
from collections.abc import Iterable, Sequence
from urllib.parse import quote

from dpaudit.base.text import escape_text

_MARKUP = re.compile(
    r"""[\\`*\[\]<>|~$&\#]
    | (?<![^\W_])_ | _(?![^\W_])  # An underscore inside a word is not markup.
    | :(?=\S) | (?<=www)\.        # GitHub turns these into links and emoji.
    | ^[-+=] """,
    re.VERBOSE | re.IGNORECASE,
)
_LIST_NUMBER = re.compile(r"^(\d+)([.)])(?= |$)")


class CodeCell(str):
    """A table cell that is formatted as code."""


def escape_markdown(text: str) -> str:
    text = _LIST_NUMBER.sub(r"\1\\\2", _MARKUP.sub(r"\\\g<0>", escape_text(text).strip()))
    # GitHub links addresses and mentions after it processes escapes. A word joiner prevents that.
    return text.replace("@", "@&#8288;")


def format_paragraphs(text: str) -> list[str]:
    return [escape_markdown(" ".join(paragraph.split())) for paragraph in text.split("\n\n")]


def format_code(text: str) -> str:
    text = escape_text(text)
    fence = _make_fence(text, 1)
    padding = " " if "`" in text or text != text.strip() or not text else ""
    return f"{fence}{padding}{text}{padding}{fence}"


def format_code_block(text: str) -> str:
    """Return `text` as a fenced block, or "" if it is empty."""
    fence = _make_fence(text, 3)
    return text and "\n".join([fence, *map(escape_text, text.splitlines()), fence])


def format_link(text: str, path: str) -> str:
    return f"[{escape_markdown(text)}]({quote(path, errors='surrogateescape')})"


def format_list(markdown_items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in markdown_items)


def format_table(rows: Sequence[Sequence[str]]) -> str:
    return join_table([list(map(_format_cell, row)) for row in rows])


def join_table(markdown_rows: Sequence[Sequence[str]]) -> str:
    header, *body = markdown_rows
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *body])


def format_collapsible(summary: str, blocks: Iterable[str]) -> list[str]:
    opening = f"<details><summary>{html.escape(escape_text(summary))}</summary>"
    return [opening, *blocks, "</details>"]


def join_blocks(blocks: Iterable[str]) -> str:
    return "\n\n".join(filter(None, blocks)) + "\n"


def _format_cell(text: str) -> str:
    is_code = isinstance(text, CodeCell)
    return format_code(text).replace("|", "\\|") if is_code else escape_markdown(text)


def _make_fence(text: str, min_length: int) -> str:
    max_backticks = max(map(len, re.findall("`+", text)), default=0)
    return "`" * max(max_backticks + 1, min_length)
