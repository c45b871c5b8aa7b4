"""However an audit ends, the processes that it and the mechanism started are terminated."""

import _thread
import itertools
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import dpaudit
from dpaudit.auditing.auditor import run_audit
from dpaudit.execution.external.command import Command
from dpaudit.options import Options

CHECK_FLAGS = "--epsilon 1 --neighbors add-remove --records floats:0:1 --runs 300"
# The call holds the GIL, and its child is in a separate process group.
BLOCKING_SOURCE = """
import itertools, os, subprocess
def block(data):
    child = subprocess.Popen(["sleep", "300"], start_new_session=True)
    print(os.getpid(), child.pid, sep="\\n", file=open("calls", "a"), flush=True)
    sum(itertools.repeat(0))
"""
SPEC = f"""
command = [{sys.executable!r}, "-S", "-c", "import source; source.block([])"]
[[claims]]
epsilon = 1
[neighbors]
kind = "add-remove"
records = "floats:0:1"
"""


def audit_mechanism(mechanism, isolate=False, **options):
    merged_options = Options(**{"runs": 300, "seed": 3, "timeout": 0.3, **options})
    pair = dpaudit.Pairs([([], [7])])
    return run_audit(mechanism, dpaudit.PureDP(1), pair, merged_options, isolate=isolate)


def make_shell_command(call_log):
    """Return a command that logs the pid of a background child and waits for it."""
    return f"sleep 300 & echo $! >> {call_log.path}; wait"


def expect_timeout():
    return pytest.raises(dpaudit.MechanismError, match=r"did not re.* within 0\.3 seconds")


@pytest.mark.parametrize("isolate", [False, True])
@pytest.mark.parametrize(
    "run_shell",
    [os.system, lambda shell_command: subprocess.run(shell_command, shell=True)],
)
def test_a_timeout_kills_the_mechanisms_children(run_shell, isolate, call_log, wait_until):
    shell_command = make_shell_command(call_log)
    with expect_timeout():
        audit_mechanism(lambda data: run_shell(shell_command), isolate)
    wait_until(call_log.have_all_exited)


def test_a_timeout_does_not_kill_the_users_other_processes(call_log, wait_until):
    shell_command, user_processes = (
        make_shell_command(call_log),
        [subprocess.Popen(["sleep", "300"])],
    )

    def start_processes_and_wait(data):
        user_processes.append(user_executor.submit(subprocess.Popen, ["sleep", "300"]).result())
        os.system(shell_command)

    with ThreadPoolExecutor(1) as user_executor:
        user_executor.submit(int).result()
        try:
            with expect_timeout():
                audit_mechanism(start_processes_and_wait)
            wait_until(call_log.have_all_exited)
            assert [process.poll() for process in user_processes] == [None, None]
        finally:
            for process in user_processes:
                process.kill()
                process.wait()


def test_ctrl_c_kills_the_mechanisms_children(call_log, wait_until):
    def raise_interrupt(data):
        print(os.spawnlp(os.P_NOWAIT, "sleep", "sleep", "300"), file=log, flush=True)
        signal.default_int_handler(signal.SIGINT, None)

    with open(call_log.path, "a") as log, pytest.raises(dpaudit.AuditInterrupted):
        audit_mechanism(raise_interrupt)
    wait_until(call_log.have_all_exited)


@pytest.mark.parametrize(
    ("arguments", "signal_number"),
    [
        (f"check source.py:block {CHECK_FLAGS}", signal.SIGINT),
        (f"check source.py:block {CHECK_FLAGS}", signal.SIGKILL),
        ("run source.toml", signal.SIGINT),
        ("run source.toml", signal.SIGTERM),
    ],
)
def test_no_process_outlives_the_command_line(
    arguments, signal_number, tmp_path, call_log, wait_until
):
    (tmp_path / "source.py").write_text(BLOCKING_SOURCE)
    (tmp_path / "source.toml").write_text(SPEC)
    entry_code = (
        "import signal as s, dpaudit.cli as c; s.signal(s.SIGINT, s.default_int_handler); c.main()"
    )
    command = [sys.executable, "-c", entry_code, *arguments.split()]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE) as auditor:
        try:
            wait_until(lambda: len(call_log.read_pids()) == 2 or auditor.poll() is not None)
            auditor.send_signal(signal_number)
            # This waits for every process that has inherited the pipe.
            assert auditor.communicate(timeout=60)[1].lstrip() in (b"", b"Interrupted.\n")
        finally:
            auditor.kill()
    wait_until(call_log.have_all_exited)


