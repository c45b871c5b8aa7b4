"""No row of an `around` dataset shows in what pytest or the command line prints of a failure."""

import os
import subprocess
import sys

import pytest

import dpaudit

# The rows are built in a separate module, since pytest rightly shows a test's own variables.
HELPER_SOURCE = """
import time, unittest.mock
import pandas, pytest, dpaudit
from dpaudit import *

def make_rows(last_age=40):
    return [{"name": f"MARKED{n}", "age": age} for n, age in enumerate([30, 31, last_age])]

PERSON, CLAIM = Rows(name=Strings(), age=Integers(0, 99)), PureDP(1)

def make_relation(**options):
    return AddRemove(PERSON, around=make_rows(), **options)

def run_audit():
    return audit(len, CLAIM, make_relation(), runs=400, seed=0)

def make_raiser(kind):
    def mechanism(data):
        raise kind(str(data))
    return mechanism

class Unreadable:
    def __init__(self, data):
        self.data = data
    def __len__(self):
        return 3
    def __iter__(self):
        raise RuntimeError(self.data)

def make_cycle(data):
    data.append(data)
    return data

def inject_internal_error(attempt):
    with unittest.mock.patch.object(Result, "from_witnesses", side_effect=KeyError(make_rows())):
        attempt()
"""
FAILING_CALLS = [
    "AddRemove(PERSON, around=make_rows(last_age=400))",
    "AddRemove(PERSON, around=pandas.DataFrame(make_rows(last_age=400)))",
    "AddRemove(PERSON, around=Unreadable(make_rows()))",
    "AddRemove(PERSON, around=make_rows()[0])",
    "AddRemove(PERSON, around=make_rows(), max_size=2)",
    "AddRemove(PERSON, around=make_rows(), container='lsit')",
    "AddRemove(PERSON, arround=make_rows())",
    "AddRemove(PERSON, make_rows())",
    "AddRemove(None, around=make_rows())",
    "ReplaceOne(PERSON, around=make_rows())",
    "ReplaceOne(PERSON, around=make_rows(), size=9)",
    "audit(make_raiser(ValueError), CLAIM, make_relation(), runs=100)",
    "audit(make_raiser(SystemExit), CLAIM, make_relation(), runs=100)",
    "audit(make_raiser(BaseException), CLAIM, make_relation(), runs=100)",
    "audit(make_raiser(pytest.fail.Exception), CLAIM, make_relation(), runs=100)",
    "audit(make_raiser(ValueError), CLAIM, make_relation(), runs=100, workers=2)",
    "audit(lambda data: time.sleep(1), CLAIM, make_relation(), runs=100, timeout=0.05)",
    "assert_no_violation(Unreadable, CLAIM, make_relation(), runs=400)",
    "audit(make_cycle, CLAIM, make_relation(), runs=100)",
    "audit(batched(lambda data, size, rng: str(data)), CLAIM, make_relation(), runs=100)",
    "inject_internal_error(run_audit)",
    "audit(len, CLAIM, neighbors=make_relation(), runs=1)",
    "audit(len, CLAIM, AddRemove(PERSON), around=make_rows())",
    "replay(len, run_audit(), around=make_rows(last_age=41))",
    "replay(len, run_audit(), around=make_rows(last_age=400))",
    "replay(len, run_audit(), around=make_rows(), runs=1)",
    "replay(len, None, around=make_rows())",
    "replay(len, run_audit(), make_rows())",
    "assert_no_violation(list, CLAIM, make_relation(), runs=400)",
    "assert_no_violation(make_raiser(KeyError), CLAIM, make_relation(), runs=100)",
    "assert_violates(len, CLAIM, AddRemove(PERSON), around=make_rows())",
]


