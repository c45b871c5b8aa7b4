import itertools
import math

import numpy as np
import pytest

import dpaudit
from dpaudit import (
    L1,
    AddRemove,
    Categories,
    Dates,
    Floats,
    Integers,
    LInf,
    Local,
    Nullable,
    Pairs,
    ReplaceOne,
    Rows,
    Strings,
)
from dpaudit.records import Records

UNIT_INTERVAL = Floats(0, 1)
YEAR = Dates("2024-01-01", "2024-12-31")


@pytest.mark.parametrize(
    ("construct", "message"),
    [
        (lambda: Floats(1, 0), "low=1.0 must not be above high=0.0"),
        (lambda: Floats(0, math.nan), "high must be a"),
        (lambda: Floats(math.inf, math.inf), "low must be below inf"),
        (lambda: Floats(0, 1, nan="yes"), "nan must be true or false"),
        (lambda: Integers(0, 1.5), "high must be a whole number"),
        (lambda: Integers(0, math.inf), "high must be a finite number"),
        (lambda: Integers(0, 10**5000), "high must be at most"),
        (lambda: Categories([]), "values must hold from 1 to .* not 0"),
        (lambda: Categories("abc"), "values='abc' must be a list"),
        (lambda: Categories([[1]]), "Use its name"),
        (lambda: Categories(itertools.count()), "from 1 to 1,000,000 categories, not more"),
        (lambda: Strings(0), "max_length must be at least 1"),
        (lambda: Dates("2024-02-01", "2024-01-01"), "low=2024-02-01 must not be after high="),
        (lambda: Dates("2024-01-01", "2024-02-01T10:00"), "both be dates"),
        (lambda: Dates("2024-01-01T10:00Z", "2024-02-01T10:00"), "time zone on both"),
        (lambda: Dates("2023-02-29", "2024-01-01"), "low='2023-02-29' must be a date"),
        (lambda: Dates(2020, 2024), "low=2020 must be a date"),
        (lambda: Records.from_data("dates:2024-01-01"), "dates:2024-01-01:2024-12-31"),
        (lambda: AddRemove(YEAR, around=["2024-03-01"]), "Record 1 of `around` is text"),
        (lambda: AddRemove(YEAR, around=[np.datetime64("2024-03-01T10")]), "is outside"),
        (lambda: AddRemove(YEAR, around=[np.datetime64("NaT")]), "is outside"),
        (lambda: Nullable(int), "domain must be something like"),
        (lambda: Nullable(Rows(x=UNIT_INTERVAL)), "around its columns"),
        (
            lambda: AddRemove(Nullable(UNIT_INTERVAL), around=[None, 2.0]),
            "Record 2 of `around` is outside",
        ),
        (lambda: Rows(), "Rows needs a column"),
        (lambda: Rows(age=int), r"'age' must be something like Floats\(0, 1\)"),
        (lambda: Rows(inner=Rows(x=UNIT_INTERVAL)), "flatten it"),
        (lambda: Records.from_data("floats:0"), "Write floats:0:1"),
        (lambda: Records.from_data("flaots:0:1"), "Did you mean 'floats'"),
        (lambda: AddRemove([0, 1]), "records must be something like"),
        (lambda: AddRemove(Floats), "records must be something like"),
        (
            lambda: AddRemove(UNIT_INTERVAL, min_size=3, max_size=3),
            "max_size=3 .* min_size=3.* use ReplaceOne",
        ),
        (lambda: AddRemove(UNIT_INTERVAL, per_person=0), "per_person must be at least 1"),
        (lambda: AddRemove(UNIT_INTERVAL, container="panda"), "Did you mean 'pandas'"),
        (lambda: AddRemove(UNIT_INTERVAL, around="data.csv"), "around must be a list"),
        (lambda: AddRemove(UNIT_INTERVAL, around=[0, 2]), "Record 2 of `around` is outside"),
        (lambda: AddRemove(UNIT_INTERVAL, around=[10**400]), "Record 1 of `around` is outside"),
        (
            lambda: AddRemove(UNIT_INTERVAL, around=[0], min_size=2),
            "must be at least min_size=2",
        ),
        (lambda: AddRemove(Rows(x=UNIT_INTERVAL), around=[{"y": 0}]), "has no column 'x'"),
        (lambda: ReplaceOne(UNIT_INTERVAL, size=0), "size must be at least 1"),
        (
            lambda: ReplaceOne(UNIT_INTERVAL, size=2, around=[0]),
            "size=2 must equal the number of records",
        ),
        (lambda: L1(0, 0, 1), "length must be at least 1"),
        (lambda: L1(2, 0, 1, sensitivity=0), "sensitivity must be above 0"),
        (
            lambda: LInf(2, 0, 9, sensitivity=0.5, integers=True),
            "sensitivity=0.5 must be at least 1",
        ),
        (lambda: Local(range(3)), "records must be something like"),
        (lambda: Pairs([]), r"len\(pairs\)=0 must be from 1 to"),
        (lambda: Pairs([0, 1]), r"pairs=\[0, 1\] must be a list of pairs"),
        (lambda: dpaudit.audit(len, dpaudit.PureDP(1), UNIT_INTERVAL), "something like AddRemove"),
        (lambda: dpaudit.audit(abs, dpaudit.PureDP(1), Local(Floats(1, 1))), "no two different"),
    ],
)
def test_invalid_domain_raises_descriptive_error(construct, message):
    with pytest.raises(dpaudit.AuditError, match=message) as exception_info:
        construct()
    assert isinstance(exception_info.value, ValueError | TypeError)


def test_numpy_values_are_compared_exactly():
    with pytest.raises(dpaudit.AuditError):
        Floats(0, 0.1).admit(np.float32(0.1))
    assert type(Integers(0, 2**200).admit(np.float32(3))) is int


def test_equal_categories_have_one_canonical_value():
    categories = Categories([1, True, float("nan"), (float("nan"), "a")])
    assert len(categories.values) == 3
    assert type(categories.admit(True)) is int
    assert categories.admit(np.float64("nan")) is categories.values[1]
    assert categories.admit((float("nan"), "a")) is categories.values[2]
