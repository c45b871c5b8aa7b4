"""The finest digit is read from a batched call, from a worker and from another interpreter."""

import runpy
import sys

import pandas as pd
import pytest

import dpaudit
from dpaudit import PureDP
from dpaudit.execution.call_loop import convert_batch_outputs
from dpaudit.outputs import Batch
from tests.outputs.dtype_samples import COLUMNS, NANOSECONDS
from tests.outputs.test_digits import PAIR

BATCHES = COLUMNS | {"key": lambda n: {pd.Timestamp(NANOSECONDS + n): [0, 0]}}
SOURCE = f"""
import functools
import pandas as pd

def release_time(data):
    times = pd.to_timedelta([{NANOSECONDS} + len(data)])
    return pd.Series(times, pd.period_range("2024-01", periods=1, freq="M"))

def release_partial(data):
    return functools.partial(max, len(data))
"""


@pytest.mark.parametrize("name", BATCHES)
def test_the_finest_digit_of_a_batch_is_read(name):
    first, again, second = (
        Batch(2, convert_batch_outputs(BATCHES[name](n), 2)).to_table() for n in (0, 0, 1)
    )
    columns = sorted({*first.columns, *second.columns})
    expected = first.to_matrix(columns).tobytes()
    assert again.to_matrix(columns).tobytes() == expected != second.to_matrix(columns).tobytes()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("release_time", {"workers": 2}),
        pytest.param("release_time", {"python": sys.executable}, marks=pytest.mark.slow),
        pytest.param("release_partial", {"python": sys.executable}, marks=pytest.mark.slow),
    ],
)
def test_a_leak_is_refuted_from_another_process(tmp_path, name, options):
    (source := tmp_path / "release.py").write_text(SOURCE)
    mechanism = f"{source}:{name}" if "python" in options else runpy.run_path(str(source))[name]
    result = dpaudit.audit(mechanism, PureDP(1), PAIR, runs=200, seed=1, **options)
    assert result.violated and result.witness.channel == "values"
