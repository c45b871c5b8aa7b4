"""A faulty mechanism gets a correct result, or an error that names it and the dataset."""

import itertools
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import dpaudit
from dpaudit import Pairs, PureDP
from dpaudit.auditing.auditor import run_audit
from dpaudit.execution import session
from dpaudit.execution.reference import MechanismReference
from dpaudit.options import Options

PAIR = Pairs([([], [7])])


def audit_mechanism(mechanism, epsilon=1, isolate=False, **options):
    merged_options = Options(**{"runs": 4000, "seed": 3, "ignore": "float-bits", **options})
    return run_audit(mechanism, PureDP(epsilon), PAIR, merged_options, isolate=isolate)


def make_faulty_mechanism(fault):
    def release_with_fault(data, rng):
        return fault() if data else rng.random()

    return release_with_fault


def expect_mechanism_error(message_pattern):
    return pytest.raises(
        dpaudit.MechanismError, match=rf"dataset \[7\], release_with_fault .*{message_pattern}"
    )


def spin_in_python():
    while True:
        pass


def sleep_through_exceptions():
    try:
        time.sleep(100)
    except BaseException:
        return 0.0


def spin_in_c():
    sum(itertools.repeat(0))


@pytest.mark.parametrize(
    "hang", [spin_in_python, lambda: time.sleep(100), sleep_through_exceptions]
)
def test_a_hang_in_this_process_times_out(hang):
    handler = signal.getsignal(signal.SIGALRM)
    with expect_mechanism_error("did not return within 0.1 seconds"):
        audit_mechanism(make_faulty_mechanism(hang), timeout=0.1)
    assert signal.getsignal(signal.SIGALRM) == handler


def test_a_hang_on_a_thread_times_out_and_the_thread_exits(wait_until):
    initial_thread_count, filters = threading.active_count(), warnings.filters[:]
    with ThreadPoolExecutor(2) as threads, expect_mechanism_error("did not return"):
        audit_mechanism(make_faulty_mechanism(spin_in_python), timeout=0.2, executor=threads)
    wait_until(lambda: threading.active_count() <= initial_thread_count)
    assert warnings.filters == filters


def test_a_hang_in_workers_times_out():
    with expect_mechanism_error("did not return"):
        audit_mechanism(make_faulty_mechanism(spin_in_python), timeout=0.2, workers=2)


def test_a_hang_outside_python_terminates_the_worker():
    with expect_mechanism_error("stuck outside Python"):
        audit_mechanism(make_faulty_mechanism(spin_in_c), timeout=0.1, isolate=True)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_a_hang_outside_python_terminates_a_process_pool(method):
    with (
        ProcessPoolExecutor(2, multiprocessing.get_context(method)) as pool,
        pytest.raises(
            dpaudit.MechanismError, match=r"\[7\].* release_with_fault .*stuck outside Python"
        ),
    ):
        audit_mechanism(make_faulty_mechanism(spin_in_c), timeout=0.1, executor=pool)


def test_a_hang_on_import_times_out(tmp_path, monkeypatch):
    monkeypatch.setattr(session, "DEFAULT_TIMEOUT", 0.1)
    monkeypatch.setattr(sys, "path", sys.path[:])
    (tmp_path / "stuck.py").write_text("import time\ntime.sleep(100)")
    with pytest.raises(dpaudit.MechanismError, match=r"loaded, stuck.py:f did not return"):
        audit_mechanism(MechanismReference("stuck.py:f", {}, tmp_path), timeout=0.1)


def test_the_timeout_applies_to_each_call():
    def release_slowly(data, rng):
        time.sleep(0.1)
        return rng.random()

    job = session.Job(release_slowly, PAIR, 0, timeout=0.6)
    result = session.Session(job).run_task(session.Task(((0, 0),), (9,), ""))
    assert result.dataset_results[0].content.run_count == 9


@pytest.mark.parametrize("options", [{"isolate": True}, {"workers": 2}], ids=str)
def test_a_crash_is_an_error(options):
    with expect_mechanism_error("ended its process"):
        audit_mechanism(
            make_faulty_mechanism(lambda: os.kill(os.getpid(), signal.SIGKILL)), **options
        )


def test_a_rare_crash_is_an_error_and_is_not_omitted_from_the_counts():
    def release_with_fault(data, rng):
        if data and rng.random() < 0.002:
            os._exit(1)
        return len(data) + rng.laplace()

    with pytest.raises(
        dpaudit.MechanismError, match=r"\[7\].* release_with_fault ended its process"
    ):
        audit_mechanism(release_with_fault, workers=2)


@pytest.mark.parametrize("isolate", [False, True])
def test_sys_exit_is_an_error(isolate):
    with expect_mechanism_error("called sys.exit"):
        audit_mechanism(make_faulty_mechanism(sys.exit), isolate=isolate)


def test_a_panic_in_an_extension_counts_as_an_error():
    def raise_panic():
        raise type("PanicException", (BaseException,), {})()

    assert audit_mechanism(make_faulty_mechanism(raise_panic)).witness.channel == "errors"


