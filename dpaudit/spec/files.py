"""Reading and writing of specs as TOML."""

import tomllib
from pathlib import Path
from typing import Any

import tomli_w

from dpaudit import limits
from dpaudit.base.text import escape_text
from dpaudit.errors import UsageError
from dpaudit.spec.model import Spec
from dpaudit.spec.parser import parse_spec
from dpaudit.spec.validation import add_error_location


def read_spec(path: Path, overrides: dict[str, Any] | None = None) -> Spec:
    with add_error_location(escape_text(str(path))):
        try:
            data = _parse_toml(read_limited_bytes(path, limits.MAX_SPEC_BYTES))
            return parse_spec(data, path.parent, title=path.stem, overrides=overrides)
        except RecursionError:
            raise UsageError("The spec's lists or tables are nested too deeply.") from None


def read_limited_bytes(path: Path, max_bytes: int) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(max_bytes + 1)
    except OSError as error:
        raise UsageError(f"Cannot read the file: {error.strerror}.") from None
    if len(content) > max_bytes:
        raise UsageError(f"The file may have at most {max_bytes:,} bytes.")
    return content


def _parse_toml(content: bytes) -> dict[str, Any]:
    try:
        data = tomllib.loads(content.decode("utf-8-sig"))
        repr(data)  # Raises ValueError for an integer too long for a later message to quote.
        return data
    except UnicodeDecodeError:
        raise UsageError("The file is not UTF-8 text. Save it with that encoding.") from None
    except ValueError as error:
        raise UsageError(f"The file is not valid TOML: {escape_text(str(error))}.") from None


def serialize_spec(data: dict[str, Any]) -> str:
    try:
        return tomli_w.dumps({key: value for key, value in data.items() if value != {}})
    except TypeError as error:
        raise UsageError(f"A spec cannot store a value that has no TOML type. {error}.") from None
