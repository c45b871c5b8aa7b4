"""A pass rules out a large excess, and the limit that it reports is not below the true value."""

import json
import math
import re
from collections import Counter

import numpy as np
import pytest
from click.testing import CliRunner

import dpaudit
from dpaudit import (
    AddRemove,
    ApproxDP,
    Floats,
    Integers,
    PureDP,
    ReplaceOne,
    Result,
    Rows,
    Strings,
    batched,
)
from dpaudit.cli import main

DIGITS, UNIT = AddRemove(Integers(0, 9)), AddRemove(Floats(0, 1))
TEN_RECORDS, TINY_DELTA = ReplaceOne(Floats(0, 1), size=10), ApproxDP(1, 1e-9)


def run_audit(mechanism, claim=None, relation=DIGITS, **options):
    options = {"runs": 4000, "seed": 0, "workers": 1, "ignore": "float-bits"} | options
    return dpaudit.audit(mechanism, claim or PureDP(1), relation, **options)


def make_counts(answer_count, epsilon=1.0):
    scale = answer_count / epsilon
    return batched(lambda data, size, rng: len(data) + rng.laplace(0, scale, (size, answer_count)))


def get_passing_limit(result):
    """Return the largest true ε that is consistent with `result`."""
    return 1 + 2 * result.resolution.epsilon if result.verdict == "no-violation" else math.inf


def test_many_answers_above_the_claim_do_not_pass():
    result = run_audit(make_counts(200, epsilon=200 / 30))
    assert result.verdict == "inconclusive" and result.inconclusive.kind == "too-few-runs"
    assert "max_excess=5" in result.inconclusive.reason and "runs=" in result.inconclusive.advice


def release_page_counts(rows, rng):
    """The threshold is applied to the exact count, so δ = 1."""
    first_pages = {row["uid"]: row["page"] for row in reversed(rows)}
    counts = sorted(Counter(first_pages.values()).items())
    return {page: round(rng.normal(count, 18.26)) for page, count in counts if count >= 104}


def test_audit_that_observed_no_noise_does_not_pass():
    page_views = AddRemove(Rows(uid=Integers(0, 10**6), page=Strings()), person="uid")
    case = release_page_counts, ApproxDP(1, 2e-7), page_views
    result = run_audit(*case, runs=1000)
    assert result.verdict == "inconclusive" and result.resolution.epsilon == math.inf
    assert "runs=" in result.inconclusive.advice
    assert run_audit(*case, runs=1000, max_excess=math.inf).verdict == "no-violation"


def test_noise_is_found_between_two_datasets_with_constant_outputs():
    one_bit_mean = batched(lambda data, size, rng: rng.random(size) < sum(data) / 10)
    results = [
        run_audit(one_bit_mean, ApproxDP(0, d), TEN_RECORDS, runs=20_000) for d in (0.1, 0.08)
    ]
    assert [result.verdict for result in results] == ["no-violation", "violation"]


def test_max_excess_is_compared_with_twice_the_resolution():
    excess = 2 * run_audit(make_counts(1)).resolution.epsilon
    results = [run_audit(make_counts(1), max_excess=share * excess) for share in (1, 0.99)]
    assert [result.verdict for result in results] == ["no-violation", "inconclusive"]
    assert Result.from_json(results[1].to_json()).max_excess == 0.99 * excess


@pytest.mark.parametrize(("epsilon", "limit"), [(0.01, 1), (2, 10)])
def test_default_max_excess_is_five_times_the_claim_and_at_least_1(epsilon, limit):
    result = run_audit(make_counts(256, epsilon), PureDP(epsilon), runs=2000, max_distance=1)
    assert f"max_excess={limit}," in result.inconclusive.reason


@pytest.mark.parametrize(("answer_count", "max_excess"), [(1, 0.1), (10, None)])
def test_advised_runs_are_enough_to_pass(answer_count, max_excess):
    mechanism = make_counts(answer_count, 0.9)
    advice = run_audit(mechanism, runs=2000, max_excess=max_excess).inconclusive.advice
    run_count = int(re.search(r"runs=(\d+)", advice)[1])
    result = run_audit(mechanism, runs=run_count, max_excess=max_excess, seed=1)
    assert result.verdict == "no-violation" and run_count < 300_000