def test_children_are_killed_when_an_in_process_audit_is_terminated(call_log, wait_until):
    script = (
        "import dpaudit, os\n"
        f"stuck = lambda data: os.system({make_shell_command(call_log)!r})\n"
        "dpaudit.audit(stuck, dpaudit.PureDP(1), dpaudit.Pairs([(0, 1)]))"
    )
    with subprocess.Popen([sys.executable, "-c", script]) as auditor:
        try:
            # The shell and its supervisor.
            wait_until(lambda: len(psutil.Process(auditor.pid).children()) == 2)
            wait_until(call_log.read_pids)
        finally:
            auditor.terminate()
    wait_until(call_log.have_all_exited)


def test_a_crash_is_detected_while_a_forked_child_is_running(call_log, wait_until):
    record_call = call_log.make_recorder()

    def fork_and_crash(data):
        if not os.fork():
            record_call()
            time.sleep(300)
        while not get_log_size():
            pass
        os._exit(1)

    def get_log_size(path=call_log.path):
        return os.path.getsize(path)

    with pytest.raises(dpaudit.MechanismError, match="ended its process"):
        audit_mechanism(fork_and_crash, isolate=True, timeout=60)
    wait_until(call_log.have_all_exited)


def test_workers_exit_with_an_empty_path_variable(monkeypatch, call_log):
    monkeypatch.setenv("PATH", "")
    record_call = call_log.make_recorder()
    audit_mechanism(lambda data, rng: record_call() or rng.random(), isolate=True, timeout=60)
    assert call_log.have_all_exited()


@pytest.mark.usefixtures("simulated_windows")
class TestWindows:
    def test_a_timeout_kills_children(self, call_log, wait_until):
        shell_command = make_shell_command(call_log)
        with expect_timeout():
            audit_mechanism(lambda data: subprocess.run(shell_command, shell=True))
        wait_until(call_log.have_all_exited)

    def test_a_loop_is_interrupted(self):
        handler = signal.getsignal(signal.SIGINT)
        with expect_timeout():
            audit_mechanism(lambda data: any(False for _ in itertools.count()))
        assert signal.getsignal(signal.SIGINT) is handler

    def test_ctrl_c_still_reaches_its_handler(self):
        handler = signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            with pytest.raises(dpaudit.AuditInterrupted):
                audit_mechanism(lambda data: _thread.interrupt_main() or time.sleep(0.01))
        finally:
            signal.signal(signal.SIGINT, handler)

    def test_a_commands_children_are_killed(self, call_log, wait_until):
        with expect_timeout():
            audit_mechanism(Command(["sh", "-c", make_shell_command(call_log)], timeout=0.3))
        wait_until(call_log.have_all_exited)

    def test_a_call_stuck_outside_python_terminates_the_worker(self, tmp_path):
        def block_in_c(data):
            sum(itertools.repeat(0))

        class WindowsPatch:
            """Selects the branches for Windows in the worker that unpickles it."""

            def __reduce__(self):
                code = (
                    "import dpaudit.execution.supervision.timeout as t; t.is_windows = lambda: True"
                )
                return exec, (code, {})

        block_in_c.windows_patch = WindowsPatch()
        with pytest.raises(dpaudit.MechanismError, match="stuck outside Python"):
            audit_mechanism(block_in_c, isolate=True, timeout=0.1)
