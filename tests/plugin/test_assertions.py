"""The assertions without the pytest plugin, as under any other test runner."""

import pytest
from dpaudit_mechanisms.randomized_response import randomized_response as mechanism

import dpaudit
from dpaudit import assertions

BIT = dpaudit.Local(dpaudit.Integers(0, 1))
TRUE_CLAIM, FALSE_CLAIM = dpaudit.PureDP(1), dpaudit.PureDP(0.5)


@pytest.fixture(autouse=True)
def default_hooks(monkeypatch):
    monkeypatch.setattr(assertions, "hooks", assertions.AssertionHooks())


def test_defaults_are_deterministic_and_have_high_confidence():
    result = dpaudit.assert_no_violation(mechanism, TRUE_CLAIM, BIT)
    assert (result.budget, result.confidence, result.stop_early) == (100_000, 0.999999, True)
    assert result == dpaudit.assert_no_violation(mechanism, TRUE_CLAIM, BIT)


def test_violation_fails_with_the_result_and_a_replay_call():
    with pytest.raises(AssertionError) as exc_info:
        dpaudit.assert_no_violation(mechanism, FALSE_CLAIM, BIT, runs=1e4, seed=5, ignore="order")
    result, message = exc_info.value.result, str(exc_info.value)
    assert result.violated and result.runs <= 10_000
    assert str(FALSE_CLAIM) in message and str(result.witness.event) in message
    namespace = {name: getattr(dpaudit, name) for name in ("audit", "PureDP", "Local", "Integers")}
    assert eval(message.split("Replay")[-1], namespace | {"mechanism": mechanism}) == result


def test_assert_violates_requires_a_violation():
    assert dpaudit.assert_violates(mechanism, FALSE_CLAIM, BIT).violated
    with pytest.raises(AssertionError, match="Expected a violation") as exc_info:
        dpaudit.assert_violates(mechanism, TRUE_CLAIM, BIT, runs=1000)
    assert not exc_info.value.result.violated


def test_mechanism_error_is_never_a_verdict():
    with pytest.raises(dpaudit.MechanismError, match="ZeroDivisionError"):
        dpaudit.assert_violates(lambda data: 1 / 0, TRUE_CLAIM, BIT, runs=1000)


def test_invalid_options_are_rejected():
    with pytest.raises(dpaudit.AuditError, match="runs must be a number"):
        dpaudit.assert_no_violation(mechanism, TRUE_CLAIM, BIT, runs="many")
