"""Seeds, settings, reports and a terminal summary for dpaudit's assertions.

pytest loads this module in every run, so it must not import NumPy.
"""

import functools
import hashlib
import json
import re
import shlex
import tomllib
import warnings
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pytest

from dpaudit import assertions
from dpaudit.base import checks
from dpaudit.base.text import escape_text, format_bound
from dpaudit.errors import UsageError
from dpaudit.options import check_ignore

if TYPE_CHECKING:
    from dpaudit.report.document import Document, TraceDocument
    from dpaudit.result import Result
    from dpaudit.tracing.result import Trace

_PROPERTY_NAME = "dpaudit"
_SUMMARY_PREFIX = '{"verdict": '
_SUMMARY_HEADER = ("test", "verdict", "claim", "lower bounds", "runs", "could have passed")
_SETTINGS = {
    "seed": ("N", "mixed with each test's id to seed its audits (default 0)"),
    "budget": ("FACTOR", "multiply each audit's runs and seconds by this (default 1)"),
    "ignore": ("CHANNELS", "side channels to waive, comma-separated: float-bits, order, errors"),
    "report": ("DIRECTORY", "write each audit's report and result here"),
}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("dpaudit", "differential privacy audits")
    for name, (metavar, help_text) in _SETTINGS.items():
        group.addoption(f"--dpaudit-{name}", metavar=metavar, help=help_text)
        parser.addini(f"dpaudit_{name}", help_text)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "dpaudit(**options): a privacy audit; the options are its assertions' defaults"
    )
    # An invalid flag stops the run. An invalid setting in a file fails only the audits.
    try:
        _parse_settings(_get_flags(config), Path())
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None
    config.pluginmanager.register(_SessionPlugin(), "dpaudit-audits")


class _Settings(NamedTuple):
    seed: int
    budget_multiplier: float
    ignore: tuple[str, ...]
    report_directory: Path | None


def _get_flags(config: pytest.Config) -> dict[str, str]:
    flags = {name: config.getoption(f"dpaudit_{name}") for name in _SETTINGS}
    return {name: value for name, value in flags.items() if value is not None}


def _read_ini_setting(config: pytest.Config, name: str) -> str:
    """Return the setting `name` of the configuration file, in the syntax of its flag.

    TOML may give a string, a number or a list, and no pytest setting type allows all three.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            value = config.getini(name)
    except TypeError, pytest.UsageError:
        tables = tomllib.loads(Path(str(config.inipath)).read_text("utf-8"))
        value = (tables.get("pytest") or tables["tool"]["pytest"])[name]
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)


def _parse_settings(texts: dict[str, str], base_directory: Path) -> _Settings:
    try:
        return _Settings(
            int(texts.get("seed") or 0),
            checks.check_float("budget", float(texts.get("budget") or 1), above=0),
            check_ignore(texts.get("ignore", "").replace(",", " ").split()),
            base_directory / texts["report"] if texts.get("report") else None,
        )
    except ValueError as error:
        raise UsageError(f"Invalid dpaudit seed, budget or ignore setting: {error}") from None


class _TestHooks(assertions.AssertionHooks):
    """Hooks for the assertions of one test. No setting is read until an assertion starts."""

    def __init__(self, item: pytest.Item) -> None:
        self._item, self._audit_count = item, 0

    @functools.cached_property
    def _settings(self) -> _Settings:
        config = self._item.config
        flags = _get_flags(config)
        texts = {name: _read_ini_setting(config, f"dpaudit_{name}") for name in _SETTINGS}
        base_directory = config.invocation_params.dir if "report" in flags else config.rootpath
        return _parse_settings(texts | flags, base_directory)

    def prepare_audit(self) -> dict[str, Any]:
        self._audit_count += 1
        self.budget_multiplier = self._settings.budget_multiplier
        if (directory := self._settings.report_directory) is not None:
            from dpaudit.report.files import writer
            from dpaudit.report.files.report_files import list_report_targets

            writer.make_directory(directory)
            path = self._build_report_path(directory)
            result_target = path.with_suffix(".json"), writer.RESULT
            writer.check_targets(*list_report_targets(path), result_target)
        seed = int(self._hash_audit_id(self._settings.seed), 16)
        options: dict[str, Any] = {"seed": seed, "ignore": self._settings.ignore}
        for marker in reversed(list(self._item.iter_markers("dpaudit"))):
            options |= marker.kwargs
        if hasattr(self._item.config, "workerinput") and "executor" not in options:
            options.setdefault("workers", 1)  # xdist already uses every core.
        return options

    def record_result(self, result: Result | Trace, expected: tuple[str, ...]) -> list[str]:
        from dpaudit.report.document import Document, Entry, TraceDocument, TraceEntry
        from dpaudit.result import Result

        test_id, flags = self._item.nodeid, _get_flags(self._item.config)
        arguments = (f"--dpaudit-{name}={flags[name]}" for name in flags if name != "report")
        command = shlex.join(["pytest", test_id, *arguments])
        # User properties reach the JUnit file and the xdist controller, but only as plain text.
        summary = json.dumps(_summarize_result(result, expected), ensure_ascii=False)
        self._item.user_properties.append((_PROPERTY_NAME, summary))
        lines = [f"Rerun      {escape_text(command)}"]
        if (directory := self._settings.report_directory) is None:
            return lines
        path = self._build_report_path(directory)
        try:
            if isinstance(result, Result):
                _save_report(Document(test_id, "", command, [Entry(result, expected)]), path)
            else:
                entry = TraceEntry(result, expected)
                _save_report(TraceDocument(test_id, "", command, [entry]), path)
        except UsageError as error:
            if result.verdict in expected:
                raise
            return [*lines, f"Report     {error}"]  # The unexpected verdict takes precedence.
        return [*lines, f"Report     {path}"]

    def _hash_audit_id(self, salt: object) -> str:
        """Return 48 bits, in hexadecimal, that differ for each audit of each test."""
        audit_id = ascii((salt, self._item.nodeid, self._audit_count))
        return hashlib.sha256(audit_id.encode()).hexdigest()[:12]

    def _build_report_path(self, directory: Path) -> Path:
        name = re.sub(r"\W+", "_", self._item.name, flags=re.ASCII)[:80].strip("_")
        return directory / f"{name}-{self._hash_audit_id('file')[:8]}.md"


def _save_report(document: Document | TraceDocument, path: Path) -> None:
    """Write the result's JSON beside `path`. Write the report to `path` even if that fails."""
    from dpaudit.report.files import writer
    from dpaudit.report.files.report_files import write_report

    try:
        content = document.entries[0].result.to_json()
        writer.write_file(path.with_suffix(".json"), writer.RESULT, content)
    finally:
        write_report(document, path)


