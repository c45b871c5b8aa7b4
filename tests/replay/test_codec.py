"""The tagged-JSON codec, and the reader of the values in old logs."""

import collections
import datetime
import decimal
import fractions
import json
import math
import string
import sys
import uuid
from pathlib import PurePath

import numpy as np
import pytest

from dpaudit.serialization.codec import Codec, TypeEntry
from dpaudit.serialization.migrations.log_values import migrate_value
from dpaudit.serialization.type_table import TRANSPORT_TYPES

CODEC = Codec(TRANSPORT_TYPES)
INT8_ARRAY = ["array", [1], "|i1", "Bw=="]


def round_trip(value, codec=CODEC):
    return codec.decode(json.loads(json.dumps(codec.encode(value), allow_nan=False)))


@pytest.mark.parametrize(
    "value",
    [
        [math.nan, -0.0, 2**63, -(2**63), True, None, "\ud800", b"\xff"],
        {"$tuple": [1]},
        {"b": (), "a": ([],), "value": {1: set()}},
        ["list", [1]],
        t"a{1!r:>3}",
        np.zeros((0, 3), "f4"),
        np.array(["a", None], np.dtypes.StringDType(na_object=None)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_round_trips(value):
    assert repr(round_trip(value)) == repr(value)


def test_one_entry_adds_a_type():
    entry = TypeEntry("collections.deque", list, lambda *items: collections.deque(items))
    value = {"queue": collections.deque([(1, 2)])}
    assert round_trip(value, Codec([*TRANSPORT_TYPES, entry])) == value


@pytest.mark.parametrize("value", [collections.Counter(), string.Template("a"), object()])
def test_a_type_without_an_entry_goes_to_the_fallback(value):
    assert Codec(TRANSPORT_TYPES, lambda _: "fallback").encode([value]) == ["fallback"]
    with pytest.raises(TypeError, match=type(value).__name__):
        CODEC.encode(value)


def test_decoding_imports_no_module_that_the_data_names():
    assert CODEC.decode({"$this.s": []}) == {"$this.s": []}
    CODEC.decode({"$sentinel": ["this", "s"]})
    assert "this" not in sys.modules


def test_a_large_array_is_stored_as_binary():
    assert len(json.dumps(CODEC.encode(np.full(3000, math.pi)))) < 11 * 3000


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (["dict", ["$set", ["tuple", []]], [math.inf, ["int", "0x7"]]], {"$set": math.inf, (): 7}),
        (["timedelta", 1, 2, 3], datetime.timedelta(1, 2, 3)),
        (["moment", "time", "01:02:00"], datetime.time(1, 2)),
        (["text", "Decimal", "1.50"], decimal.Decimal("1.50")),
        (["text", "Fraction", "1/3"], fractions.Fraction(1, 3)),
        (["text", "UUID", "0" * 32], uuid.UUID(int=0)),
        (["text", "complex", "1j"], 1j),
        (["text", "PurePath", "a"], PurePath("a")),
        (["objects", [1], [["bytes", "eA=="]]], np.array([b"x"], object)),
        (["strings", [1], ["a"], ["dict", ["coerce"], [True]]], np.array(["a"], "T")),
        (["records", [1], ["dict", ["x"], [INT8_ARRAY]], False], np.array([(7,)], [("x", "i1")])),
        (["masked", INT8_ARRAY, ["array", [1], "|b1", "AA=="]], np.ma.array([7], "i1", mask=[0])),
    ],
)
def test_a_value_of_format_2_is_migrated(data, expected):
    assert repr(CODEC.decode(migrate_value(data))) == repr(expected)


def test_an_unknown_tag_of_format_2_is_refused():
    with pytest.raises(ValueError, match="unknown tag"):
        migrate_value(["list", [["other"]]])
