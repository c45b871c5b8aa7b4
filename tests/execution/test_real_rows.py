"""A mechanism's prints, logs and exceptions never reveal a row of an `around` dataset."""

import ctypes
import logging
import os
import subprocess
import sys

import pytest

import dpaudit
from dpaudit.auditing import run_audit
from dpaudit.execution.external.command import Command
from dpaudit.execution.session import Job
from dpaudit.execution.workers.worker import serialize_job
from dpaudit.options import Options

NAMES = dpaudit.Categories(["MARKED", "other"])
REAL_RELATION = dpaudit.AddRemove(NAMES, around=["MARKED"] * 3)
SYNTHETIC_RELATION = dpaudit.Pairs([(["MARKED"] * 3, ["MARKED"] * 2)])
ECHO_SOURCE = """
import json, sys
for line in sys.stdin:
    print(line, file=sys.stderr, flush=True)
    request = json.loads(line)
    print(json.dumps({"id": request["id"], "outputs": [0] * request["count"]}), flush=True)
"""
PRINT_FUNCTIONS = {
    "print": print,
    "buffer": lambda text: sys.stderr.buffer.write(text.encode()),
    "original": lambda text: sys.__stdout__.write(text),
    "descriptor": lambda text: os.write(2, text.encode()),
    "C": lambda text: ctypes.CDLL(None).printf(text.encode()),
    "logging": logging.getLogger("library").error,
    "child": lambda text: subprocess.run(["echo", text]),
}


@pytest.fixture
def capture_audit_output(capfd, caplog):
    def run_and_capture(mechanism, relation, isolate=False):
        options = Options(runs=20, seed=0, workers=1)
        run_audit(mechanism, dpaudit.PureDP(1), relation, options, isolate=isolate)
        sys.__stdout__.flush()
        ctypes.CDLL(None).fflush(None)
        return "".join(capfd.readouterr()) + caplog.text

    return run_and_capture


@pytest.mark.parametrize("print_method", PRINT_FUNCTIONS)
def test_prints_are_dropped_only_around_real_rows(capture_audit_output, print_method):
    def print_dataset(data):
        PRINT_FUNCTIONS[print_method](str(data))
        return 0

    assert "MARKED" not in capture_audit_output(print_dataset, REAL_RELATION)
    assert "MARKED" in capture_audit_output(print_dataset, SYNTHETIC_RELATION)


def test_worker_stderr_is_dropped_only_around_real_rows(capture_audit_output):
    def write_dataset(data):
        return os.write(2, str(data).encode()) * 0

    assert "MARKED" not in capture_audit_output(write_dataset, REAL_RELATION, isolate=True)
    assert "MARKED" in capture_audit_output(write_dataset, SYNTHETIC_RELATION, isolate=True)


def test_command_stderr_is_dropped_only_around_real_rows(capture_audit_output):
    arguments = [sys.executable, "-S", "-c", ECHO_SOURCE]
    assert "MARKED" not in capture_audit_output(Command(arguments), REAL_RELATION)
    assert "MARKED" in capture_audit_output(Command(arguments), SYNTHETIC_RELATION)


def raise_mechanism_error(data):
    raise dpaudit.MechanismError(data)


@pytest.mark.parametrize(
    "mechanism", [raise_mechanism_error, lambda data: dpaudit.PureDP(str(data))]
)
def test_an_audit_error_that_the_mechanism_raises_is_an_output(mechanism):
    with pytest.raises(dpaudit.MechanismError, match="failed on every other") as error_info:
        dpaudit.audit(mechanism, dpaudit.PureDP(1), REAL_RELATION, runs=100)
    assert "MARKED" not in str(error_info.value).partition(" raised ")[2]


def test_repr_of_a_serialized_job_contains_no_row():
    serialized = serialize_job(Job(len, REAL_RELATION, 0, 60))
    assert b"MARKED" in serialized.payload and "MARKED" not in repr(serialized)
