"""The pytest plugin, tested in nested pytest sessions."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from msgspec.structs import replace

# A run inside this process unloads what it imported, and NumPy cannot be loaded twice.
import dpaudit.auditing
import dpaudit.report.files.report_files
import dpaudit.report.pictures
from dpaudit.report.files import writer
from dpaudit.result import Inconclusive

TESTS = """
import dpaudit, pytest
from dpaudit_mechanisms.randomized_response import randomized_response

def audit_claim(epsilon=1, **options):
    bit = dpaudit.Local(dpaudit.Integers(0, 1))
    dpaudit.assert_no_violation(randomized_response, dpaudit.PureDP(epsilon), bit, **options)

pytestmark = pytest.mark.dpaudit(runs=4000)

def test_twice():
    audit_claim()
    audit_claim()

@pytest.mark.dpaudit(runs=3000)
def test_overridden_options():
    audit_claim(seed=7, ignore=())

@pytest.mark.parametrize("name", ["../a b"])
def test_false_claim(name):
    audit_claim(0.1)
"""


@pytest.fixture
def run_audits(pytester, monkeypatch):
    """A function that runs `TESTS`, and returns the options that each audit received."""
    pytester.makepyfile(test_privacy=TESTS)
    audit, calls = dpaudit.auditing.audit, []

    def record_options(*arguments, **options):
        calls.append(options)
        return audit(*arguments, **options)

    monkeypatch.setattr(dpaudit.auditing, "audit", record_options)

    def run_pytest(*flags):
        calls.clear()
        pytester.runpytest(*flags)
        return list(calls)

    return run_pytest


def list_seeds(calls):
    return [options["seed"] for options in calls]


def test_seeds_depend_on_the_test_id_and_the_seed_setting(run_audits):
    first, second, explicit, last = list_seeds(run_audits())
    assert len({first, second, last}) == 3 and explicit == 7
    assert list_seeds(run_audits("-k", "false_claim")) == [last]
    assert list_seeds(run_audits("-k", "false_claim", "--dpaudit-seed=1")) != [last]


def test_precedence_is_arguments_markers_flags_then_ini_file(run_audits, pytester):
    pytester.makeini("[pytest]\ndpaudit_budget = 9\ndpaudit_ignore = order, errors")
    calls = run_audits("--dpaudit-budget=0.5", "--strict-markers", "-m", "dpaudit")
    assert [options["runs"] for options in calls] == [2000, 2000, 1500, 2000]
    assert [options["ignore"] for options in calls[1:3]] == [("order", "errors"), ()]


def test_failure_shows_the_evidence_and_no_internal_frames(pytester):
    pytester.makepyfile(test_privacy=TESTS)
    outcome = pytester.runpytest("--dpaudit-seed=3")
    outcome.assert_outcomes(passed=2, failed=1)
    outcome.stdout.fnmatch_lines(
        [
            "E *Claim *pure DP with ε = 0.1*",
            "E *Bounds *ε ≥*",
            "E *Replay *audit(mechanism, PureDP(epsilon=0.1), Local(*seed=*",
            "E *Rerun *pytest 'test_privacy.py::test_false_claim[[]../a b]' --dpaudit-seed=3",
            "*= privacy audits =*",
            "*test_false_claim*violation (UNEXPECTED)*epsilon ≥*",
            "*test_overridden_options*no violation found*",
        ]
    )
    outcome.stdout.no_fnmatch_line("*assertions.py*")


def test_xdist_runs_the_same_audits_with_junit_properties_and_reports(run_audits, pytester):
    serial_seeds = list_seeds(run_audits("-k", "not twice"))
    flags = ["-k", "not twice", "--junitxml=out.xml", "--dpaudit-report=new/reports"]
    outcome = pytester.runpytest_subprocess("-n", "1", *flags)
    outcome.assert_outcomes(passed=1, failed=1)
    outcome.stdout.fnmatch_lines(["*= privacy audits =*", "*test_false_claim*violation*"])
    properties = ElementTree.parse(pytester.path / "out.xml").iter("property")
    assert [json.loads(entry.get("value"))["seed"] for entry in properties] == serial_seeds
    saved_json = sorted((pytester.path / "new" / "reports").glob("*.json"))
    assert [dpaudit.Result.from_json(path.read_text()).violated for path in saved_json] == [
        True,
        False,
    ]
    assert all(path.with_suffix(".md").exists() for path in saved_json)


@pytest.mark.parametrize("flag", ["seed=x", "budget=0", "ignore=floats"])
def test_invalid_flag_stops_the_session(pytester, flag):
    assert pytester.runpytest(f"--dpaudit-{flag}").ret == pytest.ExitCode.USAGE_ERROR


def test_session_without_audits_has_no_summary_and_no_numpy(pytester):
    pytester.makepyfile("def test_plain(): pass")
    pytester.runpytest().stdout.no_fnmatch_line("*privacy audits*")
    code = "import sys, dpaudit.pytest_plugin; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


INCONCLUSIVE_TESTS = """
import dpaudit, pytest

