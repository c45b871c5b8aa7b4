import collections
import datetime
import decimal
import fractions
import json
import math
import sys
import zoneinfo
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import polars as pl
import pytest

import dpaudit
from dpaudit import AddRemove, Categories, Floats, Integers, Local, Pairs, PureDP, Result, Rows
from dpaudit.errors import UsageError
from dpaudit.events import Graded, HoldsSecret, Sealed, Statement, Threshold
from dpaudit.events.binned import Cells, Steps, Trees
from dpaudit.events.bins import Bins
from dpaudit.events.score import Inside, Reading
from dpaudit.events.sums import Sum, Term
from dpaudit.outputs import Column

FORMAT_1 = Path(__file__).with_name("format_1.json")
FORMAT_3 = Path(__file__).with_name("format_3.json")
TYPED_DATASET = [
    {(1, "a"): {2**70, b"x"}, "$key": float("nan")},
    [np.float64(0.5), np.int8(1), np.eye(2, dtype="f4"), np.zeros(1, "M8[ns]")],
    [decimal.Decimal("1.50"), fractions.Fraction(1, 3), 1j, range(2), collections.Counter("a")],
    datetime.datetime(2020, 10, 25, 2, 30, tzinfo=zoneinfo.ZoneInfo("Europe/Paris")),
    pd.DataFrame({"k": pd.Categorical(["a"], ["b", "a"]), "t": [pd.Timestamp(1, tz="UTC")]}),
    pl.Series("day", [datetime.date(2020, 2, 29), None]),
]
COLUMN = Column("value", "output['$key']")
BINS = Bins(COLUMN, [-math.inf, 0.1], 1e-300)
SCORES = [
    Reading(Column("is", "output", "'\\ud800 \ud800'")),
    Sum([Term(-0.5, COLUMN, 0.0, 1.0), Term(1.0, COLUMN, -1.0, 1e300, minus=COLUMN)]),
    Steps([BINS], [[0.0, 1.0, 2.0, 3.0]]),
    Cells([BINS, BINS], [[0, 1], [2, 3]], [0.5, 2.0]),
    Trees([BINS], [[[0, 1, 1, 2], [0, 0, 0, 0], [0, 0, 0, 0]]], [[0.0, -1.0, 1.0]]),
    Inside(COLUMN, -1000.0, math.inf, 2**-30),
]
EVENTS = [
    *(Threshold(score, 0.3, True, 2**-30) for score in SCORES),
    Threshold(Reading(COLUMN), -math.inf, False, 0.0),
    Graded(Threshold(SCORES[1], 0.3, True, 0.0), [0.5], [0.1, 1.0, 0.0], 1.02, (0.1, 0.2)),
    *(HoldsSecret(secret, 9, 0, 130, 0, 1) for secret in ("abc", 2**200, -(2**63), 3.0, 0.1)),
    Sealed.encrypt("an outline", b"content", b"key"),
    Statement("the score is high"),
]


def round_trip(result):
    # Any JSON reader must accept it, so NaN and Infinity may not appear bare.
    json.loads(result.to_json(), parse_constant=pytest.fail)
    return Result.from_json(result.to_json())


@pytest.fixture(scope="module")
def result():
    return dpaudit.audit(lambda bit: bit, PureDP(1), Pairs([(0, 1)]), runs=200, seed=2**128)


@pytest.mark.parametrize("event", EVENTS, ids=lambda event: type(event).__name__)
def test_every_kind_of_event_round_trips(result, event):
    witness = msgspec.structs.replace(result.witness, event=event)
    original = msgspec.structs.replace(result, witnesses=(witness,))
    loaded = round_trip(original)
    assert repr(loaded.witness) == repr(witness)
    assert loaded == original and hash(loaded) == hash(original) and str(loaded) == str(original)


def describe_dataset(data):
    return repr((type(data), getattr(data, "dtype", None), getattr(data, "shape", None), data))


