"""`dpaudit run`, on one spec and on a directory."""

import json
import shutil
from pathlib import Path

import pytest

from dpaudit import auditing
from dpaudit.errors import AuditInterrupted
from dpaudit.report.files import writer

ROOT = Path(__file__).parents[2]
SPEC = """\
mechanism = "user.py:noisy_count"
neighbors = { kind = "add-remove", records = "floats:0:1" }
options = { runs = 4000, seed = 1 }
"""
TRUE_CLAIM = "[[claims]]\nepsilon = 2\n"
FALSE_CLAIM = "[[claims]]\nepsilon = 0.1\n"
EXPECT_VIOLATION = 'expect = "violation"\n'


@pytest.mark.parametrize(
    ("claim", "status"),
    [
        (TRUE_CLAIM, 0),
        (FALSE_CLAIM, 1),
        (FALSE_CLAIM + EXPECT_VIOLATION, 0),
        (TRUE_CLAIM + EXPECT_VIOLATION, 1),
    ],
)
def test_exit_status_reflects_the_expected_verdict(run_cli, directory, claim, status):
    (directory / "a.toml").write_text(SPEC + claim)
    invocation = run_cli("run a.toml --json --seed 9")
    assert (invocation.exit_code, json.loads(invocation.stdout)["seed"]) == (status, 9)


def test_several_claims_print_an_array_whose_entries_replay(run_cli, directory):
    (directory / "a.toml").write_text(SPEC + TRUE_CLAIM + FALSE_CLAIM)
    stdout = run_cli("run a.toml --json").stdout
    assert [result["violated"] for result in json.loads(stdout)] == [False, True]
    (directory / "both.json").write_text(stdout)
    assert "Choose one with --entry" in run_cli("replay both.json a.toml").stderr
    assert run_cli("replay both.json a.toml --entry 2 --runs 4000 --seed 2").exit_code == 1


def test_failing_specs_do_not_lose_other_results(run_cli, directory):
    (directory / "a.toml").write_text("title = ")
    (directory / "b.toml").write_text(SPEC.replace("noisy_count", "raise_error") + TRUE_CLAIM)
    (directory / "c.toml").write_text(SPEC.replace(", seed = 1", "") + TRUE_CLAIM)
    invocation = run_cli("run . --report out/reports")
    assert invocation.exit_code == 3
    assert (
        "a.toml: The file is not valid TOML" in invocation.stderr
        and "b.toml: " in invocation.stderr
    )
    assert invocation.stdout.endswith("a.toml  BAD SPEC\nb.toml  FAILED\nc.toml  as expected\n")
    index = (directory / "out/reports/index.md").read_text()
    assert index.count("FAILED") == 2 and "(c.md)" in index
    assert "dpaudit run c.toml --seed " in (directory / "out/reports/c.md").read_text()


def test_ctrl_c_keeps_finished_audits_and_the_old_report(run_cli, directory, monkeypatch):
    run_audit = auditing.run_audit

    def interrupt_second_audit(mechanism, claim, *arguments, **keywords):
        if claim.epsilon < 1:
            raise AuditInterrupted(None)
        return run_audit(mechanism, claim, *arguments, **keywords)

    monkeypatch.setattr(auditing, "run_audit", interrupt_second_audit)
    (directory / "a.toml").write_text(SPEC + TRUE_CLAIM + FALSE_CLAIM)
    (directory / "b.toml").write_text(SPEC + TRUE_CLAIM)
    writer.write_file(directory / "a.md", writer.REPORT, "old")
    invocation = run_cli("run . --json --report .")
    assert (invocation.exit_code, len(json.loads(invocation.stdout))) == (130, 1)
    assert [path.read_text()[:4] for path in directory.glob("*.md")] == ["old\n"]


@pytest.mark.parametrize(
    "line", ["a.toml --report a.toml", ". --report user.py", ". --report r.md"]
)
def test_invalid_report_path_is_rejected_before_the_audit(run_cli, directory, line):
    (directory / "a.toml").write_text(SPEC + TRUE_CLAIM)
    invocation = run_cli(f"run {line}")
    assert (invocation.exit_code, invocation.stdout) == (2, "")
    assert (directory / "a.toml").read_text() == SPEC + TRUE_CLAIM


@pytest.mark.skipif(not shutil.which("node"), reason="Node.js is not installed")
def test_javascript_example(run_cli):
    invocation = run_cli(f"run '{ROOT}/examples/javascript/count.toml' --json")
    passed, refuted = json.loads(invocation.stdout)
    assert (invocation.exit_code, passed["violated"], refuted["violated"]) == (0, False, True)
    assert passed["epsilon_lower"] > 0.9


def test_reference_audit_runs_and_replays_by_name(run_cli, directory):
    assert "\n  discrete_laplace  " in run_cli("list").stdout
    invocation = run_cli("run discrete_laplace --runs 4000 --json --report r.md")
    assert invocation.exit_code == 0
    assert "dpaudit run discrete_laplace --runs" in (directory / "r.md").read_text("utf-8")
    (directory / "saved.json").write_text(invocation.stdout)
    assert run_cli("replay saved.json discrete_laplace --runs 2000 --seed 1").exit_code == 0
    misspelt = run_cli("run laplase")
    assert misspelt.exit_code == 2 and "Did you mean 'laplace'?" in misspelt.stderr
    (directory / "laplace").write_text("title =")
    assert "not valid TOML" in run_cli("run laplace").stderr
