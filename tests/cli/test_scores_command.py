import json

import numpy as np
import pytest
from click.testing import CliRunner

from dpaudit import PureDP, Result, audit_scores
from dpaudit.cli import main

IS_MEMBER = np.random.default_rng(0).random(2000) < 0.5
SCORES = (IS_MEMBER + np.random.default_rng(1).normal(size=2000)).round(6)


@pytest.fixture
def run_scores(tmp_path):
    path = tmp_path / "scores.csv"
    rows = (f"{member},{score}" for member, score in zip(IS_MEMBER, SCORES, strict=True))
    path.write_text("\n".join(["member,score", *rows]))
    return lambda *flags: CliRunner().invoke(main, ["scores", str(path), "--seed=3", *flags])


@pytest.mark.parametrize("one_run", [False, True])
def test_command_matches_audit_scores(run_scores, one_run):
    invocation = run_scores("--epsilon=0.2", "--json", *["--one-run"] * one_run)
    expected = audit_scores(
        SCORES[IS_MEMBER], SCORES[~IS_MEMBER], PureDP(0.2), one_run=one_run, seed=3
    )
    assert invocation.exit_code == 1
    assert Result.from_json(invocation.stdout) == expected


def test_unrefuted_claim_exits_0(run_scores):
    invocation = run_scores("--mu=1", "--json")
    assert invocation.exit_code == 0
    assert 0.5 < json.loads(invocation.stdout)["mu_lower"] < 1


@pytest.mark.parametrize("flags", [[], ["--one-run"]])
def test_report_is_written(run_scores, tmp_path, flags):
    report = tmp_path / "report.md"
    assert run_scores("--epsilon=0.2", "--delta=1e-5", f"--report={report}", *flags).exit_code == 1
    assert "dpaudit scores" in report.read_text(encoding="utf-8")


def test_bad_usage_exits_2(run_scores, tmp_path):
    assert run_scores().exit_code == run_scores("--rho=1", "--one-run").exit_code == 2
    (tmp_path / "scores.csv").write_text("member,score\n1,2\n0,?\n")
    invocation = run_scores("--epsilon=1")
    assert invocation.exit_code == 2 and "Row 3, column 'score'" in invocation.stderr