def assert_replay_gets_the_same_inputs(relation):
    def make_recording_mechanism(inputs):
        def mechanism(data):
            inputs.add(describe_dataset(data))
            return describe_dataset(data)

        return mechanism

    audited, replayed = set(), set()
    original = dpaudit.audit(
        make_recording_mechanism(audited), PureDP(0.1), relation, runs=600, seed=0
    )
    loaded = round_trip(original)
    assert loaded == original and loaded.to_markdown() == original.to_markdown()
    assert dpaudit.replay(make_recording_mechanism(replayed), loaded, runs=400, seed=0).violated
    assert replayed <= audited


@pytest.mark.parametrize(
    "dataset",
    [
        [math.nan, -math.inf, -0.0, 1.0, 1, True, None, 2**70, "\ud800\n", b"\xff"],
        (1, (2, [3])),
        {"$float": "nan"},
        {1: "a", (2, None): {"kind": "pure"}},
        {frozenset({1})},
        frozenset({(1, 2)}),
        np.array([[1.5, math.nan]], np.float32),
        np.zeros((0, 3), np.int8),
        np.array(2**64 - 1, np.uint64),
        np.array(["a", "bc"]),
        np.array([[1], [2], None], object)[:2],
        pd.DataFrame({"a": [1, 2], 5: ["x", "y"]}),
        pd.Series([0.5, math.nan], name="a"),
        pl.DataFrame({"a": [1, None]}),
        pl.Series("a", [0.5]),
    ],
    ids=lambda dataset: type(dataset).__name__,
)
def test_every_type_of_dataset_round_trips(dataset):
    assert_replay_gets_the_same_inputs(Pairs([(dataset, None)]))


@pytest.mark.parametrize(
    "frame", [pd.DataFrame({"a": [1]}, index=["x"]), pd.DataFrame({"a": [1]}).iloc[:0]["a"]]
)
def test_a_frame_round_trips_with_its_index_and_dtype(frame):
    assert_replay_gets_the_same_inputs(Pairs([(frame, None)]))


@pytest.mark.parametrize(
    "relation",
    [
        AddRemove(Categories([(1, "a"), b"x", None, math.nan]), max_size=4, per_person=2),
        dpaudit.ReplaceOne(Rows(kind=Integers(0, 3), x=Categories(["a", "b"])), size=2),
        AddRemove(Rows(n=Integers(0, 3)), max_size=3, container="pandas"),
        AddRemove(Integers(0, 3), max_size=3, container="polars"),
        dpaudit.LInf(2, -math.inf, math.inf, sensitivity=0.1),
        dpaudit.L1(2, 0, 5, integers=True),
        Local(Categories([math.inf, 2**100])),
    ],
    ids=lambda relation: relation.kind,
)
def test_every_relation_round_trips(relation):
    assert_replay_gets_the_same_inputs(relation)


def test_an_object_is_saved_only_by_name_and_cannot_be_replayed():
    original = dpaudit.audit(str, PureDP(1), Pairs([(Path("a"), Path("b"))]), runs=200, seed=0)
    with pytest.raises(UsageError, match="Give Pairs plain data"):
        dpaudit.replay(str, round_trip(original))


def test_a_file_of_format_1_opens_and_replays():
    loaded = Result.from_json(FORMAT_1.read_bytes())
    assert loaded.verdict == "violation" and loaded.resolution.noise is None
    assert loaded.violated and loaded.claim == dpaudit.ApproxDP(0.5, 1e-6)
    assert loaded.neighbors == AddRemove(Floats(0, math.inf)).to_data()
    assert {witness.method for witness in loaded.witnesses} == {"counts", "secret"}
    for witness in loaded.witnesses:
        bounds = witness.region().compute_bounds(loaded.claim, witness.distance)
        assert bounds["epsilon"] == pytest.approx(witness.epsilon_lower, rel=1e-3)
    assert "Violation found" in str(loaded)
    assert dpaudit.replay(lambda data: data[:1], loaded, runs=1000, seed=0).violated


