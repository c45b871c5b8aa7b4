"""`dpaudit check`: run one audit that flags describe."""

from pathlib import Path
from typing import Any

import click

from dpaudit.cli import flags, output, running, spec_flags


@click.command()
@spec_flags.spec_options
@flags.execution_options
@flags.search_options
@flags.result_options
@spec_flags.save_spec_option
def check(*, mechanism: str, report: Path | None, as_json: bool, **other_flags: Any) -> None:
    """Audit one function against one claim.

    MECHANISM is file.py:function or module:function. For example:

    \b
      dpaudit check mymodule.py:noisy_count --epsilon 0.5 \\
          --neighbors add-remove --records floats:0:1
    """
    spec = spec_flags.build_spec(mechanism, report, **other_flags)
    (case,) = spec.cases
    with output.print_result_on_interrupt(as_json):
        result = running.audit_case(case, spec.options, mechanism)
    output.finish_command(result, title=f"Audit of {mechanism}", report=report, as_json=as_json)
