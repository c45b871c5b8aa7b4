"""Reading of a table file's bytes, with gzip decompression and size limits."""

import gzip
import io
import os
import zlib

from dpaudit import limits
from dpaudit.errors import UsageError

type FilePath = str | os.PathLike[str]


def read_content(path: FilePath) -> bytes:
    if "\0" in os.fspath(path):
        raise UsageError("The path contains a null character.")
    with open(path, "rb") as file:
        check_byte_count(os.fstat(file.fileno()).st_size)
        content = file.read(limits.MAX_TABLE_BYTES + 1)
    check_byte_count(len(content))
    if content.startswith(b"\x1f\x8b"):
        try:
            content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(limits.MAX_TABLE_BYTES + 1)
        except OSError, EOFError, zlib.error:
            raise UsageError("The gzip file is damaged or truncated.") from None
        check_byte_count(len(content))
    return content


def check_byte_count(byte_count: int) -> None:
    if byte_count > limits.MAX_TABLE_BYTES:
        raise UsageError(f"A table may have at most {limits.MAX_TABLE_BYTES:,} bytes uncompressed.")


def check_row_count(row_count: int, max_rows: int) -> None:
    if row_count > max_rows:
        raise UsageError(f"The table may have at most {max_rows:,} rows.")
