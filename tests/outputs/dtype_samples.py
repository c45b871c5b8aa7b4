"""Columns of every dtype. Each factory adds its argument to the finest digit of one element."""

import datetime
import functools
import sys
import zoneinfo
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

SECONDS = 1_700_000_000
NANOSECONDS = SECONDS * 10**9 + 123_456_700
TIME_OF_DAY = 45_000 * 10**9 + 123_456_700
TICKS = {"s": SECONDS, "ms": SECONDS * 10**3, "us": SECONDS * 10**6, "ns": NANOSECONDS}
NUMPY_TICKS = dict.fromkeys(["Y", "M", "W", "D", "h", "m", "10s"], 50) | TICKS
NUMPY_TICKS |= dict.fromkeys(["ps", "fs", "as"], NANOSECONDS)


def make_times(n, unit="ns", kind="M"):
    return np.array([NUMPY_TICKS[unit] + n, 0], np.int64).astype(f"{kind}8[{unit}]")


def make_decimal(n, scale):
    return Decimal(f"{12345678901234567890123456789012345600 + n}e-{scale}")


def make_longdoubles(n):
    return np.array([1 + np.finfo(np.longdouble).eps * n, 0], np.longdouble)


def make_records(n, align=False):
    dtype = np.dtype([("flag", "?"), ("at", "M8[ns]"), ("pair", "f4", 2)], align=align)
    return np.array([(True, NANOSECONDS + n, [1, 2]), (False, 0, [3, 4])], dtype)


NUMPY = {
    **{
        f"{kind}8[{unit}]": functools.partial(make_times, unit=unit, kind=kind)
        for kind in "Mm"
        for unit in NUMPY_TICKS
    },
    "NaT": lambda n: np.array([NANOSECONDS + n, "NaT"], "M8[ns]"),
    "big-endian": lambda n: make_times(n).astype(">M8[ns]"),
    "StringDType": lambda n: np.array([f"a{n}", "\0é"], np.dtypes.StringDType()),
    "StringDType with NA": lambda n: np.array(
        [f"a{n}", None], np.dtypes.StringDType(na_object=None, coerce=False)
    ),
    "bytes": lambda n: np.array([b"a%d" % n, b""], "S5"),
    "void": lambda n: np.array([b"a%d" % n, b"\0\0"], "V2"),
    "structured": make_records,
    "aligned": functools.partial(make_records, align=True),
    "structured with objects": lambda n: np.array([([n], 1), (None, 2)], "O,i1"),
    "int64": lambda n: np.array([-(2**62) + n, -(2**63)]),
    "uint64": lambda n: np.array([2**63 + n, 0], np.uint64),
    "complex": lambda n: np.array([n * 1j, np.nan], np.complex64),
    "longdouble": make_longdoubles,
    "clongdouble": lambda n: make_longdoubles(n) * 1j,
}


def make_arrow_times(n):
    return pa.array([TIME_OF_DAY + n, None], pa.time64("ns"))


def make_arrow_timestamps(n, zone=None):
    return pa.array([NANOSECONDS + n, None], pa.timestamp("ns", zone))


ARROW = {
    "timestamp": make_arrow_timestamps,
    "zoned timestamp": functools.partial(make_arrow_timestamps, zone="Europe/Paris"),
    "duration": lambda n: pa.array([NANOSECONDS + n, None], pa.duration("ns")),
    "time": make_arrow_times,
    "date": lambda n: pa.array([19_000 + n, None], pa.date32()),
    "interval": lambda n: pa.array([(1, 2, NANOSECONDS + n), None], pa.month_day_nano_interval()),
    "int64": lambda n: pa.array([2**62 + n, None]),
    "string": lambda n: pa.array(["", f"a{n}", None])[1:],
    "decimal": lambda n: pa.array([make_decimal(n, 2), None], pa.decimal256(50, 2)),
    "dictionary": lambda n: pa.DictionaryArray.from_arrays([0, 0], make_arrow_times(n)[:1]),
    "list of times": lambda n: pa.ListArray.from_arrays([0, 2, 2], make_arrow_times(n)),
    "list of timestamps": lambda n: pa.ListArray.from_arrays([0, 2, 2], make_arrow_timestamps(n)),
    "struct of times": lambda n: pa.StructArray.from_arrays([make_arrow_times(n)], ["at"]),
    "struct of timestamps": lambda n: pa.StructArray.from_arrays(
        [make_arrow_timestamps(n)], ["at"]
    ),
    "map": lambda n: pa.MapArray.from_arrays([0, 2, 2], ["a", "b"], make_arrow_times(n)),
}


def make_periods(n, frequency):
    ordinal = NANOSECONDS if frequency == "ns" else 200
    return pd.PeriodIndex.from_ordinals([ordinal + n, 0], freq=frequency).array


def make_zoned_times(n, zone):
    return pd.DatetimeIndex(make_times(n)).tz_localize("UTC").tz_convert(zone).array


