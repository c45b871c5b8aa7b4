"""Ranges of floats and of integers."""

import contextlib
import itertools
import math
import numbers
import sys
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from fractions import Fraction
from random import Random
from typing import Any, Self

import numpy as np

from dpaudit.base import checks
from dpaudit.errors import UsageError
from dpaudit.records.domain import Record, Records, Secrets

_MAX_FLOAT = sys.float_info.max


def check_range_order(low: float, high: float) -> None:
    if low > high:
        raise UsageError(f"low={low} must not be above high={high}.")


def get_finite_range(low: float, high: float) -> tuple[float, float]:
    """Return `low` and `high`, with an infinite end replaced by one that the search can use."""
    start = low if math.isfinite(low) else min(-1e6, high - 1e6)
    return start, high if math.isfinite(high) else max(1e6, low + 1e6)


def _is_between(low: float, value: Any, high: float) -> bool:
    # Python compares its own numbers exactly; NumPy would round the ends to the value's type.
    number: Any = value.item() if isinstance(value, np.generic) else value
    return bool(isinstance(value, numbers.Real) and low <= number <= high)


def _list_notable_points(low: float, high: float) -> list[float]:
    """Return finite points from `low` to `high`: the default, its opposite, and then others."""
    start, end = get_finite_range(low, high)
    default = min(max(0, start), end)
    opposite = end if end - default >= default - start else start
    inner = [start + (end / 4 - start / 4) * quarters for quarters in (2, 1, 3)]
    points = [default, opposite, start, end, inner[0], 1, *inner[1:], -1]
    return [point for point in points if low <= point <= high]


def _sample_points(low: Any, high: Any, count: int, rng: Random) -> list[float]:
    """Return round numbers, which code uses as limits, interleaved with `count` spread points."""
    digits = (1, 5, 2, 3, 4, 6, 8, 1.5, 2.5, 7, 9)
    exponent = math.floor(math.log10(max(abs(low), abs(high), 1e-300)))
    literals = (
        f"{sign * digit}e{exponent - offset}"
        for digit in digits
        for offset in range(4)
        for sign in (1, -1)
    )
    round_numbers = [number for number in map(float, literals) if low <= number <= high]
    # The golden ratio keeps every prefix of the points evenly spread.
    phase = rng.random()
    fractions = ((phase + step * 0.6180339887498949) % 1 for step in range(count))
    spread_points = (
        min(max(low * (1 - fraction) + high * fraction, low), high) for fraction in fractions
    )
    interleaved = itertools.chain(*itertools.zip_longest(round_numbers, spread_points))
    return [float(number) for number in interleaved if number is not None]


