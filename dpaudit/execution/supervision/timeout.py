"""Enforces the timeout of one call from a thread, which leaves the user's timers untouched."""

import contextlib
import contextvars
import ctypes
import faulthandler
import functools
import queue
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Any

from dpaudit.base.threads import start_daemon_thread
from dpaudit.execution.supervision.processes import ChildProcessTracker, is_forked, is_windows

_POLLS_PER_TIMEOUT, _MAX_POLL_SECONDS = 4, 0.5


class CallTimeout(BaseException):
    """Not an Exception, so that `except Exception` in the mechanism does not catch it."""


def get_hard_timeout(timeout: float) -> float:
    """Return the seconds after which a call that ignores interrupts is abandoned."""
    return 1.5 * timeout + 2


@dataclass(eq=False)
class CallMonitor:
    """Calls are not timed individually: the count of completed calls must rise within `timeout`."""

    timeout: float
    count_completed_calls: Callable[[], int] = lambda: 0
    cancel_calls: Callable[[], None] = lambda: None
    thread: threading.Thread | None = None
    has_timed_out: bool = False


class Watchdog:
    """Runs all calls of one mechanism on one thread, and interrupts a call that times out.

    That is the main thread if the watchdog is created there. Signals reach no other thread, so
    elsewhere it is a dedicated thread, which can be abandoned. A call that is stuck outside Python
    ignores interrupts; with `may_exit`, the process then exits.
    """

    def __init__(self, timeout: float, may_exit: bool, tracker: ChildProcessTracker) -> None:
        self.uses_dedicated_thread = not _is_main_thread()
        self._may_exit = may_exit and _is_main_thread()
        self._poll_seconds = min(timeout / _POLLS_PER_TIMEOUT, _MAX_POLL_SECONDS)
        self._tracker = tracker
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._monitor: CallMonitor | None = None
        self._timer_thread: threading.Thread | None = None
        self._dedicated_thread: threading.Thread | None = None
        self._requests: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def run_with_timeout[T](self, work: Callable[[], T], monitor: CallMonitor) -> T:
        """Call `work`. CallTimeout or Ctrl-C also kills the processes that it has started."""
        try:
            if self.uses_dedicated_thread:
                return self._run_on_dedicated_thread(work, monitor)
            return self._run_on_current_thread(work, monitor)
        except BaseException:
            self._tracker.kill_processes()
            raise

    def close(self) -> None:
        self._closed.set()
        self._requests.put(None)
        for thread in filter(None, (self._timer_thread, self._dedicated_thread)):
            thread.join(_MAX_POLL_SECONDS)
        with self._lock:
            self._tracker.close()

    def _run_on_current_thread[T](self, work: Callable[[], T], monitor: CallMonitor) -> T:
        self._tracker.track_current_thread()
        monitor.thread = threading.current_thread()
        with self._install_signal_handler(monitor):
            try:
                self._start_monitoring(monitor)
                return work()
            finally:
                try:
                    self._stop_monitoring()
                finally:
                    self._stop_monitoring()  # The interrupt may have aborted the first call.
                    if monitor.has_timed_out:  # A bare `except:` may have caught it.
                        raise CallTimeout from None

    def _run_on_dedicated_thread[T](self, work: Callable[[], T], monitor: CallMonitor) -> T:
        if self._dedicated_thread is None:
            serve = functools.partial(contextvars.copy_context().run, self._serve_requests)
            self._dedicated_thread = threading.Thread(target=serve, daemon=True)
            self._dedicated_thread.start()
        future: Future[T] = Future()
        self._requests.put((work, monitor, future))
        while not wait([future], self._poll_seconds).done:
            if monitor.has_timed_out:
                raise CallTimeout
        return future.result()

    def _serve_requests(self) -> None:
        for work, monitor, future in iter(self._requests.get, None):
            try:
                future.set_result(self._run_on_current_thread(work, monitor))
            except BaseException as error:
                future.set_exception(error)

    @contextlib.contextmanager
    def _install_signal_handler(self, monitor: CallMonitor) -> Iterator[None]:
        if not _is_main_thread():
            yield
            return

        def handle_signal(*arguments: Any) -> None:
            if not monitor.has_timed_out and callable(previous_handler):
                previous_handler(*arguments)
            elif monitor.has_timed_out and self._monitor is monitor:
                raise CallTimeout

        signal_number = _get_interrupt_signal()
        previous_handler = signal.getsignal(signal_number) or signal.SIG_DFL
        signal.signal(signal_number, handle_signal)
        try:
            yield
        finally:
            signal.signal(signal_number, previous_handler)

    def _start_monitoring(self, monitor: CallMonitor) -> None:
        with self._lock:
            self._monitor = monitor
            if self._may_exit and is_forked():
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
            self._schedule_exit(get_hard_timeout(monitor.timeout))
            if self._timer_thread is None:
                self._timer_thread = start_daemon_thread(self._poll_progress)

    def _stop_monitoring(self) -> None:
        with self._lock:
            if self._monitor is not None:
                self._schedule_exit(0)
                self._monitor = None

    def _poll_progress(self) -> None:
        last_progress, last_progress_time = None, 0.0
        while not self._closed.wait(self._poll_seconds):
            with self._lock:
                if (monitor := self._monitor) is None or self._closed.is_set():
                    self._timer_thread = None
                    return
                if (progress := (monitor, monitor.count_completed_calls())) != last_progress:
                    last_progress, last_progress_time = progress, time.monotonic()
                    self._schedule_exit(get_hard_timeout(monitor.timeout))
                elif time.monotonic() - last_progress_time >= monitor.timeout:
                    self._interrupt_call(monitor)
                self._tracker.supervise_processes()

    def _interrupt_call(self, monitor: CallMonitor) -> None:
        monitor.has_timed_out = True
        monitor.cancel_calls()
        # Kill first: `os.system` ignores interrupts, and `subprocess.run` would leave orphans.
        self._tracker.kill_processes()
        assert monitor.thread and monitor.thread.ident
        if monitor.thread is not threading.main_thread():
            # Executor threads and Dask tasks receive no signals, and must not be left spinning.
            thread_id = ctypes.c_ulong(monitor.thread.ident)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(thread_id, ctypes.py_object(CallTimeout))
        elif is_windows():
            signal.raise_signal(_get_interrupt_signal())
        else:
            signal.pthread_kill(monitor.thread.ident, _get_interrupt_signal())

    def _schedule_exit(self, seconds: float) -> None:
        """Exit after `seconds`, by a timer that does not need the GIL. 0 cancels the timer."""
        if not self._may_exit:
            return
        if is_forked():  # After a fork faulthandler's timer may deadlock.
            signal.setitimer(signal.ITIMER_REAL, seconds)
        elif seconds:
            faulthandler.dump_traceback_later(seconds, exit=True, file=2)
        else:
            faulthandler.cancel_dump_traceback_later()


def _get_interrupt_signal() -> int:
    """Programs seldom use SIGURG. On Windows only SIGINT wakes a sleeping thread."""
    return signal.SIGINT if is_windows() else signal.SIGURG


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
