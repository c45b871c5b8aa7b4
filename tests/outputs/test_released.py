"""Every released part of an output is encoded or reported as unread. Bookkeeping is skipped."""

import collections
import datetime
import functools
import itertools
import threading
import time
import types
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from sklearn.neighbors import KDTree, KNeighborsRegressor

import dpaudit
from dpaudit import AddRemove, Floats, Pairs, PureDP
from dpaudit.outputs import Column
from tests.outputs.helpers import encode_outputs, find_differing_channels

LOG = []
SERIALS = itertools.count()


class Holder:
    def __init__(self, **attributes):
        self.epsilon = 1.0
        vars(self).update(attributes)

    def predict(self):
        return self._train


class Slotted:
    __slots__ = ("__train",)

    def __init__(self, train):
        self.__train = train


class Pickled:
    """Exposes its state only through the pickle method `hook`, as compiled classes do."""

    def __new__(cls, train, hook):
        return object.__new__(type("Compiled", (), {hook: lambda self: train}))


class Counts(dict):
    def __init__(self, raw):
        self.raw = raw


class IterableHolder(Holder):
    def __iter__(self):
        return iter([0])


def make_cyclic_holder(n):
    parent = Holder()
    parent._child = Holder(_parent=parent, _train=n)
    return parent


def make_frame_with_attrs(n):
    frame = pd.DataFrame({"a": [0]})
    frame.attrs["rows"] = n
    return frame


def make_categories(n):
    return ["a", "bc"[n]]


RELEASES = {
    "private attribute": lambda n: Holder(_train=[n]),
    "private slot": Slotted,
    "private part of a private part": make_cyclic_holder,
    "beside something unreadable": lambda n: Holder(_parts=[threading.Lock(), n]),
    "neighbours": lambda n: KNeighborsRegressor(1).fit([[0]], [n]),
    "compiled": lambda n: Holder(_tree=KDTree([[n]])),
    "__getstate__": lambda n: Pickled({"train": n}, "__getstate__"),
    "__reduce__": lambda n: Pickled((int, (n,)), "__reduce__"),
    "closure": lambda n: lambda: n,
    "default": lambda n: lambda train=n: 0,
    "bound method": lambda n: Holder(_train=n).predict,
    "partial": lambda n: functools.partial(lambda: n),
    "closure in an attribute": lambda n: Holder(kernel=lambda: n),
    "attribute of a dict": Counts,
    "attribute of an iterable": lambda n: IterableHolder(_train=n),
    "object as a key": lambda n: {Slotted(n)},
    "arrow scalar": pa.scalar,
    "arrow scalar as a key": lambda n: {pa.scalar(n): 0},
    "arrow cell": lambda n: pa.table({"k": ["a"], "n": [n]}),
    "arrow column name": lambda n: pa.table({"ab"[n]: [0]}),
    "arrow dictionary": lambda n: pa.DictionaryArray.from_arrays([0], make_categories(n)),
    "arrow column's dictionary": lambda n: pa.table(
        {"k": pd.Categorical(["a"], make_categories(n))}
    ),
    "series name": lambda n: pd.Series([0], name=n),
    "polars series name": lambda n: pl.Series("ab"[n], [0]),
    "index name": lambda n: pd.Series([0]).rename_axis("ab"[n]),
    "name of the columns": lambda n: pd.DataFrame({"a": [0]}).rename_axis(columns="ab"[n]),
    "unused category": lambda n: pd.DataFrame({"k": pd.Categorical(["a"], make_categories(n))}),
    "unused category of an index": lambda n: pd.Series(
        [0], pd.Categorical(["a"], make_categories(n))
    ),
    "unused category of an array": lambda n: pd.Categorical(["a"], make_categories(n)),
    "unused level": lambda n: pd.Series(0, [make_categories(n), [5, 5]]).iloc[:1],
    "unused member of an enum": lambda n: pl.Series(["a"], dtype=pl.Enum(make_categories(n))),
    "attrs": make_frame_with_attrs,
    "dtype of a frame": lambda n: pd.DataFrame({"a": []}, dtype=["i8", "f8"][n]),
    "dtype of an array": lambda n: np.zeros(1, ["i8", "i4"][n]),
    "width of text": lambda n: np.array(["a", "b" * (n + 1)])[:1],
    "masked value": lambda n: np.ma.array([n], mask=True),
    "stored zero": lambda n: scipy.sparse.coo_array(([0] * n, ([0] * n, [0] * n)), (1, 1)),
    "time zone": lambda n: datetime.datetime.fromisoformat(f"2020-01-01T00:00+0{n}:00"),
    "int": lambda n: sum([0.0] * n),
    "bool": lambda n: [0, False][n],
    "int in a dict": lambda n: {"total": sum([0.0] * n), "mean": 0.5},
    "position of an int": lambda n: [[0, 0.0], [0.0, 0]][n],
    "int as a key": lambda n: {sum([0.0] * n)},
    "late byte": lambda n: bytes(300) + bytes([n]),
    "late number": lambda n: " " * 10_000 + str(n),
    "late word": lambda n: " " * 10_000 + "ab"[n],
    "value under close keys": lambda n: {0.33333: n, 0.33334: 1 - n},
    "key of counts": lambda n: pd.Series(collections.Counter([n + 5])),
    "named index": lambda n: pd.DataFrame({"k": [n + 5], "n": 0}).set_index("k"),
}


