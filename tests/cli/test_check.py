"""`dpaudit check` and `replay`, and behaviour that all commands share."""

import json
import shlex
import subprocess
import sys

import pytest

import dpaudit
from dpaudit.cli.flag_values import parse_literal
from dpaudit.spec.files import read_spec

RELATION_FLAGS = "--neighbors add-remove --records floats:0:1"
CHECK_COUNT = f"check user.py:noisy_count {RELATION_FLAGS} --runs 1e4"


@pytest.fixture
def make_audit_raise(monkeypatch):
    """A function that makes every audit raise its argument."""

    def patch_audit(error):
        def run_audit(*arguments, **keywords):
            raise error

        monkeypatch.setattr("dpaudit.auditing.run_audit", run_audit)

    return patch_audit


def test_violation_is_detected_saved_and_replayed(run_cli, directory):
    violation = run_cli(f"{CHECK_COUNT} --epsilon 0.2 --seed 0 --json")
    result = dpaudit.Result.from_json(violation.stdout)
    assert (violation.exit_code, result.violated, result.seed, result.budget) == (
        1,
        True,
        0,
        10_000,
    )
    (directory / "result.json").write_text(violation.stdout)
    replay = "replay result.json user.py:noisy_count --runs 4000 --seed 1"
    assert run_cli(replay).exit_code == 1
    corrected = run_cli(f"{replay} --param stop=0.1")
    assert corrected.exit_code == 0 and "No violation found" in corrected.stdout


def test_report_command_reproduces_the_audit_and_has_no_absolute_path(run_cli, directory):
    first = run_cli(f"{CHECK_COUNT} --epsilon 2 --json --report 'my report.md'")
    report = (directory / "my report.md").read_text()
    (command,) = (line for line in report.splitlines() if line.startswith("dpaudit check"))
    assert str(directory) not in report and "my report.md" in shlex.split(command)
    second = run_cli(command.removeprefix("dpaudit").replace("--report 'my report.md'", ""))
    assert (first.exit_code, second.stdout) == (0, first.stdout)


def test_mechanism_prints_go_to_stderr(directory):
    flags = f"{RELATION_FLAGS} --epsilon 1 --runs 2000 --seed 1 --json"
    line = f"-m dpaudit check user.py:print_and_count {flags}"
    process = subprocess.run([sys.executable, *line.split()], capture_output=True, text=True)
    assert (process.returncode, json.loads(process.stdout)["violated"]) == (0, False)
    assert "working" in process.stderr


@pytest.mark.parametrize(
    ("flags", "neighbors"),
    [
        (
            "add-remove --column a=strings --min-size 1 --max-size 9 --per-person 2",
            dpaudit.AddRemove(
                dpaudit.Rows(a=dpaudit.Strings()), min_size=1, max_size=9, per_person=2
            ),
        ),
        (
            "replace-one --records integers:0:9 --size 2 --container numpy --around people.csv",
            dpaudit.ReplaceOne(dpaudit.Integers(0, 9), size=2, container="numpy", around=[3, 4]),
        ),
        (
            "linf --length 3 --low -5 --high 0 --sensitivity 2 --integers",
            dpaudit.LInf(3, -5, 0, sensitivity=2, integers=True),
        ),
        ("local --records categories:a,b", dpaudit.Local(dpaudit.Categories(["a", "b"]))),
        ("pairs --pair [0] '[0, 1.5]'", dpaudit.Pairs([([0], [0, 1.5])])),
    ],
)
def test_saved_spec_matches_the_flags(run_cli, directory, make_audit_raise, flags, neighbors):
    make_audit_raise(KeyboardInterrupt())
    (directory / "people.csv").write_text("value\n3\n4\n")
    (directory / "specs").mkdir()
    options = "--rho 2 --param stop=.25 --ignore order,errors --stop-early --seed 0"
    run_cli(f"check user.py:noisy_count --neighbors {flags} {options} --save-spec specs/a.toml")
    spec = read_spec(directory / "specs" / "a.toml")
    (case,) = spec.cases
    assert repr(case.neighbors) == repr(neighbors)
    assert (case.claim, case.params) == (dpaudit.ZCDP(2), {"stop": 0.25})
    assert case.mechanism.load_function().keywords == {"stop": 0.25}
    assert (spec.options.ignore, spec.options.seed) == (("order", "errors"), 0)
    assert spec.options.stop_early


