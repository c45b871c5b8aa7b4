"""`dpaudit replay`: measure a saved result's witnesses again."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dpaudit import limits
from dpaudit.base import checks
from dpaudit.base.redaction import redact_errors
from dpaudit.base.text import escape_text
from dpaudit.cli import flags, output, running
from dpaudit.cli.flag_values import drop_unset_flags, parse_params
from dpaudit.cli.reference_audits import list_reference_audits, resolve_spec_path
from dpaudit.errors import UsageError
from dpaudit.options import Options

if TYPE_CHECKING:
    from dpaudit.result import Result


@click.command()
@click.argument("result_path", metavar="RESULT", type=click.Path(path_type=Path))
@click.argument("mechanism")
@flags.param_option
@flags.around_option
@click.option(
    "--entry", type=int, help="Which audit to replay, from 1, when RESULT or the spec has several."
)
@flags.execution_options
@flags.result_options
def replay(
    *,
    result_path: Path,
    mechanism: str,
    params: tuple[str, ...],
    around: str | None,
    entry: int | None,
    report: Path | None,
    as_json: bool,
    **other_flags: Any,
) -> None:
    """Check a saved result again, with no search.

    RESULT is what --json printed. MECHANISM is file.py:function, module:function, or a spec, whose
    mechanism or command, params and `around` are then used.
    """
    from dpaudit.auditing import run_replay
    from dpaudit.execution.reference import MechanismReference
    from dpaudit.spec.files import read_spec

    saved = _read_result(result_path, entry)
    inputs = result_path, around, mechanism, mechanism.rpartition(":")[0]
    output.check_output_paths([report], inputs=inputs)
    overrides = running.resolve_scheduler(drop_unset_flags(other_flags))
    options = Options(**overrides)
    if mechanism.endswith(".toml") or mechanism in list_reference_audits():
        if params or around:
            raise UsageError("A spec sets params and `around`. Remove --param and --around.")
        spec = read_spec(resolve_spec_path(Path(mechanism)), overrides)
        cases, options = spec.cases, replace(options, python=spec.options.python)
        case = _select_entry(cases, entry, "The spec") if len(cases) > 1 else cases[0]
        target, dataset = case.mechanism, getattr(case.neighbors, "around", None)
    else:
        target = MechanismReference(mechanism, parse_params(params), Path())
        dataset = None if around is None else _read_around(saved, around=Path(around))
    with (
        output.print_result_on_interrupt(as_json),
        running.show_progress_bar(mechanism) as progress,
    ):
        result = redact_errors(run_replay)(
            target, saved, options, around=dataset, isolate=True, progress=progress
        )
    output.finish_command(result, title=f"Replay on {mechanism}", report=report, as_json=as_json)


def _read_result(path: Path, entry: int | None) -> Result:
    import msgspec

    from dpaudit.result import Result
    from dpaudit.spec.files import read_limited_bytes
    from dpaudit.spec.validation import add_error_location

    with add_error_location(escape_text(str(path))):
        content = read_limited_bytes(path, limits.MAX_RESULT_BYTES)
        try:
            results = msgspec.json.decode(content, type=list[msgspec.Raw])
        except msgspec.DecodeError, RecursionError:
            return Result.from_json(content)
        return Result.from_json(bytes(_select_entry(results, entry, "The file")))


def _select_entry[T](audits: list[T], entry: int | None, source: str) -> T:
    if not audits:
        raise UsageError(f"{source} contains no audit.")
    if entry is None and len(audits) > 1:
        raise UsageError(f"{source} contains {len(audits)} audits. Choose one with --entry.")
    number = 1 if entry is None else entry
    return audits[checks.check_integer("--entry", number, minimum=1, maximum=len(audits)) - 1]


@redact_errors
def _read_around(result: Result, *, around: Path) -> list[Any]:
    from dpaudit.records import Records
    from dpaudit.tables import read_records

    if result.around is None or result.neighbors is None:
        raise UsageError("The saved audit did not use `around`. Remove --around.")
    return read_records(around, Records.from_data(result.neighbors.get("records")))