@pytest.mark.parametrize("name", RELEASES)
def test_released_data_affects_the_values_channel(name):
    first, again, second = (encode_outputs([RELEASES[name](n)] * 2) for n in (0, 0, 1))

    def find_changed_channels(left, right):
        # Ignore the hash of a long text, which would not repeat if the text also held noise.
        return {
            column.channel
            for column in {*left.columns, *right.columns}
            if "#" not in column.token
            and not np.array_equal(left[column], right[column], equal_nan=True)
        }

    assert "values" in find_changed_channels(first, second)
    assert not find_changed_channels(first, again)


def draw_geometric(rng):
    return int(rng.geometric(0.6) - rng.geometric(0.6))


def test_the_type_of_an_empty_sum_is_a_violation():
    def is_violated(start):
        def release_sum(data, rng):
            return sum(data, start) + draw_geometric(rng)

        return dpaudit.audit(
            release_sum, PureDP(1), Pairs([([], [1.0])]), runs=400, seed=1
        ).violated

    assert is_violated(0) and not is_violated(0.0)


def test_stored_records_are_a_violation_and_bookkeeping_is_not():
    def is_violated(store_records):
        def fit_model(data, rng):
            LOG.append(len(data))
            model = Holder(
                count=len(data) + draw_geometric(rng), _train=store_records(data), _rng=rng
            )
            model._log, model._id, model._serial = LOG, id(model), next(SERIALS)
            model._made, model._fit_time, model._name = time.time(), len(data), uuid.uuid4()
            return model

        relation = AddRemove(Floats(0, 1))
        return dpaudit.audit(fit_model, PureDP(1), relation, runs=1000, seed=1).violated

    assert is_violated(list) and not is_violated(lambda data: None)
    LOG.clear()


@pytest.mark.parametrize(
    ("output", "description"),
    [
        (Holder(_kernel=lambda: 0), "Holder._kernel (the code of a function)"),
        (Holder(rng=np.random.default_rng(0)), "Holder.rng (a random generator)"),
        (Holder(_lock=threading.Lock()), "Holder._lock (the inner state of a lock)"),
        (Holder(_log=LOG), "Holder._log (shared between calls)"),
        (Holder(_run_id=7), "Holder._run_id (an id, a counter or a time)"),
        (Holder(_meta={"time": 7}), "a part of Holder._meta (an id, a counter or a time)"),
        (Holder(_rows=(n for n in [1])), "Holder._rows (the inner state of a generator)"),
        (
            Holder(_train=np.broadcast_to(0.0, 10**9)),
            "Holder._train (too large, or nested too deeply)",
        ),
        ({Holder(_train=1)}, "the private attributes or time zone of a key (Holder)"),
        (np.zeros(20_001), "the output past its first 20,000 columns"),
        ({"Ann": dict.fromkeys(range(99))}, "the values under the rarest keys of output[…]"),
    ],
    ids=lambda part: part if isinstance(part, str) else "",
)
def test_a_skipped_part_is_reported_as_unread(output, description):
    table = encode_outputs([output])
    assert table.unread == {description}
    assert table.concatenate([encode_outputs([0]), table.slice_runs(0, 1)]).unread == {description}


def test_ordinary_outputs_leave_nothing_unread():
    frame = pd.DataFrame({"k": ["a"], "n": [1]})
    assert not encode_outputs([0.5, {"a": [1, "b"]}, frame, types.SimpleNamespace(n=1)]).unread


def make_counts(keys, name="k"):
    return pd.DataFrame({name: keys, "n": [{"a": 0, 7: 0}.get(key, 3) for key in keys], "u": "x"})


