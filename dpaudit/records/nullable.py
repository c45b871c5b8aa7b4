"""A domain whose values may be missing."""

import itertools
import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from random import Random
from typing import Any, Self

import numpy as np

from dpaudit.base import checks
from dpaudit.errors import UsageError
from dpaudit.records.domain import Record, Records, Secrets

_MISSING_PROBABILITY = 0.15
_FLOAT_TYPES = float, np.floating


@dataclass(frozen=True, repr=False)
class Nullable(Records, kind="nullable"):
    """A record is a value of `domain`, or None. A frame holds its own missing value for None.

    Args:
        domain: the domain of the values that are present, such as `Floats(0, 1)`.

    Raises:
        UsageError: if `domain` is not a record domain, or is `Rows`.
    """

    domain: Records

    def __post_init__(self) -> None:
        checks.check_instance("domain", self.domain, Records, "Floats(0, 1)")
        if self.domain.kind == "rows":
            raise UsageError(
                f"domain={self.domain!r} must not be Rows, since a whole row cannot be "
                "missing. Put Nullable around its columns."
            )
        if isinstance(self.domain, Nullable):
            self._set_fields(domain=self.domain.domain)

    @classmethod
    def from_text(cls, text: str) -> Self:
        return cls(Records.from_data(text))

    @classmethod
    def from_arguments(cls, arguments: dict[str, Any]) -> Self:
        if "domain" in arguments:
            arguments = arguments | {"domain": Records.from_data(arguments["domain"])}
        return super().from_arguments(arguments)

    def __repr__(self) -> str:
        return f"Nullable({self.domain!r})"

    def notable(self) -> list[Record]:
        values = self.domain.notable()
        return list(dict.fromkeys([*values[:2], None, *values[2:]]))

    def extremes(self) -> tuple[Record, Record]:
        return self.domain.extremes()

    def cover(self, count: int, rng: Random) -> list[Record]:
        return list(dict.fromkeys([None, *self.domain.cover(count, rng)]))[:count]

    def enumerated(self) -> Iterator[Record]:
        present = (value for value in self.domain.enumerated() if value is not None)
        return itertools.chain(present, [None])

    def draw(self, rng: Random) -> Record:
        return None if rng.random() < _MISSING_PROBABILITY else self.domain.draw(rng)

    def near(self, record: Any, rng: Random) -> Record:
        if record is None:
            return self.domain.draw(rng)
        return None if rng.random() < _MISSING_PROBABILITY else self.domain.near(record, rng)

    def admit(self, value: Any) -> Record:
        """Convert NaN, NaT and pandas's NA to None, but keep NaN if `domain` has it as a value."""
        if not _is_missing(value):
            return self.domain.admit(value)
        return math.nan if self.domain.has_nan and isinstance(value, _FLOAT_TYPES) else None

    def admit_all(self, values: list[Any]) -> list[Record]:
        mask = list(map(_is_missing, values))
        present = [value for value, is_missing in zip(values, mask, strict=True) if not is_missing]
        records = iter(self.domain.admit_all(present))
        items = zip(values, mask, strict=True)
        return [self.admit(value) if is_missing else next(records) for value, is_missing in items]

    def secrets(self, bits: int) -> list[Secrets]:
        return self.domain.secrets(bits)


def unwrap_nullable(domain: Any) -> Any:
    """Return the inner domain of a `Nullable`, or any other `domain` unchanged."""
    return domain.domain if isinstance(domain, Nullable) else domain


def _is_missing(value: Any) -> bool:
    if isinstance(value, _FLOAT_TYPES) or type(value) is np.datetime64:
        return bool(value != value)
    pandas = sys.modules.get("pandas")
    return value is None or (pandas is not None and (value is pandas.NA or value is pandas.NaT))
