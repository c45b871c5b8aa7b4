"""The processes behind `LocalPool`: new interpreters that never run the user's main script."""

import contextlib
import functools
import os
import pickle
import queue
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import IO, Any

from dpaudit.execution.copying import pickling
from dpaudit.execution.supervision.processes import (
    ChildProcess,
    ChildProcessTracker,
    build_python_command,
    build_worker_environment,
)

_BOOTSTRAP_CODE = f"import sys; sys.path = sys.argv[1:]; import {__name__} as m; m.run_worker()"
_READY_LINE = b"dpaudit's worker is ready\n"
_START_TIMEOUT = 60
_is_worker = False


class LocalExecutor:
    """An executor that never replaces a process, and in which a crash fails only one worker.

    Each process first calls `initializer`. Raises OSError if the processes cannot be started.
    """

    def __init__(
        self, worker_count: int, initializer: Callable[[], None], is_silent: bool = False
    ) -> None:
        if _is_worker:
            # A module that audits on import would start workers recursively.
            raise OSError("this process is a worker itself")
        self._requests: queue.SimpleQueue[tuple[bytes, Future[Any]] | None] = queue.SimpleQueue()
        self._children: list[ChildProcess] = []
        self._threads: list[threading.Thread] = []
        command = build_python_command(_BOOTSTRAP_CODE, flags=_get_interpreter_flags())
        try:
            self._children += (
                ChildProcess(command, None, build_worker_environment(), is_silent)
                for _ in range(worker_count)
            )
            handshake = pickling.dump_bytes((sys.argv, initializer))
            start_futures = [Future[None]() for _ in self._children]
            for child, future in zip(self._children, start_futures, strict=True):
                dispatch = functools.partial(self._dispatch_requests, child, handshake, future)
                thread = threading.Thread(target=dispatch, daemon=True)
                thread.start()
                self._threads.append(thread)
            for future in start_futures:
                future.result(_START_TIMEOUT)
        except BaseException as error:
            self.close()
            if isinstance(error, EOFError | RuntimeError):
                raise OSError("Python ended as it started") from None
            raise

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self._requests.put((pickling.dump_bytes((function, arguments)), future))
        return future

    def close(self) -> None:
        for child in self._children:
            self._requests.put(None)
            child.kill_tree()
        for thread in self._threads:
            thread.join()
        for child in self._children:
            child.terminate_tree()

    def _dispatch_requests(
        self, child: ChildProcess, handshake: bytes, started: Future[None]
    ) -> None:
        try:
            # Python's own start-up may have printed.
            if not any(line.endswith(_READY_LINE) for line in child.output):
                raise EOFError
            _send_message(child.input, handshake)
        except (EOFError, OSError) as error:
            started.set_exception(error)
            return
        started.set_result(None)
        for request, future in iter(self._requests.get, None):
            if not future.set_running_or_notify_cancel():
                continue
            try:
                _send_message(child.input, request)
                value, exception = pickle.loads(_receive_message(child.output))
            except Exception as error:
                value, exception = None, error
            if exception is None:
                future.set_result(value)
            else:
                future.set_exception(exception)


def _get_interpreter_flags() -> list[str]:
    """Return the flags of this interpreter that change how the mechanism's code behaves."""
    flags = ["-O"] * sys.flags.optimize + ["-B"] * sys.dont_write_bytecode
    for name in ("context_aware_warnings", "thread_inherit_context"):
        flags += ["-X", f"{name}={int(getattr(sys.flags, name))}"]
    if sys.version_info >= (3, 15):
        flags += ["-X", f"lazy_imports={sys.get_lazy_imports()}"]
    return flags


def run_worker() -> None:
    """Execute requests from standard input until it closes, and then exit the process."""
    global _is_worker
    _is_worker, tracker = True, ChildProcessTracker()
    requests, replies = open(os.dup(0), "rb"), open(os.dup(1), "wb")  # noqa: SIM115
    # The pipes move to new descriptors, so that not even C code can read or print to them.
    null_descriptor = os.open(os.devnull, os.O_RDWR)
    os.dup2(null_descriptor, 0)
    os.dup2(null_descriptor if sys.stderr is None else 2, 1)
    if hasattr(os, "register_at_fork"):
        # A forked child that held the pipe open would hide a crash.
        os.register_at_fork(after_in_child=lambda: os.dup2(null_descriptor, replies.fileno()))
    with contextlib.suppress(EOFError, OSError):
        replies.write(_READY_LINE)
        replies.flush()
        sys.argv, initializer = pickle.loads(_receive_message(requests))
        initializer()
        while True:
            _send_message(replies, _execute_request(_receive_message(requests)))
    tracker.kill_processes()
    os._exit(1)


def _execute_request(request: bytes) -> bytes:
    try:
        function, arguments = pickle.loads(request)
        return pickling.dump_bytes((function(*arguments), None))
    except BaseException as error:
        return pickling.dump_bytes((None, error))


def _send_message(pipe: IO[bytes], message: bytes) -> None:
    pipe.write(len(message).to_bytes(8))
    pipe.write(message)
    pipe.flush()


def _receive_message(pipe: IO[bytes]) -> bytes:
    size = int.from_bytes(pipe.read(8))
    if not size or len(message := pipe.read(size)) < size:
        raise EOFError
    return message
