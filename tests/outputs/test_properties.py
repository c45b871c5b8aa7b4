"""Properties of the encoding that must hold for every output, at any nesting."""

import enum
import random
from collections import OrderedDict, deque, namedtuple
from dataclasses import dataclass
from decimal import Decimal
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from dpaudit.events import Graded, HoldsSecret, Threshold
from dpaudit.events.binned import Cells, Steps, Trees
from dpaudit.events.bins import Bins
from dpaudit.events.score import Inside, Reading
from dpaudit.events.sums import Sum, Term
from dpaudit.outputs import Batch, Column, Table
from dpaudit.outputs.column import FILTER_KINDS
from dpaudit.outputs.encoding import column_builder, encoder
from dpaudit.outputs.rows.filters import Filter
from dpaudit.outputs.snapshot.copier import snapshot_output
from tests.outputs.helpers import (
    TABLE_BUILDERS,
    Failure,
    are_arrays_equal,
    deterministic_settings,
    encode_outputs,
    find_differing_channels,
    make_batch,
)

Point = namedtuple("Point", "x y")


class Level(enum.IntEnum):
    LOW = 0
    HIGH = 1


@dataclass
class Box:
    content: Any


class Private:
    def __init__(self, content):
        self._content = content


class Label:
    """An object whose hash and repr depend on its address."""

    def __init__(self, name):
        self.name = name


texts = st.sampled_from(["", "a", "b", "a b 1.5", "'][", "\ud800"]) | st.text(max_size=4)
floats = st.floats() | st.sampled_from([0.1, 0.2, -0.3, 1e16, 1.0, 1 + 2**-52, -0.0])
scalars = st.one_of(
    st.none(), st.booleans(), st.integers(-2, 2), floats, texts, st.binary(max_size=3),
    st.sampled_from([*Level, 10**400, Decimal("0.5"), np.int8(1), np.float32(0.1), 1j]),
    st.sampled_from([1, 1.0, True, np.float64(1), 1 / 3, 0.33334, 2**1023 + 2**1000, b"x" * 258]),
)  # fmt: skip
keys = scalars | st.tuples(scalars, scalars) | st.builds(Point, scalars, scalars)
any_arrays = arrays.arrays(
    st.sampled_from(["f8", "f2", "g", "i8", "u8", "?", "c16", "U2", "S2", "M8[s]", "i1,f4"]),
    arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=2),
)
tables = st.builds(
    lambda build, cells: build(cells),
    st.sampled_from(
        [
            pd.Series,
            lambda cells: pd.DataFrame({"n": cells, "k": "a"}).iloc[::-2],
            lambda cells: pd.Series(cells, ["a"] * len(cells), "category", "name"),
            lambda cells: pl.DataFrame({"n": cells}, {"n": pl.Float64}),
            lambda cells: pa.table({"n": cells}),
        ]
    ),
    st.lists(st.sampled_from([0, 1, 0.5]), max_size=3),
)


def make_long_table(build, pools, length, seed):
    rng = random.Random(seed)
    rows = [[rng.choice(pool) for pool in pools] for _ in range(length)]
    return build(rows, [*"xyz"[: len(pools)]])


CELL_POOLS = [
    [0, 1], [-3, 2, 300], [*range(60)], [0.1, 0.1 + 2**-56, 1 / 3], [n / 7 for n in range(99)],
    ["a", "b c"], ["a", None], [0.5, np.nan, np.inf], [1, 1.0, True, "1"], [2, [2]],
]  # fmt: skip
long_tables = st.builds(
    make_long_table,
    st.sampled_from([*TABLE_BUILDERS.values()]),
    st.lists(st.sampled_from(CELL_POOLS), min_size=1, max_size=3),
    st.sampled_from([0, 3, 9, 34, 40]),
    st.integers(0, 9),
)
outputs = st.recursive(
    scalars | st.lists(floats, max_size=4) | any_arrays | st.sets(keys, max_size=3) | tables,
    lambda inner: st.one_of(
        st.lists(inner, max_size=3),
        st.lists(inner, max_size=3).map(deque),
        st.dictionaries(keys, inner, max_size=3),
        st.dictionaries(keys, inner, max_size=3).map(OrderedDict),
        st.builds(Box, inner),
        st.builds(Private, inner),
        st.builds(Point, inner, inner),
    ),
    max_leaves=6,
)


