"""The interface of a record domain."""

import functools
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from datetime import date, datetime
from random import Random
from typing import Any, Self

from dpaudit.base.checks import check_choice
from dpaudit.base.declaration import Declared
from dpaudit.base.text import format_value
from dpaudit.errors import UsageError

Record = Hashable


@dataclass(frozen=True)
class Secrets:
    """An indexed set of records that are hard to guess.

    Args:
        count: the number of distinct secret values.
        at: maps an index below `count` to a record and the secret value that it holds.
    """

    count: int
    at: Callable[[int], tuple[Record, Any]]


class Records(Declared, ABC):
    """Base class of record domains.

    A subclass defines `notable`, `draw` and `admit`; the other methods are optional. Inside the
    auditor a record is hashable, and `plain` converts it to the form that the user sees.
    """

    @abstractmethod
    def notable(self) -> list[Record]:
        """List the records that are most likely to trigger a bug.

        Returns:
            Distinct records. The first is the default record, such as 0. The second is its
            opposite, the record that differs most from it.
        """

    @abstractmethod
    def draw(self, rng: Random) -> Record:
        """Return a random record, using only `rng` for randomness."""

    @abstractmethod
    def admit(self, value: Any) -> Record:
        """Validate a value and convert it to a record.

        Args:
            value: a value from the user's dataset or from a saved witness.

        Returns:
            The hashable record.

        Raises:
            UsageError: if `value` is outside the domain. The message must not quote `value`.
        """

    def admit_all(self, values: list[Any]) -> list[Record]:
        """Apply `admit` to a long column.

        Args:
            values: the values of the column.

        Returns:
            One record for each value. The list may be `values` itself.

        Raises:
            UsageError: if any value is outside the domain.
        """
        # With other types, equal values can be distinguishable, as 1 and True or 0.0 and -0.0 are.
        if set(map(type, values)) not in ({str}, {int}, {bool}, {date}, {datetime}):
            return list(map(self.admit, values))
        records = {value: self.admit(value) for value in set(values)}
        return list(map(records.__getitem__, values))

    @functools.cached_property
    def has_nan(self) -> bool:
        """True if NaN is a value of the domain, and not just a missing value."""
        try:
            return self.admit(math.nan) is not None
        except UsageError:
            return False

    def extremes(self) -> tuple[Record, Record]:
        """Return the two records that differ most."""
        return self.notable()[0], self.notable()[:2][-1]

    def cover(self, count: int, rng: Random) -> list[Record]:
        """Sample the whole domain, since a mechanism can special-case any value or interval.

        Args:
            count: the maximum number of records.
            rng: the source of all randomness.

        Returns:
            Distinct records that are spread over the domain, or all of them if it is small.
        """
        drawn = (self.draw(rng) for _ in range(count))
        return list(dict.fromkeys([*self.notable(), *drawn]))[:count]

    def enumerated(self) -> Iterator[Record]:
        """Yield many distinct records in a fixed order, for use as ids of synthetic people."""
        drawn = map(self.draw, itertools.repeat(Random(0)))
        seen: set[Record] = set()
        for attempt_count, record in enumerate(itertools.chain(self.notable(), drawn)):
            if record not in seen:
                seen.add(record)
                yield record
            elif attempt_count > 20 * len(seen):
                return

    def near(self, record: Any, rng: Random) -> Record:
        """Return a random record that a mechanism may treat much like `record`."""
        return self.draw(rng)

    def secrets(self, bits: int) -> list[Secrets]:
        """List the sets from which the verifier can draw a secret record.

        Args:
            bits: the requested entropy. A set has about 2^`bits` values, or all that exist.

        Returns:
            The sets, or an empty list if the domain has none.
        """
        return []

    def plain(self, record: Any) -> Any:
        """Return `record` in the form that the mechanism receives and a witness stores."""
        return record

    @classmethod
    def from_data(cls, data: Any) -> Self:
        """Create a domain from plain data.

        Args:
            data: the result of `to_data`, or a short form `kind:argument:…` such as `floats:0:1`.

        Returns:
            The domain.

        Raises:
            UsageError: if `data` does not describe a valid domain.
        """
        if not isinstance(data, str):
            return super().from_data(data)
        kind, _, arguments = data.partition(":")
        classes = cls.list_kinds()
        domain_class = classes[check_choice("kind of records", kind.strip().lower(), classes)]
        try:
            return domain_class.from_text(arguments)
        except UsageError:
            raise
        except ValueError, TypeError:
            raise UsageError(
                f"Cannot read the records {format_value(data)}. Write floats:0:1, floats:0:1:nan, "
                "integers:0:9, categories:a,b,c, strings, strings:20, "
                "dates:2024-01-01:2024-12-31, or nullable: before any of those."
            ) from None

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Create a domain from `text`, the part of its short form after `kind:`."""
        raise UsageError(f"kind={cls.kind!r} has no short form: write it as a table in a spec.")

    def outside(self) -> UsageError:
        """Return the error that `admit` raises for a value outside the domain."""
        return UsageError(f"is outside {self!r}")
