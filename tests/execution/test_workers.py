"""Local workers and executors change where a mechanism runs, and never the result."""

import functools
import multiprocessing
import os
import pickle
import random
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

import dpaudit
from dpaudit import AddRemove, Floats, Pairs, PureDP
from dpaudit.auditing.auditor import run_audit
from dpaudit.auditing.replayer import run_replay
from dpaudit.execution import runner
from dpaudit.execution.budget import Budget
from dpaudit.execution.reference import MechanismReference
from dpaudit.execution.workers import worker
from dpaudit.options import Options

RECORDS = AddRemove(Floats(0, 1))
SOURCE = """
def count(data, rng, scale=1.0):
    return len(data) + rng.laplace(0, scale)
"""


def release_count(data, rng, record_call=lambda: None):
    record_call()
    return {"n": len(data) + rng.laplace(), "other": np.random.rand() + random.random()}


def run_script(directory, source):
    path = directory / "script.py"
    path.write_text(source)
    return subprocess.run([sys.executable, path], capture_output=True, text=True, timeout=120)


def audit_mechanism(mechanism, **options):
    return dpaudit.audit(mechanism, PureDP(0.5), RECORDS, **{"runs": 3000, "seed": 7, **options})


@pytest.fixture(scope="module")
def expected_result():
    result = audit_mechanism(release_count, workers=1)
    assert result.violated
    assert audit_mechanism(release_count, workers=1, seed=8).witnesses != result.witnesses
    return result


def test_two_workers_give_the_same_result_within_the_budget(expected_result, call_log):
    assert (
        audit_mechanism(
            functools.partial(release_count, record_call=call_log.make_recorder()), workers=2
        )
        == expected_result
    )
    assert len(set(call_log.read_pids()) - {os.getpid()}) == 2
    assert expected_result.runs < len(call_log.read_pids()) <= 3000


@pytest.mark.parametrize(
    "make_executor",
    [
        lambda: ThreadPoolExecutor(3),
        lambda: ProcessPoolExecutor(2, multiprocessing.get_context("spawn")),
    ],
    ids=["threads", "processes"],
)
def test_an_executor_gives_the_same_result_and_stays_usable(
    make_executor, expected_result, call_log
):
    with make_executor() as executor:
        assert (
            audit_mechanism(
                functools.partial(release_count, record_call=call_log.make_recorder()),
                executor=executor,
            )
            == expected_result
        )
        assert executor.submit(abs, -1).result() == 1
    assert expected_result.runs < len(call_log.read_pids()) <= 3000
    assert not worker._sessions


@pytest.mark.parametrize("stop_early", [False, True])
@pytest.mark.parametrize("runs", [20, 21, 57, 230, 1000])
def test_calls_never_exceed_runs(runs, stop_early, call_log):
    with ThreadPoolExecutor(2) as executor:
        mechanism = functools.partial(release_count, record_call=call_log.make_recorder())
        result = audit_mechanism(mechanism, runs=runs, executor=executor, stop_early=stop_early)
    assert result.runs <= len(call_log.read_pids()) <= runs
    assert any("budget is too small" in note for note in result.notes) == (runs < 230)


def test_a_batched_closure_gives_the_same_result_on_workers():
    scale = 1.0

    @dpaudit.batched
    def release_counts(data, size, rng):
        return len(data) + rng.spawn(1)[0].laplace(0, scale, size)

    assert audit_mechanism(release_counts, workers=2) == audit_mechanism(release_counts, workers=1)


def test_a_global_generator_is_not_copied_to_workers():
    from scipy import stats

    geometric, gauss, normal = np.random.geometric, random.gauss, stats.norm

    def release_with_global_generators(data):
        return len(data) + geometric(0.5) + gauss() + normal.rvs()

    assert audit_mechanism(release_with_global_generators, workers=2, runs=600) == audit_mechanism(
        release_with_global_generators, workers=1, runs=600
    )


def test_workers_start_inside_a_multiprocessing_pool(tmp_path):
    process = run_script(
        tmp_path,
        f"import dpaudit, multiprocessing\n{SOURCE}\n"
        "def get_notes(workers):\n"
        "    case = count, dpaudit.PureDP(0.1), dpaudit.Pairs([([], [1])])\n"
        "    return dpaudit.audit(*case, runs=500, seed=1, workers=workers).notes\n"
        "if __name__ == '__main__':\n"
        "    with multiprocessing.Pool(1) as pool:\n"
        "        print(pool.apply(get_notes, [2]) == get_notes(1))\n",
    )
    assert (process.stdout, process.stderr) == ("True\n", "")


@pytest.mark.parametrize("executable", ["", "/no/such/python", shutil.which("false")])
def test_the_audit_falls_back_if_no_process_can_start(executable, expected_result, monkeypatch):
    monkeypatch.setattr(sys, "executable", executable)
    options = Options(runs=3000, seed=7, workers=2)
    result = run_audit(release_count, PureDP(0.5), RECORDS, options, isolate=True)
    assert result.witnesses == expected_result.witnesses
    assert "one process, because no other could be started" in result.notes[0]