def test_a_mechanism_that_always_fails_gets_no_verdict():
    with pytest.raises(dpaudit.MechanismError, match=r"ZeroDivisionError.*test_faults.py, line"):
        audit_mechanism(lambda data: 1 / 0)


@pytest.mark.parametrize("isolate", [False, True])
def test_excess_prints_are_truncated_and_sent_to_stderr(isolate, capfd):
    def print_and_release(data, rng):
        print("x" * 1000)
        print("y" * 1000, file=sys.stderr)
        return len(data) + rng.laplace()

    assert audit_mechanism(print_and_release, 0.3, isolate, workers=1).violated
    captured = capfd.readouterr()
    assert captured.out == ""
    assert "hides the rest" in captured.err and len(captured.err) < 30_000


def test_warnings_per_call_are_limited():
    def emit_warnings(data):
        for index in range(1000):
            warnings.warn(str(index), stacklevel=1)

    open_session = session.Session(session.Job(emit_warnings, PAIR, 0, 60))
    task = session.Task(((0, 0),), (3,), "")
    (batch,) = open_session.call_mechanism(task, open_session.make_run_specs(task))
    assert [incident.runs.start for incident in batch.incidents] == [0] * 16 + [1] * 16 + [2] * 16


def raise_error():
    raise RuntimeError("intermittent")


@pytest.mark.parametrize("ignore", [(), ("errors",)])
@pytest.mark.parametrize(
    "trigger_fault", [raise_error, lambda: warnings.warn("intermittent", stacklevel=1)]
)
def test_an_intermittent_failure_of_a_batched_call_is_one_observation(trigger_fault, ignore):
    @dpaudit.batched
    def release_flaky_batch(data, size, rng):
        if rng.random() < 0.15:
            trigger_fault()
        return len(data) + rng.laplace(size=size)

    options = {"ignore": ("float-bits", *ignore), "runs": 3000}
    assert not any(
        audit_mechanism(release_flaky_batch, 1, seed=seed, **options).violated for seed in range(5)
    )
    # If no call of the search fails, confirmation loses whole batches, which lowers its power.
    assert (
        sum(
            audit_mechanism(release_flaky_batch, 0.2, seed=seed, **options).violated
            for seed in range(5)
        )
        >= 3
    )


def test_a_batched_call_that_fails_on_one_dataset_is_a_leak():
    leaky_mechanism = dpaudit.batched(lambda data, size, rng: rng.random(size) + 1 / len(data) * 0)
    assert audit_mechanism(leaky_mechanism).witness.channel == "errors"
    assert not audit_mechanism(leaky_mechanism, ignore="errors").violated


@pytest.mark.parametrize(
    "make_invalid_batch",
    [
        lambda size: np.zeros(size + 1),
        lambda size: [0] * min(size, 5),
        lambda size: 0.0,
        lambda size: {"a": np.zeros(size), "b": np.zeros((2, size))},
        lambda size: None,
    ],
)
def test_a_batch_of_the_wrong_size_is_an_error(make_invalid_batch):
    @dpaudit.batched
    def release_with_fault(data, size, rng):
        return make_invalid_batch(size) if data else rng.random(size)

    with expect_mechanism_error("is marked as batched, but was asked for"):
        audit_mechanism(release_with_fault)


def interrupt_audit(run_count, **options):
    """Send SIGINT once `run_count` runs are done, and return the partial result."""

    def send_interrupt(phase, used_runs, total_runs):
        if used_runs >= run_count:
            signal.raise_signal(signal.SIGINT)

    def release_count(data, rng):
        return len(data) + rng.laplace()

    merged_options = Options(runs=20_000, seed=3, ignore="float-bits", **options)
    with pytest.raises(dpaudit.AuditInterrupted) as error_info:
        run_audit(release_count, PureDP(0.3), PAIR, merged_options, progress=send_interrupt)
    return error_info.value.result


def test_ctrl_c_gives_the_bounds_of_the_last_interim_analysis():
    assert interrupt_audit(100) is None
    early, late = interrupt_audit(16_500), interrupt_audit(17_500)
    assert early.violated and early.cut_short == "interrupted"
    assert early.runs < late.runs and early.witnesses == late.witnesses
    assert interrupt_audit(16_500, workers=2) == early


def test_ctrl_c_in_a_terminal_terminates_busy_workers_without_output(call_log, wait_until):
    script = (
        "import dpaudit, os, signal, time\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "def block(data):\n"
        f"    print(os.getpid(), file=open({call_log.path!r}, 'a'), flush=True)\n"
        "    time.sleep(100)\n"
        "try:\n"
        "    dpaudit.audit(block, dpaudit.PureDP(1), dpaudit.Pairs([(0, 1)]), workers=2)\n"
        "except dpaudit.AuditInterrupted as interruption:\n"
        "    print(interruption.result)\n"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-c", script], start_new_session=True, **pipes
    ) as auditor:
        try:
            wait_until(lambda: len(call_log.read_pids()) == 2)
            os.killpg(auditor.pid, signal.SIGINT)
            assert auditor.communicate(timeout=60) == ("None\n", "")
        finally:
            auditor.kill()
    assert not any(map(psutil.pid_exists, call_log.read_pids()))
