"""With `around`, user code that runs outside a call of the mechanism cannot print a row either."""

import contextlib
import gc
import logging
import os
import sys
import threading
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

import dpaudit
from dpaudit import AddRemove, PureDP, Strings

ROWS = ["MARKED"] * 3
RELATION = AddRemove(Strings(), around=ROWS)


def run_replay(mechanism):
    result = dpaudit.audit(len, PureDP(1), RELATION, runs=200, seed=0, workers=1)
    return dpaudit.replay(mechanism, result, around=ROWS, runs=40, seed=0)


def run_batched(mechanism):
    batched = dpaudit.batched(lambda rows, size, rng: [mechanism(rows) for _ in range(size)])
    return dpaudit.audit(batched, PureDP(1), RELATION, runs=40, seed=0, workers=1)


ENTRY_POINTS = {
    "trace": lambda mechanism: dpaudit.trace(mechanism, PureDP(1), RELATION, runs=24, seed=0),
    "audit": lambda mechanism: dpaudit.audit(
        mechanism, PureDP(1), RELATION, runs=40, seed=0, workers=1
    ),
    "batched": run_batched,
    "replay": run_replay,
}


def emit_everywhere(value):
    print(value)
    print(value, file=sys.stderr)
    os.write(2, str(value).encode())
    logging.getLogger("library").error("%s", value)
    warnings.warn(str(value), stacklevel=1)
    return 0


class Output:
    def __init__(self, rows):
        self.size, self._rows = len(rows), rows


class LoggingProperty(Output):
    @property
    def total(self):
        return emit_everywhere(self._rows)


class LoggingIterable(Output):
    def __iter__(self):
        yield emit_everywhere(self._rows)


class Finalized(Output):
    def __del__(self):
        emit_everywhere(self._rows)
        raise ValueError(self._rows)


class Cyclic(Finalized):
    def __init__(self, rows):
        super().__init__(rows)
        self._self = self


class Unreadable(Finalized):
    def __iter__(self):
        raise RuntimeError(self._rows)


def raise_finalized(rows):
    raise ValueError(Finalized(rows))


def raise_in_thread(rows):
    thread = threading.Thread(target={}.__getitem__, args=(str(rows),))
    thread.start()
    thread.join()
    return 0


MECHANISMS = {
    "map": lambda rows: map(emit_everywhere, rows),
    "nested generator": lambda rows: {"values": (emit_everywhere(row) for row in rows)},
    "property": LoggingProperty,
    "iterable": LoggingIterable,
    "finalizer": Finalized,
    "cycle": Cyclic,
    "unreadable": Unreadable,
    "exception": raise_finalized,
    "thread": raise_in_thread,
}


@pytest.fixture
def collect_output(capfd, caplog, recwarn, monkeypatch):
    """A function that returns everything that an entry point emitted or raised."""
    reports = []
    monkeypatch.setattr(sys, "unraisablehook", lambda info: reports.append(repr(info.exc_value)))
    monkeypatch.setattr(threading, "excepthook", lambda info: reports.append(repr(info.exc_value)))

    def run_and_collect(entry_point, mechanism):
        try:
            reports.append(str(ENTRY_POINTS[entry_point](mechanism)))
        except dpaudit.AuditError as error:
            reports.extend(traceback.format_exception(error))
        gc.collect()
        messages = [str(warning.message) for warning in recwarn]
        return "\n".join([*capfd.readouterr(), caplog.text, *messages, *reports])

    return run_and_collect


@pytest.mark.parametrize("name", MECHANISMS)
@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
def test_no_channel_shows_a_row(collect_output, entry_point, name):
    assert "MARKED" not in collect_output(entry_point, MECHANISMS[name])


@pytest.mark.parametrize("entry_point", ["trace", "audit"])
def test_a_saved_stream_and_an_existing_thread_are_silent(collect_output, entry_point):
    stream = sys.stdout
    with ThreadPoolExecutor(1) as executor:
        executor.submit(int).result()

        def print_rows(rows):
            print(rows, file=stream)
            os.write(stream.fileno(), str(rows).encode())
            return executor.submit(emit_everywhere, rows).result()

        assert "MARKED" not in collect_output(entry_point, print_rows)


def raise_audit_error(rows):
    raise dpaudit.MechanismError(rows)


@pytest.mark.parametrize(
    "mechanism",
    [
        raise_audit_error,
        lambda rows: map(raise_audit_error, rows),
        lambda rows: map(dpaudit.PureDP, rows),
        lambda rows: map(sys.exit, rows),
    ],
)
def test_errors_of_a_trace_quote_no_row(collect_output, mechanism):
    assert "MARKED" not in collect_output("trace", mechanism)


class Abort(BaseException):
    pass


def abort_with_maximum(ages):
    raise Abort(max(ages, default=0))


@pytest.mark.parametrize(
    ("entry_point", "mechanism"),
    [
        (dpaudit.trace, lambda ages: map(sys.exit, ages)),
        (dpaudit.trace, abort_with_maximum),
        (dpaudit.audit, abort_with_maximum),
        (dpaudit.audit, dpaudit.batched(lambda ages, size, rng: [0] * ages[0])),
    ],
)
def test_errors_hold_no_number_that_the_mechanism_computed(entry_point, mechanism):
    relation = AddRemove(dpaudit.Integers(0, 117), around=[117] * 3)
    with pytest.raises(BaseException) as exc_info:
        entry_point(mechanism, PureDP(1), relation, runs=40, seed=0)
    assert isinstance(exc_info.value, dpaudit.AuditError)
    assert "117" not in str(exc_info.value).rpartition("}")[2]


@pytest.mark.parametrize("mechanism", [len, Unreadable, lambda rows, unbound: 0])
@pytest.mark.parametrize("entry_point", ["trace", "audit"])
def test_output_resumes_afterwards(capfd, caplog, entry_point, mechanism):
    hooks = sys.unraisablehook, threading.excepthook, warnings.showwarning, sys.stdout.write
    with contextlib.suppress(dpaudit.AuditError):
        ENTRY_POINTS[entry_point](mechanism)
    assert hooks == (
        sys.unraisablehook,
        threading.excepthook,
        warnings.showwarning,
        sys.stdout.write,
    )
    with pytest.warns(UserWarning, match="resumed"):
        emit_everywhere("resumed")
    assert "".join(capfd.readouterr()).count("resumed") == 3 and "resumed" in caplog.text


def test_an_idle_lease_ends_without_close(capfd, monkeypatch):
    from dpaudit.base import output_suppression

    monkeypatch.setattr(output_suppression, "IDLE_TIMEOUT", 0.0)
    earlier_threads = set(threading.enumerate())
    with output_suppression.SuppressionLease().hold():
        print("hidden")
    for thread in set(threading.enumerate()) - earlier_threads:
        thread.join()
    print("visible")
    assert capfd.readouterr().out == "visible\n"
