"""Tests dates and missing values, from a table file to the mechanism and through a replay."""

import hashlib
import math
import pickle
from datetime import UTC, date, datetime, timedelta, timezone
from random import Random

import numpy as np
import pandas as pd
import pytest

import dpaudit
from dpaudit import AddRemove, Categories, Dates, Floats, Integers, Nullable, PureDP, Rows, Strings
from dpaudit.neighbors.containers import CONTAINERS, make_input_factory
from dpaudit.neighbors.edit_scripts import AroundRows
from dpaudit.records import Records
from dpaudit.tables import read_records

DAYS = Dates(date(1960, 1, 1), date(2025, 6, 30))
COLUMNS = {
    "day": DAYS,
    "any_day": Dates(date.min, date.max),
    "moment": Dates(datetime(1969, 1, 1), datetime(2040, 1, 1)),
    "utc": Dates(datetime(2020, 1, 1, tzinfo=UTC), datetime(2025, 1, 1, tzinfo=UTC)),
    "age": Integers(0, 99),
    "code": Integers(0, 2**62),
    "pay": Floats(-5, 1e6),
    "name": Strings(),
    "plan": Categories(["basic", "full"]),
    "flag": Categories([True, False]),
    "grade": Categories([1, 2, 3]),
    "share": Categories([0.5, 1.5]),
    "mixed": Categories([1, "a"]),
    "huge": Integers(0, 2**70),
    "short": Strings(2),
}
WIDE_ROWS = Rows(
    **COLUMNS, **{f"{name}_or_none": Nullable(domain) for name, domain in COLUMNS.items()}
)
RECORDS = WIDE_ROWS.notable()[:3] + WIDE_ROWS.cover(60, Random(0))


def format_dtypes(table):
    return str(table.dtype if isinstance(table, np.ndarray) else table.dtypes)


@pytest.mark.parametrize("container", CONTAINERS)
def test_thirty_mixed_columns_round_trip_through_container_and_around(container):
    table = make_input_factory(container, WIDE_ROWS, RECORDS)()
    relation = AddRemove(WIDE_ROWS, around=table, container=container)
    assert repr(list(zip(*relation.around.columns, strict=True))) == repr(RECORDS)
    if container != "list":
        for records in ([], RECORDS[:1], RECORDS[2:3]):
            assert format_dtypes(
                make_input_factory(container, WIDE_ROWS, records)()
            ) == format_dtypes(table)


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("slice_count", [0, 1, 3, 50])
def test_dataset_spliced_from_around_equals_one_built_from_records(container, slice_count):
    relation = AddRemove(WIDE_ROWS, around=list(map(WIDE_ROWS.plain, RECORDS)), container=container)
    runs = [
        (RECORDS[2] if index % 3 == 1 else AroundRows(index), 1) for index in range(slice_count)
    ]
    records = [RECORDS[run.start] if isinstance(run, AroundRows) else run for run, _ in runs]
    spliced = pickle.loads(pickle.dumps(relation)).maker(tuple(runs))()
    built = make_input_factory(container, WIDE_ROWS, records)()
    if container == "pandas":
        pd.testing.assert_frame_equal(spliced, built)
    else:
        assert container == "list" or format_dtypes(spliced) == format_dtypes(built)
        assert AddRemove(WIDE_ROWS, around=spliced) == AddRemove(WIDE_ROWS, around=built)


def test_a_mechanism_cannot_change_the_rows_of_later_runs():
    relation = AddRemove(Rows(x=Floats(0, 1)), around=[{"x": 1.0}])
    relation.maker(((AroundRows(0), 1),))()[0]["x"] = 0.0
    assert relation.maker(((AroundRows(0), 1),))() == [{"x": 1.0}]


@pytest.mark.parametrize("size", [0, 1, 512, 1300])
def test_sealing_key_is_the_hash_of_the_records_repr(size):
    values = [(index, [0.0, -0.0, 1e-7][index % 3], "é'\ud800") for index in range(size)]
    rows = Rows(n=Integers(0, 9999), x=Floats(0, 1), text=Strings())
    for domain, records in [(rows, values), (Floats(0, 1), [row[1] for row in values])]:
        relation = AddRemove(domain, around=list(map(domain.plain, records)))
        assert relation.sealing_key == hashlib.sha256(b"key" + repr(records).encode()).digest()


def test_frames_use_native_dates_and_missing_values():
    frame = make_input_factory("pandas", WIDE_ROWS, RECORDS[2:3])()
    assert frame.isna().iloc[0].tolist() == [False] * 15 + [True] * 15
    assert frame["day"].dt.day[0] == 29 and str(frame["utc"].dt.tz) == "UTC"
    assert [str(frame[f"{name}_or_none"].dtype) for name in ("age", "flag", "pay")] == [
        *("Int64", "boolean", "float64")
    ]
    frame = make_input_factory("polars", WIDE_ROWS, RECORDS[2:3])()
    assert frame.null_count().row(0) == (0,) * 15 + (1,) * 15
    assert [str(frame[f"{name}_or_none"].dtype) for name in ("day", "age", "name")] == [
        *("Date", "Int64", "String")
    ]


