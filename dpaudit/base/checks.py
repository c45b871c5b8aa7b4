"""Argument checks, shared by Python calls, flags and specs."""

import difflib
import math
import numbers
from collections.abc import Iterable, Sized
from typing import Any

from dpaudit.base.text import format_value
from dpaudit.errors import UsageError, UsageTypeError


def check_float(
    name: str,
    value: Any,
    *,
    minimum: float = -math.inf,
    above: float | None = None,
    below: float | None = None,
    allow_infinite: bool = False,
) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise UsageTypeError(f"{name} must be a number, not {format_value(value)}.")
    try:
        number = float(value)
    except OverflowError:
        raise UsageError(f"{name} is too large for a float.") from None
    if math.isnan(number) or (math.isinf(number) and not allow_infinite):
        raise UsageError(f"{name} must be a finite number, not {number}.")
    if number < minimum:
        raise UsageError(f"{name} must be at least {minimum:g}, not {number:g}.")
    if above is not None and number <= above:
        raise UsageError(f"{name} must be above {above:g}, not {number:g}.")
    if below is not None and number >= below:
        raise UsageError(f"{name} must be below {below:g}, not {number:g}.")
    return number


def check_integer(
    name: str, value: Any, *, minimum: int | None = None, maximum: int | None = None
) -> int:
    """Return `value` as an int. A float with an integer value, such as 1e6, is accepted."""
    is_integral = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not is_integral and not check_float(name, value).is_integer():
        raise UsageError(f"{name} must be a whole number, not {value}.")
    number = int(value)
    if minimum is not None and number < minimum:
        raise UsageError(f"{name} must be at least {minimum:,}, not {format_value(number)}.")
    if maximum is not None and number > maximum:
        raise UsageError(f"{name} must be at most {maximum:,}, not {format_value(number)}.")
    return number


def check_boolean(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise UsageTypeError(f"{name} must be true or false, not {format_value(value)}.")
    return value


def check_choice(name: str, value: Any, choices: Iterable[str]) -> str:
    valid_choices = list(choices)
    if isinstance(value, str) and value in valid_choices:
        return value
    matches = (
        difflib.get_close_matches(value.lower(), valid_choices, n=1)
        if isinstance(value, str)
        else []
    )
    hint = (
        f"Did you mean {matches[0]!r}?" if matches else f"Choose from: {', '.join(valid_choices)}."
    )
    raise UsageError(f"Unknown {name} {format_value(value)}. {hint}")


def check_instance(name: str, value: Any, expected_type: type, example: str) -> None:
    if not isinstance(value, expected_type):
        # A container may be the user's real rows, passed as the wrong argument.
        is_data = isinstance(value, Sized) and not isinstance(value, str | type)
        description = f"a {type(value).__name__}" if is_data else format_value(value)
        raise UsageTypeError(f"{name} must be something like {example}, not {description}.")
