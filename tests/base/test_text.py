"""Declarations and users' values are formatted as short, exact text."""

import math

import pytest

import dpaudit
from dpaudit.base import checks
from dpaudit.errors import UsageError


@pytest.mark.parametrize(
    "text",
    [
        "AddRemove(Floats(0, 1))",
        "AddRemove(Floats(-0.5, inf, nan=True), max_size=3)",
        "ReplaceOne(Rows(low=Integers(0, 3), name=Strings(max_length=3)), size=2)",
        "Local(Categories(['a', 1.0]))",
        "L1(length=2, low=0, high=1)",
        "ApproxDP(epsilon=1, delta=1e-09)",
    ],
)
def test_declaration_repr_equals_its_source(text):
    namespace = {name: getattr(dpaudit, name) for name in dpaudit.__all__}
    assert repr(eval(text, {"inf": math.inf, **namespace})) == text


@pytest.mark.parametrize("value", [10**5000, [10**5000]], ids=["alone", "in a list"])
def test_check_choice_rejects_a_huge_integer(value):
    with pytest.raises(UsageError, match="Choose from: a, b"):
        checks.check_choice("letter", value, "ab")
