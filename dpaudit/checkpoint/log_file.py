"""An append-only file of JSON records that survives a crash and is locked by one audit."""

import contextlib
import json
import os
import re
import sys
import threading
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from dpaudit.base.text import escape_text
from dpaudit.errors import UsageError
from dpaudit.execution.supervision.processes import is_windows

LOG_FILE_NAME = "dpaudit-log.jsonl"
FORMAT_VERSION = 3
_FORMAT_PATTERN = re.compile(rb'"A log of dpaudit, format (\d+)\. [^\n]*"\r?\n')
# This matches a complete line, not one that a crash has truncated or filled with zeros.
_RESULT_PATTERN = re.compile(rb'\W+\w{8}\W+result"[^\0]*\n')
# The first lines of all formats have the same length, so that an old log is migrated in place.
_FORMAT_LINES = [
    b'"A log of dpaudit, format %d. It may hold outputs on real data."\n' % version
    for version in range(1, FORMAT_VERSION + 1)
]
_FORMAT_LINE = _FORMAT_LINES[-1]
_SYNC_INTERVAL_SECONDS = 0.1


class LogFile:
    """Each line after the first is `["checksum",record]`."""

    def __init__(self, directory: Path) -> None:
        self.directory, self._lock, self._last_sync_time = directory, threading.Lock(), 0.0
        path = directory / LOG_FILE_NAME
        flags = os.O_RDWR | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_BINARY", 0)
        with contextlib.ExitStack() as on_failure, self._translate_os_errors():
            if directory.is_file():
                raise self.make_error("is a file. Give the name of a directory")
            directory.mkdir(0o700, parents=True, exist_ok=True)
            self._file = on_failure.enter_context(open(os.open(path, flags, 0o600), "r+b"))
            try:
                _set_lock(self._file, True)
            except BlockingIOError, PermissionError:
                raise self.make_error("is in use by another audit. Let that end first") from None
            self._file.seek(0)
            self._format_line = _read_format_line(self._file, directory)
            self.modification_time = os.fstat(self._file.fileno()).st_mtime_ns
            self._torn_offset: int | None = None
            """The start of an incomplete last line."""
            if path.stat().st_mode & 0o077:
                with contextlib.suppress(PermissionError):  # Some mounted drives have no modes.
                    path.chmod(0o600)
            on_failure.pop_all()

    @property
    def reading_advice(self) -> str:
        return f"dpaudit.read_log({str(self.directory)!r}) returns its finished results"

    def iter_records(self) -> Iterator[tuple[int, Any]]:
        """Yield each record with its byte offset. The next write removes a torn last line."""
        self._file.seek(byte_offset := len(self._format_line))
        for line in self._file:
            if (record := _parse_record(line)) is not None:
                yield byte_offset, record
            elif line.strip():
                # A power failure can leave blocks of zeros among the last lines.
                if any(b"\0" not in line or _parse_record(later) for later in self._file):
                    raise self.make_damage_error(byte_offset, "a line does not match its checksum")
                self._torn_offset = byte_offset
                return
            byte_offset += len(line)

    def read_record(self, byte_offset: int) -> Any:
        with self._lock:
            self._file.seek(byte_offset)
            return _parse_record(self._file.readline())

    def append_record(self, record: Any) -> int:
        """Append and flush `record`, and return its byte offset. Syncing is periodic."""
        text = json.dumps(record, separators=(",", ":")).encode()
        with self._lock, self._translate_os_errors():
            if self._torn_offset is not None:
                self._file.truncate(self._torn_offset)
                self._torn_offset = None
            if self._format_line != _FORMAT_LINE:
                self._file.seek(0)
                self._file.write(_FORMAT_LINE)
                self._format_line = _FORMAT_LINE
            self._file.seek(-1, os.SEEK_END)
            if self._file.read() != b"\n":
                self._file.write(b"\n")
            byte_offset = self._file.tell()
            self._file.write(b'["%08x",%s]\n' % (zlib.crc32(text), text))
            self._file.flush()
            if time.monotonic() - self._last_sync_time > _SYNC_INTERVAL_SECONDS:
                os.fsync(self._file.fileno())
                self._last_sync_time = time.monotonic()
        return byte_offset

    def clear(self) -> None:
        with self._translate_os_errors():
            self._file.truncate(0)
        self._format_line, self._torn_offset = b"", None

    def close(self) -> None:
        # A full disk has been reported already.
        with self._lock, contextlib.suppress(OSError), self._file:
            _set_lock(self._file, False)  # A forked child would otherwise keep the lock.
            os.fsync(self._file.fileno())

    def make_error(self, problem: str) -> UsageError:
        return _make_error(self.directory, problem)

    def make_damage_error(self, byte_offset: int, cause: str) -> UsageError:
        return self.make_error(
            f"is damaged at byte {byte_offset:,}: {cause}. Restore it, or choose another "
            f"directory. {self.reading_advice}"
        )

    @contextlib.contextmanager
    def _translate_os_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise self.make_error(f"cannot be written: {error.strerror}") from None


def read_valid_records(directory: Path) -> Iterator[Any]:
    """Yield the records that match their checksums, without locking or changing the file.

    Raises UsageError at an edited `result` record, since omitting it could hide a violation.
    """
    try:
        with (directory / LOG_FILE_NAME).open("rb") as file:
            _read_format_line(file, directory)
            for line_number, line in enumerate(file, start=2):
                if record := _parse_record(line):
                    yield record
                elif _RESULT_PATTERN.match(line):
                    raise _make_error(
                        directory,
                        f"has a result on line {line_number:,} that does not match its checksum. "
                        "Restore that line, or delete it to read the other results",
                    )
    except OSError as error:
        raise _make_error(
            directory, f"has no readable file {LOG_FILE_NAME}: {error.strerror}"
        ) from None


def _read_format_line(file: IO[bytes], directory: Path) -> bytes:
    """Return the first line, or as much of it as was written."""
    line = file.readline(2 * len(_FORMAT_LINE))
    if any(expected.startswith(line.replace(b"\r\n", b"\n")) for expected in _FORMAT_LINES):
        return line
    problem = f"has a file {LOG_FILE_NAME} that dpaudit did not write. Choose another directory"
    if (match := _FORMAT_PATTERN.fullmatch(line)) and (version := int(match[1])) > FORMAT_VERSION:
        problem = f"has format {version}, and this dpaudit reads up to {FORMAT_VERSION}. Upgrade it"
    raise _make_error(directory, problem)


def _make_error(directory: Path, problem: str) -> UsageError:
    return UsageError(escape_text(f"The log {directory} {problem}."))


def _parse_record(line: bytes) -> Any:
    line = line.rstrip()
    text = line[len(b'["12345678",') : -1]
    try:
        return json.loads(text) if line == b'["%08x",%s]' % (zlib.crc32(text), text) else None
    except ValueError:
        return None


def _set_lock(file: IO[bytes], is_locked: bool) -> None:
    """Lock or unlock `file`. The system releases the lock at exit, so it is never stale."""
    if is_windows():
        import msvcrt

        windows: Any = msvcrt
        file.seek(sys.maxsize >> 24)  # A locked byte is unreadable, so lock one past the end.
        windows.locking(file.fileno(), windows.LK_NBLCK if is_locked else windows.LK_UNLCK, 1)
    else:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB if is_locked else fcntl.LOCK_UN)
