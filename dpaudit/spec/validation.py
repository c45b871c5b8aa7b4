"""Type checks for the values in a spec, with errors that give the location."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from dpaudit.base import checks
from dpaudit.base.text import format_value
from dpaudit.errors import UsageError, UsageTypeError


def check_table(name: str, value: Any, allowed_keys: Iterable[str] | None = None) -> dict[str, Any]:
    """Return a copy of `value`, which must be a dict."""
    if not isinstance(value, dict):
        raise UsageTypeError(f"`{name}` must be a TOML table, not {format_value(value)}.")
    if allowed_keys is not None:
        for key in value:
            checks.check_choice(f"{name} key", key, allowed_keys)
    return dict(value)


def check_string(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise UsageTypeError(f"`{name}` must be a string in quotes, not {format_value(value)}.")
    if "\0" in value:
        raise UsageError(f"`{name}` contains a null character. Remove it.")
    return value


def check_list(name: str, value: Any, example: str) -> list[Any]:
    if not isinstance(value, list) or not value:
        raise UsageTypeError(f"`{name}` must list at least one entry, as in {example}.")
    return value


@contextmanager
def add_error_location(location: str | None) -> Iterator[None]:
    """Prefix the message of any `UsageError` with `location`, unless that is None."""
    try:
        yield
    except UsageError as error:
        if location is None:
            raise
        raise type(error)(f"{location}: {error}") from None
