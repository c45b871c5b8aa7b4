"""Each type of output holds one noisy number: too little noise is a violation, enough is not."""

import collections
import datetime
import enum
import fractions
import random
import types
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dpaudit
from dpaudit import Pairs, PureDP
from dpaudit.outputs import Batch
from dpaudit.outputs.snapshot.copier import snapshot_output

PAIR = Pairs([([], [1])])
Answer = collections.namedtuple("Answer", "name count")
Sign = enum.Enum("Sign", "LOW HIGH")


@dataclass(frozen=True, slots=True)
class Release:
    count: object
    epsilon: float = 1.0


class Model:
    def __init__(self, count):
        self._count, self.rng = count, np.random.default_rng(0)

    @property
    def count(self):
        return self._count


class Opaque:
    def __init__(self, count):
        self._count = count


OUTPUT_BUILDERS = {
    "float": float,
    "bool": lambda x: bool(x > 0.5),
    "decimal": lambda x: Decimal(f"{x:.3f}"),
    "fraction": fractions.Fraction,
    "complex": lambda x: complex(0, x),
    "huge int": lambda x: 10**400 if x > 0.5 else 0,
    "none": lambda x: None if x > 0.5 else 0,
    "nan": lambda x: np.nan if x > 0.5 else 0.0,
    "label": lambda x: "yes" if x > 0.5 else "no",
    "sentence": lambda x: f"about {x:+.6f} people",
    "bytes": lambda x: bytes([0, int(x > 0.5)]),
    "enum": lambda x: Sign.HIGH if x > 0.5 else Sign.LOW,
    "date": lambda x: datetime.datetime(2020, 1, 1) + datetime.timedelta(hours=x),
    "float16 array": lambda x: np.array([[0, x]], np.float16),
    "0-d array": np.array,
    "text array": lambda x: np.array(["a", "b" if x > 0.5 else "c"]),
    "object array": lambda x: np.array([None, {"n": x}], object),
    "structured array": lambda x: np.array([("a", x)], "U1,f8"),
    "datetime array": lambda x: np.array([round(100 * x)], "M8[D]"),
    "masked array": lambda x: np.ma.array([1, 2], mask=[False, x > 0.5]),
    "sparse matrix": lambda x: scipy.sparse.coo_array([[0, x]]),
    "ragged list": lambda x: [[0], [0] * (1 + (x > 0.5))],
    "nested": lambda x: {"a": [{"b": (None, x)}]},
    "unknown key": lambda x: {f"k{round(x)}": 1},
    "noisy key": lambda x: {x: "a"},
    "counter": lambda x: collections.Counter(a=round(x)),
    "items": lambda x: {"a": x}.items(),
    "set": lambda x: {"a", "b"} if x > 0.5 else {"a"},
    "set of numbers": lambda x: frozenset({x, 100.0}),
    "set of pairs": lambda x: {("a", x)},
    "named tuple": lambda x: Answer("a", x),
    "dataclass": Release,
    "namespace": lambda x: types.SimpleNamespace(count=x),
    "property": Model,
    "generator": lambda x: (value for value in (0, x)),
    "pandas frame": lambda x: pd.DataFrame({"key": ["a", "b"], "count": [0, x]}),
    "pandas series": lambda x: pd.Series({"a": 0, "b": x}),
    "polars frame": lambda x: pl.DataFrame({"key": [1, 2], "count": [x, 0.0]}),
    "polars series": lambda x: pl.Series([x]),
    "lazy frame": lambda x: pl.LazyFrame({"count": [x]}),
    "estimator": lambda x: DummyRegressor().fit([[0]], [x]),
}


@pytest.mark.parametrize("name", OUTPUT_BUILDERS)
def test_a_noisy_number_is_audited_in_each_output_type(name):
    def is_violated(scale):
        def release_output(data, rng):
            return OUTPUT_BUILDERS[name](len(data) + rng.laplace(0, scale))

        options = {"runs": 300, "seed": 1, "ignore": "float-bits"}
        return dpaudit.audit(release_output, PureDP(0.5), PAIR, **options).violated

    assert is_violated(scale=0.1)
    assert not is_violated(scale=2)


