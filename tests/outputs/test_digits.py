"""The finest digit of every dtype is read, at any position in an output."""

import datetime
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import dpaudit
from dpaudit import Pairs, PureDP
from dpaudit.outputs import Batch, Column
from dpaudit.outputs.snapshot.copier import snapshot_output
from dpaudit.serialization.codec import Codec
from dpaudit.serialization.type_table import TRANSPORT_TYPES
from tests.outputs.dtype_samples import COLUMNS, NANOSECONDS, SCALARS, SECONDS
from tests.outputs.helpers import encode_outputs, find_differing_channels

PAIR = Pairs([([], [1])])
FLOAT_BITS_NAMES = ("longdouble", "long Decimal", "Fraction")
LAYOUTS = {
    "numpy": [lambda array: array[0], lambda array: np.stack([array] * 40)],
    "arrow": [
        lambda array: array[0],
        lambda array: pa.table({"x": pa.concat_arrays([array] * 20)}),
    ],
    "polars": [lambda series: pl.concat([series] * 20).to_frame()],
    "pandas": [
        pd.Series,
        pd.Index,
        lambda array: pd.DataFrame({"x": array.take([0, 1] * 20), "y": 1}),
        lambda array: pd.Series([1, 2], pd.Index(array, name="key")),
    ],
}


def find_resolved_channels(first, second):
    """Return the channels of the columns that differ by more than rounding error."""
    tables = encode_outputs([first] * 2), encode_outputs([second] * 2)
    return {
        column.channel
        for column in {*tables[0].columns, *tables[1].columns}
        if not np.allclose(*(table[column] for table in tables), 2**-44, 0, equal_nan=True)
    }


def get_expected_channel(name):
    return "float-bits" if name.endswith(FLOAT_BITS_NAMES) else "values"


def encode_and_decode(value):
    codec = Codec(TRANSPORT_TYPES)
    return codec.decode(json.loads(json.dumps(codec.encode(value))))


@pytest.mark.parametrize("name", COLUMNS)
def test_the_finest_digit_of_a_column_is_read(name):
    for layout in [lambda column: column, *LAYOUTS[name.split()[0]]]:
        first, second = (layout(COLUMNS[name](n)) for n in (0, 1))
        assert get_expected_channel(name) in find_resolved_channels(first, second)
        assert not find_differing_channels(second, encode_and_decode(second))
        assert not encode_outputs([second]).unread


@pytest.mark.parametrize("name", SCALARS)
def test_the_finest_digit_of_a_scalar_is_read(name):
    baseline = SCALARS[name](0)
    for layout in (
        lambda value: value,
        lambda value: {value: 1},
        lambda value: {value},
        lambda value: [{"x": baseline}] * 40 + [{"x": value}],
        lambda value: pd.Series([baseline] * 40 + [value], dtype=object),
    ):
        first, second = (layout(SCALARS[name](n)) for n in (0, 1))
        assert get_expected_channel(name) in find_resolved_channels(first, second)
    assert not find_differing_channels(baseline, encode_and_decode(baseline))


@pytest.mark.parametrize("name", ["pandas period[M]", "pandas zoned", "pandas interval of times"])
def test_the_finest_digit_of_a_column_name_or_a_level_is_read(name):
    for layout in (
        lambda array: pd.DataFrame([[1, 2]], columns=pd.Index(array)),
        lambda array: pd.Series([1, 2], pd.MultiIndex.from_arrays([array, ["a", "b"]])),
    ):
        assert "values" in find_resolved_channels(*(layout(COLUMNS[name](n)) for n in (0, 1)))


def test_a_run_has_the_same_columns_alone_and_among_other_runs():
    outputs = [make(1) for make in (*SCALARS.values(), *COLUMNS.values())]
    outputs += [[1, 2], {"a": 2**60 + 1}, {"a": 3}, 5, np.full(40, 2**60 + 1), np.arange(40)]
    columns = {column for output in outputs for column in encode_outputs([output]).columns}
    combined = encode_outputs(outputs, columns)
    columns = sorted(columns)
    expected = combined.to_matrix(columns)
    for run, output in enumerate(outputs):
        alone = encode_outputs([output], columns).to_matrix(columns)
        assert np.array_equal(alone[:, 0], expected[:, run], equal_nan=True), run