def test_max_excess_does_not_apply_to_a_violation_or_a_replay():
    result = run_audit(make_counts(1, 2), max_excess=1e-6)
    assert result.violated
    assert dpaudit.replay(make_counts(1, 0.5), result, seed=0).verdict == "no-violation"


def test_logged_result_is_judged_by_the_current_max_excess(tmp_path):
    limits = (0.01, None, 0.01)
    results = [run_audit(make_counts(1), log=tmp_path, max_excess=limit) for limit in limits]
    assert [r.verdict for r in results] == ["inconclusive", "no-violation", "inconclusive"]
    assert [dpaudit.read_log(tmp_path, max_excess=limit)[0] for limit in limits] == results


@pytest.mark.parametrize("value", [0, -1, math.nan, "1", True])
def test_invalid_max_excess_is_rejected(value):
    with pytest.raises(dpaudit.AuditError, match="max_excess must be"):
        run_audit(len, max_excess=value)


def test_flag_and_spec_set_max_excess(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = "def count(data, rng):\n    return round(len(data) + rng.laplace(0, 1.2))\n"
    (tmp_path / "counting.py").write_text(source)
    command = "check counting.py:count --epsilon 1 --neighbors add-remove --records integers:0:9 "
    command += "--runs 2000 --seed 0 --workers 1 --max-excess 0.01 --save-spec count.toml"
    assert CliRunner().invoke(main, command).exit_code == 4
    assert CliRunner().invoke(main, "run count.toml").exit_code == 4
    accepted = CliRunner().invoke(main, "run count.toml --max-excess inf --json")
    assert accepted.exit_code == 0 and json.loads(accepted.stdout)["verdict"] == "no-violation"


@pytest.mark.parametrize(
    ("mechanism", "claim", "relation"),
    [
        (make_counts(1), PureDP(1), DIGITS),
        (make_counts(10), PureDP(1), DIGITS),
        (batched(lambda data, size, rng: rng.normal(sum(data), 5.4953, size)), TINY_DELTA, UNIT),
    ],
    ids=["one Laplace count", "ten", "a Gaussian sum"],
)
def test_ordinary_mechanisms_pass_at_the_assertions_defaults(mechanism, claim, relation):
    result = dpaudit.assert_no_violation(mechanism, claim, relation, ignore="float-bits", workers=1)
    assert result.verdict == "no-violation"


# Each takes a sum with Gaussian noise of σ = 2.4, which spends ε = 2.4 at δ = 1e-9.
POSTPROCESSING = {
    "clipped": lambda noisy, rng: np.clip(noisy / 10, 0, 1),
    "exponentiated": lambda noisy, rng: np.exp(noisy / 5),
    "beside Laplace noise": lambda noisy, rng: np.c_[noisy, rng.laplace(size=len(noisy))],
    "thresholded": lambda noisy, rng: noisy > 7,
}


@pytest.mark.parametrize("runs", [3000, 30_000])
@pytest.mark.parametrize("name", POSTPROCESSING)
def test_reported_limit_covers_the_epsilon_of_postprocessed_gaussian_noise(name, runs):
    @batched
    def release_sum(data, size, rng):
        return POSTPROCESSING[name](rng.normal(sum(data), 2.4, size), rng)

    result = run_audit(release_sum, TINY_DELTA, TEN_RECORDS, runs=runs, max_excess=math.inf)
    assert get_passing_limit(result) >= 2.4


@pytest.mark.parametrize(("deviation", "verdict"), [(2.4, "inconclusive"), (5.5, "no-violation")])
def test_clipped_gaussian_noise_passes_only_if_its_deviation_is_sufficient(deviation, verdict):
    @batched
    def release_sum(data, size, rng):
        return np.clip(rng.normal(sum(data), deviation, size) / 10, 0, 1)

    assert run_audit(release_sum, TINY_DELTA, TEN_RECORDS, runs=30_000).verdict == verdict


def test_first_line_states_the_assumed_noise():
    first_line = str(run_audit(make_counts(1))).splitlines()[0]
    assert re.search(r"up to about [\d.]+ .*, if every call adds Laplace-like noise", first_line)
