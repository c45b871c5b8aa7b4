"""The limits on an audit's run count and duration."""

import math
import time
from collections.abc import Iterable

from dpaudit import limits
from dpaudit.options import MIN_RUNS, Options

DEFAULT_RUNS, DEFAULT_SECONDS, MAX_DEFAULT_SECONDS = 1_000_000, 10.0, 300.0
_LEARNING_SECONDS = 0.8
# The rest of the time is reserved for final candidates that are slower than the first datasets.
_SAMPLING_SHARE = 0.75
# As fractions of the time limit: the end of the search, of planned confirmation, and of all runs.
SEARCH_DEADLINE, PLANNED_DEADLINE, HARD_DEADLINE = 0.7, 1.05, 1.2


class TimeBudgetExceeded(Exception):
    """The next runs would take the audit past its time limit."""


class Budget:
    """Converts a time limit to a run count, such that an audit with that count repeats this one.

    Until `freeze_run_count` is called, the audit sizes its steps only by `reserve_runs`, and the
    final count agrees with every answer of that method. If `options` gives no budget, the limits
    extend to the largest of `useful_run_counts` that fits in MAX_DEFAULT_SECONDS.
    """

    def __init__(self, options: Options, useful_run_counts: Iterable[float] = ()) -> None:
        is_default = options.runs is None and options.seconds is None
        self.seconds = DEFAULT_SECONDS if is_default else options.seconds
        self._max_runs = options.runs or (DEFAULT_RUNS if is_default else limits.MAX_RUNS)
        self._min_runs = self._max_runs if self.seconds is None else MIN_RUNS
        self._useful_run_counts = useful_run_counts if is_default else ()
        self.start_time = time.monotonic()
        self.logged_seconds: float | None = None
        """The elapsed time in a logged audit, which must be the same when it is resumed."""
        self.is_frozen = self.has_timed_out = False
        self.used_runs = 0
        self.seconds_per_run = 0.0

    @property
    def runs(self) -> int:
        """The total run count, which is an estimate until `freeze_run_count` is called."""
        if self._min_runs == self._max_runs or not self.seconds_per_run:
            return self._max_runs
        remaining_seconds = self.get_remaining_seconds()
        seconds = max(remaining_seconds - _LEARNING_SECONDS, remaining_seconds / 5)
        estimate = self.used_runs + _SAMPLING_SHARE * seconds / self.seconds_per_run
        return min(max(int(float(f"{estimate:.2g}")), self._min_runs), self._max_runs)

    @property
    def probe_reserve(self) -> int:
        """The runs reserved for warm-up calls and probes of workers, even without workers."""
        return min(max(self.runs // 100, min(self.runs // 25, 24)), 1024)

    @property
    def remaining_runs(self) -> int:
        return max(self.runs - self.probe_reserve - self.used_runs, 0)

    def reserve_runs(self, run_count: int) -> bool:
        """Return whether the total is at least `run_count`, and constrain it to stay that way."""
        if is_allowed := self.runs >= run_count:
            self._min_runs = max(self._min_runs, run_count)
        else:
            self._max_runs = min(self._max_runs, run_count - 1)
        return is_allowed

    def extend_time_limit(self, min_seconds_per_run: float) -> None:
        """Extend the default limits once a few runs are timed. Later calls have no effect."""
        seconds_per_run = min_seconds_per_run / _SAMPLING_SHARE
        for run_count in self._useful_run_counts:
            if self.seconds and run_count * seconds_per_run <= MAX_DEFAULT_SECONDS:
                self.seconds = max(self.seconds, run_count * seconds_per_run)
                self._min_runs = max(self._min_runs, int(run_count))
                self._max_runs = max(self._max_runs, self._min_runs)
            if self._max_runs * seconds_per_run <= DEFAULT_SECONDS:
                break  # Time is not the constraint, and later counts are slow to compute.
        self._useful_run_counts = ()

    def freeze_run_count(self) -> None:
        self._min_runs = self._max_runs = self.runs
        self.is_frozen = True

    def get_remaining_seconds(self, factor: float = 1.0) -> float:
        """Return the seconds until the time limit multiplied by `factor` is reached."""
        if self.seconds is None:
            return math.inf
        if (elapsed_seconds := self.logged_seconds) is None:
            elapsed_seconds = time.monotonic() - self.start_time
        return factor * self.seconds - elapsed_seconds