def _summarize_result(result: Result | Trace, expected: tuple[str, ...]) -> dict[str, Any]:
    from dpaudit.report.tables import format_pass_strength
    from dpaudit.report.traces.wording import format_spent
    from dpaudit.result import Result

    if isinstance(result, Result):
        details = {
            "violated": result.violated,
            "expected_violation": "violation" in expected,
            "could_have_passed": format_pass_strength(result),
            **{f"{name}_lower": float(bound) for name, bound in result.bounds.items()},
            "confidence": result.confidence,
        }
    else:
        details = {"spent": format_spent(result)}
    return {
        "verdict": result.verdict,
        "unexpected": result.verdict not in expected,
        "claim": str(result.claim),
        **details,
        "runs": result.runs,
        "seed": result.seed,
    }


class _SessionPlugin:
    """Installs the hooks of each test, and prints a summary of all audits in the session."""

    def __init__(self) -> None:
        self._rows: list[tuple[str, ...]] = []

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        previous_hooks, assertions.hooks = assertions.hooks, _TestHooks(item)
        try:
            return (yield)
        finally:
            assertions.hooks = previous_hooks

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # Each phase's report repeats the earlier properties, so teardown has them all.
        if report.when != "teardown":
            return
        for user_property in getattr(report, "user_properties", ()):
            # A test may record an unrelated property with the same name.
            match user_property:
                case (name, str(text)) if name == _PROPERTY_NAME:
                    if text.startswith(_SUMMARY_PREFIX):
                        self._rows.append(_format_summary_row(report.nodeid, json.loads(text)))

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if not self._rows:
            return
        table = [_SUMMARY_HEADER, *sorted(self._rows, key=lambda row: row[0])]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        terminalreporter.section("privacy audits")
        for row in table:
            terminalreporter.line("  ".join(map(str.ljust, row, widths, strict=True)).rstrip())


def _format_summary_row(test_id: str, summary: dict[str, Any]) -> tuple[str, ...]:
    if "spent" in summary:
        pass_label, bounds = "within budget", f"spends {summary['spent']}"
    else:
        pass_label = "no violation found"
        bounds = ", ".join(
            f"{name.removesuffix('_lower')} ≥ {format_bound(bound)}"
            for name, bound in summary.items()
            if name.endswith("_lower")
        )
    verdict = summary["verdict"].replace("no-violation", pass_label)
    if summary["unexpected"]:
        verdict += " (UNEXPECTED)"
    run_count, strength = f"{summary['runs']:,}", summary.get("could_have_passed", "")
    return escape_text(test_id), verdict, summary["claim"], bounds, run_count, strength