failures = st.sampled_from(["raises", "raises too", "warns"]).map(Failure)
# The outputs of one mechanism have similar structure, and share paths that unrelated ones do not.
output_strategies = st.sampled_from(
    [
        st.lists(st.sampled_from([0, 1, 0.5, True, "a", None]), max_size=3),
        st.lists(floats | st.integers(0, 1), min_size=2, max_size=2),
        st.dictionaries(st.sampled_from([0, 1, 1.0, True, 0.1, 0.1 + 1e-9, "a"]), scalars),
        st.tuples(floats, floats).map(lambda cells: dict(zip("ab", cells, strict=True))),
        st.sampled_from([{1: 2, 0: 3}, {0: 2, 1: 3}, {True: 2, 0: 3}, {1: 0.5, 0: 0.25}]),
        st.sets(st.integers(0, 2) | st.integers(0, 999)).map(lambda extra: extra | {*range(70)}),
        any_arrays | st.lists(st.integers(0, 1), max_size=2),
        tables | st.dictionaries(st.sampled_from(["a", "rows", 0]), st.integers(0, 1)),
        outputs,
    ]
)
chunks = output_strategies.flatmap(
    lambda output: st.lists(output | output | failures, min_size=1, max_size=5)
)


def make_equal_sets(members):
    """Return two equal sets into which `members` were inserted in opposite orders."""
    return [set(order) for order in (members, members[::-1])]


@deterministic_settings
@given(chunks)
@example([10**400, 2**1023 + 2**1000])
@example([{np.float64(2**120)}, {2**120 + 2**61 - 1}])
@example([[0.1, 0.2, 0.3, 1e16, -1e16] * 20, [1.0]])
@example([[0.1, 0.2, 0.3, 1e16, -1e16] * 3, [1.0]])
@example([{Level.HIGH: 0}, {1: 0}, {Point(1, 2): 0}, {(1, 2): 0}])
@example([np.zeros((0, 3)), np.zeros((1, 3))])
@example([{0.1: "a", 0.1 + 2**-56: 1}, {0.1: 2}])
def test_the_columns_of_a_run_do_not_depend_on_its_chunk(chunk):
    requested_columns = {
        column
        for part in (chunk, *([output] for output in chunk))
        for column in encode_outputs(part).columns
    }
    requested_columns |= {Column("sum", "output"), Column("value", "output.sorted_keys[0]")}
    combined = encode_outputs(chunk, requested_columns)
    for run, output in enumerate(chunk):
        alone = encode_outputs([output], requested_columns)
        for column in requested_columns:
            assert are_arrays_equal(alone[column][0], combined[column][run]), column


@deterministic_settings
@given(chunks, st.sampled_from([4, 9, 20_000]), st.sampled_from([3, 2_000]), st.data())
def test_a_search_column_is_complete_under_any_limits(chunk, max_columns, max_tokens, data):
    with (
        mock.patch.object(column_builder, "MAX_COLUMNS", max_columns),
        mock.patch.object(encoder, "_MAX_TOKENS", max_tokens),
    ):
        search_table = encode_outputs(chunk)
        columns = sorted(search_table.columns)
        alone = [encode_outputs([output], columns) for output in chunk]
        for column in columns:
            assert are_arrays_equal([table[column][0] for table in alone], search_table[column]), (
                column
            )
        column = data.draw(st.sampled_from(columns))
        assert are_arrays_equal(
            encode_outputs(chunk, [column])[column], search_table[column]
        ) and str(column)


