"""At any budget, cached answers give an error or an inconclusive audit, and never a violation."""

import contextlib
import dataclasses
import re
import sqlite3
import threading

import numpy as np
import pytest

import dpaudit
from dpaudit import AddRemove, Integers, Pairs, PureDP

DIGITS, PAIR = AddRemove(Integers(0, 9)), Pairs([([], [1])])


def make_cached_count(answers=None):
    answers = {} if answers is None else answers

    def get_cached_count(data, rng):
        return answers.setdefault(tuple(sorted(data)), round(len(data) + rng.laplace()))

    return get_cached_count


def get_outcome(function, *arguments, **options):
    """Return the verdict of `audit` or `replay`, or "cache" for the error about a cache."""
    try:
        result = function(*arguments, **options)
    except dpaudit.MechanismError as error:
        assert "cache its answers" in str(error)
        return "cache"
    assert result.runs <= options.get("runs", result.runs)
    return result.verdict


def get_audit_outcome(mechanism, neighbors=DIGITS, epsilon=1, **options):
    return get_outcome(dpaudit.audit, mechanism, PureDP(epsilon), neighbors, **options)


@pytest.mark.parametrize("stop_early", [False, True])
@pytest.mark.parametrize("runs", [20, 60, 100, 200, 500])
def test_a_cached_count_is_never_refuted(runs, stop_early):
    for seed in range(4):
        for neighbors in (DIGITS, PAIR):
            options = {"runs": runs, "seed": seed, "stop_early": stop_early}
            assert get_audit_outcome(make_cached_count(), neighbors, **options) != "violation"


def test_a_cached_count_on_one_pair_is_not_refuted_at_2000_runs():
    outcomes = {
        get_audit_outcome(make_cached_count(), PAIR, runs=2000, seed=seed) for seed in range(10)
    }
    assert "cache" in outcomes and "violation" not in outcomes


@pytest.mark.parametrize("options", [{}, {"stop_early": True}, {"seconds": 1000}, {"workers": 2}])
def test_2000_runs_distinguish_a_cache_from_missing_noise(options):
    options = {"runs": 2000, "seed": 0, **options}
    assert get_audit_outcome(make_cached_count(), **options) == "cache"
    assert get_audit_outcome(lambda data: len(data), **options) == "violation"


@pytest.mark.parametrize(
    ("runs", "expected"), [(100, "inconclusive"), (300, "cache"), (2000, "cache")]
)
def test_a_replay_does_not_refute_a_cache(runs, expected):
    result = dpaudit.audit(len, PureDP(1), PAIR, runs=1000, seed=0)
    get_cached_count = make_cached_count({(): 0, (1,): 1})
    assert get_outcome(dpaudit.replay, get_cached_count, result, runs=runs, seed=0) == expected
    control = get_outcome(dpaudit.replay, len, result, runs=runs, seed=0)
    assert control == ("violation" if expected == "cache" else "inconclusive")


def test_a_logged_audit_does_not_refute_a_cache(tmp_path):
    for seed in range(3):
        options = {"runs": 200, "seed": seed, "log": tmp_path / str(seed)}
        assert get_audit_outcome(make_cached_count(), **options) != "violation"
    for _ in range(2):
        assert get_audit_outcome(len, runs=400, seed=0, log=tmp_path / "len") == "violation"


@pytest.mark.parametrize("runs", [150, 300, 600])
def test_a_cached_field_beside_fresh_noise_is_never_refuted(runs):
    for seed in range(3):
        count = make_cached_count()

        def release_with_request_id(data, rng, count=count):
            return {"count": count(data, rng), "request": rng.random()}

        assert get_audit_outcome(release_with_request_id, runs=runs, seed=seed) != "violation"


def test_a_noisy_mechanism_loses_no_runs_to_the_check():
    result = dpaudit.audit(
        lambda data, rng: len(data) + rng.laplace(),
        PureDP(1),
        PAIR,
        runs=500,
        seed=0,
        ignore="float-bits",
    )
    probe_reserve = 20
    assert result.verdict == "no-violation" and result.runs == 500 - probe_reserve


