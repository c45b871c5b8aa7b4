"""Finds constant columns in the runs of a test, as evidence of a cache that needs no extra run."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from dpaudit.neighbors import Dataset
from dpaudit.outputs import Batch, Column, Table

ConstantValues = dict[Column, bytes]


@dataclass(frozen=True)
class ConstantColumnFinder:
    """Runs beside the counters of a task, and finds the columns that are constant in its runs.

    One task runs in one process, so a cache in each worker does not look like noise.
    """

    event_columns: frozenset[Column]

    def list_columns(self) -> Iterable[Column]:
        return self.event_columns

    def count_batch(self, batch: Batch, table: Table) -> ConstantValues:
        return find_constant_values(self.event_columns, table)


def find_constant_values(columns: Iterable[Column], table: Table) -> ConstantValues:
    """Return the value of each of `columns` that is the same in all rows of `table`."""
    constants = {}
    for column in columns:
        values = table[column]
        first_value = values[:1].tobytes()
        if values.tobytes() == first_value * len(values):
            constants[column] = first_value
    return constants


@dataclass
class ConstancyTracker:
    """Tracks, for each dataset, the values of the columns that were constant within every task."""

    _values: dict[tuple[Dataset, Column], set[bytes]] = field(default_factory=dict)
    _varying: set[tuple[Dataset, Column]] = field(default_factory=set)

    def record_constants(
        self, dataset: Dataset, columns: Iterable[Column], constants: ConstantValues
    ) -> None:
        for column in columns:
            if column not in constants:
                self._varying.add((dataset, column))
            elif len(values := self._values.setdefault((dataset, column), set())) < 2:
                values.add(constants[column])

    def has_variation(self, dataset: Dataset, columns: Iterable[Column]) -> bool:
        return any((dataset, column) in self._varying for column in columns)

    def has_separating_constant(
        self, datasets: tuple[Dataset, Dataset], columns: Iterable[Column]
    ) -> bool:
        """Return whether one of `columns` varied on neither dataset, yet has several values."""
        for column in columns:
            keys = [(dataset, column) for dataset in datasets]
            values = set[bytes]().union(*(self._values.get(key, ()) for key in keys))
            if self._varying.isdisjoint(keys) and len(values) > 1:
                return True
        return False