@pytest.mark.parametrize(
    "layout",
    [
        lambda times: pd.DataFrame({"at": times}),
        lambda times: pd.DataFrame({"at": times * 20}),
        lambda times: pd.DataFrame({"cell": [{"at": time} for time in times]}),
        lambda times: pd.Series({time: time.nanosecond for time in times}),
        lambda times: {time: time.nanosecond for time in times},
    ],
)
def test_the_order_of_times_within_one_microsecond_is_not_a_value(layout):
    times = [pd.Timestamp(NANOSECONDS + offset) for offset in (1, 2)]
    assert find_differing_channels(layout(times), layout(times[::-1])) == {"order"}


@pytest.mark.parametrize(
    ("output", "column", "expected"),
    [
        (pd.Timestamp(NANOSECONDS), Column("value", "output"), SECONDS + 0.123456),
        ({pd.Timestamp(NANOSECONDS): 7}, Column("value", f"output[{SECONDS}]"), 7),
        (np.array([5], "M8[ns]"), Column("value", "output[0]"), 5),
        (pd.DataFrame({"at": pd.to_datetime([NANOSECONDS])}), Column("keys", "output.rows"), 1),
        ([2**60 + 1, 1], Column("sum", "output"), 2.0**60),
    ],
)
def test_a_saved_column_keeps_its_meaning(output, column, expected):
    assert encode_outputs([output], [column])[column][0] == expected


def test_digits_do_not_count_among_the_values_of_a_secret_event():
    (output,) = Batch(1, [snapshot_output({"at": pd.Timestamp(NANOSECONDS)})]).iter_outputs()
    assert output == {"at": SECONDS + 0.123456}


def draw_geometric(rng, scale):
    first, second = rng.geometric(1 - np.exp(-1 / scale), 2).tolist()
    return first - second


RELEASES = {
    "pandas": lambda count: pd.Series(pd.to_datetime([NANOSECONDS + count])),
    "polars": lambda count: pl.Series([NANOSECONDS + count]).cast(pl.Datetime("ns")),
    "key": lambda count: {pd.Timestamp(NANOSECONDS + count): 0},
    "period index": lambda count: pd.Series(
        1, pd.PeriodIndex.from_ordinals([600 + count], freq="M")
    ),
    "Int128": lambda count: pl.Series([2**100 + 500 + count], dtype=pl.Int128),
}


@pytest.mark.parametrize("name", RELEASES)
def test_a_leak_in_the_finest_digit_is_refuted_and_enough_noise_is_not(name):
    def make_mechanism(scale):
        return lambda data, rng: RELEASES[name](len(data) + draw_geometric(rng, scale))

    options = {"runs": 800, "seed": 1}
    result = dpaudit.audit(make_mechanism(0.35), PureDP(1), PAIR, ignore="float-bits", **options)
    assert result.violated
    saved = dpaudit.Result.from_json(result.to_json())
    assert dpaudit.replay(make_mechanism(0.35), saved, **options).violated
    assert not dpaudit.audit(make_mechanism(1), PureDP(1), PAIR, **options).violated


@pytest.mark.parametrize("number_type", [Decimal, np.longdouble])
def test_excess_precision_is_waived_with_the_float_bits(number_type):
    def release_count(data, rng):
        return number_type(len(data)) + number_type(rng.laplace())

    options = {"runs": 600, "seed": 1, "workers": 1}
    assert dpaudit.audit(release_count, PureDP(1), PAIR, **options).witness.channel == "float-bits"
    assert not dpaudit.audit(
        release_count, PureDP(1), PAIR, ignore="float-bits", **options
    ).violated


def release_nanoseconds(data):
    times = pd.to_datetime([NANOSECONDS + len(data)])
    return pd.Series(times, pd.period_range(datetime.date(2024, 1, 1), periods=1, freq="M"))


def test_nanoseconds_are_read_from_a_log(tmp_path):
    first, second = (
        dpaudit.audit(release_nanoseconds, PureDP(1), PAIR, runs=200, seed=1, log=tmp_path / "log")
        for _ in range(2)
    )
    assert first.violated and second.witnesses == first.witnesses