@dataclass(frozen=True, repr=False)
class Floats(Records, kind="floats"):
    """A record is a float in a closed range.

    Args:
        low: the minimum. It may be `-math.inf`.
        high: the maximum. It may be `math.inf`.
        nan: if True, NaN is a record too.

    Raises:
        UsageError: if `low` or `high` is not a number, or `low` is above `high`.
    """

    low: float
    high: float
    _: KW_ONLY
    nan: bool = False

    def __post_init__(self) -> None:
        self._set_fields(
            low=checks.check_float("low", self.low, allow_infinite=True, below=math.inf),
            high=checks.check_float("high", self.high, allow_infinite=True, above=-math.inf),
            nan=checks.check_boolean("nan", self.nan),
        )
        check_range_order(self.low, self.high)

    @classmethod
    def from_text(cls, text: str) -> Self:
        low, high = text.removesuffix(":nan").split(":")
        return cls(float(low), float(high), nan=text.endswith(":nan"))

    def notable(self) -> list[Record]:
        points = [float(point) for point in _list_notable_points(self.low, self.high)]
        infinities = [end for end in (self.high, self.low) if math.isinf(end)]
        largest = [math.copysign(_MAX_FLOAT, end) for end in infinities]
        # A value with a full mantissa shows rounding that round numbers hide.
        full_mantissa = self._interpolate(points[0], points[1], 0.3183098861837907)
        first = [*points[:2], *[math.nan] * self.nan, *infinities, *points[2:5]]
        return list(dict.fromkeys([*first, full_mantissa, *largest, *points[5:]]))

    def draw(self, rng: Random) -> Record:
        return self._interpolate(*get_finite_range(self.low, self.high), rng.random())

    def extremes(self) -> tuple[Record, Record]:
        return get_finite_range(self.low, self.high)

    def cover(self, count: int, rng: Random) -> list[Record]:
        points = _sample_points(*get_finite_range(self.low, self.high), count, rng)
        return list(dict.fromkeys([*self.notable(), *points]))[:count]

    def near(self, record: Any, rng: Random) -> Record:
        if not math.isfinite(record):
            return self.draw(rng)
        return self._interpolate(
            record, rng.choice(get_finite_range(self.low, self.high)), 2.0 ** -rng.randint(1, 6)
        )

    def admit(self, value: Any) -> Record:
        if self.nan and isinstance(value, numbers.Real) and value != value:
            return math.nan
        if _is_between(self.low, value, self.high):
            with contextlib.suppress(OverflowError):
                return float(value)
        raise self.outside()

    def admit_all(self, values: list[Any]) -> list[Record]:
        if set(map(type, values)) == {float}:
            array = np.array(values)
            if self.low <= array.min() and array.max() <= self.high:
                return values
        return super().admit_all(values)

    def secrets(self, bits: int) -> list[Secrets]:
        # Multiples of the largest spacing between floats in the range are all exact and distinct.
        low, high = get_finite_range(self.low, self.high)
        spacing = math.ulp(max(abs(low), abs(high)))
        first = math.ceil(Fraction(low) / Fraction(spacing))
        count = math.floor(Fraction(high) / Fraction(spacing)) - first + 1
        return [Secrets(count, lambda index: ((first + index) * spacing,) * 2)]

    def _interpolate(self, start: float, end: float, fraction: float) -> float:
        return min(max(start * (1 - fraction) + end * fraction, self.low), self.high)


@dataclass(frozen=True, repr=False)
class Integers(Records, kind="integers"):
    """A record is an integer in a closed range.

    Args:
        low: the minimum, within ±2^256.
        high: the maximum, within ±2^256.

    Raises:
        UsageError: if `low` or `high` is not such an integer, or `low` is above `high`.
    """

    low: int
    high: int

    def __post_init__(self) -> None:
        low, high = (
            checks.check_integer(name, getattr(self, name), minimum=-(2**256), maximum=2**256)
            for name in ("low", "high")
        )
        self._set_fields(low=low, high=high)
        check_range_order(low, high)

    @classmethod
    def from_text(cls, text: str) -> Self:
        low, high = text.split(":")
        return cls(int(low), int(high))

    def notable(self) -> list[Record]:
        points = [self._clip(int(point)) for point in _list_notable_points(self.low, self.high)]
        lowest = range(self.low, min(self.high, self.low + 31) + 1)
        return list(dict.fromkeys([*points, *lowest]))

    def draw(self, rng: Random) -> Record:
        return rng.randint(self.low, self.high)

    def extremes(self) -> tuple[Record, Record]:
        return self.low, self.high

    def cover(self, count: int, rng: Random) -> list[Record]:
        if self.high - self.low < count:
            return list(range(self.low, self.high + 1))
        points = (
            self._clip(round(point)) for point in _sample_points(*self.extremes(), count, rng)
        )
        return list(dict.fromkeys([*self.notable()[:8], *points]))[:count]

    def near(self, record: Any, rng: Random) -> Record:
        step = max((self.high - self.low) >> rng.randint(1, 8), 1) * rng.choice((-1, 1))
        return self._clip(int(record + step))

    def admit(self, value: Any) -> Record:
        if _is_between(self.low, value, self.high) and value == int(value):
            return int(value)
        raise self.outside()

    def admit_all(self, values: list[Any]) -> list[Record]:
        if set(map(type, values)) == {int} and self.low <= min(values) and max(values) <= self.high:
            return values
        return super().admit_all(values)

    def enumerated(self) -> Iterator[Record]:
        start = self._clip(0)
        return itertools.chain(range(start, self.high + 1), range(start - 1, self.low - 1, -1))

    def secrets(self, bits: int) -> list[Secrets]:
        return [Secrets(self.high - self.low + 1, lambda index: (self.low + index,) * 2)]

    def _clip(self, value: int) -> int:
        return min(max(value, self.low), self.high)
