"""`dpaudit trace`: run one trace that the flags of `check` describe."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from dpaudit.cli import flags, output, running, spec_flags
from dpaudit.cli.console import print_output
from dpaudit.cli.exit_status import exit_with_status, get_verdict_status
from dpaudit.cli.flag_values import format_command_line
from dpaudit.errors import UsageError
from dpaudit.options import DEFAULT_TRACE_RUNS, Options


@click.command()
@spec_flags.spec_options
@flags.make_number_option(
    "--runs", f"The maximum number of calls.  [default: {DEFAULT_TRACE_RUNS}]"
)
@flags.make_number_option("--seconds", "A time budget, for slow mechanisms.")
@flags.ignore_option
@flags.seed_option
@flags.report_option
@flags.json_option
@spec_flags.save_spec_option
@click.option("--audit", is_flag=True, help="Then audit the worst pair, to refute the claim.")
def trace(
    *, mechanism: str, report: Path | None, as_json: bool, audit: bool, **other_flags: Any
) -> None:
    """Add up the privacy budget that a function's noise spends, line by line.

    MECHANISM is file.py:function or module:function. It is not edited. For example:

    \b
      dpaudit trace mymodule.py:release --epsilon 1 --delta 1e-9 \\
          --neighbors add-remove --records floats:0:1
    """
    from dpaudit.report.document import TraceDocument, TraceEntry
    from dpaudit.report.files.report_files import write_report

    if audit and as_json:
        raise UsageError("--json prints one result. Give --json or --audit, not both.")
    spec = spec_flags.build_spec(mechanism, report, method="trace", **other_flags)
    (case,) = spec.cases
    result = running.trace_case(case, spec.options, mechanism)
    output.print_result(result, as_json)
    if report is not None:
        title, command = f"Trace of {mechanism}", format_command_line(seed=result.seed)
        write_report(TraceDocument(title, "", command, [TraceEntry(result)]), report)
    verdicts: list[str] = [result.verdict]
    if audit:
        # With `around`, listing the pair would need the real rows, so the audit searches for one.
        case = case if result.around else replace(case, neighbors=result.pair)
        options = Options(seed=result.seed, ignore=(*result.ignore, "float-bits"))
        audit_result = running.audit_case(case, options, mechanism)
        print_output(f"\n{audit_result}")
        if audit_result.violated:
            verdicts.append(audit_result.verdict)
    exit_with_status(*map(get_verdict_status, verdicts))
