"""Cached answers resemble missing noise. Fresh copies of the mechanism distinguish them."""

import contextlib
import dataclasses
import functools
import random
import sqlite3
import subprocess
import sys
import threading

import numpy as np
import pytest

import dpaudit
from dpaudit.execution.budget import Budget
from dpaudit.execution.external.command import Command
from dpaudit.execution.reference import MechanismReference
from dpaudit.execution.runner import Runner
from dpaudit.execution.sampler import Sampler
from dpaudit.execution.session import Job, Session
from dpaudit.options import Options
from dpaudit.verify.independence import cache_check
from dpaudit.verify.independence.cache_check import CacheStatus, CopyCounts, check_for_cache

DATASETS = (0, 0), (0, 1)
ANSWERS, SETTINGS, LOCK = {}, {"p": 0.6}, threading.Lock()
PRIVATE_RNG = np.random.default_rng()
RULED_OUT = CacheStatus.RULED_OUT


def run_check(mechanism, runs=1000, seed=0, isolate=False, epsilon=1.0):
    """Run the mechanism on both datasets, and return the check's status and call count."""
    options = Options(runs=runs, workers=1)
    budget = Budget(options)
    job = Job(mechanism, dpaudit.Pairs([([], [1])]), seed, 60)
    with contextlib.closing(Runner(job, options, DATASETS, budget)) as runner:
        runner.start_execution(isolate)
        sampler = Sampler(runner, budget, "test", None)
        sampler.draw_tables(dict.fromkeys(DATASETS, 2))
        initial_runs = budget.used_runs
        status = check_for_cache(sampler, DATASETS, CopyCounts.from_epsilon(epsilon, alpha=0.001))
    assert budget.used_runs <= runs
    return status, budget.used_runs - initial_runs


def expect_cache_error():
    return pytest.raises(dpaudit.MechanismError, match=r"cache its answers.*wrap it")


def release_count(data, rng):
    return len(data) + int(rng.geometric(SETTINGS["p"]) - rng.geometric(SETTINGS["p"]))


def cache_in_module(data, rng):
    with LOCK:
        return ANSWERS.setdefault(tuple(data), release_count(data, rng))


@functools.cache
def get_memoized_count(data):
    return release_count(data, PRIVATE_RNG)


def make_closure_cache():
    entries = []

    def get_cached_answer(data):
        if data not in [key for key, _ in entries]:
            entries.append((data, len(data) + random.gauss()))
        return next(answer for key, answer in entries if key == data)

    return get_cached_answer


@dataclasses.dataclass
class Service:
    answers: dict = dataclasses.field(default_factory=dict)

    def __call__(self, data, rng):
        return self.answers.setdefault(repr(data), release_count(data, rng))

    def use_module_cache(self, data, rng):
        return cache_in_module(data, rng)


@pytest.mark.parametrize(
    "mechanism",
    [
        cache_in_module,
        lambda data: get_memoized_count(tuple(data)),
        Service(),
        Service().use_module_cache,
        dpaudit.batched(lambda data, size, rng: [cache_in_module(data, rng)] * size),
        lambda data, rng: {"count": cache_in_module(data, rng) + 9 * len(data), "id": rng.random()},
    ],
)
def test_a_cache_is_an_error_even_if_it_was_filled_before(mechanism):
    call = Service.__call__
    for seed in range(3):
        with expect_cache_error():
            run_check(mechanism, seed=seed)
    assert Service.__call__ is call


def test_a_cache_in_a_closure_is_an_error():
    with expect_cache_error():
        run_check(make_closure_cache())


def test_a_cache_beside_a_required_table_is_an_error():
    answers, scales = {}, {0: 1.0, 1: 1.0}
    with expect_cache_error():
        run_check(lambda d, rng: answers.setdefault(len(d), rng.laplace(0, scales[len(d)])))


def test_the_users_cache_is_not_modified():
    service = Service({"[]": 5, "[1]": 6})
    with expect_cache_error():
        run_check(service)
    assert service.answers == {"[]": 5, "[1]": 6}


def test_a_larger_epsilon_uses_more_copies():
    def make_permanent_response(answers):
        return lambda data, rng: answers.setdefault(len(data), bool(data) ^ (rng.random() < 0.018))

    for seed in range(5):
        with expect_cache_error():
            run_check(make_permanent_response({}), seed=seed, epsilon=4)


@pytest.mark.parametrize(
    "mechanism",
    [
        len,
        lambda data: {"n": len(data) * SETTINGS["p"]},
        lambda data: len(data) + np.random.default_rng(0).laplace(),
        lambda data, rng: [len(data), rng.random()],
        lambda data, rng: 1 / len(data) + rng.random(),
    ],
)
def test_missing_noise_and_a_fixed_seed_are_no_cache(mechanism):
    status, call_count = run_check(mechanism)
    assert status is RULED_OUT and call_count <= 70