@settings(deterministic_settings, max_examples=60)
@given(st.lists(long_tables | long_tables | failures | scalars, min_size=1, max_size=3))
def test_the_columns_of_a_long_table_depend_on_its_run_alone(chunk):
    search_table = encode_outputs(chunk)
    requested_columns = {
        c for part in (chunk, *([output] for output in chunk)) for c in encode_outputs(part).columns
    }
    row_filter = Filter(
        2, (("'x'", 1.0), ("'y'", (0.1, 0.5)), ("'z'", "'a'"), ("0", 1.0), ("1", "None"))
    )
    requested_columns |= {Column("log count", "output", row_filter.token)}
    combined = encode_outputs(chunk, requested_columns)
    alone = Table.concatenate([encode_outputs([output], requested_columns) for output in chunk])
    for column in requested_columns:
        assert are_arrays_equal(alone[column], combined[column]), column
        # A search table computes missing count columns on demand.
        if column in search_table.columns or (
            column.kind in FILTER_KINDS and search_table.row_stores
        ):
            assert are_arrays_equal(search_table[column], combined[column]), column


@pytest.mark.parametrize(
    "chunk",
    [
        [{*range(100)}, {0: 1}],
        [{0.1 + 1e-9, *range(100)}, {0.1}, {0.1}],
        [[0.5] * 30, np.ones(30)],
        [pd.Series({"a": 1}), {"a": 2}],
    ],
)
def test_a_column_that_one_group_of_runs_skips_is_completed(chunk):
    with mock.patch.object(column_builder, "MAX_COLUMNS", 20):
        search_table = encode_outputs(chunk)
        requested = encode_outputs(chunk, search_table.columns)
    assert all(
        are_arrays_equal(search_table[column], requested[column]) for column in search_table.columns
    )


def make_events(first, second):
    bins = [Bins(column, [0.5, 1.0], 2**-30) for column in (first, second)]
    scores = [
        Reading(first),
        Reading(Column("bits", first.path)),
        Reading(Column("parity", first.path)),
        Inside(second, -1.0, 2.0, 0.0),
        Sum([Term(1.0, first, 0.0, 2.0), Term(-0.5, second, -1.0, 1.0, minus=first)]),
        Steps(bins, [[0.0, 1.0, 2.0, 3.0]] * 2),
        Cells(bins, [[0, 0], [2, 2], [2, 3]], [0.0, 1.0, 2.0]),
        Trees(bins, [[[1, 1, 1, 2], [0, 0, 0, 0], [0, 0, 0, 0]]], [[0.0, -1.0, 1.0]]),
    ]
    thresholds = [
        Threshold(score, 1.0, above, 2**-30) for score in scores for above in (True, False)
    ]
    graded = [
        Graded(event, [0.5, 1.5], [0.1, 0.5, 1.0, 0.0], 2.0, (1, 1)) for event in thresholds[::2]
    ]
    secrets = [HoldsSecret(s, limit, 0, 8, 0, 1) for s in (1, 0.1, "a") for limit in (1, 4, 99)]
    return [*thresholds, *graded, *secrets]


def count_events(events, batches):
    """Count `events` with all their columns requested, then the first with only its columns."""
    all_columns = {column for event in events for column in event.list_columns()}
    totals = []
    for requested_columns, selected in (
        (all_columns, events),
        (set(events[0].list_columns()), events[:1]),
    ):
        pairs = [(batch, batch.to_table(requested_columns)) for batch in batches]
        totals += [sum(event.count_batch(*pair) for pair in pairs).tolist() for event in selected]
    return totals


@settings(deterministic_settings, max_examples=80)
@given(chunks, st.data())
def test_event_counts_do_not_depend_on_the_grouping_of_runs(chunk, data):
    columns = st.sampled_from(
        sorted({c for output in chunk for c in encode_outputs([output]).columns})
    )
    events = make_events(data.draw(columns), data.draw(columns))
    shuffled, split = data.draw(st.permutations(chunk)), data.draw(st.integers(1, len(chunk)))
    alone = count_events(events, [make_batch([output]) for output in chunk])
    assert count_events(events, [make_batch(chunk)]) == alone
    assert (
        count_events(
            events, [make_batch(part) for part in (shuffled[:split], shuffled[split:]) if part]
        )
        == alone
    )


field_values = st.lists(scalars.map(snapshot_output), min_size=3, max_size=3) | arrays.arrays(
    st.sampled_from(["f8", "f2", "i1", "u8", "?"]), st.sampled_from([3, (3, 0), (3, 2), (3, 1, 2)])
)
field_names = st.sampled_from(["a", "b", 3, 0.1, 0.1 + 1e-9, None])