PANDAS = {
    **{
        f"{kind}8[{unit}]": lambda n, unit=unit, kind=kind: pd.array(make_times(n, unit, kind))
        for kind in "Mm"
        for unit in TICKS
    },
    **{
        f"period[{frequency}]": functools.partial(make_periods, frequency=frequency)
        for frequency in ("Y", "Q-MAR", "M", "W", "2D", "h", "ns")
    },
    "NaT": lambda n: pd.array(NUMPY["NaT"](n)),
    "year 33658": lambda n: pd.array(np.array([10**12 + n, 0], "M8[s]")),
    "zoned": functools.partial(make_zoned_times, zone="Europe/Paris"),
    "offset": functools.partial(make_zoned_times, zone="+05:30"),
    "interval": lambda n: pd.arrays.IntervalArray.from_breaks([0, 1, 2 + n]),
    "interval of times": lambda n: pd.arrays.IntervalArray.from_breaks(
        np.array([0, 1, NANOSECONDS + n], "M8[ns]")
    ),
    "Int64": lambda n: pd.array([2**62 + n, None], "Int64"),
    "Float32": lambda n: pd.array([0.5 + n, None], "Float32"),
    "boolean": lambda n: pd.array([bool(n), None], "boolean"),
    "str": lambda n: pd.array([f"a{n}", None], pd.StringDtype("pyarrow", np.nan)),
    "str in Python": lambda n: pd.array([f"a{n}", None], pd.StringDtype("python", np.nan)),
    "string": lambda n: pd.array([f"a{n}", None], "string"),
    "sparse": lambda n: pd.arrays.SparseArray([2**62 + n, 0]),
    "category of times": lambda n: pd.Categorical(make_times(n)),
    "category of periods": lambda n: pd.Categorical(make_periods(n, "M")),
    **{
        f"Arrow {name}": lambda n, make=make: pd.arrays.ArrowExtensionArray(make(n))
        for name, make in ARROW.items()
    },
}


def make_polars(count, dtype):
    return lambda n: pl.Series("x", [count + n, None]).cast(dtype)


def make_polars_struct(n):
    fields = {"at": POLARS["Time"](n), "kind": pl.Series(["b", "a"], dtype=pl.Categorical)}
    return pl.DataFrame(fields | {"day": POLARS["Datetime[ms]"](0)}).to_struct("x")


POLARS = {
    **{f"Datetime[{u}]": make_polars(TICKS[u], pl.Datetime(u)) for u in ("ms", "us", "ns")},
    "zoned Datetime": make_polars(NANOSECONDS, pl.Datetime("ns", "Europe/Paris")),
    "Duration": make_polars(NANOSECONDS, pl.Duration("ns")),
    "short Duration": make_polars(-5, pl.Duration("ns")),
    "Time": make_polars(TIME_OF_DAY, pl.Time),
    "Int64": make_polars(2**62, pl.Int64),
    "Int128": lambda n: pl.Series("x", [2**126 + n, 0], pl.Int128),
    "Decimal": lambda n: pl.Series("x", [make_decimal(n, 2), None], pl.Decimal(38, 2)),
    "long Decimal": lambda n: pl.Series("x", [make_decimal(n, 30), None], pl.Decimal(38, 30)),
    "List": lambda n: pl.Series("x", [[NANOSECONDS + n, None], None]).cast(
        pl.List(pl.Datetime("ns"))
    ),
    "Array": lambda n: pl.Series("x", [[TIME_OF_DAY + n], [0]]).cast(pl.Array(pl.Time, 1)),
    "Struct": make_polars_struct,
    "List of Struct": lambda n: pl.concat([make_polars_struct(n).implode()] * 2),
}
if hasattr(pl, "Map"):
    POLARS |= {
        "Map": lambda n: pl.Series(
            "x", [{"a": NANOSECONDS + n}, None], pl.Map(pl.String, pl.Int64)
        ).cast(pl.Map(pl.String, pl.Datetime("ns"))),
        "Extension": lambda n: POLARS["Time"](n).ext.to(pl.Extension("example", pl.Time)),
        "Float16": make_polars(1, pl.Float16),
        "UInt128": lambda n: pl.Series("x", [2**127 + n, None], pl.UInt128),
        "named Categorical": lambda n: pl.Series(
            "x", [f"a{n}", None], pl.Categorical(pl.Categories("example"))
        ),
    }

COLUMNS = {
    f"{library} {name}": make
    for library, factories in {
        "numpy": NUMPY,
        "arrow": ARROW,
        "pandas": PANDAS,
        "polars": POLARS,
    }.items()
    for name, make in factories.items()
}

PARIS = zoneinfo.ZoneInfo("Europe/Paris")
SCALARS = {
    "datetime": lambda n: datetime.datetime(2024, 1, 1, microsecond=n),
    "zoned datetime": lambda n: datetime.datetime(2024, 1, 1, microsecond=n, tzinfo=PARIS),
    "timedelta": lambda n: datetime.timedelta(10**6, microseconds=n),
    "Timestamp": lambda n: pd.Timestamp(NANOSECONDS + n),
    "Timedelta": lambda n: pd.Timedelta(NANOSECONDS + n),
    "Period": lambda n: make_periods(n, "M")[0],
    "Interval": lambda n: PANDAS["interval of times"](n)[1],
    "DateOffset": lambda n: pd.DateOffset(months=1 + n),
    "MonthEnd": lambda n: pd.offsets.MonthEnd(1 + n),
    "datetime64": lambda n: make_times(n)[0],
    "timedelta64": lambda n: make_times(n, "us", "m")[0],
    "Arrow time": lambda n: make_arrow_times(n)[0],
    "longdouble": lambda n: make_longdoubles(n)[0],
    "int": lambda n: 10**40 + n,
    "Decimal": lambda n: make_decimal(n, 2),
    "long Decimal": lambda n: make_decimal(n, 30),
    "Fraction": lambda n: 1 + Fraction(n, 10**30),
    "Template": lambda n: t"at {pd.Timestamp(NANOSECONDS + n)!r:>3}",
    "tuple": lambda n: ("a", pd.Timestamp(NANOSECONDS + n)),
    "frozenset": lambda n: frozenset({pd.Timestamp(NANOSECONDS + n)}),
}
if sys.version_info >= (3, 15):
    LOW, HIGH = sentinel("LOW"), sentinel("HIGH")  # noqa: F821
    SCALARS |= {
        "sentinel": lambda n: HIGH if n else LOW,
        "frozendict": lambda n: frozendict(at=pd.Timestamp(NANOSECONDS + n)),  # noqa: F821
    }
