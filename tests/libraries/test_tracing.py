"""Every spec in audits/libraries/traces gives its expected verdict on the real package."""

from dataclasses import replace
from pathlib import Path

import pytest
from diffprivlib import mechanisms
from opendp.mod import Measurement

from dpaudit import Pairs
from dpaudit.spec.files import read_spec
from dpaudit.tracing.api import run_trace

SPEC_DIRECTORY = Path(__file__).parents[2] / "audits" / "libraries" / "traces"
EXPECTED_SPENT = {
    "diffprivlib_count": 1,
    "diffprivlib_exponential": 0.5,
    "diffprivlib_histogram": 2,
    "diffprivlib_linear_regression": float("inf"),
    "diffprivlib_linear_regression_symmetric": 5 / 6,
    "diffprivlib_mean": 1,
    "opendp_gaussian_count": 0.125,
    "opendp_laplace_count": 1,
    "pipeline_dp_count_and_sum": 1,
}


@pytest.mark.parametrize("name", [path.stem for path in sorted(SPEC_DIRECTORY.glob("*.toml"))])
def test_library_call_spends_the_expected_budget(name):
    spec, primitives = read_spec(SPEC_DIRECTORY / f"{name}.toml"), (mechanisms.Laplace, Measurement)
    (case,), original_attributes = spec.cases, [dict(vars(primitive)) for primitive in primitives]
    if name == "diffprivlib_linear_regression":
        # The search's first pair is all zeros, on which the library's optimizer takes seconds.
        rows = [{"x": 1.0, "y": 1.0}]
        case = replace(case, neighbors=Pairs([(rows, rows * 2)]))
    trace = run_trace(case.mechanism, case.claim, case.neighbors, replace(spec.options, runs=100))
    assert trace.verdict == case.expected
    assert trace.spent == pytest.approx(EXPECTED_SPENT[name], rel=0.01)
    assert [dict(vars(primitive)) for primitive in primitives] == original_attributes
    if name == "diffprivlib_linear_regression":
        assert trace.steps[0].source.startswith("mono_coef_2[i, i]")
