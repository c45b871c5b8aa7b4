"""The digits of a time or a number that its nearest float64 does not show.

Every time and number is read as a float. The remaining digits are extras with their own path steps,
in groups of three, so that noise in one group does not mask a leak in another.
"""

import datetime
import decimal
import fractions
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from dpaudit.base.arrays import Array

MAX_EXACT_INTEGER = 2**53
# The values channel resolves a float to 2**-44 of its magnitude, which is 13 decimal digits.
_RESOLVED_DIGIT_COUNT = 12
# 24 groups and the resolved digits cover the 76 digits of Arrow's decimal256.
_MAX_GROUP_COUNT = 24
_MAX_FIXED_POINT_SCALE = 9
_MAX_ROUNDING_ERROR_COUNT = 1_000

SUBSECOND_STEPS = (".nanosecond", ".microsecond", ".millisecond")
GROUP_STEP = ".digit_group"
"""`.digit_group[0]` is the last three decimal digits, and `.digit_group[1]` the three before."""
_GROUP_STEPS = tuple(f"{GROUP_STEP}[{index}]" for index in range(_MAX_GROUP_COUNT))
DIGIT_STEPS = frozenset({*SUBSECOND_STEPS, *_GROUP_STEPS})
"""The steps of digits that belong to the values channel."""
EXCESS_STEP = ".excess_precision"
"""The prefix of steps in the float-bits channel, whose digits may be floating-point artifacts."""


def split_nanoseconds(nanoseconds: Any) -> dict[str, Any]:
    """Return the subsecond digit groups of an integer, or of an array, of nanoseconds."""
    return {
        step: nanoseconds // 1000**index % 1000 * 1.0 for index, step in enumerate(SUBSECOND_STEPS)
    }


def has_long_integers(array: Array) -> bool:
    """Return whether `array` has an integer dtype and an element that a float64 may round."""
    if array.dtype.kind not in "iu" or array.itemsize < 8 or not array.size:
        return False
    return bool(array.max() > MAX_EXACT_INTEGER or array.min() < -MAX_EXACT_INTEGER)


def is_long_integer(value: Any) -> bool:
    return type(value) in (int, np.int64) and not -MAX_EXACT_INTEGER <= value <= MAX_EXACT_INTEGER


def split_integers(integers: Array) -> dict[str, Array]:
    """Return the digit groups of `integers`, whose dtype is 64-bit or object.

    A group is NaN for each element whose float already shows that group.
    """
    magnitudes = np.abs(integers)
    if magnitudes.dtype != object:
        magnitudes = magnitudes.astype(np.uint64)
    groups = {}
    for index, step in enumerate(_GROUP_STEPS):
        threshold = max(MAX_EXACT_INTEGER + 1, 10**_RESOLVED_DIGIT_COUNT * 1000**index)
        if not (is_present := magnitudes >= threshold).any():
            break
        digits = (magnitudes // 1000**index % 1000).astype(float)
        groups[step] = np.where(is_present, digits, np.nan)
    return groups


def split_listed_integers(values: list[Any]) -> dict[str, Array]:
    """Apply `split_integers` to a list that may also hold values of other types."""
    integers = (int(value) if is_long_integer(value) else 0 for value in values)
    return split_integers(np.fromiter(integers, object, len(values)))


def get_digits(value: Any) -> dict[str, float]:
    """Return the extras for the digits of `value` that its conversion to float drops, if any."""
    if isinstance(value, datetime.datetime):
        nanoseconds = value.microsecond * 1000 + getattr(value, "nanosecond", 0)
    elif isinstance(value, datetime.timedelta):
        nanoseconds = value.microseconds * 1000 + getattr(value, "nanoseconds", 0)
    elif isinstance(value, decimal.Decimal):
        return _split_decimal(value)
    elif isinstance(value, fractions.Fraction):
        error = float(value - fractions.Fraction(float(value)))
        return {EXCESS_STEP: error} if error else {}
    elif isinstance(value, np.ndarray | np.generic) and value.dtype.char == "g":
        return _get_rounding_errors(np.asarray(value))
    else:
        return {}
    # The fields of pandas.NaT are NaN, so the comparison is false for it.
    return split_nanoseconds(nanoseconds) if nanoseconds > 0 else {}


@np.errstate(all="ignore")
def split_longdoubles(array: Array) -> tuple[Array, Array]:
    """Return the longdouble `array` rounded to float64, and the finite rounding errors."""
    rounded = array.astype(float)
    errors = (array - rounded).astype(float)
    return rounded, np.where(np.isfinite(errors), errors, 0.0)


def _get_rounding_errors(array: Array) -> dict[str, float]:
    """Return the extras for what float64 drops from the longdouble `array`: a sum and each term."""
    errors = split_longdoubles(array.ravel())[1]
    if not errors.any():
        return {}
    terms = errors[:_MAX_ROUNDING_ERROR_COUNT].tolist() if array.ndim else []
    extras = {f"{EXCESS_STEP}.flat[{index}]": error for index, error in enumerate(terms)}
    return {EXCESS_STEP: math.fsum(errors.tolist()), **extras}


def sum_excess_precision(extras: Iterable[tuple[str, Any]]) -> dict[str, float]:
    """Sum the (step, number) pairs of the float-bits channel by step, independently of order."""
    terms: dict[str, list[float]] = {}
    for step, number in extras:
        if step.startswith(EXCESS_STEP):
            terms.setdefault(step, []).append(number)
    return {step: math.fsum(terms[step]) for step in sorted(terms)}


def _split_decimal(number: decimal.Decimal) -> dict[str, float]:
    """Return the digit groups of `number`, as float bits unless no float can have produced them."""
    _, digits, exponent = number.as_tuple()
    if len(digits) <= _RESOLVED_DIGIT_COUNT or not isinstance(exponent, int):
        return {}
    if number == decimal.Decimal.from_float(nearest := float(number)):
        return {}
    is_fixed_point = -_MAX_FIXED_POINT_SCALE <= exponent <= 0
    prefix = "" if is_fixed_point and number != decimal.Decimal(repr(nearest)) else EXCESS_STEP
    ends = range(len(digits), _RESOLVED_DIGIT_COUNT, -3)
    return {
        prefix + step: 100.0 * digits[end - 3] + 10 * digits[end - 2] + digits[end - 1]
        for step, end in zip(_GROUP_STEPS, ends, strict=False)
    }
