"""A replay gets exactly the frames that the audit got, or is refused."""

import collections
import datetime
import json
import zoneinfo
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import polars.testing
import pytest

import dpaudit
from dpaudit import Pairs, PureDP, Result
from dpaudit.errors import UsageError
from dpaudit.serialization.datasets import deserialize_dataset, serialize_dataset
from dpaudit.serialization.result_codec import pack, unpack

DAYS = pd.date_range("2020-10-24", periods=3, freq="D")
PARIS = datetime.datetime(2020, 10, 25, 2, 30, tzinfo=zoneinfo.ZoneInfo("Europe/Paris"))
WIDE = pd.DataFrame({"k": ["a", "b", "b"], "n": [1, 2, 3], "x": [0.5, np.nan, -0.0]})

PANDAS = {
    "plain": WIDE,
    "categories": pd.Series(pd.Categorical(["b", None], ["c", "b", "a"], ordered=True)),
    "no rows": WIDE.astype({"k": "category"}).iloc[:0],
    "no columns": WIDE[[]],
    "nothing": pd.DataFrame(),
    "bins": pd.cut(WIDE.n, [0, 1.5, 5, 9]),
    "filtered": WIDE[WIDE.n != 2],
    "named index": WIDE.set_index("k").rename_axis(columns="what"),
    "named numbers": WIDE.rename_axis("row"),
    "categorical index": WIDE.astype({"k": "category"}).set_index("k").iloc[:1],
    "unused levels": WIDE.set_index(["k", "n"]).iloc[:1],
    "levels of columns": WIDE.set_index(["k", "n"]).unstack(),
    "numbered columns": pd.DataFrame(np.eye(2, dtype="f4")),
    "duplicate columns": WIDE.set_axis(["a", "a", "b"], axis=1),
    "nullable": pd.DataFrame([[2**60 + 1, True, "a"], [None] * 3], dtype=object)
    .astype({0: "Int64", 1: "boolean", 2: "string[python]"}),
    "arrow": WIDE.astype({"n": "int16[pyarrow]"}),
    "objects": pd.Series([1, "a", None, (1, 2), Decimal("1.50"), np.int8(1)], name=("a", 1)),
    "text as objects": WIDE.astype(object),
    "zones": pd.Series(DAYS.tz_localize("Europe/Paris"), DAYS),
    "nanoseconds": pd.Series([pd.Timestamp(1, tz="UTC"), pd.NaT]),
    "durations": pd.Series(DAYS - DAYS[0], DAYS.to_period()),
    "a label named columns": pd.Series({"columns": 1}),
}  # fmt: skip
POLARS = {
    "enum": pl.DataFrame({"k": ["b", None]}, {"k": pl.Enum(["c", "b", "it's"])}),
    "no rows": pl.DataFrame(schema={"k": pl.Enum(["a"]), "n": pl.UInt8, "l": pl.List(pl.Int8)}),
    "categorical": pl.Series("k", ["b", "a"], pl.Categorical),
    "nested": pl.DataFrame({"s": [{"a": [1]}], "v": [[1, 2]]}).cast({"v": pl.Array(pl.Int8, 2)}),
    "times": pl.DataFrame({"t": [PARIS, PARIS.replace(fold=1)], "d": [PARIS.date(), None]}),
    "nanoseconds": pl.Series([1, 2]).cast(pl.Datetime("ns", "Europe/Paris")),
    "decimal": pl.Series([Decimal("1.50")], dtype=pl.Decimal(6, 2)),
}


def round_trip(dataset):
    return deserialize_dataset(
        unpack(json.loads(json.dumps(pack(serialize_dataset(dataset)), allow_nan=False)))
    )


@pytest.mark.parametrize("name", PANDAS)
def test_pandas_round_trips_exactly(name):
    frame = PANDAS[name]
    if frame.ndim == 1:
        pd.testing.assert_series_equal(round_trip(frame), frame, True, True, check_exact=True)
    else:
        pd.testing.assert_frame_equal(round_trip(frame), frame, True, True, True, check_exact=True)


@pytest.mark.parametrize("name", POLARS)
def test_polars_round_trips_exactly(name):
    frames = map(pl.DataFrame, (round_trip(POLARS[name]), POLARS[name]))
    polars.testing.assert_frame_equal(*frames, check_exact=True)


@pytest.mark.parametrize(
    "dataset",
    [
        collections.Counter("aab"),
        collections.defaultdict(list, a=[1]),
        [np.uint8(200), np.float32(0.1), np.float64(0.5), np.True_],
        {PARIS.date(): {PARIS, datetime.timedelta(1, 2, 3)}},
        np.array(["a"], "U7"),
        np.array([Decimal("0.10"), None]),
    ],
    ids=lambda dataset: type(dataset).__name__,
)
def test_other_types_round_trip_exactly(dataset):
    restored = round_trip(dataset)
    assert type(restored) is type(dataset) and repr(restored) == repr(dataset)


class FrameSubclass(pd.DataFrame):
    pass


@pytest.mark.parametrize(
    "dataset",
    [
        FrameSubclass({"n": [1]}),
        pd.Series([Path("a")]),
        pd.Series(DAYS.tz_localize("dateutil/Europe/Paris")),
        np.ma.array([1, 2], mask=[True, False]),
        np.array([Path("a")]),
        {Path("a")},
        {Path("a"): 1},
        collections.defaultdict(lambda: 5),
        collections.ChainMap({"a": 1}),
    ],
    ids=lambda dataset: type(dataset).__name__,
)
def test_a_dataset_that_cannot_round_trip_exactly_is_refused(dataset):
    with pytest.raises(UsageError, match="cannot be saved or replayed exactly"):
        round_trip(dataset)


def release_histogram(frame, rng, p=0.6):
    counts = frame["k"].value_counts(sort=False).to_numpy()
    return counts + rng.geometric(p, len(counts)) - rng.geometric(p, len(counts))


def audit_broken_histogram(pair):
    def broken_mechanism(frame, rng):
        return release_histogram(frame, rng, p=0.95)

    result = dpaudit.audit(broken_mechanism, PureDP(1), Pairs([pair]), runs=400, seed=1)
    assert result.violated
    return broken_mechanism, result.to_json()


def load_as_format_1(text):
    def drop_details(data):
        return {"$frame": data["$frame"][:5]} if "$frame" in data else data

    return Result.from_json(json.dumps(json.loads(text, object_hook=drop_details)))


def test_a_corrected_histogram_over_fixed_categories_is_not_refuted():
    frame = pd.DataFrame({"k": pd.Categorical(["a", "b"], ["a", "b", "c"])})
    broken_mechanism, text = audit_broken_histogram((frame.iloc[:1], frame))
    assert dpaudit.replay(broken_mechanism, Result.from_json(text), runs=400, seed=1).violated
    assert not dpaudit.replay(release_histogram, Result.from_json(text), runs=400, seed=1).violated
    with pytest.raises(UsageError, match=r"saved without categories.*Audit again"):
        dpaudit.replay(release_histogram, load_as_format_1(text))


def test_format_1_replays_unless_it_omitted_index_details():
    broken_mechanism, text = audit_broken_histogram((WIDE.drop(1), WIDE))
    assert dpaudit.replay(broken_mechanism, load_as_format_1(text), runs=400, seed=1).violated
    _, text = audit_broken_histogram((WIDE.set_axis([*"xyz"]).drop("y"), WIDE.set_axis([*"xyz"])))
    with pytest.raises(UsageError, match="without the names and type of its index"):
        dpaudit.replay(broken_mechanism, load_as_format_1(text))
