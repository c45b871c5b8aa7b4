"""Warnings are audited identically with and without `-X context_aware_warnings`."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """
import sys, threading, warnings
from concurrent.futures import ThreadPoolExecutor
import dpaudit

def warn_directly(data, rng):
    if data:
        warnings.warn("some data")
    return rng.random()

def warn_in_thread(data, rng):
    if data:
        thread = threading.Thread(target=warnings.warn, args=("some data",))
        thread.start()
        thread.join()
    return rng.random()

def is_refuted(mechanism, **options):
    return dpaudit.audit(mechanism, dpaudit.PureDP(1), dpaudit.Pairs([([], [1])]),
                         runs=400, seed=0, ignore="float-bits", **options).violated

def check_filters(action, mechanism, **options):
    with warnings.catch_warnings(record=True, action=action) as recorded:
        before = warnings._get_filters()[:], warnings.filters[:], warnings.showwarning
        assert is_refuted(mechanism, **options) == (action != "ignore"), (action, mechanism)
        assert before == (warnings._get_filters(), warnings.filters, warnings.showwarning)
    assert not recorded

with ThreadPoolExecutor(1) as executor:
    for mechanism in (warn_directly, warn_in_thread):
        assert is_refuted(mechanism)
        for action in ("default", "error", "ignore"):
            check_filters(action, mechanism)
            executor.submit(check_filters, action, mechanism).result()
check_filters("default", warn_in_thread, workers=2)
check_filters("ignore", warn_in_thread, workers=2)
"""


@pytest.mark.parametrize(
    ("flags", "environment"),
    [
        (["-X", "context_aware_warnings=1", "-X", "thread_inherit_context=0"], {}),
        ([], {"PYTHON_CONTEXT_AWARE_WARNINGS": "1", "PYTHON_THREAD_INHERIT_CONTEXT": "1"}),
    ],
)
def test_a_leak_through_a_warning_is_found_unless_it_is_ignored(flags, environment):
    command = [sys.executable, *flags, "-c", SCRIPT]
    process = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")


def test_the_tests_of_warning_filters_pass_under_pytest_with_the_flag():
    test_file = Path(__file__).with_name("test_settings.py")
    # With the flag, `catch_warnings` does not reach an existing thread, as one test requires.
    selection = "(warning or filters or users_settings) and not workers and not other_threads"
    command = [sys.executable, "-X", "context_aware_warnings=1", "-m", "pytest", "-q"]
    command += ["-p", "no:cacheprovider", str(test_file), "-k", selection]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout
