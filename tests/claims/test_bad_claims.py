import math

import pytest

import dpaudit
from dpaudit import ZCDP, ApproxDP, GaussianDP, PureDP, RenyiDP
from dpaudit.claims import Claim


@pytest.mark.parametrize(
    ("construct", "error_type", "message"),
    [
        (lambda: PureDP(-1), ValueError, "epsilon must be at least 0, not -1"),
        (lambda: PureDP(math.nan), ValueError, "epsilon must be a finite number"),
        (lambda: PureDP(math.inf), ValueError, "epsilon must be a finite number"),
        (lambda: PureDP(10**400), ValueError, "epsilon is too large"),
        (lambda: PureDP("1"), TypeError, "epsilon must be a number, not '1'"),
        (lambda: PureDP(True), TypeError, "epsilon must be a number"),
        (lambda: ApproxDP(1e-6, 1), ValueError, "delta must be below 1"),
        (lambda: ApproxDP(1, None), TypeError, "delta must be a number"),
        (lambda: GaussianDP(-0.1), ValueError, "mu must be at least 0"),
        (lambda: RenyiDP(1, 1), ValueError, "order must be above 1"),
        (lambda: ZCDP(-1), ValueError, "rho must be at least 0"),
        (lambda: Claim.from_data({"kind": "aprox"}), ValueError, "Did you mean 'approx'"),
        (lambda: Claim.from_data({"kind": "approx", "epsilon": 1}), ValueError, "needs `delta`"),
        (lambda: Claim.from_data({"kind": "pure", "epsilom": 1}), ValueError, "mean 'epsilon'"),
        (lambda: Claim.from_data({"kind": "floats"}), ValueError, "Choose from: pure"),
        (lambda: dpaudit.audit(len, 1.0, dpaudit.Pairs([(0, 1)])), TypeError, r"PureDP\(1.0\)"),
    ],
)
def test_invalid_claim_raises_descriptive_error(construct, error_type, message):
    with pytest.raises(error_type, match=message) as exception_info:
        construct()
    assert isinstance(exception_info.value, dpaudit.AuditError)


@pytest.mark.parametrize(
    "claim", [PureDP(0), ApproxDP(1, 1e-9), GaussianDP(2), RenyiDP(2, 1), ZCDP(0.5)], ids=repr
)
def test_claims_are_frozen_plain_data(claim):
    assert Claim.from_data(claim.to_data()) == claim
    with pytest.raises(AttributeError):
        setattr(claim, claim.headline, 5)
