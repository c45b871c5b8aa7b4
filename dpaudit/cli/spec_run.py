"""Execution of one spec for `dpaudit run`. Finished audits are kept after any failure."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

from dpaudit.checkpoint.log import apply_logged_seed
from dpaudit.cli.console import print_output
from dpaudit.cli.exit_status import (
    ExitStatus,
    get_verdict_status,
    report_failure,
    select_exit_status,
)
from dpaudit.cli.flag_values import drop_unset_flags, format_flags
from dpaudit.cli.reference_audits import resolve_spec_path
from dpaudit.cli.running import audit_case, trace_case
from dpaudit.errors import AuditInterrupted
from dpaudit.options import Options, resolve_seed
from dpaudit.report import text
from dpaudit.report.document import (
    Curve,
    Document,
    Entry,
    IndexRow,
    Sweep,
    TraceDocument,
    TraceEntry,
)
from dpaudit.report.files.report_files import write_report
from dpaudit.report.traces import text_report
from dpaudit.spec.files import read_spec
from dpaudit.spec.formulas import compute_curves, compute_exact_answers
from dpaudit.spec.model import Spec


class SpecRun:
    def __init__(self, path: Path, report: Path | None, flags: dict[str, Any]) -> None:
        self.path = path  # A spec's path, or the name of a reference audit.
        self._report, self._flags = report, flags
        self.entries: list[Any] = []  # Each is an `Entry`, or each is a `TraceEntry`.
        self.case_count = 0
        self.status = ExitStatus.AS_EXPECTED
        self._document: Document | TraceDocument | None = None
        self._error: str | None = None
        self._error_location = ""  # It stays empty for `read_spec`, whose errors name the file.

    def execute_spec(self, overrides: dict[str, Any], *, print_text: bool) -> None:
        try:
            try:
                spec = read_spec(resolve_spec_path(self.path), overrides)
                self.case_count, self._error_location = len(spec.cases), str(self.path)
                (self._run_traces if spec.is_trace else self._run_audits)(spec)
            finally:
                if print_text and isinstance(self._document, Document):
                    print_output(text.render_document(self._document) + "\n")
                elif print_text and isinstance(self._document, TraceDocument):
                    print_output(text_report.render_document(self._document) + "\n")
            if self._document and self._report:
                write_report(self._document, self._report)
            self.status = select_exit_status(
                get_verdict_status(entry.result.verdict, entry.expected) for entry in self.entries
            )
        except (Exception, KeyboardInterrupt) as error:
            self.status, self._error = report_failure(error, self._error_location), str(error)

    def describe_status(self) -> str:
        if self.status is ExitStatus.AS_EXPECTED:
            return "as expected"
        return self.status.name.replace("_", " ").replace("USAGE", "SPEC")

    def to_index_row(self) -> IndexRow:
        link = self._report.name if self._report and self._error is None else None
        return IndexRow(self.path.stem, self._document, link, self._error)

    def _run_traces(self, spec: Spec) -> None:
        options = replace(spec.options, seed=resolve_seed(spec.options.seed))
        command = self._format_command({"seed": options.seed} if spec.options.seed is None else {})
        for case in spec.cases:
            exact = compute_exact_answers(spec, case)
            trace = trace_case(case, options, self.path.stem)
            self.entries.append(TraceEntry(trace, (case.expected,), exact))
            self._document = TraceDocument(spec.title, spec.description, command, self.entries)

    def _run_audits(self, spec: Spec) -> None:
        # All cases share one seed, so that one flag reproduces the whole spec.
        seed = resolve_seed(apply_logged_seed(self._get_case_options(spec.options, 1)).seed)
        options = replace(spec.options, seed=seed)
        resolved_flags = {"seed": seed} if spec.options.seed is None else {}
        # Formulas are evaluated first, so that an error in one wastes no audit.
        answers = [compute_exact_answers(spec, case) for case in spec.cases]
        sweep = _evaluate_sweep(spec)
        for number, (case, exact) in enumerate(zip(spec.cases, answers, strict=True), start=1):
            suffix = f" ({number} of {self.case_count})" if self.case_count > 1 else ""
            result, self._error_location = None, f"{self.path}{suffix}"
            try:
                case_options = self._get_case_options(options, number)
                result = audit_case(case, case_options, self.path.stem + suffix)
            except AuditInterrupted as interrupt:
                result = interrupt.result
                raise
            finally:
                if result is not None:
                    # An interrupted audit has not missed a violation that was expected.
                    expected = () if result.cut_short == "interrupted" else (case.expected,)
                    self.entries.append(Entry(result, expected, exact, case.params))
                    if options.runs is None and self.case_count == 1:
                        resolved_flags["runs"] = result.budget
                    command = self._format_command(resolved_flags)
                    self._document = Document(
                        spec.title, spec.description, command, self.entries, sweep
                    )
        self._error_location = str(self.path)

    def _get_case_options(self, options: Options, case_number: int) -> Options:
        """Give each case a separate log directory, if the spec has several cases."""
        if options.log is None or self.case_count == 1:
            return options
        return replace(options, log=str(Path(options.log, str(case_number))))

    def _format_command(self, resolved_flags: dict[str, Any]) -> str:
        flags = drop_unset_flags(self._flags | resolved_flags | {"report": self._report})
        if "runs" in resolved_flags:
            flags.pop("seconds", None)
        return shlex.join(["dpaudit", "run", str(self.path), *format_flags(flags)])


def _evaluate_sweep(spec: Spec) -> Sweep | None:
    if (sweep := spec.sweep) is None:
        return None
    curves = [
        Curve(name, sweep.grid, y) for name, y in compute_curves(sweep, spec.directory).items()
    ]
    return Sweep(sweep.parameter, curves, sweep.curves_label)
