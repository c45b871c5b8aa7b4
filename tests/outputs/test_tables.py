"""Tables are encoded as counts and aggregates by group, and the fast paths change no number."""

import datetime
import re
from unittest import mock

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dpaudit
from dpaudit import Pairs, PureDP
from dpaudit.outputs import Column, Table
from dpaudit.outputs.encoding import encoder, text_parts
from dpaudit.outputs.rows.filters import Filter
from dpaudit.outputs.snapshot.copier import snapshot_output
from tests.outputs.helpers import (
    TABLE_BUILDERS,
    are_arrays_equal,
    deterministic_settings,
    encode_outputs,
    find_differing_channels,
)

NAMES = ["age", "city", "score"]
TABLES = {
    **{name: TABLE_BUILDERS[name] for name in ("pandas", "dicts")},
    "categories": lambda rows, names: pd.DataFrame(rows, columns=names).astype(
        {"age": "category", "city": "category"}
    ),
    "polars": lambda rows, names: pl.DataFrame(rows, names, orient="row"),
    "arrow": lambda rows, names: pa.Table.from_pylist(TABLE_BUILDERS["dicts"](rows, names)),
}


def make_people(row_count, seed=0):
    rng = np.random.default_rng(seed)
    ages, cities = rng.integers(3, size=row_count).tolist(), rng.choice(["Rome", "Oslo"], row_count)
    return [*zip(ages, cities.tolist(), rng.random(row_count).tolist(), strict=True)]


def make_count_column(min_match_count=None, **matches):
    conditions = tuple((repr(name), match) for name, match in matches.items())
    return Column("count", "output", Filter(min_match_count or len(conditions), conditions).token)


@pytest.mark.parametrize("table_type", TABLES)
def test_rows_are_counted_by_value_interval_pair_and_partial_match(table_type):
    rows = make_people(9000)
    output = TABLES[table_type](rows, NAMES)
    is_low = [score < 0.49995858 for *_, score in rows]  # Rounded to four digits first.
    expected = {
        make_count_column(age=2.0): sum(age == 2 for age, *_ in rows),
        make_count_column(age=2.0, city="'Rome'"): sum(row[:2] == (2, "Rome") for row in rows),
        make_count_column(score=(0.0, 0.5)): sum(is_low),
        make_count_column(2, age=0.0, city="'Oslo'", score=(0.0, 0.5)): sum(
            (age == 0) + (city == "Oslo") + low >= 2
            for (age, city, _), low in zip(rows, is_low, strict=True)
        ),
        make_count_column(city="'Bern'"): 0,
        Column("value", "output.max()['score']"): max(score for *_, score in rows),
        Column("last row", *make_count_column(age=1.0)[1:]): max(
            n for n, r in enumerate(rows) if r[0] == 1
        ),
    }
    search_table, requested_table = encode_outputs([output]), encode_outputs([output], expected)
    assert set([*expected][:2]) <= search_table.columns.keys()
    for column, value in expected.items():
        assert search_table[column][0] == requested_table[column][0] == value, column


def test_a_count_column_is_formatted_in_english():
    assert str(make_count_column(age=2.0, city="'Rome'", score=(0.0, 0.5))) == (
        "the number of rows of output with 'age' = 2 and 'city' = 'Rome' and 0 ≤ 'score' < 0.5"
    )
    assert str(make_count_column(1, a=1.0, b="None")).endswith(
        "with at least 1 of ('a' = 1, 'b' = None)"
    )


def test_counts_are_preserved_by_concatenate_and_take_runs():
    outputs = [TABLE_BUILDERS["pandas"](make_people(40 + n, n), NAMES) for n in range(4)] + [None]
    outputs[1]["city"] = "Bern"
    column = make_count_column(1, city="'Bern'", score=(0.2, 0.3))
    expected = encode_outputs(outputs, [column])[column]
    joined = Table.concatenate(
        [encode_outputs(part) for part in (outputs[:1], outputs[1:4], outputs[4:])]
    )
    for runs in (slice(None), slice(1, 3), np.array([3, 1, 1]), expected < 10):
        assert are_arrays_equal(joined.take_runs(runs)[column], expected[runs])
    assert expected[1] == 41 and expected[4] == 0


@pytest.mark.parametrize("table_type", ["pandas", "polars"])
def test_the_order_of_a_long_frame_affects_only_the_order_channel(table_type):
    rows = make_people(3000)
    table = TABLES[table_type](rows, NAMES)
    # Move the only row with age 9 from position 2000 to the end, far from the first rows.
    moved_rows = [*rows[:2000], (9, "Rome", 0.5), *rows[2000:]], [*rows, (9, "Rome", 0.5)]
    assert find_differing_channels(table, TABLES[table_type](rows[::-1], NAMES)) == {"order"}
    assert find_differing_channels(*(TABLES[table_type](side, NAMES) for side in moved_rows)) == {
        "order"
    }
    assert find_differing_channels(table, table[NAMES[::-1]]) == {"order"}


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_no_filter_depends_on_the_last_bits_of_a_float(dtype):
    atoms = np.array([0, 0.3, 1 / 3, 0.5, 1, 0.0625, -2.5, 12.125, 999.95, 1e5], dtype)
    error = 4 * np.finfo(dtype).eps * np.maximum(np.abs(atoms), 0.1)
    frames = [pd.DataFrame({"x": np.tile(atoms + sign * error, 5)}) for sign in (-1, 0, 1)]
    edges = sorted({float(x) for frame in frames for x in frame["x"]})
    requested_columns = [
        make_count_column(x=match) for edge in edges for match in (edge, (edge, 1e9))
    ]
    table = encode_outputs(frames, requested_columns)
    assert all(len(set(table[column])) == 1 for column in requested_columns)
    moved = encode_outputs([frames[1] + dtype(0.01)], requested_columns)
    assert any(moved[column][0] != table[column][0] for column in requested_columns)


