"""Starts workers and commands, and terminates them together with their descendants."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import weakref
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

# Its input closes only if this process dies without cleanup, as after SIGTERM or SIGKILL.
_SUPERVISOR_CODE = """
import sys
sys.stdin.buffer.read()
source, pid, *sys.path = sys.argv[1:]
import runpy
runpy.run_path(source)["kill_tree"](int(pid))
"""
_THREAD_COUNT_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def is_windows() -> bool:
    return sys.platform == "win32"


def is_forked() -> bool:
    is_child = multiprocessing.parent_process() is not None
    return is_child and multiprocessing.get_start_method(allow_none=True) == "fork"


def build_python_command(code: str, *arguments: str, flags: Sequence[str] = ()) -> list[str]:
    """Return a command that runs `code` in this interpreter, with `sys.path` after `arguments`."""
    if not sys.executable or getattr(sys, "frozen", False):
        raise FileNotFoundError("there is no Python interpreter to start")
    return [sys.executable, "-P", *flags, "-c", code, *arguments, *map(str, sys.path)]


def build_worker_environment() -> dict[str, str]:
    # A common hash seed gives a set the same iteration order in every worker.
    hash_seed = os.environ.get("PYTHONHASHSEED", "")
    overrides = {"PYTHONHASHSEED": hash_seed if hash_seed.isdigit() else "0"}
    return {**os.environ, **dict.fromkeys(_THREAD_COUNT_VARIABLES, "1"), **overrides}


class ChildProcess:
    """A child with piped standard input and output, which is killed when this process dies."""

    def __init__(
        self,
        arguments: Sequence[str],
        directory: Path | None = None,
        environment: Mapping[str, str] | None = None,
        is_silent: bool = False,
    ) -> None:
        stderr = subprocess.DEVNULL if is_silent else None
        self.process = _start_process(
            arguments, cwd=directory, env=environment, stdout=subprocess.PIPE, stderr=stderr
        )
        assert self.process.stdin and self.process.stdout
        self.input, self.output = self.process.stdin, self.process.stdout
        self._known_processes: list[Any] = []
        processes = self.process, _start_supervisor(self.process.pid), self._known_processes
        # The finalizer also runs when the object is collected, and when Python exits.
        self._finalizer = weakref.finalize(self, _terminate_child, os.getpid(), *processes)

    def kill_tree(self) -> None:
        """Kill the process tree from any thread. Pending reads and writes see closed pipes."""
        if self._finalizer.alive:
            kill_tree(self.process.pid)

    def terminate_tree(self, timeout: float = 0.0) -> None:
        """Kill the process tree, after up to `timeout` seconds to exit with its input closed."""
        try:
            if timeout and self._finalizer.alive:
                # List the descendants now, since orphans cannot be found afterwards.
                self._known_processes += _list_process_tree(self.process.pid)
                with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                    self.input.close()
                    self.process.wait(timeout)
        finally:
            self._finalizer()


class ChildProcessTracker:
    """Attributes the threads and processes that start after its creation to the mechanism."""

    def __init__(self) -> None:
        self._untracked_threads = set(threading.enumerate())
        self._untracked_children = set(_list_children())
        self._supervisors: dict[int, subprocess.Popen[bytes] | None] = {}

    def track_current_thread(self) -> None:
        self._untracked_threads.discard(threading.current_thread())

    def is_tracked_thread(self) -> bool:
        return threading.current_thread() not in self._untracked_threads

    def kill_processes(self) -> None:
        for pid in self._find_new_pids():
            kill_tree(pid)

    def supervise_processes(self) -> None:
        """Ensure that the tracked processes now running are killed when this process dies."""
        pids = self._find_new_pids()
        for pid in self._supervisors.keys() - pids:
            _stop_process(self._supervisors.pop(pid))
        for pid in pids - self._supervisors.keys():
            self._supervisors[pid] = _start_supervisor(pid)

    def close(self) -> None:
        while self._supervisors:
            _stop_process(self._supervisors.popitem()[1])

    def _find_new_pids(self) -> set[int]:
        pids = {child.pid for child in set(_list_children()) - self._untracked_children}
        for thread in list(self._untracked_threads) if pids else []:
            with contextlib.suppress(OSError):  # Only Linux says which thread started a process.
                child_pids = Path(f"/proc/self/task/{thread.native_id}/children").read_text()
                pids -= set(map(int, child_pids.split()))
        return pids - {process.pid for process in list(self._supervisors.values()) if process}


def kill_tree(pid: int) -> None:
    """Kill `pid`, its descendants, and the orphans in its process group if it leads one."""
    _kill_all(_list_process_tree(pid))
    if not is_windows():
        with contextlib.suppress(OSError):
            os.killpg(pid, signal.SIGKILL)


def _start_process(arguments: Sequence[str], **keywords: Any) -> subprocess.Popen[bytes]:
    # A new process group does not receive Ctrl-C, and identifies the process's orphans.
    return subprocess.Popen(
        arguments,
        stdin=subprocess.PIPE,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        **keywords,
    )


def _start_supervisor(pid: int) -> subprocess.Popen[bytes] | None:
    try:
        command = build_python_command(_SUPERVISOR_CODE, __file__, str(pid), flags=["-S"])
        return _start_process(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    except OSError:  # A command can still run where Python cannot.
        return None


def _terminate_child(
    owner_pid: int,
    process: subprocess.Popen[bytes],
    supervisor: subprocess.Popen[bytes] | None,
    known_processes: list[Any],
) -> None:
    if os.getpid() == owner_pid:  # A forked child inherits the finalizer, and must not run it.
        kill_tree(process.pid)
        _kill_all(known_processes)
        _stop_process(process)
        _stop_process(supervisor)


def _stop_process(process: subprocess.Popen[bytes] | None) -> None:
    if process is not None:
        process.kill()
        process.wait()
        for pipe in filter(None, (process.stdin, process.stdout)):
            with contextlib.suppress(OSError):
                pipe.close()


def _list_children() -> list[Any]:
    if hasattr(os, "waitid"):
        try:  # Most programs have no children, and so need not import psutil.
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return []
    import psutil

    return psutil.Process().children()


def _list_process_tree(pid: int) -> list[Any]:
    import psutil

    try:
        root = psutil.Process(pid)
        return [root, *root.children(recursive=True)]
    except psutil.Error:
        return []


def _kill_all(processes: Iterable[Any]) -> None:
    import psutil

    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()
