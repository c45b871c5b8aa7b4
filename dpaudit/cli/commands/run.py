"""`dpaudit run`: run the audits of a spec, or of every spec in a directory."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dpaudit.base.text import escape_text
from dpaudit.cli import flags, output, running
from dpaudit.cli.console import print_output
from dpaudit.cli.exit_status import ExitStatus, exit_with_status
from dpaudit.cli.flag_values import drop_unset_flags
from dpaudit.cli.reference_audits import resolve_spec_path
from dpaudit.errors import UsageError
from dpaudit.options import Options

if TYPE_CHECKING:
    from dpaudit.cli.spec_run import SpecRun

_INDEX_NAME = "index.md"


@click.command()
@click.argument("path", type=click.Path(path_type=Path))
@flags.execution_options
@flags.search_options
@flags.seed_option
@flags.make_number_option("--confidence", flags.CONFIDENCE_HELP)
@click.option(
    "--report",
    metavar="PATH",
    help=f"The Markdown report's file; or a directory, for each spec's report and {_INDEX_NAME}.",
)
@flags.json_option
def run(*, path: Path, report: str | None, as_json: bool, **other_flags: Any) -> None:
    """Run a TOML spec, or every spec in a directory.

    PATH may also be the name of a reference audit, which `dpaudit list` shows.
    An option given here replaces the one in the spec.
    """
    from dpaudit.cli.spec_run import SpecRun
    from dpaudit.report.files import writer
    from dpaudit.report.files.index import render_index

    resolve_spec_path(path)  # Reject an unknown name before a report directory is created.
    is_directory = path.is_dir()
    spec_paths = _list_specs(path) if is_directory else [path]
    report_paths, index_path = _prepare_report_paths(spec_paths, report, is_directory)
    other_flags = drop_unset_flags(other_flags)
    overrides = running.resolve_scheduler(other_flags)
    Options(**overrides)  # An invalid flag gives one error, not one for each spec.
    spec_runs = []
    for spec_path, report_path in zip(spec_paths, report_paths, strict=True):
        if is_directory and "log" in other_flags:
            overrides["log"] = Path(other_flags["log"], spec_path.stem)
        spec_runs.append(spec_run := SpecRun(spec_path, report_path, other_flags))
        spec_run.execute_spec(overrides, print_text=not as_json)
        if spec_run.status is ExitStatus.INTERRUPTED:
            index_path = None
            break
    _print_summary(spec_runs, is_directory, as_json)
    if index_path is not None:
        index = render_index([spec_run.to_index_row() for spec_run in spec_runs])
        writer.write_file(index_path, writer.INDEX, index)
    exit_with_status(*(spec_run.status for spec_run in spec_runs))


def _print_summary(spec_runs: list[SpecRun], is_directory: bool, as_json: bool) -> None:
    if as_json:
        texts = [entry.result.to_json() for spec_run in spec_runs for entry in spec_run.entries]
        if is_directory or spec_runs[0].case_count > 1:
            print_output("[" + ",\n".join(texts) + "]")
        elif texts:
            print_output(texts[0])
    elif is_directory:
        names = [escape_text(spec_run.path.name) for spec_run in spec_runs]
        for name, spec_run in zip(names, spec_runs, strict=True):
            print_output(f"{name:<{max(map(len, names))}}  {spec_run.describe_status()}")


def _list_specs(directory: Path) -> list[Path]:
    paths = sorted(path for path in directory.glob("[!.]*.toml") if path.name != "pyproject.toml")
    if not paths:
        raise UsageError(f"{directory} contains no spec (*.toml). Subdirectories are not read.")
    return paths


def _prepare_report_paths(
    spec_paths: list[Path], report: str | None, is_directory: bool
) -> tuple[list[Path | None], Path | None]:
    """Return the path of each spec's report, and of the index. Check that all are writable."""
    from dpaudit.report.files import writer

    if report is None:
        return [None] * len(spec_paths), None
    target = Path(report)
    if not (is_directory or target.is_dir() or report.endswith(("/", os.sep))):
        output.check_output_paths([target], inputs=spec_paths)
        return [target], None
    if target.suffix == ".md":
        raise UsageError(f"--report={target} must name a directory here, not a .md file.")
    writer.make_directory(target)
    report_paths: list[Path | None] = [target / f"{path.stem}.md" for path in spec_paths]
    index_path = target / _INDEX_NAME if is_directory else None
    if index_path in report_paths:
        raise UsageError(f"A report would have the index's name, {_INDEX_NAME}. Rename its spec.")
    output.check_output_paths(report_paths, (index_path, writer.INDEX), inputs=spec_paths)
    return report_paths, index_path
