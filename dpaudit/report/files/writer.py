"""Atomic writing of output files. An existing file is replaced only if dpaudit wrote it."""

import contextlib
import hashlib
import os
import re
import secrets
import shutil
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from dpaudit import limits
from dpaudit.base.text import escape_text
from dpaudit.errors import UsageError


class FileKind(NamedTuple):
    """A kind of output file. A file is replaced only by one of the same kind."""

    name: str
    comment_template: bytes | None = None
    """Comment syntax of the stamp: a last line whose checksum reveals any later edit."""
    signature: bytes | None = None
    """For a format without comments, a regular expression that matches dpaudit's files."""


REPORT = FileKind("report", b"<!-- %s -->")
INDEX = FileKind("index", b"<!-- %s -->")
SPEC = FileKind("spec", b"# %s")
PICTURE = FileKind("picture", signature=rb"\x89PNG.{8}IHDR.*tEXtSoftware\0dpaudit")
RESULT = FileKind("result", signature=rb'\{\r?\n "(trace_)?format_version": \d+,.*\n  "dpaudit": "')

_STAMP = "This {} was written by dpaudit, which replaces it only while it is unedited: "
_STAMP_PATTERN = re.compile(rb"(?m)^(<!--|#) " + _STAMP.format(r"\w+").encode() + rb".*$")

type Target = tuple[Path | None, FileKind]


def check_targets(*targets: Target, inputs: Iterable[str | Path | None] = ()) -> None:
    """Raise now any error that writing `targets` would raise later. A path of None is skipped."""
    used_paths = {os.path.realpath(path) for path in inputs if path}
    for path, kind in targets:
        if path is None:
            continue
        if (real_path := os.path.realpath(path)) in used_paths:
            raise _make_error(path, "it is also an input or another output. Choose another path")
        used_paths.add(real_path)
        with _create_temporary_file(path, kind):
            pass


def write_file(path: Path, kind: FileKind, data: str | bytes) -> None:
    content = data.encode() if isinstance(data, str) else data
    if kind.comment_template is not None:
        content += b"\n" + _make_stamp(kind, content) + b"\n"
    with _create_temporary_file(path, kind) as (temporary_path, target):
        with temporary_path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, temporary_path)
        temporary_path.replace(target)


def make_directory(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(
            escape_text(f"Cannot create directory {path}: {error.strerror}.")
        ) from None


def _make_stamp(kind: FileKind, content: bytes) -> bytes:
    # The checksum excludes whitespace, which Git and editors change automatically.
    checksum = hashlib.sha256(b"".join(content.split())).hexdigest()[:12]
    return (kind.comment_template or b"%s") % (_STAMP.format(kind.name) + checksum).encode()


def _can_replace(target: Path, kind: FileKind) -> bool:
    if target.stat().st_size > limits.MAX_RESULT_BYTES:
        return False
    content = target.read_bytes()
    if stamp := _STAMP_PATTERN.search(content):
        return stamp[0].strip() == _make_stamp(kind, content.replace(stamp[0], b""))
    # An empty file, such as `mktemp` creates, has no data to lose.
    return not content or bool(kind.signature and re.match(kind.signature, content, re.DOTALL))


def _make_error(path: Path, cause: str) -> UsageError:
    return UsageError(escape_text(f"Cannot write {path}: {cause}."))


@contextlib.contextmanager
def _create_temporary_file(path: Path, kind: FileKind) -> Iterator[tuple[Path, Path]]:
    """Yield a new empty file, and the real path of `path`, which it is allowed to replace."""
    try:
        # Resolve symlinks, or the link itself would be replaced.
        target = Path(os.path.realpath(path))
        if cause := _find_write_problem(target, kind):
            raise _make_error(path, cause)
        temporary_path = target.with_name(f".dpaudit-{secrets.token_hex(8)}.tmp")
        temporary_path.touch(exist_ok=False)
        try:
            yield temporary_path, target
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise _make_error(path, f"{error.strerror}. Choose another path") from None


def _find_write_problem(target: Path, kind: FileKind) -> str | None:
    if not target.parent.is_dir():
        return "its directory does not exist. Create the directory or choose another path"
    try:
        # Path.exists would suppress every OSError, such as ENAMETOOLONG or ELOOP.
        mode = target.stat().st_mode
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(mode):
        return "it is a directory or a device. Give the name of a file"
    if not os.access(target, os.W_OK):
        return "the file is read-only. Choose another path"
    if not _can_replace(target, kind):
        return (
            f"the file exists, and is not an unedited {kind.name} from dpaudit. "
            "Move it or choose another path"
        )
    return None
