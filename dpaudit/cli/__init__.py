"""Command-line interface. docs/cli.md describes it.

NumPy is imported only inside a command, so that `--help` is fast. A command raises dpaudit's
errors, and the group converts them to a message and an exit status.
"""

import io
import sys
from typing import Any

import click

from dpaudit.cli.commands.check import check
from dpaudit.cli.commands.list_mechanisms import list_mechanisms
from dpaudit.cli.commands.plan import plan
from dpaudit.cli.commands.replay import replay
from dpaudit.cli.commands.run import run
from dpaudit.cli.commands.scores import scores
from dpaudit.cli.commands.trace import trace
from dpaudit.cli.exit_status import ExitStatus, report_failure
from dpaudit.cli.flag_values import ARGUMENTS_KEY
from dpaudit.report.encoding import TRANSLITERATE
from dpaudit.version import __version__


class _CommandGroup(click.Group):
    """Reserves exit status 1 for verdicts. click would also use it for errors and Ctrl-C."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[ARGUMENTS_KEY] = list(args)
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors=TRANSLITERATE)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.exceptions.Exit:
            raise
        except click.ClickException as error:
            error.show()
            ctx.exit(ExitStatus.BAD_USAGE.value)
        except (Exception, KeyboardInterrupt) as error:
            ctx.exit(report_failure(error).value)


@click.group(
    cls=_CommandGroup,
    commands=[check, trace, run, replay, scores, plan, list_mechanisms],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="dpaudit", message="%(prog)s %(version)s")
def main() -> None:
    """Test a differential privacy claim by running the mechanism.

    Exit status: 0 as expected, 1 an unexpected verdict, 2 bad usage or spec, 3 the mechanism or
    dpaudit failed, 4 inconclusive, 130 interrupted.
    """
