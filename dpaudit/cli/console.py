"""Printing to standard output and standard error that survives a failed write."""

import os
import sys
from typing import TextIO

import click

_OUTPUT_LOST_KEY = "dpaudit.output_lost"


def print_output(text: str) -> None:
    """Print on standard output. If that fails, the command continues and writes its files."""
    try:
        click.echo(text)
    except OSError as error:
        _discard_stream(sys.stdout)
        # A reader that closes the pipe early, as `head` does, is not an error.
        if not isinstance(error, BrokenPipeError):
            click.get_current_context().meta[_OUTPUT_LOST_KEY] = True
            print_error(f"Error: Cannot write to standard output: {error.strerror}.")


def has_lost_output() -> bool:
    return _OUTPUT_LOST_KEY in click.get_current_context().meta


def print_error(message: str) -> None:
    """Print on standard error, which may be on the same full disk as standard output."""
    try:
        click.echo(message, err=True)
    except OSError:
        _discard_stream(sys.stderr)


def _discard_stream(stream: TextIO) -> None:
    """Redirect `stream` to the null device, since a failed flush at exit changes the status."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
