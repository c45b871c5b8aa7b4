"""An audit is inconclusive exactly when it had too little power to support a pass."""

import itertools
import math
import re

import numpy as np
import pytest

import dpaudit
from dpaudit import AddRemove, ApproxDP, Categories, Floats, Integers, Pairs, PureDP, batched
from dpaudit.execution import budget, runner, session

DIGITS, BIT = AddRemove(Integers(0, 9)), Pairs([(0, 1)])
TINY_DELTA, CALIBRATED_DEVIATION = ApproxDP(1, 1e-9), 5.4953
ASSERTION_OPTIONS = {
    "runs": 100_000,
    "confidence": 0.999999,
    "stop_early": True,
    "ignore": "float-bits",
}


def run_audit(mechanism, claim=None, relation=DIGITS, **options):
    options = {"runs": 10_000, "seed": 0, "workers": 1} | options
    return dpaudit.audit(mechanism, claim or PureDP(1), relation, **options)


def get_outcome(result):
    return result.inconclusive.kind if result.verdict == "inconclusive" else result.verdict


def draw_discrete_laplace(rng):
    return int(rng.geometric(0.6) - rng.geometric(0.6))


def release_count(data, rng):
    return len(data) + draw_discrete_laplace(rng)


@pytest.mark.parametrize("stop_early", [False, True])
@pytest.mark.parametrize("runs", [20, 36, 60, 100, 150, 300])
def test_count_without_noise_never_passes(runs, stop_early):
    results = [run_audit(len, runs=runs, stop_early=stop_early, seed=seed) for seed in range(3)]
    assert {*map(get_outcome, results)} <= {"too-few-runs", "violation"}


@pytest.mark.parametrize("claim", [PureDP(1), PureDP(4), dpaudit.GaussianDP(1), dpaudit.ZCDP(1)])
def test_advised_runs_refute_a_count_without_noise(claim):
    advice = run_audit(len, claim, runs=20).inconclusive.advice
    runs = int(re.search(r"runs=(\d+)", advice)[1])
    assert all(run_audit(len, claim, runs=runs, seed=seed).violated for seed in range(3))


def test_untestable_claim_is_reported_as_such():
    assert "No number of runs" in run_audit(release_count, PureDP(100)).inconclusive.advice


@pytest.fixture
def clock(monkeypatch):
    """A fake clock that advances only when a mechanism increments `now`."""

    class Clock:
        now = 0.0

        def monotonic(self):
            return self.now

        perf_counter = monotonic

    fake = Clock()
    for module in (budget, runner, session):
        monkeypatch.setattr(module, "time", fake)
    return fake


@pytest.mark.parametrize(("seconds", "expected"), [(0.2, "violation"), (20, "too-few-runs")])
def test_slow_mechanism_without_a_budget_stays_within_the_default_time(clock, seconds, expected):
    def run_slowly(data):
        clock.now += seconds
        return len(data)

    result = run_audit(run_slowly, runs=None)
    assert get_outcome(result) == expected and clock.now < 1.25 * budget.MAX_DEFAULT_SECONDS
    assert result.violated or "hours" in result.inconclusive.advice


@pytest.mark.parametrize("power", [1, 2])
@pytest.mark.parametrize("stop_early", [False, True])
@pytest.mark.parametrize("seconds", [3, None])
def test_time_limit_holds_when_large_datasets_are_slow(clock, seconds, stop_early, power):
    max_cost = [0.0]

    def run_slowly(data, rng):
        cost = 1e-4 + 1e-3 * len(data) ** power
        clock.now, max_cost[0] = clock.now + cost, max(max_cost[0], cost)
        return release_count(data, rng)

    result = run_audit(
        run_slowly, runs=None, seconds=seconds, stop_early=stop_early, max_excess=math.inf
    )
    assert clock.now <= 1.25 * (seconds or 10) + max_cost[0]
    is_underpowered = (seconds, power) == (3, 2)
    assert get_outcome(result) == "no-violation" or (
        is_underpowered and get_outcome(result) == "too-few-runs"
    )


@pytest.mark.parametrize(
    "mechanism",
    [lambda data: None, lambda data: 0, lambda data, rng: draw_discrete_laplace(rng)],
    ids=["no return", "constant", "only noise"],
)
@pytest.mark.parametrize("relation", [DIGITS, BIT], ids=["records", "pairs"])
def test_output_independent_of_the_data_has_no_effect(mechanism, relation):
    assert get_outcome(run_audit(mechanism, relation=relation)) == "no-effect"
    assert (
        get_outcome(run_audit(mechanism, PureDP(0), relation, max_excess=math.inf))
        == "no-violation"
    )


def test_very_noisy_mechanism_shows_its_effect_on_distant_datasets():
    noisy_mechanism = batched(
        lambda data, size, rng: len(data) + np.rint(rng.laplace(0, 500, size))
    )
    assert get_outcome(run_audit(noisy_mechanism)) == "no-violation"


