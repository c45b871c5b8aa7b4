"""A range of dates or of datetimes."""

import calendar
import contextlib
import functools
import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from operator import attrgetter
from random import Random
from typing import Any, Self

import numpy as np

from dpaudit.base.text import format_value
from dpaudit.errors import UsageError, UsageTypeError
from dpaudit.records.domain import Record, Records

_EPOCH = date(1970, 1, 1)
# On these dates, seconds since the epoch overflow 32 bits, or nanoseconds overflow 64.
_OVERFLOW_DATES = date(2038, 1, 20), date(1901, 12, 13), date(2262, 4, 12), date(1677, 9, 21)
_BOUNDARY_DAYS = (12, 31), (1, 1), (1, 31), (2, 28), (3, 1)


@dataclass(frozen=True, repr=False)
class Dates(Records, kind="dates"):
    """A record is a date in a closed range, or a datetime if `low` and `high` are datetimes.

    Args:
        low: the earliest value, as a date, a datetime or ISO 8601 text.
        high: the latest value, of the same type. If both have a time zone, records are in UTC.

    Raises:
        UsageError: if `low` or `high` is not a date, if they differ in type or only one has a time
            zone, or if `low` is after `high`.
    """

    low: Any
    high: Any

    def __post_init__(self) -> None:
        low, high = _parse_limit("low", self.low), _parse_limit("high", self.high)
        if type(low) is not type(high) or _get_zone(low) != _get_zone(high):
            raise UsageError(
                f"low={low} and high={high} must both be dates, or both be datetimes, with a time "
                "zone on both or on neither."
            )
        if low > high:
            raise UsageError(f"low={low} must not be after high={high}.")
        self._set_fields(low=low, high=high)

    @classmethod
    def from_text(cls, text: str) -> Self:
        low, high = re.split(r":(?=\s*\d{4}-)", text)
        return cls(low.strip(), high.strip())

    def arguments(self) -> dict[str, Any]:
        return {"low": self.low.isoformat(), "high": self.high.isoformat()}

    @property
    def has_times(self) -> bool:
        return type(self.low) is datetime

    @property
    def is_utc(self) -> bool:
        return _get_zone(self.low) is not None

    def notable(self) -> list[Record]:
        return list(self._notable)

    def draw(self, rng: Random) -> Any:
        return self._get_value(rng.randint(0, self._max_tick))

    def cover(self, count: int, rng: Random) -> list[Record]:
        if self._max_tick < count:
            return list(map(self._get_value, range(self._max_tick + 1)))
        return super().cover(count, rng)

    def near(self, record: Any, rng: Random) -> Any:
        step = rng.choice((self._tick, *map(timedelta, (1, 7, 31, 365)))) // self._tick
        tick = (record - self.low) // self._tick + rng.choice((-step, step))
        return self._get_value(min(max(tick, 0), self._max_tick))

    def admit(self, value: Any) -> Any:
        """Accept midnight as a date, since that is how a frame stores one."""
        record = _normalize_date(value)
        if isinstance(value, np.datetime64) and type(record) is datetime:
            record = record.replace(tzinfo=_get_zone(self.low))
        if type(record) is date and self.has_times:
            record = datetime.combine(record, time())
        if record is not None and _get_zone(record) != _get_zone(self.low):
            zone_text = "no time zone" if self.is_utc else "a time zone"
            raise UsageError(f"has {zone_text}, unlike the ends of {self!r}")
        if type(record) is datetime and not self.has_times and record.time() == time():
            record = record.date()
        if type(record) is type(self.low) and self.low <= record <= self.high:
            return record
        if isinstance(value, str):
            raise UsageError("is text, not a date")
        raise self.outside()

    def admit_all(self, values: list[Any]) -> list[Record]:
        if set(map(type, values)) == {datetime} and self.has_times:
            is_normalized = set(map(attrgetter("tzinfo", "fold"), values)) == {(self.low.tzinfo, 0)}
            if is_normalized and self.low <= min(values) and max(values) <= self.high:
                return values
        return super().admit_all(values)

    @functools.cached_property
    def _notable(self) -> list[Record]:
        years = range(self.high.year, self.low.year - 1, -1)
        # The last year may be only partly in the range, and 1900 and 2100 have no leap day.
        leap_years = [year for year in years[:10] if calendar.isleap(year)]
        leap_days = [date(year, 2, 29) for year in leap_years]
        yearly = [date(year, *day) for day in _BOUNDARY_DAYS for year in (*years[:2], *leap_years)]
        month_ends = [
            date(year, month, calendar.monthrange(year, month)[1])
            for year in years[:2]
            for month in range(12, 0, -1)
        ]
        day_groups = [
            leap_days,
            [_EPOCH],
            yearly,
            [_EPOCH - timedelta(1)],
            _OVERFLOW_DATES,
            month_ends,
        ]
        groups = [
            [value for day in days for value in self._list_values_on(day)] for days in day_groups
        ]
        firsts = [value for values in groups for value in values[: 1 + self.has_times]]
        rest = [value for values in groups for value in values]
        middle = self._get_value(self._max_tick // 2)
        return list(dict.fromkeys([self.low, self.high, *firsts, middle, *rest]))

    def _list_values_on(self, day: date) -> list[Any]:
        """Return `day`, or its first and last datetime, if they are in the range."""
        times = (datetime.combine(day, end, _get_zone(self.low)) for end in (time.min, time.max))
        values = times if self.has_times else [day]
        return [value for value in values if self.low <= value <= self.high]

    @property
    def _tick(self) -> timedelta:
        return timedelta(microseconds=1) if self.has_times else timedelta(days=1)

    @property
    def _max_tick(self) -> int:
        return int((self.high - self.low) // self._tick)

    def _get_value(self, tick: int) -> Any:
        return self.low + tick * self._tick


def _get_zone(value: date) -> Any:
    return getattr(value, "tzinfo", None)


def _normalize_date(value: Any) -> Any:
    """Convert `value` to a built-in date or datetime, in UTC if it has a zone, or return None."""
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]").item()
    # pandas's NaT is a datetime that differs from itself.
    if not isinstance(value, date) or value != value:
        return None
    with contextlib.suppress(OverflowError, ValueError):
        if not isinstance(value, datetime):
            return date(value.year, value.month, value.day)
        value = value if value.utcoffset() is None else value.astimezone(UTC)
        return datetime.combine(value.date(), value.time().replace(fold=0), value.tzinfo)
    return None


def parse_iso_date(text: str) -> date:
    """Return a date, or a datetime if `text` has a time. Raise ValueError if it is neither."""
    try:
        return date.fromisoformat(text)
    except ValueError:
        return datetime.fromisoformat(text)


def _parse_limit(name: str, value: Any) -> Any:
    with contextlib.suppress(ValueError):
        source = str(value) if isinstance(value, np.datetime64) else value
        if end := _normalize_date(parse_iso_date(source) if isinstance(source, str) else source):
            return end
    raise UsageTypeError(
        f"{name}={format_value(value)} must be a date, a datetime or text such as '2024-01-31'."
    )