@settings(deterministic_settings, max_examples=80)
@given(field_values | st.dictionaries(field_names, field_values, min_size=1, max_size=3), st.data())
def test_a_batched_call_has_the_columns_of_single_calls(outputs, data):
    if isinstance(outputs, dict):
        singles = [{key: values[run] for key, values in outputs.items()} for run in range(3)]
    else:
        singles = list(outputs)
    batch = Batch(3, outputs)
    search_table = batch.to_table()
    columns = sorted({*search_table.columns, *encode_outputs(singles).columns})
    expected = encode_outputs(singles, columns)
    assert all(
        are_arrays_equal(search_table[column], expected[column]) for column in search_table.columns
    )
    assert all(
        are_arrays_equal(batch.to_table([column])[column], expected[column]) for column in columns
    )
    events = make_events(*[data.draw(st.sampled_from(columns)) for _ in range(2)])
    assert count_events(events, [batch]) == count_events(
        events, [make_batch([output]) for output in singles]
    )


@deterministic_settings
@given(st.lists(st.integers(0, 9).map(lambda n: 64 * n) | keys, max_size=6, unique=True))
@example([0, 64, 128])
def test_the_order_of_a_set_affects_no_column(members):
    assert find_differing_channels(*make_equal_sets(members)) == set()


def test_equal_sets_differ_when_converted_to_lists():
    members = [0, 64, 128]
    assert find_differing_channels(*map(list, make_equal_sets(members))) == {"values"}


def test_the_order_of_a_set_past_the_token_limit_affects_no_column():
    members = [4096 * n for n in range(2500)]
    assert find_differing_channels(*make_equal_sets(members)) == set()


@deterministic_settings
@given(st.dictionaries(keys, floats, max_size=5))
@example({"a": 0.1, "b": 0.2, "c": -0.3})
def test_the_order_of_a_dict_affects_only_the_order_channel(mapping):
    assert find_differing_channels(mapping, dict(reversed(mapping.items()))) <= {"order"}


@deterministic_settings
@given(st.lists(texts, max_size=4, unique=True))
def test_addresses_affect_no_column(names):
    def make_output():
        labels = [Label(name) for name in names]
        return [labels, set(labels), dict.fromkeys(labels, 1), {(x, 1) for x in labels}]

    assert find_differing_channels(make_output(), make_output()) == set()


rows = st.lists(
    st.tuples(st.sampled_from("ab"), st.integers(0, 2), st.sampled_from([0.1, 0.7, np.nan])),
    min_size=1,
    max_size=4,
)


@settings(deterministic_settings, max_examples=25)
@given(rows, st.sampled_from([["k", "n", "x"], ["n", "x"], ["k"], ["x"]]), st.data())
def test_the_order_of_rows_affects_only_the_order_channel(records, names, data):
    order = data.draw(st.permutations(range(len(records))))
    full_frame = pd.DataFrame(records, columns=["k", "n", "x"])
    frame, polars = full_frame[names], pl.DataFrame(records, ["k", "n", "x"], orient="row")[names]
    for table in (frame, frame[names[0]]):
        assert find_differing_channels(table, table.iloc[order]) <= {"order"}
        assert find_differing_channels(table, table.iloc[order].reset_index(drop=True)) <= {"order"}
    for table in (full_frame.set_index("n"), full_frame.set_index(["k", "n"])["x"]):
        assert find_differing_channels(table, table.iloc[order]) <= {"order"}
    for table in (polars, polars[names[0]]):
        assert find_differing_channels(table, table[order]) <= {"order"}


def test_changed_row_order_and_changed_cells_are_both_detected():
    for series in (pd.Series, pl.Series):
        assert find_differing_channels(series([1.0, 2.0]), series([2.0, 1.0])) == {"order"}
        assert "values" in find_differing_channels(series([1.0, 2.0]), series([1.0, 3.0]))
    assert "values" in find_differing_channels(pd.Series({3: 1.0}), pd.Series({4: 1.0}))
    frames = [pd.DataFrame([[first, 0]], columns=["x", "x"]) for first in (0, 1)]
    assert "values" in find_differing_channels(*frames)
