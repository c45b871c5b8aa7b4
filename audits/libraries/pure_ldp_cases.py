"""A call into pure-ldp."""

from functools import cache

from numpy import ndarray
from pure_ldp.frequency_oracles import UEClient


def encode_unary(data: int) -> ndarray:
    """Claim ε = 0.5, but set the true bit if either of two independent draws succeeds.

    This was reported as Samuel-Maddock/pure-LDP#11 and fixed in 1.2.0.
    """
    return _make_client().privatise(data)


@cache
def _make_client() -> UEClient:
    return UEClient(epsilon=0.5, d=4, use_oue=True)