def test_boundary_dates_are_among_the_first_notable_records():
    expected = [date(2024, 2, 29), date(1970, 1, 1), date(2024, 12, 31), date(1969, 12, 31)]
    assert set(expected) <= set(DAYS.notable()[:8])
    assert datetime(1970, 1, 1) in COLUMNS["moment"].notable()[:8]
    assert date(2096, 2, 29) in Dates("2090-01-01", "2103-01-01").notable()


def test_first_notable_rows_have_boundary_dates_in_every_column():
    rows = list(map(WIDE_ROWS.plain, WIDE_ROWS.notable()[:7]))
    for name in ("day", "day_or_none"):
        assert {date(2024, 2, 29), date(1970, 1, 1)} <= {row[name] for row in rows}


def test_datetimes_are_normalized_to_utc():
    noon = datetime(2024, 1, 1, 12, tzinfo=UTC)
    assert repr(COLUMNS["utc"].admit(noon.astimezone(timezone(timedelta(hours=2))))) == repr(noon)
    with pytest.raises(dpaudit.AuditError, match="has a time zone"):
        COLUMNS["moment"].admit(noon)


def test_nan_stays_a_value_where_the_domain_has_it():
    assert Nullable(Floats(0, 1, nan=True)).admit_all([math.nan, None]) == [math.nan, None]
    assert Nullable(Floats(0, 1)).admit_all([math.nan, pd.NA, 1]) == [None, None, 1.0]


def test_domains_round_trip_through_data_and_text():
    assert Records.from_data(WIDE_ROWS.to_data()) == WIDE_ROWS
    assert Records.from_data("nullable:dates:1960-01-01:2025-06-30") == Nullable(DAYS)
    assert Records.from_data("dates:2020-01-01T00:00Z:2025-01-01 01:00+01:00") == COLUMNS["utc"]
    assert eval(repr(Nullable(DAYS))) == Nullable(DAYS)


@pytest.mark.parametrize("suffix", ["csv", "parquet", "npy"])
def test_table_round_trips_through_a_file(suffix, tmp_path):
    names = ["day", "moment", "day_or_none", "moment_or_none", "pay_or_none"]
    if suffix != "npy":
        names += ["utc_or_none", "age_or_none", "code_or_none", "plan_or_none", "flag_or_none"]
    domain = Rows(**{name: WIDE_ROWS.columns[name] for name in names})
    records = [domain.admit(WIDE_ROWS.plain(record)) for record in RECORDS]
    path = tmp_path / f"table.{suffix}"
    if suffix == "npy":
        np.save(path, make_input_factory("numpy", domain, records)())
    else:
        getattr(make_input_factory("pandas", domain, records)(), f"to_{suffix}")(path)
    assert repr(read_records(path, domain)) == repr(list(map(domain.plain, records)))


def test_csv_accepts_common_date_and_null_formats(tmp_path):
    path = tmp_path / "table.csv"
    domain = Rows(day=Nullable(DAYS), country=Nullable(Strings()), n=Nullable(Integers(0, 9)))
    path.write_text("day,country,n\n2024/2/29,NA,NULL\nNA,,3.0\n2024-03-01 00:00:00,x,nan\n")
    assert [tuple(row.values()) for row in read_records(path, domain)] == [
        *((date(2024, 2, 29), "NA", None), (None, None, 3), (date(2024, 3, 1), "x", None))
    ]
    path.write_text("day,country,n\n1/2/2024,x,1\n")
    with pytest.raises(dpaudit.AuditError, match=r"Row 2, column 'day'.*like 2024-01-31"):
        read_records(path, domain)


def count_anniversaries(rows, rng):
    for row in rows:
        row["day"].replace(year=2001)
    return len(rows) + rng.laplace()


def sum_pay(rows, rng):
    return sum(min(row["pay"], 1) for row in rows) + rng.laplace()


@pytest.mark.parametrize(
    ("mechanism", "column", "text"),
    [(count_anniversaries, "day", "-02-29"), (sum_pay, "pay", "None")],
)
def test_a_leap_day_and_a_missing_value_are_found_and_replayed(mechanism, column, text):
    def run_audit(domain):
        relation = AddRemove(Rows(**{column: domain}))
        return dpaudit.audit(mechanism, PureDP(1), relation, runs=1000, seed=1, ignore="float-bits")

    failing_domain, passing_domain = {
        "day": (DAYS, Dates("2021-01-01", "2023-12-31")),
        "pay": (Nullable(Floats(0, 1)), Floats(0, 1)),
    }[column]
    saved = dpaudit.Result.from_json(run_audit(failing_domain).to_json())
    assert saved.violated and dpaudit.replay(mechanism, saved, seed=2, runs=400).violated
    assert any(text in str(row[column]) for row in saved.witness.dataset + saved.witness.neighbor)
    assert not run_audit(passing_domain).violated
