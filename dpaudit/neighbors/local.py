"""The neighbour relation of local differential privacy."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from dpaudit.base import checks
from dpaudit.neighbors.relation import BuiltinRelation, Pair
from dpaudit.records import Records, Secrets
from dpaudit.records.domain import Record


@dataclass(frozen=True, repr=False)
class Local(BuiltinRelation, kind="local"):
    """Local differential privacy: the input is one value, and any two values are neighbours.

    Args:
        records: the domain of the value, such as `Integers(0, 9)`.

    Raises:
        UsageError: if `records` is not a record domain.
    """

    records: Records

    def __post_init__(self) -> None:
        checks.check_instance("records", self.records, Records, "Integers(0, 9)")

    def maker(self, dataset: Any) -> Callable[[], Any]:
        value = self.records.plain(dataset)
        return value.copy if isinstance(value, dict) else itertools.repeat(value).__next__

    def show(self, dataset: Any) -> Any:
        return self.records.plain(dataset)

    def restore(self, dataset: Any, neighbor: Any) -> Pair:
        return Pair(self.records.admit(dataset), self.records.admit(neighbor), 1)

    def secrets(self, bits: int) -> list[Secrets]:
        return self.records.secrets(bits)

    def planted(self, record: Record, copies: int) -> Sequence[Pair | None]:
        return [self.make_pair(record, self.records.notable()[0]) if copies == 1 else None]

    def make_pair(self, first: Record, second: Record) -> Pair | None:
        """Return the pair of two records, or None if they are equal."""
        # Inside a tuple NaN equals itself.
        return None if (first,) == (second,) else Pair(first, second, 1)