def test_a_file_of_format_3_is_rewritten_unchanged_and_replays():
    """Commit 6f96690 saved the file, from `Pairs([(TYPED_DATASET, [])])`. Never regenerate it."""
    loaded = Result.from_json(FORMAT_3.read_bytes())
    expected = FORMAT_3.read_text().replace('"format_version": 3', '"format_version": 4')
    assert loaded.to_json() == expected
    current = msgspec.structs.replace(loaded, neighbors=Pairs([(TYPED_DATASET, [])]).to_data())
    assert current.to_json() == expected
    assert repr(Pairs.from_data(loaded.neighbors).pairs) == repr([[TYPED_DATASET, []]])
    assert dpaudit.replay(len, loaded, runs=100, seed=0).violated


@pytest.mark.parametrize("format_version", [2, 3])
def test_a_witness_that_the_earlier_cipher_sealed_replays(format_version):
    """Commits 47d8276 and f59f7c1 saved these files. Never regenerate them."""
    text = FORMAT_1.with_name(f"format_{format_version}_around.json").read_text()
    loaded = Result.from_json(Result.from_json(text).to_json())
    assert loaded.witness.event.cipher == "hmac-shake"

    def release_sum(data, rng):
        return sum(data) + rng.laplace(0, 0.4)

    replayed = dpaudit.replay(release_sum, loaded, around=[0.1, 0.5, 0.9] * 5, seed=0)
    assert replayed.violated and replayed.witness.event.cipher == "aes-siv"
    for event in (loaded.witness.event, replayed.witness.event):
        for key in (bytes(32), b""):
            with pytest.raises(UsageError, match="does not open"):
                event.decrypt(key)


def test_the_public_fields_are_at_the_top_level(result):
    data = json.loads(result.to_json())
    for name in ("violated", "epsilon_lower", "delta_lower", "mu_lower", "runs", "budget"):
        assert data[name] == getattr(result, name)
    assert data["witness"] == data["witnesses"][0] and set(data["resolution"]) == {
        "epsilon",
        "delta",
        "noise",
    }


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda data: data.pop("format_version"), "no format_version"),
        (lambda data: data.update(format_version=5), "a newer dpaudit"),
        (lambda data: data.update(extra=1), "unknown field `extra`"),
        (lambda data: data.update(claim={"kind": "this.s"}), "Unknown kind"),
        (lambda data: data["claim"].update(epsilon=-1), "epsilon must be at least 0"),
        (lambda data: data["witnesses"][0].update(hits=10**9), "more hits than runs"),
        (lambda data: data["witnesses"][0].update(distance=0), "distance"),
        (lambda data: data["witnesses"][0].update(hits=10**400, runs=10**400), "hits"),
        (lambda data: data["witnesses"][0].update(log_chance=math.nan), "log_chance"),
        (lambda data: data["witnesses"][0].update(log_chance=-math.inf), "log_chance"),
        (lambda data: data.update(around="0123456789ab"), "must hold edits"),
        (lambda data: data["witnesses"][0].update(dataset={"$frame": ["this", True, {}]}), "this"),
        (
            lambda data: data["witnesses"][0].update(dataset={"$array": ["f8", [10**9], []]}),
            "shape",
        ),
    ],
)
def test_a_damaged_file_is_refused_and_imports_nothing(result, edit, message):
    data = json.loads(result.to_json())
    edit(data)
    with pytest.raises(UsageError, match=message):
        Result.from_json(json.dumps(data))
    assert "this" not in sys.modules


@pytest.mark.parametrize("text", ["", "[]", "[" * 10**5, b"\x80\x04", FORMAT_1], ids=range(5))
def test_input_that_is_not_a_result_is_refused(text):
    with pytest.raises(UsageError, match="result"):
        Result.from_json(text)


def test_a_result_is_frozen_and_has_no_truth_value(result):
    with pytest.raises(TypeError, match=r"result\.verdict"):
        bool(result)
    with pytest.raises(AttributeError):
        result.violated = False


def test_a_printed_bound_is_rounded_down(result):
    assert "epsilon_lower=0.9999," in repr(msgspec.structs.replace(result, epsilon_lower=0.99999))