def test_pytest_shows_no_row_for_any_failure(pytester):
    tests = (f"def test_{number}():\n    {call}\n" for number, call in enumerate(FAILING_CALLS))
    control = "def test_control():\n    audit(len, CLAIM, Pairs([(make_rows(), [])]), runs=1)\n"
    pytester.makepyfile(
        helpers=HELPER_SOURCE, test_all="from helpers import *\n" + "".join(tests) + control
    )
    flags = ["--showlocals", "--tb=long", "-vv", "--junitxml=out.xml", "-o", "junit_logging=all"]
    run = pytester.runpytest_subprocess(*flags)
    run.assert_outcomes(failed=len(FAILING_CALLS) + 1)
    printed, _, control_output = run.stdout.str().partition("_ test_control _")
    junit_xml = (pytester.path / "out.xml").read_text("utf-8").partition('name="test_control"')[0]
    assert "MARKED" in control_output
    assert [
        line for line in (printed + run.stderr.str() + junit_xml).splitlines() if "MARKED" in line
    ] == []
    assert "NameError" not in printed and "Record 3 of `around`" in printed


def test_errors_keep_their_type_unless_their_message_may_quote_a_row():
    domain = dpaudit.Integers(0, 9)
    with pytest.raises(ValueError, match="Record 1") as exc_info:
        dpaudit.AddRemove(domain, around=[10])
    assert exc_info.value.__context__ is None
    with pytest.raises(TypeError, match="size"):
        dpaudit.ReplaceOne(domain, around=[1])

    class Rows(list):
        def __iter__(self):
            raise KeyError(7)

    with pytest.raises(dpaudit.AuditError, match=r"^KeyError was raised") as exc_info:
        dpaudit.AddRemove(domain, around=Rows())
    assert __file__ in exc_info.value.__notes__[0]


@pytest.mark.parametrize("arguments", [(), ("a row",)])
def test_ctrl_c_still_interrupts(arguments):
    class Rows(list):
        def __iter__(self):
            raise KeyboardInterrupt(*arguments)

    with pytest.raises(KeyboardInterrupt) as exc_info:
        dpaudit.AddRemove(dpaudit.Integers(0, 9), around=Rows())
    assert not exc_info.value.args


def test_the_command_line_shows_no_row_even_with_tracebacks(tmp_path):
    echo = "import sys; print(sys.stdin.readline().partition('[')[2], flush=True)"
    around = 'kind = "add-remove", records = "strings", around = "names.csv"'
    specs = {
        "raises": ('mechanism = "user.py:raises"', around),
        "escapes": ('mechanism = "user.py:escapes"', around),
        "echoes": (f"command = {[sys.executable, '-c', echo]}", around),
        "no kind": ('mechanism = "user.py:raises"', around.partition(",")[2]),
        "too long": ('mechanism = "user.py:raises"', around.replace("strings", "strings:2")),
        "inline": ('mechanism = "user.py:raises"', around.replace('"names.csv"', '["MARKED"]')),
    }
    for name, (mechanism, neighbors) in specs.items():
        spec = f"{mechanism}\nneighbors = {{ {neighbors} }}\nclaims = [{{ epsilon = 1 }}]"
        (tmp_path / f"{name}.toml").write_text(spec)
    (tmp_path / "names.csv").write_text("value\nMARKED\nMARKED\nMARKED\n")
    (tmp_path / "user.py").write_text(
        "def raises(data): raise ValueError(data)\ndef escapes(data): raise BaseException(data)"
    )
    process = subprocess.run(
        [sys.executable, "-m", "dpaudit", "run", ".", "--runs", "100", "--report", "out"],
        cwd=tmp_path,
        env=os.environ | {"DPAUDIT_TRACEBACK": "1"},
        capture_output=True,
        text=True,
    )
    assert (process.stdout.count("FAILED"), process.stdout.count("BAD SPEC")) == (3, 3)
    assert "Traceback" in process.stderr and "which is not a reply" in process.stderr
    assert "RKED" not in process.stdout + process.stderr + (tmp_path / "out/index.md").read_text(
        "utf-8"
    )