def test_varying_outputs_are_refuted_when_the_check_has_no_runs(monkeypatch):
    monkeypatch.setattr("dpaudit.execution.budget.Budget.probe_reserve", 0)

    def release_with_low_noise(data, rng):
        return len(data) + rng.laplace(0, 0.3)

    assert get_audit_outcome(release_with_low_noise, PAIR, runs=1000, seed=0) == "violation"


def test_a_distant_pair_is_checked_on_one_step_when_few_runs_remain():
    claim = dpaudit.GaussianDP(1)
    assert get_outcome(dpaudit.audit, len, claim, DIGITS, runs=360, seed=0) == "violation"
    for seed in range(5):
        outcome = get_outcome(
            dpaudit.audit, make_cached_count(), claim, DIGITS, runs=360, seed=seed
        )
        assert outcome != "violation"


def test_the_advised_run_count_gives_a_verdict():
    result = dpaudit.audit(len, PureDP(1), PAIR, runs=70, seed=0)
    assert result.inconclusive.kind == "too-few-runs"
    runs = int(re.search(r"runs=(\d+)", result.inconclusive.advice)[1])
    assert get_audit_outcome(len, PAIR, runs=runs, seed=0) == "violation"


def test_a_cache_that_cannot_be_copied_is_inconclusive():
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        connection.execute("create table answers (size primary key, answer)")

        def get_cached_count(data, rng):
            row = len(data), len(data) + rng.laplace()
            connection.execute("insert or ignore into answers values (?, ?)", row)
            query = "select answer from answers where size = ?"
            return connection.execute(query, row[:1]).fetchone()[0]

        result = dpaudit.audit(get_cached_count, PureDP(1), PAIR, runs=2000, seed=0)
    assert result.verdict == "inconclusive" and result.inconclusive.kind == "possible-cache"
    assert dpaudit.Result.from_json(result.to_json()) == result


def make_thread_local_mechanism(scale):
    local = threading.local()
    return lambda data, rng: vars(local).setdefault(
        f"n{len(data)}", len(data) + scale * rng.laplace()
    )


def make_slots_mechanism(scale):
    answers = {}

    @dataclasses.dataclass(slots=True, frozen=True)
    class Count[T]:
        scale: T

        def __call__(self, data, rng):
            return answers.setdefault(len(data), len(data) + self.scale * rng.laplace())

    return Count(scale)


def make_finalizer_mechanism(scale):
    class Count(dict):
        def __call__(self, data, rng):
            return self.setdefault(len(data), len(data) + scale * rng.laplace())

        def __del__(self):
            self.clear()

    return Count()


def make_large_mechanism(scale):
    rows, answers = [(index, "row") for index in range(60_000)], {}
    return lambda data, rng: answers.setdefault(
        len(data), rows[len(data)][0] + scale * rng.laplace()
    )


@pytest.mark.parametrize(
    "make_mechanism",
    [
        make_thread_local_mechanism,
        make_slots_mechanism,
        make_finalizer_mechanism,
        make_large_mechanism,
    ],
)
def test_state_that_pickle_rejects_is_still_copied(make_mechanism):
    assert get_audit_outcome(make_mechanism(1), PAIR, runs=600, seed=0) == "cache"
    assert get_audit_outcome(make_mechanism(0), PAIR, runs=600, seed=0) == "violation"


def test_a_cache_in_a_large_array_is_not_refuted():
    answers, offsets = np.full(2**18, np.nan), np.arange(2**18)

    def get_cached_count(data, rng):
        if np.isnan(answers[len(data)]):
            answers[len(data)] = len(data) + rng.laplace()
        return answers[len(data)]

    assert get_audit_outcome(get_cached_count, PAIR, runs=600, seed=0) == "inconclusive"
    assert get_audit_outcome(lambda data: offsets[len(data)], PAIR, runs=600, seed=0) == "violation"