def test_effect_too_small_for_the_budget_does_not_block_a_pass():
    noisy_mechanism = batched(lambda bit, size, rng: bit + np.rint(rng.laplace(0, 100, size)))
    assert get_outcome(run_audit(noisy_mechanism, PureDP(0.01), BIT)) == "no-violation"


@pytest.mark.parametrize("relation", [DIGITS, Pairs([([], [0])])], ids=["records", "pairs"])
def test_bug_hidden_by_ignored_errors_is_inconclusive(relation):
    result = run_audit(
        lambda d, rng: release_count([x.age for x in d], rng), relation=relation, ignore="errors"
    )
    assert get_outcome(result) == "failures" and "AttributeError" in result.inconclusive.reason


@pytest.mark.parametrize("ignore", [(), "errors"])
def test_shared_budget_exhausted_after_three_calls_is_inconclusive(ignore):
    calls = itertools.count()

    def spend_shared_budget(data, rng):
        if next(calls) >= 3:
            raise RuntimeError("no budget left")
        return release_count(data, rng)

    assert get_outcome(run_audit(spend_shared_budget, ignore=ignore)) == "failures"


def test_replay_after_a_key_was_renamed_has_no_effect():
    original = run_audit(lambda data, rng: {"count": 3 * len(data) + draw_discrete_laplace(rng)})

    def replay_original(mechanism):
        return get_outcome(dpaudit.replay(mechanism, original, seed=0))

    assert (
        replay_original(lambda data, rng: {"n": 3 * len(data) + draw_discrete_laplace(rng)})
        == "no-effect"
    )
    assert replay_original(lambda data, rng: {"count": release_count(data, rng)}) == "no-violation"
    assert (
        replay_original(lambda data, rng: {"count": draw_discrete_laplace(rng)}) == "no-violation"
    )


@pytest.mark.parametrize("ignore", [(), "errors"])
def test_values_are_tested_on_a_pair_that_sometimes_raises(ignore):
    def release_mean(data, rng):
        return sum(data) / release_count(data, rng)

    result = run_audit(release_mean, relation=Pairs([([0, 0], [0, 0, 9])]), ignore=ignore)
    assert result.violated and result.witness.channel == "values"


def test_rare_data_independent_error_does_not_discard_the_only_pair():
    def fail_intermittently(bit, rng):
        if rng.random() < 1e-3:
            raise TimeoutError
        return 2 * bit + draw_discrete_laplace(rng)

    assert all(
        run_audit(fail_intermittently, relation=BIT, seed=seed).violated for seed in range(4)
    )


def make_gaussian_sum(share, width=1):
    deviation = share * CALIBRATED_DEVIATION * width**0.5
    return batched(lambda data, size, rng: sum(data) + rng.normal(0, deviation, (size, width)))


@pytest.mark.parametrize("width", [1, 10])
def test_gaussian_noise_20_percent_too_small_does_not_pass(width):
    case = TINY_DELTA, AddRemove(Floats(0, 1))
    result = run_audit(make_gaussian_sum(0.8, width), *case, **ASSERTION_OPTIONS)
    assert get_outcome(result) == "gaussian-noise" and not result.violated
    assert 1 < float(re.search(r"ε ≥ ([\d.]+) at", result.inconclusive.reason)[1]) < 1.27
    assert (
        get_outcome(run_audit(make_gaussian_sum(1, width), *case, **ASSERTION_OPTIONS))
        == "no-violation"
    )


def release_thresholded_counts(data, rng):
    """Spend half of δ on the noise and half on the threshold."""
    noisy = {key: data.count(key) + rng.normal(0, 5.62) for key in "ab" if key in data}
    return {key: value for key, value in noisy.items() if value > 1 + 6.2 * 5.62}


@pytest.mark.parametrize(
    ("mechanism", "relation"),
    [
        (batched(lambda data, size, rng: len(data) + rng.laplace(0, 1, size)), DIGITS),
        (batched(lambda data, size, rng: len(data) + rng.laplace(0, 10, (size, 10))), DIGITS),
        (batched(lambda d, size, rng: len(d) + rng.laplace(0, 1, (size, 4)).sum(axis=1)), DIGITS),
        (release_thresholded_counts, AddRemove(Categories(["a", "b"]))),
    ],
    ids=["one Laplace count", "ten", "a total of four", "thresholded histogram"],
)
def test_other_noise_is_not_misclassified_as_insufficient_gaussian_noise(mechanism, relation):
    assert (
        get_outcome(run_audit(mechanism, TINY_DELTA, relation, **ASSERTION_OPTIONS))
        == "no-violation"
    )


@pytest.mark.parametrize("one_run", [False, True])
def test_too_few_scores_are_inconclusive(one_run):
    def audit_normal_scores(score_count):
        member_scores, nonmember_scores = np.random.default_rng(0).normal(size=(2, score_count))
        return dpaudit.audit_scores(
            member_scores, nonmember_scores, PureDP(2), one_run=one_run, seed=0
        ).verdict

    assert (audit_normal_scores(10), audit_normal_scores(1000)) == ("inconclusive", "no-violation")