def test_noise_is_detected_in_four_calls():
    assert run_check(lambda data, rng: rng.random()) == (RULED_OUT, 4)


def test_rare_noise_is_no_cache():
    for seed in range(20):
        status, _ = run_check(lambda data, rng: bool(data) ^ (rng.random() < 0.04), seed=seed)
        assert status is RULED_OUT


def test_without_an_independent_copy_or_runs_nothing_is_ruled_out():
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        assert (
            run_check(lambda data: connection.total_changes + len(data))[0] is CacheStatus.NO_COPY
        )
    status, _ = run_check(lambda data: pytest.approx(0).expected + len(data))
    assert status is CacheStatus.RULED_OUT_EXCEPT_LIBRARIES
    assert run_check(len, runs=5 + 27)[0] is CacheStatus.TOO_FEW_RUNS
    assert run_check(len, runs=5 + 28)[0] is RULED_OUT


def test_lookup_tables_are_distinguished_from_a_prefilled_cache():
    offsets, scales, unused = {0: 3, 1: 4}, {0: 1.0, 1: 1.0}, {2: 2}
    answers = {0: 2.5, 1: 4.5}

    def release_without_noise(data):
        return offsets[len(data)] * scales.get(len(data), 0) + unused.get(0, 0)

    assert run_check(release_without_noise)[0] is RULED_OUT
    with expect_cache_error():
        run_check(
            lambda data, rng: answers.setdefault(
                len(data), release_without_noise(data) + rng.laplace()
            )
        )


def test_a_named_mechanism_is_checked_in_a_worker(tmp_path):
    (tmp_path / "store.py").write_text("answers = {}")
    (tmp_path / "source.py").write_text(
        "import store\ndef count(data, rng, scale):\n"
        "    return store.answers.setdefault(len(data), len(data) + scale * rng.laplace())"
    )
    with expect_cache_error():
        run_check(MechanismReference("source.py:count", {"scale": 1}, tmp_path), isolate=True)
    reference = MechanismReference("source.py:count", {"scale": 0}, tmp_path)
    assert run_check(reference, isolate=True)[0] is RULED_OUT


def test_a_command_is_checked():
    def make_command(noise):
        source = (
            "import json, sys\nanswers = {}\nfor line in sys.stdin:\n"
            "    r = json.loads(line); n = len(r['dataset'])\n"
            f"    outputs = [answers.setdefault(n, n + {noise})] * r['count']\n"
            "    print(json.dumps({'id': r['id'], 'outputs': outputs}), flush=True)"
        )
        return Command([sys.executable, "-S", "-c", source])

    with expect_cache_error():
        run_check(make_command("r['seed']"))
    assert run_check(make_command(0), runs=33)[0] is RULED_OUT


def test_a_function_of_the_main_script_is_checked():
    script = (
        f"import runpy\ncheck = runpy.run_path({__file__!r})['run_check']\nanswers = {{}}\n"
        "def get_cached(data, rng):\n    return answers.setdefault(len(data), rng.random())\n"
        "print(check(lambda data: len(data))[0])\ncheck(get_cached)"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.stdout == "CacheStatus.RULED_OUT\n" and "cache its answers" in process.stderr


def test_the_reserve_of_a_small_audit_suffices_and_is_never_exceeded():
    def make_cached_mechanism():
        answers = {}
        return lambda data, rng: answers.setdefault(len(data), rng.random())

    with expect_cache_error():
        run_check(make_cached_mechanism(), runs=5 + 24)
    assert run_check(len, runs=20) == (CacheStatus.TOO_FEW_RUNS, 15)


def test_randomly_constant_columns_are_not_reported_as_a_cache():
    """Two calls leave many skewed columns constant, some at their rarer value."""

    def release_bits(data, rng):
        return (rng.random(300) < 0.05).tolist()

    @functools.cache
    def get_cached_bits(size):
        return release_bits(size, np.random.default_rng())

    def get_status(mechanism, seed):
        job = Job(mechanism, dpaudit.Pairs([([0], [0, 1])]), seed, timeout=60)
        with contextlib.closing(Session(job)) as session:
            # The copies reserve so many calls that the original is repeated only twice.
            checker = cache_check._CacheCheck(DATASETS, 100, CopyCounts(50, 50), "check")
            return CacheStatus(checker.run_on_session(session, requires_separation=False)[0])

    assert {get_status(release_bits, seed) for seed in range(40)} == {RULED_OUT}
    with pytest.raises(dpaudit.MechanismError, match="seems to cache"):
        get_status(lambda data: get_cached_bits(len(data)), 0)


@pytest.mark.parametrize(("logged", "expected"), [(True, RULED_OUT), (False, CacheStatus.NO_COPY)])
def test_a_boolean_status_from_a_log_of_format_1_is_converted(logged, expected, monkeypatch):
    monkeypatch.setattr(Runner, "apply_to_session", lambda *_: (logged, 7))
    assert run_check(len) == (expected, 7)
