"""A dataset of any supported type is saved and rebuilt exactly."""

import builtins
import json
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import dpaudit
from dpaudit import Categories, Pairs, PureDP, Result
from dpaudit.errors import UsageError
from dpaudit.serialization.datasets import Special, deserialize_dataset
from dpaudit.serialization.result_codec import pack, unpack
from tests.outputs.dtype_samples import COLUMNS, SCALARS
from tests.outputs.test_properties import find_differing_channels

# pandas cannot parse a year above 9999, and copying an Arrow scalar drops its nanoseconds.
UNSUPPORTED_NAMES = ("pandas year 33658", "Arrow time")
LAYOUTS = {
    "numpy": [lambda array: np.stack([array] * 2), lambda array: array[:0], lambda array: [*array]],
    "arrow": [lambda array: pa.table({"x": array}), lambda array: pa.record_batch({"x": array})],
    "polars": [pl.Series.to_frame, pl.Series.clear],
    "pandas": [pd.Index, lambda array: pd.DataFrame({"x": array}, pd.Index(array, name="key"))],
}
OTHER_SCALARS = {
    "complex": lambda n: n * 1j,
    "range": range,
    "UUID": lambda n: uuid.UUID(int=n),
}


def assert_replayed_exactly(neighbor, dataset):
    relation = Pairs([(neighbor, dataset)])
    parts = [relation.to_data(), relation.show((0, 1)), relation.show((0, 0))]
    description, *witness = unpack(json.loads(json.dumps(pack(parts), allow_nan=False)))
    reopened = Pairs.from_data(description)
    assert reopened.restore(*witness).sides == ((0, 1), (0, 0))
    copy = reopened.maker((0, 1))()
    assert type(copy) is type(dataset)
    assert getattr(copy, "dtype", None) == getattr(dataset, "dtype", None)
    assert not find_differing_channels(copy, dataset)


@pytest.mark.parametrize("name", [name for name in COLUMNS if name not in UNSUPPORTED_NAMES])
def test_a_column_is_replayed_exactly(name):
    for layout in [lambda column: column, *LAYOUTS[name.split()[0]]]:
        assert_replayed_exactly(None, layout(COLUMNS[name](1)))
    assert_replayed_exactly(COLUMNS[name](0), COLUMNS[name](1))


@pytest.mark.parametrize("name", [n for n in SCALARS | OTHER_SCALARS if n not in UNSUPPORTED_NAMES])
def test_a_scalar_is_replayed_exactly(name):
    for layout in (lambda value: value, lambda value: {value: 1}, lambda value: {value}):
        assert_replayed_exactly(*(layout((SCALARS | OTHER_SCALARS)[name](n)) for n in (0, 1)))


DATASETS = {name: COLUMNS[f"numpy {name}"] for name in ("StringDType", "M8[ns]", "structured")}
if hasattr(builtins, "frozendict"):
    DATASETS["frozendict"] = lambda n: [builtins.frozendict(age=n)]


@pytest.mark.parametrize("name", DATASETS)
def test_a_saved_result_and_a_saved_trace_give_the_same_datasets(name):
    pair = DATASETS[name](0), DATASETS[name](1)

    def make_mechanism(scale):
        return lambda data, rng: [*map(repr, pair)].index(repr(data)) + rng.laplace(0, scale)

    options = {"runs": 300, "seed": 1}
    result = dpaudit.audit(
        make_mechanism(0.1), PureDP(1), Pairs([pair]), ignore="float-bits", **options
    )
    saved = Result.from_json(result.to_json())
    assert saved == result and str(saved) == str(result)
    assert dpaudit.replay(make_mechanism(0.1), saved, **options).violated
    assert not dpaudit.replay(make_mechanism(1), saved, **options).violated
    trace = dpaudit.trace(make_mechanism(0.1), PureDP(1), Pairs([pair]), seed=1)
    (reopened,) = type(trace).from_json(trace.to_json()).pair.pairs
    assert sorted(map(repr, reopened)) == sorted(map(repr, pair))


@pytest.mark.skipif(not hasattr(builtins, "frozendict"), reason="needs Python 3.15")
def test_a_witness_distinguishes_a_frozendict_from_an_equal_dict():
    assert_replayed_exactly({"a": 1}, builtins.frozendict(a=1))


def test_a_time_in_nanoseconds_is_not_converted_to_an_integer_category():
    with pytest.raises(UsageError, match="A category must be"):
        Categories(COLUMNS["numpy M8[ns]"](0))


@pytest.mark.parametrize(
    "saved",
    [
        Special("numpy.ndarray", ("<M8[ns]", (10**12,), ("NaT",))),
        Special("sentinel", ("os", "system")),
        Special("pandas.offset", ("__class__", 1, False, ())),
        Special("pyarrow.Table", (b"damaged",)),
    ],
    ids=lambda saved: saved.kind,
)
def test_an_edited_value_is_refused(saved):
    with pytest.raises(UsageError, match="cannot be saved or replayed exactly"):
        deserialize_dataset(saved)


def test_around_reads_an_arrow_table():
    records = dpaudit.Rows(age=dpaudit.Integers(0, 9))
    relation = dpaudit.AddRemove(records, around=pa.table({"age": [1, 2]}))
    assert relation == dpaudit.AddRemove(records, around=[{"age": 1}, {"age": 2}])
