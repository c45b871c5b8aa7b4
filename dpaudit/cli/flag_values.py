"""Conversion between command-line text and the values of flags."""

import ast
import contextlib
import shlex
import tomllib
from collections.abc import Iterable
from typing import Any

import click

from dpaudit.base.text import format_value
from dpaudit.errors import UsageError

ARGUMENTS_KEY = "dpaudit.arguments"
"""Key in click's `meta` of the arguments that followed `dpaudit`."""


def parse_number(text: str | float) -> int | float:
    """Parse an int or a float as a spec would, so that flags and specs get the same checks."""
    for number_type in (int, float):
        with contextlib.suppress(ValueError):
            return number_type(str(text))
    raise click.BadParameter(f"{text!r} is not a valid number.")


def parse_literal(text: str) -> Any:
    """Parse `text` as a TOML or Python literal. Return it unchanged if it is neither."""
    with contextlib.suppress(ValueError, RecursionError):
        # The brackets keep a `#` in the text from starting a comment.
        (value,) = tomllib.loads(f"value = [{text}]")["value"]
        return value
    with contextlib.suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        (value,) = ast.literal_eval(f"[{text}]")
        return value
    return text


def parse_assignments(flag: str, texts: Iterable[str]) -> dict[str, str]:
    assignments: dict[str, str] = {}
    for text in texts:
        name, separator, value = text.partition("=")
        if not (name and separator):
            raise UsageError(f"{flag} takes NAME=VALUE, not {format_value(text)}.")
        if name in assignments:
            raise UsageError(f"{flag} gives {format_value(name)} twice. Keep one.")
        assignments[name] = value
    return assignments


def parse_params(texts: Iterable[str]) -> dict[str, Any]:
    return {name: parse_literal(text) for name, text in parse_assignments("--param", texts).items()}


def drop_unset_flags(flags: dict[str, Any]) -> dict[str, Any]:
    return {
        k: value for k, value in flags.items() if value not in (None, ()) and value is not False
    }


def format_flags(flags: dict[str, Any]) -> list[str]:
    """Return the command-line arguments that set `flags`."""
    arguments = []
    for name, value in flags.items():
        flag = "--" + name.replace("_", "-")
        for item in value if isinstance(value, tuple) else [value]:
            arguments += [flag] if item is True else [flag, str(item)]
    return arguments


def format_command_line(**resolved: int) -> str:
    """Return the current command, plus each of the `resolved` flags that it left unset."""
    context = click.get_current_context()
    missing = {name: value for name, value in resolved.items() if context.params[name] is None}
    return shlex.join(["dpaudit", *context.meta.get(ARGUMENTS_KEY, ()), *format_flags(missing)])
