"""Output of a command's result: the printed text or JSON, and the report."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from dpaudit.cli.console import print_output
from dpaudit.cli.exit_status import exit_with_status, get_verdict_status
from dpaudit.cli.flag_values import format_command_line
from dpaudit.errors import AuditInterrupted

if TYPE_CHECKING:
    from dpaudit.report.files.writer import Target
    from dpaudit.result import Result
    from dpaudit.tracing.result import Trace


def check_output_paths(
    reports: Iterable[Path | None], *other_targets: Target, inputs: Iterable[str | Path | None]
) -> None:
    """Check that every output can be written. Call this first, so that no result is lost."""
    from dpaudit.report.files import writer
    from dpaudit.report.files.report_files import list_report_targets

    # One existing picture may match the names of two reports, so duplicates are removed.
    targets = dict.fromkeys(t for path in reports if path for t in list_report_targets(path))
    writer.check_targets(*targets, *other_targets, inputs=[*inputs, "/dev/stdout", "/dev/stderr"])


def print_result(result: Result | Trace, as_json: bool) -> None:
    print_output(result.to_json() if as_json else str(result))


@contextmanager
def print_result_on_interrupt(as_json: bool) -> Iterator[None]:
    """On Ctrl-C, print the bounds that were already confirmed."""
    try:
        yield
    except AuditInterrupted as interrupt:
        if interrupt.result is not None:
            print_result(interrupt.result, as_json)
        raise


def finish_command(result: Result, *, title: str, report: Path | None, as_json: bool) -> NoReturn:
    """Print `result`, write its report, and exit with the status of its verdict."""
    print_result(result, as_json)
    if report is not None:
        from dpaudit.report.document import Document, Entry
        from dpaudit.report.files.report_files import write_report

        budget = {} if result.source == "scores" else {"runs": result.budget}
        command = format_command_line(seed=result.seed, **budget)
        write_report(Document(title, "", command, [Entry(result)]), report)
    exit_with_status(get_verdict_status(result.verdict))
