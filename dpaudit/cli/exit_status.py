"""Conversion of verdicts and errors to exit statuses."""

import os
import traceback
from collections.abc import Iterable
from enum import IntEnum
from typing import NoReturn

import click

from dpaudit.base.text import escape_text
from dpaudit.cli.console import has_lost_output, print_error
from dpaudit.errors import AuditError, UsageError


class ExitStatus(IntEnum):
    """Exit statuses, in ascending order of severity."""

    AS_EXPECTED = 0
    INCONCLUSIVE = 4
    UNEXPECTED_VERDICT = 1
    BAD_USAGE = 2
    FAILED = 3
    INTERRUPTED = 130


def select_exit_status(statuses: Iterable[ExitStatus]) -> ExitStatus:
    """Return the most severe of `statuses`, so an inconclusive audit never hides a violation."""
    return max(statuses, key=list(ExitStatus).index)


def get_verdict_status(verdict: str, expected: tuple[str, ...] = ("no-violation",)) -> ExitStatus:
    if verdict in expected:
        return ExitStatus.AS_EXPECTED
    return ExitStatus.INCONCLUSIVE if verdict == "inconclusive" else ExitStatus.UNEXPECTED_VERDICT


def exit_with_status(*statuses: ExitStatus) -> NoReturn:
    """Exit with the most severe of `statuses`. A failed write to stdout counts as bad usage."""
    output_status = ExitStatus.BAD_USAGE if has_lost_output() else ExitStatus.AS_EXPECTED
    click.get_current_context().exit(select_exit_status([*statuses, output_status]).value)


def report_failure(error: BaseException, location: str = "") -> ExitStatus:
    """Print `error` on standard error, and return its exit status."""
    if os.environ.get("DPAUDIT_TRACEBACK"):
        traceback.print_exception(error)
    if isinstance(error, KeyboardInterrupt):
        print_error("Interrupted.")
        return ExitStatus.INTERRUPTED
    message = "\n".join(map(escape_text, str(error).split("\n")))
    if not isinstance(error, AuditError):
        message = (
            f"dpaudit failed with {type(error).__name__}: {message}\n"
            "Run it again with DPAUDIT_TRACEBACK=1 for a stack trace."
        )
    print_error(f"Error: {escape_text(location)}: {message}" if location else f"Error: {message}")
    return ExitStatus.BAD_USAGE if isinstance(error, UsageError) else ExitStatus.FAILED