def test_an_audit_with_the_resulting_run_count_repeats_a_timed_audit(monkeypatch):
    # The clock sets the budget and is then frozen, so a busy machine cannot truncate the audit.
    get_remaining_seconds = Budget.get_remaining_seconds
    monkeypatch.setattr(
        Budget,
        "get_remaining_seconds",
        lambda budget, factor=1.0: (
            1.0 if budget.is_frozen else get_remaining_seconds(budget, factor)
        ),
    )

    def release_slowly(data, rng):
        time.sleep(0.0005)
        return len(data) + rng.laplace()

    def release_quickly(data, rng):
        return len(data) + rng.laplace()

    timed = audit_mechanism(release_slowly, runs=None, seconds=1)
    repeated = audit_mechanism(release_quickly, runs=timed.budget)
    assert (repeated.witnesses, repeated.runs) == (timed.witnesses, timed.runs)


def test_automatically_started_workers_give_the_same_result(expected_result, call_log, monkeypatch):
    monkeypatch.setattr(runner, "_MIN_SECONDS_PER_WORKER", 1e-6)
    monkeypatch.setattr("joblib.cpu_count", lambda: 2)
    assert (
        audit_mechanism(functools.partial(release_count, record_call=call_log.make_recorder()))
        == expected_result
    )
    assert len(set(call_log.read_pids())) == 3
    assert len(call_log.read_pids()) <= 3000


def test_a_stateful_mechanism_is_not_moved_to_workers_automatically(monkeypatch):
    monkeypatch.setattr(runner, "_MIN_SECONDS_PER_WORKER", 1e-6)
    call_records = []
    result = audit_mechanism(lambda data, rng: call_records.append(0) or rng.random())
    assert len(call_records) == result.runs


@pytest.mark.parametrize(("target", "workers"), [("source.py:count", None), ("source:count", 2)])
def test_a_named_mechanism_is_loaded_only_in_workers(target, workers, tmp_path):
    (tmp_path / "source.py").write_text(f"import os\nassert os.getpid() != {os.getpid()}\n{SOURCE}")
    reference = MechanismReference(target, {"scale": 0.5}, tmp_path)
    options = Options(runs=3000, seed=7, workers=workers)
    result = run_audit(reference, PureDP(0.5), RECORDS, options, isolate=True)
    in_process = audit_mechanism(lambda data, rng: len(data) + rng.laplace(0, 0.5))
    assert (result.witnesses, result.notes) == (in_process.witnesses, ())


def test_a_module_is_imported_in_workers_for_its_side_effects(tmp_path, monkeypatch):
    (tmp_path / "enabling.py").write_text(
        "import string\nstring.enabled = 1\n"
        "def count(data, rng):\n    return string.enabled * len(data) + rng.laplace()\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("string.enabled", 1, raising=False)
    result = audit_mechanism(__import__("enabling").count, workers=2)
    assert result.violated and not result.notes


def test_a_mechanism_that_fails_in_workers_falls_back_with_a_note(monkeypatch):
    monkeypatch.setattr("random.enabled", 1, raising=False)
    result = audit_mechanism(
        lambda data, rng: random.enabled * len(data) + rng.laplace(), workers=2
    )
    assert result.violated
    assert "one process, because it raised AttributeError" in result.notes[0]


def test_an_unpicklable_mechanism_falls_back_with_a_note():
    lock = threading.Lock()
    result = audit_mechanism(lambda data, rng: lock.locked() + len(data) + rng.laplace(), workers=2)
    assert result.violated
    assert "one process, because it cannot be pickled" in result.notes[0]


def test_a_script_needs_no_main_guard(tmp_path):
    process = run_script(
        tmp_path,
        f"import dpaudit\n{SOURCE}\n"
        "case = count, dpaudit.PureDP(0.5), dpaudit.AddRemove(dpaudit.Floats(0, 1))\n"
        "one, two = (dpaudit.audit(*case, runs=2000, seed=1, workers=n) for n in (1, 2))\n"
        "print(one == two, two.violated)\n",
    )
    assert (process.stdout, process.stderr) == ("True True\n", "")


def test_overlapping_audits_restore_the_global_generators():
    first_started, second_started, first_ended = (threading.Event() for _ in range(3))

    def run_paused_audit(started, resume):
        def pause_audit(*_):
            started.set()
            assert resume.wait(60)

        options = Options(runs=300, seed=1, workers=1)
        run_audit(release_count, PureDP(0.5), RECORDS, options, progress=pause_audit)

    initial_state = pickle.dumps((random.getstate(), np.random.get_state()))
    with ThreadPoolExecutor(2) as threads:
        first = threads.submit(run_paused_audit, first_started, second_started)
        assert first_started.wait(60)
        second = threads.submit(run_paused_audit, second_started, first_ended)
        first.result()
        first_ended.set()
        second.result()
    assert pickle.dumps((random.getstate(), np.random.get_state())) == initial_state


@pytest.mark.parametrize("workers", [1, 2])
def test_no_thread_outlives_an_audit(workers):
    initial_state = set(threading.enumerate())
    audit_mechanism(release_count, runs=500, workers=workers)
    assert set(threading.enumerate()) <= initial_state


def test_replay_gives_the_same_result_in_a_worker():
    original = dpaudit.audit(release_count, PureDP(0.1), Pairs([([], [1])]), runs=2000, seed=1)
    repeated = run_replay(release_count, original, Options(seed=2), isolate=True)
    assert repeated.violated and repeated == dpaudit.replay(release_count, original, seed=2)