@pytest.mark.parametrize(
    "output",
    [
        object(),
        Opaque(random.Random(0)),
        lambda: 1,
        Release(object()),
        Release(lambda: 1),
        {"epsilon": 1, "model": object()},
        {object()},
        np.random.default_rng(0),
    ],
    ids=lambda output: type(output).__name__,
)
def test_an_unreadable_output_is_an_error_that_says_what_to_return(output):
    with pytest.raises(dpaudit.MechanismError, match=r"dataset \[1\].*Return what it releases"):
        dpaudit.audit(lambda data: output if data else 0, PureDP(1), PAIR, runs=100, seed=1)


def test_a_read_error_is_not_counted_as_an_error_of_the_mechanism():
    class Broken:
        def __array__(self):
            raise RuntimeError

    with pytest.raises(dpaudit.MechanismError, match="raised RuntimeError when it was read"):
        dpaudit.audit(lambda data: Broken() if data else 0, PureDP(1), PAIR, runs=100, seed=1)


def test_an_error_inside_a_generator_is_an_error_of_the_mechanism():
    def yield_reciprocal(data):
        yield 1 / len(data)

    assert (
        dpaudit.audit(yield_reciprocal, PureDP(1), PAIR, runs=300, seed=1).witness.channel
        == "errors"
    )


@pytest.mark.parametrize(
    ("estimator", "path"),
    [
        (LogisticRegression(), "['coef_'][0][0]"),
        (RandomForestClassifier(2), "['estimators_'][1]['tree_']['threshold'][0]"),
        (make_pipeline(StandardScaler(), LogisticRegression()), "['steps'][0][1]['mean_'][0]"),
    ],
)
def test_the_nested_attributes_of_a_fitted_estimator_are_read(estimator, path):
    fitted = estimator.fit([[0], [1], [2], [3]], [0, 0, 1, 1])
    assert f"output{path}" in {
        c.path for c in Batch(1, [snapshot_output(fitted)]).to_table().columns
    }


def test_the_accountant_of_an_estimator_is_not_read():
    fitted = DummyRegressor().fit([[0]], [1])
    fitted.accountant = types.SimpleNamespace(spent_budget=[(1, 0)])
    table = Batch(1, [snapshot_output(fitted)]).to_table()
    paths = " ".join(column.path for column in table.columns)
    assert "constant_" in paths and "accountant" not in paths
    assert table.unread == {"DummyRegressor.accountant (a privacy accountant)"}


def make_counts_in_data_order(data, rng):
    counts = {key: 5.0 * key + rng.integers(2) for key in (0, 1)}
    return dict(reversed(counts.items())) if data else counts


ORDERED_BUILDERS = {
    "dict": dict,
    "pandas series": pd.Series,
    "pandas frame": lambda counts: pd.DataFrame(counts.items(), columns=["key", "n"]),
    "sorted frame": lambda counts: pd.DataFrame({"key": [*map(str, counts)]}).sort_values("key"),
    "polars frame": lambda counts: pl.DataFrame({"key": [*map(str, counts)]}),
    "polars series": lambda counts: pl.Series([*counts.values()]),
}


@pytest.mark.parametrize("name", ORDERED_BUILDERS)
def test_order_is_a_channel_that_can_be_waived(name):
    def release_output(data, rng):
        return ORDERED_BUILDERS[name](make_counts_in_data_order(data, rng))

    result = dpaudit.audit(release_output, PureDP(0.1), PAIR, runs=300, seed=1)
    assert result.violated and result.witness.channel == "order"
    assert result.values_bounds["epsilon"] == 0
    assert dpaudit.Result.from_json(result.to_json()) == result
    assert not dpaudit.audit(
        release_output, PureDP(0), PAIR, runs=300, seed=1, ignore="order"
    ).violated


def test_addresses_are_removed_from_messages():
    objects = {size: object() for size in (0, 1)}

    def raise_randomly(data, rng, to_text):
        if rng.random() < 0.5:
            raise ValueError(to_text(objects[len(data)]))

    for to_text, is_leak in ((repr, False), (id, True)):
        result = dpaudit.audit(
            lambda data, rng, to_text=to_text: raise_randomly(data, rng, to_text),
            *(PureDP(0.1), PAIR),
            runs=1000,
            seed=1,
        )
        assert result.violated == is_leak
