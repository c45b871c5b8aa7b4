"""The screening tactics find leaks that occur on only one of very many pairs."""

import pytest
from dpaudit_mechanisms.suites import needles

import dpaudit
from dpaudit.search import tactics

CASES = {case.name: case for case in needles.CASES}
SEEDED_CASE_NAMES = [name for name in CASES if "system" not in name and name.count(",") < 2]
SEEDED_CASE_NAMES.remove("Two means on one share")  # It needs tens of thousands of runs.


def is_refuted(name, seed=0):
    case = CASES[name]
    options = {"runs": case.runs, "ignore": case.ignore, "stop_early": True, "workers": 1}
    options["confidence"] = 0.999999
    return dpaudit.audit(case.mechanism, case.claim, case.neighbors, seed=seed, **options).violated


@pytest.mark.parametrize("name", SEEDED_CASE_NAMES)
def test_sparse_leak_is_found(name):
    assert is_refuted(name)


@pytest.mark.parametrize("name", ["Filter on region e, plan b", "One value", "Only when large"])
def test_control_initial_pairs_alone_miss_the_leak(name, monkeypatch):
    monkeypatch.setattr(tactics, "TACTICS", ())
    assert not is_refuted(name)