AUDIT = len, dpaudit.PureDP(1), dpaudit.AddRemove(dpaudit.Integers(0, 1))

def test_fails():
    dpaudit.assert_no_violation(*AUDIT)

def test_argument():
    dpaudit.assert_no_violation(*AUDIT, allow_inconclusive=True)

@pytest.mark.dpaudit(allow_inconclusive=True)
class TestMarked:
    def test_marker(self):
        dpaudit.assert_no_violation(*AUDIT)

    def test_argument_overrides_marker(self):
        dpaudit.assert_no_violation(*AUDIT, allow_inconclusive=False)

    def test_is_no_violation(self):
        dpaudit.assert_violates(*AUDIT)
"""


def test_inconclusive_audit_fails_unless_allowed(pytester, monkeypatch):
    details = {"runs": 20, "budget": 20, "seed": 0, "confidence": 0.9}
    inconclusive = Inconclusive("too-few-runs", "Too few.", "Give more.")
    result = replace(
        dpaudit.Result.from_witnesses(dpaudit.PureDP(1), [], **details), inconclusive=inconclusive
    )
    monkeypatch.setattr(dpaudit.auditing, "audit", lambda *_, **options: result)
    pytester.makepyfile(INCONCLUSIVE_TESTS)
    outcome = pytester.runpytest("--junitxml=out.xml")
    outcome.assert_outcomes(passed=2, failed=3)
    outcome.stdout.fnmatch_lines(
        [
            "E *AssertionError: Inconclusive. Too few.",
            "E *Next *Give more.",
            "E *allow_inconclusive=True*",
            "*= privacy audits =*",
            "*test_marker *inconclusive  *",
            "*test_fails *inconclusive (UNEXPECTED)*",
        ]
    )
    properties = ElementTree.parse(pytester.path / "out.xml").iter("property")
    assert {json.loads(entry.get("value"))["verdict"] for entry in properties} == {"inconclusive"}


@pytest.mark.parametrize(
    ("table", "seed", "ignore"),
    [
        ("tool.pytest.ini_options", "3", '["float-bits"]'),
        ("tool.pytest", "3", '["float-bits"]'),
        ("tool.pytest", '"3"', '"float-bits"'),
    ],
)
def test_toml_settings_may_be_numbers_lists_or_strings(run_audits, pytester, table, seed, ignore):
    flag_options = run_audits("-k", "false", "--dpaudit-seed=3", "--dpaudit-ignore=float-bits")
    pytester.makepyprojecttoml(f"[{table}]\ndpaudit_seed = {seed}\ndpaudit_ignore = {ignore}")
    assert run_audits("-k", "false", "-W", "error::DeprecationWarning") == flag_options != []


def test_invalid_ini_setting_fails_only_the_audits(pytester):
    pytester.makeini("[pytest]\ndpaudit_seed = x")
    plain = "def test_plain(record_property): record_property('dpaudit', 'mine')"
    pytester.makepyfile(test_privacy=TESTS, test_plain=plain)
    outcome = pytester.runpytest()
    outcome.assert_outcomes(passed=1, failed=3)
    outcome.stdout.fnmatch_lines(["E *Invalid dpaudit seed*"])


def test_failed_json_write_keeps_the_report_and_a_user_file_is_not_replaced(pytester, monkeypatch):
    pytester.makepyfile(test_privacy=TESTS)
    flags = ["-k", "false", "--dpaudit-report=out"]
    pytester.runpytest(*flags)
    (saved_json,) = (pytester.path / "out").glob("*.json")
    saved_json.with_suffix(".md").unlink()
    write_file = writer.write_file

    def fail_on_json(path, kind, data):
        write_file(path if kind is not writer.RESULT else path / "missing", kind, data)

    monkeypatch.setattr(writer, "write_file", fail_on_json)
    pytester.runpytest(*flags).stdout.fnmatch_lines(["E *Violation*", "E *Report *Cannot write*"])
    assert saved_json.with_suffix(".md").exists()
    saved_json.write_text("mine")
    pytester.runpytest(*flags).stdout.fnmatch_lines(["E *not an unedited result*"])
    assert saved_json.read_text() == "mine"


def test_hung_mechanism_under_pytest_timeout_is_one_failed_test(pytester):
    pytest.importorskip("pytest_timeout")
    pytester.makepyfile(
        """
        import time, dpaudit.auditing, pytest

        @pytest.mark.timeout(0.3)
        def test_hangs():
            bit = dpaudit.Local(dpaudit.Integers(0, 1))
            dpaudit.assert_no_violation(lambda _: time.sleep(20), dpaudit.PureDP(1), bit, timeout=9)

        def test_next():
            pass
        """
    )
    outcome = pytester.runpytest_subprocess()
    outcome.assert_outcomes(passed=1, failed=1)
    outcome.stdout.fnmatch_lines(["E *Timeout*"])
