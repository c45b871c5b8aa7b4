"""A domain with a fixed list of values."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from random import Random
from typing import Any, Self

import numpy as np

from dpaudit import limits
from dpaudit.base.text import format_value
from dpaudit.errors import UsageError, UsageTypeError
from dpaudit.records.domain import Record, Records


@dataclass(frozen=True, repr=False)
class Categories(Records, kind="categories"):
    """A record is one of a fixed list of values.

    Args:
        values: from 1 to 1,000,000 strings, numbers, booleans, bytes, None, or tuples of those.

    Raises:
        UsageError: if `values` is empty or too long, or holds a value of another type.
    """

    values: Any

    def __post_init__(self) -> None:
        values = self.values
        if isinstance(values, str | bytes) or not isinstance(values, Iterable):
            raise UsageTypeError(f"values={format_value(values)} must be a list of categories.")
        if isinstance(values, set | frozenset):
            values = sorted(values, key=repr)
        # Reading only one value past the limit also rejects an infinite iterable.
        first_values = itertools.islice(values, limits.MAX_DATASET_RECORDS + 1)
        categories = [_check_category(_normalize_category(value)) for value in first_values]
        if not 0 < len(categories) <= limits.MAX_DATASET_RECORDS:
            raise UsageError(
                f"values must hold from 1 to {limits.MAX_DATASET_RECORDS:,} categories, "
                f"not {'more' if categories else 0}."
            )
        # Of equal values, such as 1 and True, only the first is kept.
        members = {value: value for value in dict.fromkeys(categories)}
        self._set_fields(values=tuple(members), _members=members)

    @classmethod
    def from_text(cls, text: str) -> Self:
        return cls([value.strip() for value in text.split(",") if value.strip()])

    def arguments(self) -> dict[str, Any]:
        return {"values": list(self.values)}

    def notable(self) -> list[Record]:
        return list(dict.fromkeys([self.values[0], self.values[-1], *self.values[:64]]))

    def cover(self, count: int, rng: Random) -> list[Record]:
        return list(self.values) if len(self.values) <= count else rng.sample(self.values, count)

    def enumerated(self) -> Iterator[Record]:
        yield from self.values

    def draw(self, rng: Random) -> Any:
        return rng.choice(self.values)

    def admit(self, value: Any) -> Any:
        try:
            return self.__dict__["_members"][_normalize_category(value)]
        except KeyError, TypeError:
            raise self.outside() from None


def _normalize_category(value: Any) -> Any:
    # `item` would turn a time in nanoseconds into an int, which is another record.
    if isinstance(value, np.generic) and value.dtype.kind not in "mM":
        value = value.item()
    if type(value) is tuple:
        return tuple(map(_normalize_category, value))
    # A dict finds NaN only by identity.
    return math.nan if type(value) is float and math.isnan(value) else value


def _check_category(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_check_category, value))
    if value is None or type(value) in (str, int, float, bool, bytes):
        return value
    raise UsageTypeError(
        f"values holds {format_value(value)}. A category must be a string, number, boolean, "
        "bytes, None or tuple. Use its name, and look it up inside the mechanism."
    )