def test_ignored_float_bits_of_a_long_table_are_not_a_violation():
    def is_violated(ignore):
        def release_table(data, rng):
            return pd.DataFrame({"x": rng.integers(256, size=50) / 64 * (1 - 2**-53 * len(data))})

        pair = Pairs([([], [1])])
        return dpaudit.audit(
            release_table, PureDP(0.5), pair, runs=300, seed=1, ignore=ignore
        ).violated

    assert is_violated(()) and not is_violated("float-bits")


GROUPS = np.arange(120)
KEYS = {
    "text": {"group": [f"g{n}" for n in GROUPS]},
    "numbers": {"group": GROUPS},
    "edges of bins": {"edge": GROUPS * 0.1},
    "dates": {"day": pd.date_range("2024-01-01", periods=120)},
    "two of text": {"a": [f"a{n % 40}" for n in GROUPS], "b": [f"b{n % 11}" for n in GROUPS]},
    "a grid": {"a": GROUPS // 12, "b": GROUPS % 12},
}


@pytest.mark.parametrize("keys", KEYS)
def test_a_long_aggregate_is_read_by_its_groups(keys):
    def make_output(extra):
        return pd.DataFrame({**KEYS[keys], "total": np.where(GROUPS == 77, extra, 0.123456)})

    first, second = (encode_outputs([make_output(extra)] * 2) for extra in (1.23456, 2.23456))
    changed = [
        c
        for c in first.columns
        if c.channel == "values" and not are_arrays_equal(first[c], second[c])
    ]
    assert any(re.fullmatch(r"output\.rows\[.*\]\['total'\]", c.path) for c in changed)
    assert not first.row_stores


@pytest.mark.parametrize("table_type", ["matrix", "dicts", "tuples"])
def test_each_position_of_a_long_list_or_matrix_is_still_a_value(table_type):
    rows = [(0, "a")] * 99
    first, second = (
        TABLE_BUILDERS[table_type]([*rows[:n], (1, "b"), *rows[n:]], "xy") for n in (70, 71)
    )
    assert "values" in find_differing_channels(first, second)


@pytest.mark.parametrize(
    "column",
    [
        pd.to_datetime(["1969-12-31 23:59:59.25", "2024-02-29 00:00:00.00"]),
        pd.to_datetime(["2024-02-29", None]),
        pd.array([1, None], "Int64"),
        pd.array(["a", None], "string"),
        pd.Categorical([2.5, None]),
        np.array([0.1, 3], np.float32),
        np.array([1, True], object),
        [datetime.date(2024, 2, 29), None],
    ],
    ids=lambda column: str(getattr(column, "dtype", "date")),
)
def test_a_cell_of_a_frame_is_copied_like_a_single_value(column):
    frame = pd.DataFrame({"x": column, "k": ["a", "b"]})
    expected = snapshot_output(frame.to_numpy(dtype=object).tolist())
    assert repr(snapshot_output(frame).value.rows) == repr(expected)


@pytest.mark.parametrize(
    "make_output",
    [
        lambda rng: rng.normal(size=100),
        lambda rng: rng.integers(9, size=(20, 3)),
        lambda rng: dict(zip("cab", rng.normal(size=3).tolist(), strict=True)),
        lambda rng: dict(zip(range(70, 0, -1), rng.integers(9, size=70).tolist(), strict=True)),
    ],
)
def test_the_fast_paths_give_the_columns_of_the_general_path(make_output):
    rng = np.random.default_rng(0)
    outputs = [make_output(rng) for _ in range(3)]
    fast = encode_outputs(outputs)
    decline_fast_path = mock.Mock(return_value=False)
    with mock.patch.multiple(
        encoder.Encoder, _try_wide_array=decline_fast_path, _try_uniform_dicts=decline_fast_path
    ):
        slow = encode_outputs(outputs)
    requested_table = encode_outputs(outputs, slow.columns)
    assert decline_fast_path.called and fast.columns.keys() == slow.columns.keys()
    assert all(
        are_arrays_equal(table[c], slow[c])
        for c in slow.columns
        for table in (fast, requested_table)
    )


@deterministic_settings
@given(st.text("-+.e019a_ \n\x1c", max_size=30))
def test_ascii_text_is_split_like_unicode_text(text):
    for split_text in (text_parts.extract_numbers, text_parts.extract_words):
        assert split_text(text) == split_text(f"{text} …")