ORDERS = {
    "columns": lambda keys: pd.DataFrame({key: [ord(key), -ord(key)] for key in keys}),
    "text columns": lambda keys: pl.DataFrame({key: [key] for key in keys}),
    "arrow columns": lambda keys: pa.table({key: [ord(key)] for key in keys}),
    "filter": lambda keys: make_counts(keys).query("n > 0"),
    "filter on numbers": lambda keys: make_counts([ord(key) - 90 for key in keys]).query("n > 0"),
    "column of a filter": lambda keys: make_counts(keys).query("n > 0")["n"],
    "sort and cut": lambda keys: make_counts(keys).sort_values("k").head(2),
    "concat": lambda keys: pd.concat([make_counts(keys[:2]), make_counts(keys[2:])]),
    "group": lambda keys: make_counts(keys).groupby("k")["n"].nlargest(1),
    "categories": lambda keys: pd.Series(pd.Categorical(["a"], keys)),
    "enum": lambda keys: pl.DataFrame({"k": ["a"]}, {"k": pl.Enum(keys)}),
}


@pytest.mark.parametrize("name", ORDERS)
def test_key_order_affects_only_the_order_channel(name):
    assert find_differing_channels(*map(ORDERS[name], ([*"abc"], [*"cba"]))) == {"order"}


ROUND_NUMBERS = (0.0, 0.3, 1.0, 1.0625, -12.5, 250.0)


def encode_rounded(output):
    """Return the value of each column of `output`, rounded to two decimals."""
    table = encode_outputs([output])
    return {column: round(float(table[column][0]), 2) for column in table.columns}


def assert_stable_under_rounding_error(wrap, number):
    error = 2**-22 * max(abs(number), 0.1)
    for perturbed in (number - error, number + error):
        assert encode_rounded(wrap(perturbed)) == pytest.approx(
            encode_rounded(wrap(number)), rel=0, abs=0, nan_ok=True
        )


@pytest.mark.parametrize(
    "wrap", [lambda x: {x}, lambda x: {("a", x): 1}, lambda x: pd.Series({x: 1})]
)
def test_rounding_error_does_not_change_a_key(wrap):
    for number in ROUND_NUMBERS:
        assert_stable_under_rounding_error(wrap, number)
        assert encode_rounded(wrap(number)).keys() != encode_rounded(wrap(number + 1)).keys()


def test_rounding_error_does_not_change_the_rank_of_a_row():
    def make_frame(x):
        return pd.DataFrame({"x": [x, round(x, 5)], "n": [1, 0]})

    # A numeric cell is a value and not a key: a row without text is keyed by its sorted rank.
    # So another number gives the same columns, with other values.
    x_columns = [Column("value", f"output.rows['sorted row {rank}']['x']") for rank in (0, 1)]
    for number in ROUND_NUMBERS:
        assert_stable_under_rounding_error(make_frame, number)
        original, shifted = (encode_rounded(make_frame(number + shift)) for shift in (0, 1))
        assert original.keys() == shifted.keys()
        assert [shifted[column] for column in x_columns] == [round(number + 1, 2)] * 2
        assert [original[column] for column in x_columns] == [round(number, 2)] * 2


@pytest.mark.parametrize(
    ("output", "column", "expected"),
    [
        ({0.123456789: 5}, Column("value", "output[0.123456789]"), 5),
        ({("a", 1234.5)}, Column("has", "output", "('a', 1234.5)"), True),
        ({1234.54}, Column("has", "output", "1234.5"), False),
        (bytes([1] * 300), Column("sum", "output.bytes"), 256),
        (Holder(_train=5), Column("keys", "output"), 2),
        (make_counts(["b"], "z"), Column("value", "output['rows'][('b', 'x')]['n']"), 3),
        (make_counts(["b"], "z"), Column("is", "output['columns'][0]", "'z'"), True),
        (make_counts([*"ab"]).iloc[1:], Column("has", "output['rows']", "(1, 'b', 'x')"), True),
        (pd.Series([4, 5]).iloc[::-1], Column("ordered", "output.loc[1]"), 5),
        (pa.table({"a": [1], "b": [2]}), Column("value", "output[0][1]"), 2),
    ],
    ids=lambda part: part.path if isinstance(part, Column) else "",
)
def test_a_column_of_format_1_keeps_its_meaning(output, column, expected):
    assert encode_outputs([output], [column])[column][0] == expected
