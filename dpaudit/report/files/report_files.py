"""Writing of a report: its Markdown file, and its pictures in the same directory."""

import glob
import re
from pathlib import Path

from dpaudit.report import markdown
from dpaudit.report.document import Document, TraceDocument
from dpaudit.report.files import writer
from dpaudit.report.traces import markdown_report

_PICTURE_NAME = r"((\d+-)?(secret|outputs|loss|delta|trade-off|budget)|curves|sweep-\d+-[a-z]+)"


def list_report_targets(path: Path) -> list[writer.Target]:
    """Return the report `path`, and each existing file that one of its pictures may replace."""
    candidates = sorted(path.parent.glob(f"{glob.escape(path.stem)}-*.png"))
    pattern = re.compile(f"{re.escape(path.stem)}-{_PICTURE_NAME}", re.IGNORECASE)
    pictures = (candidate for candidate in candidates if pattern.fullmatch(candidate.stem))
    return [(path, writer.REPORT), *((picture, writer.PICTURE) for picture in pictures)]


def write_report(document: Document | TraceDocument, path: Path) -> None:
    """Write the pictures first, so that no link breaks. If one fails, still write the text."""
    writer.check_targets((path, writer.REPORT))

    def write_picture(name: str, png: bytes) -> str:
        picture_path = path.with_name(f"{path.stem}-{name}.png")
        writer.write_file(picture_path, writer.PICTURE, png)
        return picture_path.name

    def render_markdown(save_picture: markdown.SavePicture | None) -> str:
        if isinstance(document, Document):
            return markdown.render_document(document, save_picture)
        return markdown_report.render_document(document, save_picture)

    try:
        text = render_markdown(write_picture)
    except Exception:
        writer.write_file(path, writer.REPORT, render_markdown(None))
        raise
    writer.write_file(path, writer.REPORT, text)
