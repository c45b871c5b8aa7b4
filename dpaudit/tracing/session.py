"""Calls the mechanism under a recorder, within a budget."""

import contextlib
import functools
import inspect
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple

import numpy as np

from dpaudit.base.settings import Settings
from dpaudit.base.text import escape_text, truncate_text
from dpaudit.errors import AuditError, MechanismError, UsageError
from dpaudit.execution.mechanism import Mechanism, get_mechanism_name, is_output_exception
from dpaudit.execution.random_state import use_seeded_globals
from dpaudit.execution.supervision.output_capture import OutputCapture
from dpaudit.neighbors import Relation
from dpaudit.options import ORDER, Options
from dpaudit.tracing import calls, places, readings
from dpaudit.tracing.patches import Patches
from dpaudit.tracing.places import Site
from dpaudit.tracing.recorder import Recorder
from dpaudit.tracing.rewriting import CALLS, OPERATIONS
from dpaudit.tracing.tape import Plan, Roles, Tape


class OutOfCalls(Exception):
    """The budget is spent."""


class Ranking(NamedTuple):
    """The output shows only the order of this many values: the highest, or with −1 the lowest."""

    sign: int
    places: int


class Session:
    def __init__(
        self,
        mechanism: Any,
        relation: Relation,
        options: Options,
        progress: Callable[[str, int, int], None] | None,
    ) -> None:
        self.name, self.relation, self._settings = (
            get_mechanism_name(mechanism),
            relation,
            Settings.capture_user_settings(),
        )
        self._printed = OutputCapture(lambda: True, relation.fingerprint is not None)
        try:
            with self._printed.capture_output(), self._settings.apply_to_thread():
                self.mechanism = Mechanism(mechanism)
        except BaseException:
            self._printed.close()
            raise
        self.runs, self.calls, self.ignore = options.runs or 0, 0, options.ignore
        self._progress = progress
        self.rng = np.random.default_rng(options.seed)
        self.roles = Roles()
        self.unstable: set[str] = set()
        """Parts of the output that differ even when every known draw is the same."""
        self.has_unseen_inputs = False
        """Whether the input of a step does."""
        self.moved: set[Site] = set()
        """The sites that some pair has moved, and so are steps."""
        self.verified: set[Site] = set()
        self.late: set[Site] = set()
        """The sites whose noise has the data added to it in instalments."""
        self.sized: set[Site] = set()
        """The sites that drew more on one dataset of a pair than on the other."""
        self.as_many: dict[Site, bool] = {}
        """Whether a site has always drawn as many numbers as there are records."""
        self.unsteady: set[Site] = set()
        """The choices whose laws one call does not show: they drift, or share a uniform draw."""
        self.rankings: dict[Site, Ranking | None] = {}
        self.accepted: dict[Site, tuple[float, float] | None] = {}
        """For a site that draws again and again, the noisy values that it accepts."""
        self.response_laws: dict[Any, dict[Any, float]] = {}
        self.traced = 0
        """How many times more code had to be traced."""
        self.code = _code_of(self.mechanism.function)
        self._patches = Patches(self.code and places.package_of(self.code.co_filename))
        self._seconds, self._started = options.seconds, time.monotonic()
        self._has_succeeded = False

    @property
    def used(self) -> float:
        """The share of the budget that is gone."""
        elapsed = time.monotonic() - self._started
        return max(self.calls / self.runs, elapsed / self._seconds if self._seconds else 0)

    @contextlib.contextmanager
    def patched(self) -> Iterator[None]:
        if CALLS:
            self._printed.close()
            raise UsageError("A trace is already running in this process. Run one at a time.")
        try:
            with use_seeded_globals(self.rng.bytes(32)):
                self._patches.adapt()
                self._patches.follow([self.code] if self.code else [])
                yield
        finally:
            self._patches.undo()
            self._printed.close()

    def call(self, dataset: Any, plan: Plan | None = None, explores: bool = False) -> Tape:
        """With `explores`, it notes what code runs, and starts again if more has to be traced."""
        plan = plan or Plan()
        while True:
            executed: set[CodeType] | None = set() if explores or not self._has_succeeded else None
            recorder = self._recorded(dataset, plan, executed)
            is_new = self._patches.adapt() | self._patches.follow(executed or (), recorder.carriers)
            if not is_new:
                self._has_succeeded |= recorder.tape.error is None
                return recorder.tape
            self.traced += 1

    def differences(self, first: Tape, second: Tape) -> list[str]:
        paths = readings.differences(first.output, second.output)
        return [path for path in paths if self.is_stable(path)]

    def is_stable(self, path: str) -> bool:
        return not any(part in path for part in self.unstable)

    def failure(self, tape: Tape) -> MechanismError:
        """For a mechanism that never returned."""
        message = "" if self.relation.fingerprint else f": {tape.error}"
        place = f" at {tape.raised_at.file}, line {tape.raised_at.line}" if tape.raised_at else ""
        cause = escape_text(truncate_text(f"{type(tape.error).__name__}{message}", 300))
        return MechanismError(f"{self.name} raised on every dataset tried{place}, with {cause}")

    def _recorded(self, dataset: Any, plan: Plan, executed: set[CodeType] | None) -> Recorder:
        if self.used >= 1:
            raise OutOfCalls
        self.calls += 1
        if self._progress is not None:
            self._progress("tracing", int(self.used * self.runs), self.runs)
        data, rng = self.relation.maker(dataset)(), np.random.default_rng(self.rng.integers(2**63))
        recorder = Recorder(plan, self.roles, self.rng, sys._getframe(), calls.wrapped)
        tape, size = recorder.tape, [1] * self.mechanism.is_batched
        try:
            with self._listening(recorder, executed):
                output = self.mechanism.call(data, *size, rng=rng)
                output = list(output) if inspect.isgenerator(output) else output
        except SystemExit:
            raise MechanismError(f"{self.name} called sys.exit. Return or raise instead.") from None
        except BaseException as error:
            # With real rows an AuditError is an output too, since its message may quote them.
            is_fatal = isinstance(error, AuditError) and self.relation.fingerprint is None
            if is_fatal or not is_output_exception(error):
                raise
            frames = [(f.f_code, line) for f, line in traceback.walk_tb(error.__traceback__)]
            site = tuple(places.Place(c.co_filename, n, c.co_qualname) for c, n in frames[::-1])
            tape.error, tape.raised_at = error.with_traceback(None), places.shown(site)[0]
            tape.output = readings.error_parts(error)
            return recorder
        try:
            tape.output = readings.parts_of(output, ORDER not in self.ignore)
        except (Exception, SystemExit) as error:
            if isinstance(error, MechanismError) and not _has_user_frames(error):
                raise MechanismError(f"{self.name} {error}.") from None
            if self.relation.fingerprint is None:
                raise
            # A lazy output runs user code, whose message or exit status may quote a row.
            raise MechanismError(
                f"{self.name} returned an output that raised {type(error).__name__} when it was "
                "read. Return plain data."
            ) from None
        return recorder

    @contextlib.contextmanager
    def _listening(self, recorder: Recorder, executed: set[CodeType] | None) -> Iterator[None]:
        def on_event(frame: FrameType, event: str, _: Any) -> None:
            if event == "call" and executed is not None and recorder.is_listening():
                executed.add(frame.f_code)

        profiler = sys.getprofile()
        with (
            warnings.catch_warnings(action="ignore"),
            self._printed.capture_output(),
            self._settings.apply_to_thread(),
        ):
            try:
                CALLS.extend([recorder] if recorder.plan.is_heard else [])
                if recorder.plan.is_logged:
                    OPERATIONS.append(recorder)
                # A profiler written in C cannot be put back from here.
                if executed is not None and (profiler is None or callable(profiler)):
                    sys.setprofile(on_event)
                yield
            finally:
                CALLS.clear()
                OPERATIONS.clear()
                recorder.arithmetic.index.close()
                if sys.getprofile() is on_event:
                    sys.setprofile(profiler)


def _has_user_frames(error: BaseException) -> bool:
    frames = traceback.walk_tb(error.__traceback__)
    return any(places.package_of(frame.f_code.co_filename) != "" for frame, _ in frames)


def _code_of(function: Any) -> CodeType | None:
    while isinstance(function, functools.partial):
        function = function.func
    function = inspect.unwrap(function)
    return getattr(function, "__code__", getattr(type(function).__call__, "__code__", None))