@pytest.mark.parametrize(
    ("text", "value"),
    [("1e-5", 1e-5), ("false", False), ("False", False), ("1#2", "1#2"), ("a,b", "a,b"), ("", "")],
)
def test_param_value_is_a_literal_or_a_string(text, value):
    assert parse_literal(text) == value and type(parse_literal(text)) is type(value)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "Usage"),
        ("chek", "No such command"),
        ("check user.py:noisy_count --epsilon 1", "--neighbors"),
        (CHECK_COUNT, "No claim is stated. Give one of: --epsilon;"),
        (f"{CHECK_COUNT} --epsilon 1 --mu 1", "--epsilon with --mu is not a claim"),
        (f"{CHECK_COUNT} --epsilon one", "not a valid number"),
        (f"{CHECK_COUNT} --epsilon 1 --confidence 95", "confidence must be below 1"),
        (f"{CHECK_COUNT} --epsilon 1 --ignore float_bits", "Did you mean 'float-bits'"),
        (f"{CHECK_COUNT} --epsilon 1 --param stop", "NAME=VALUE"),
        (f"{CHECK_COUNT} --epsilon 1 --column a=strings", "not both"),
        (f"{CHECK_COUNT} --epsilon 1 --report missing/r.md", "Cannot write missing/r.md"),
        (f"{CHECK_COUNT} --epsilon 1 --save-spec user.py", "also an input"),
        (f"{CHECK_COUNT} --epsilon 1 --scheduler ''", "needs an address"),
        (f"{CHECK_COUNT} --epsilon 1 --scheduler foo://127.0.0.1:1", "not a scheduler's address"),
        ("replay missing.json user.py:noisy_count", "missing.json: Cannot read the file"),
        ("replay user.py user.py:noisy_count", "not a result"),
        ("run .", "contains no spec"),
    ],
)
def test_bad_usage_is_rejected_before_the_audit(run_cli, make_audit_raise, line, message):
    make_audit_raise(AssertionError("the audit started"))
    invocation = run_cli(line)
    assert (invocation.exit_code, invocation.stdout) == (2, "")
    assert message in invocation.stderr


@pytest.mark.parametrize(
    ("name", "status", "message"), [("cont", 2, "cont"), ("raise_error", 3, "no [red]luck")]
)
def test_mechanism_that_cannot_run_has_no_verdict(run_cli, name, status, message):
    invocation = run_cli(f"check user.py:{name} {RELATION_FLAGS} --epsilon 1 --runs 200")
    assert (invocation.exit_code, invocation.stdout) == (status, "")
    assert message in invocation.stderr


def test_internal_error_exits_3_without_a_traceback(run_cli, make_audit_raise):
    make_audit_raise(KeyError("oops"))
    invocation = run_cli(f"{CHECK_COUNT} --epsilon 1")
    assert invocation.exit_code == 3
    assert "KeyError" in invocation.stderr and "Traceback" not in invocation.stderr


def test_ctrl_c_prints_the_valid_bounds_and_exits_130(run_cli, make_audit_raise):
    valid_json = run_cli(f"{CHECK_COUNT} --epsilon 0.2 --seed 1 --json").stdout
    for result, expected_output in ((dpaudit.Result.from_json(valid_json), valid_json), (None, "")):
        make_audit_raise(dpaudit.AuditInterrupted(result))
        invocation = run_cli(f"{CHECK_COUNT} --epsilon 0.2 --json")
        assert (invocation.exit_code, invocation.stdout, invocation.stderr.strip()) == (
            130,
            expected_output,
            "Interrupted.",
        )


@pytest.mark.parametrize(
    ("argument", "expected_output"),
    [("--help", "replay"), ("--version", dpaudit.__version__), ("list", "  stable_histogram(")],
)
def test_help_version_and_list_import_neither_numpy_nor_the_mechanisms(argument, expected_output):
    command = [sys.executable, "-X", "importtime", "-m", "dpaudit", argument]
    invocation = subprocess.run(command, capture_output=True, text=True, check=True)
    assert expected_output in invocation.stdout and "exact_delta" not in invocation.stdout
    assert "click" in invocation.stderr
    assert "numpy" not in invocation.stderr and "dpaudit_mechanisms" not in invocation.stderr
