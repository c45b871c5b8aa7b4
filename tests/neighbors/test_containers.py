import math

import pytest

from dpaudit import Categories, Integers, Rows
from dpaudit.neighbors.containers import make_input_factory

CATEGORIES = [
    [1, None],
    [1.5, None],
    ["a", None],
    [True, None],
    [1, 2.5, None],
    [1, "a"],
    ["a", 1],
    ["a", math.nan],
    [2, True],
    [b"a", "a"],
    [("a", 1), ("b", 2)],
    [(1, 2), "a"],
    [2**63 + 1, -1],
    [2**60 + 1, 0.5],
    [*map(str, range(70)), 7, "last"],
]


def to_list(column):
    return column.tolist() if hasattr(column, "tolist") else column.to_list()


@pytest.mark.parametrize("container", ["numpy", "pandas", "polars"])
@pytest.mark.parametrize("values", CATEGORIES, ids=lambda values: repr(values[-3:]))
def test_categories_keep_their_values_and_have_one_dtype_for_all_datasets(container, values):
    domain, dtypes = Categories(values), set()
    table = Rows(label=domain, n=Integers(0, 1))
    for records in [[], values[:1], values[1:], values]:
        series = make_input_factory(container, domain, records)()
        frame = make_input_factory(container, table, [(value, 0) for value in records])()
        assert repr(to_list(series)) == repr(to_list(frame["label"])) == repr(records)
        dtypes |= {str(series.dtype), str(frame["label"].dtype)}
    assert len(dtypes) == 1


@pytest.mark.parametrize(
    ("values", "dtype"),
    [([1, None], "Int64"), (["a", None], "String"), ([(1, 2), (3,)], "List(Int64)")],
)
def test_polars_uses_native_dtypes_where_they_fit(values, dtype):
    assert str(make_input_factory("polars", Categories(values), values[:1])().dtype) == dtype


@pytest.mark.parametrize("container", ["numpy", "pandas", "polars"])
def test_integers_that_no_numpy_type_holds_are_not_rounded(container):
    records = [-1, 2**63 - 1]
    assert to_list(make_input_factory(container, Integers(-1, 2**63), records)()) == records
