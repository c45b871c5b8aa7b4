import contextlib
import os
import signal
import sys
import time

import psutil
import pytest

# A shell starts background jobs with Ctrl-C ignored, and some tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)


def list_running_children():
    """Return the pids of descendants, except the resource tracker that multiprocessing keeps."""
    children = set()
    for child in psutil.Process().children(recursive=True):
        try:
            if child.status() != "zombie" and "resource_tracker" not in " ".join(child.cmdline()):
                children.add(child.pid)
        except psutil.NoSuchProcess:
            continue
    return children


@pytest.fixture
def no_stray_process():
    initial_children = list_running_children()
    yield
    assert list_running_children() <= initial_children


class CallLog:
    """Records the pid of each call in a file, so that calls are counted across processes."""

    def __init__(self, path):
        self.path = str(path)

    def make_recorder(self):
        path = self.path

        def record_call():
            with open(path, "a") as log:
                log.write(f"{os.getpid()}\n")

        return record_call

    def have_all_exited(self):
        """Count a zombie as exited, since an orphan stays listed until it is reaped."""
        for pid in self.read_pids():
            with contextlib.suppress(psutil.NoSuchProcess):
                if psutil.Process(pid).status() != "zombie":
                    return False
        return bool(self.read_pids())

    def read_pids(self):
        with open(self.path) as log:
            return [int(line) for line in log]


@pytest.fixture
def call_log(tmp_path):
    (tmp_path / "calls").touch()
    return CallLog(tmp_path / "calls")


@pytest.fixture
def wait_until():
    """A function that polls `condition` until it is true, and fails after 60 seconds."""

    def poll_condition(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.02)

    return poll_condition


@pytest.fixture
def simulated_windows(monkeypatch):
    """Select dpaudit's branches for Windows, and delete the functions that Windows lacks."""
    monkeypatch.setattr("dpaudit.execution.supervision.processes.sys", WindowsSys())
    for name in ("os.killpg", "os.waitid", "signal.pthread_kill", "signal.SIGURG"):
        monkeypatch.delattr(name)
    for name in ("signal.getitimer", "signal.setitimer"):
        monkeypatch.delattr(name)


class WindowsSys:
    platform = "win32"

    def __getattr__(self, name):
        return getattr(sys, name)
