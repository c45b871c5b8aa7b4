"""python-dp draws its noise in C++, where forked processes would repeat it."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

import dpaudit

laplacian = pytest.importorskip("pydp.algorithms.laplacian")


def release_bounded_sum(data):
    total = laplacian.BoundedSum(epsilon=1, lower_bound=0, upper_bound=1, dtype="float")
    return total.quick_result(data)


def audit_bounded_sum(epsilon, **options):
    release_bounded_sum([0.5])  # The library's generator now exists in this process.
    neighbors = dpaudit.AddRemove(dpaudit.Floats(0, 1))
    settings = {"runs": 20_000, "seed": 1, "confidence": 0.999999, **options}
    return dpaudit.audit(release_bounded_sum, dpaudit.PureDP(epsilon), neighbors, **settings)


def test_two_workers_raise_no_false_alarm():
    result = audit_bounded_sum(1, workers=2)
    assert not result.violated
    assert not any("one process" in note for note in result.notes)


def test_two_workers_refute_a_false_claim():
    assert audit_bounded_sum(0.5, workers=2).violated


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forking_executor_is_rejected():
    with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as executor:
        result = audit_bounded_sum(1, executor=executor)
    assert not result.violated
    assert "the executor forks" in result.notes[0]
