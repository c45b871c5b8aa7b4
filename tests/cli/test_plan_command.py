import json
import statistics

import pytest
from click.testing import CliRunner

from dpaudit import AddRemove, ApproxDP, GaussianDP, Integers, PureDP, audit, batched
from dpaudit.cli import main

DIGITS = AddRemove(Integers(0, 9))


def run_plan(*flags):
    return CliRunner().invoke(main, ["plan", *flags])


@pytest.mark.parametrize(
    ("flags", "claim", "add_noise"),
    [
        (["--epsilon=1", "--true-epsilon=1.1"], PureDP(1), lambda rng, n: rng.laplace(0, 1, n)),
        (
            ["--epsilon=1", "--delta=1e-9", "--true-epsilon=1.1"],
            ApproxDP(1, 1e-9),
            lambda rng, n: rng.normal(0, 5.5, n),
        ),
        (["--mu=0.5", "--true-mu=0.55"], GaussianDP(0.5), lambda rng, n: rng.normal(0, 2, n)),
    ],
    ids=["Laplace", "Gaussian", "Gaussian DP"],
)
def test_audit_with_the_planned_runs_has_the_requested_resolution(flags, claim, add_noise):
    (row,) = json.loads(run_plan(*flags, "--json").stdout)["plans"]
    mechanism = batched(lambda data, size, rng: len(data) + add_noise(rng, size))

    def measure_excess(run_count):
        options = {"runs": run_count, "ignore": "float-bits", "workers": 1}
        results = (audit(mechanism, claim, DIGITS, seed=seed, **options) for seed in range(3))
        return 2 * statistics.median(result.resolution.epsilon for result in results)

    assert measure_excess(row["runs"]) == pytest.approx(row["excess"], rel=0.35)
    assert measure_excess(row["runs"] // 9) > 2 * row["excess"]
    assert row["direct_runs"] > row["runs"]


@pytest.mark.parametrize("claim", ["--epsilon=0", "--epsilon=1", "--mu=1", "--rho=0.5"])
def test_default_plan_lists_typical_sizes_and_assumptions(claim):
    invocation = run_plan(claim)
    assert invocation.exit_code == 0
    assert invocation.stdout.count("--runs") >= 3 and "direct neighbours" in invocation.stdout


def test_undetectable_leak_is_reported():
    assert "needs more than" in run_plan("--epsilon=100", "--true-epsilon=101").stdout
    invocation = run_plan("--epsilon=100", "--true-epsilon=101", "--json")
    assert json.loads(invocation.stdout)["plans"][0]["runs"] is None


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--epsilon=1", "--true-epsilon=0.9"], "must be above 1"),
        (["--epsilon=1", "--excess-delta=2"], "must be below 1"),
        (["--mu=1", "--true-epsilon=2"], "Give --true-mu"),
        (["--epsilon=1", "--confidence=95"], "confidence"),
    ],
)
def test_invalid_flags_are_rejected(flags, message):
    invocation = run_plan(*flags)
    assert invocation.exit_code == 2 and message in invocation.stderr
