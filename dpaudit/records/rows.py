"""A domain of records with named columns."""

import functools
import itertools
from collections.abc import Mapping
from random import Random
from typing import Any, Self

from dpaudit.base import checks
from dpaudit.base.text import format_value
from dpaudit.errors import UsageError, UsageTypeError
from dpaudit.records.dates import Dates
from dpaudit.records.domain import Record, Records, Secrets
from dpaudit.records.nullable import Nullable

# `cover` takes this many values of a column, and favours the extremes above the threshold.
_MAX_COLUMN_VALUES, _EXTREMES_THRESHOLD = 160, 12


class Rows(Records, kind="rows"):
    """A record is a dict, such as one of `Rows(age=Integers(0, 99), city=Strings())`.

    Inside the auditor it is a tuple of the values, in the order of `columns`.

    Args:
        **columns: the domain of each column, by name.

    Raises:
        UsageError: if there is no column, or a column is not a record domain or is itself `Rows`.
    """

    def __init__(self, /, **columns: Records) -> None:
        if not columns:
            raise UsageError("Rows needs a column, such as Rows(age=Integers(0, 99)).")
        for name, domain in columns.items():
            checks.check_instance(
                f"The column {format_value(name)}", domain, Records, "Floats(0, 1)"
            )
            if isinstance(domain, Rows):
                raise UsageError(f"The column {format_value(name)} cannot hold Rows: flatten it.")
        self.columns = columns

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Rows) and list(self.columns.items()) == list(other.columns.items())

    def __hash__(self) -> int:
        return hash(tuple(self.columns.items()))

    def arguments(self) -> dict[str, Any]:
        return dict(self.columns)

    def to_data(self) -> dict[str, Any]:
        columns = {name: domain.to_data() for name, domain in self.columns.items()}
        return {"kind": self.kind, "columns": columns}

    @classmethod
    def from_arguments(cls, arguments: dict[str, Any]) -> Self:
        for name in arguments:
            checks.check_choice("rows key", name, ["columns"])
        columns = arguments.get("columns")
        if not isinstance(columns, Mapping):
            raise UsageTypeError(
                f"columns={format_value(columns)} must be a table, "
                'such as { age = "integers:0:99" }.'
            )
        return cls(**{name: Records.from_data(domain) for name, domain in columns.items()})

    def notable(self) -> list[Record]:
        column_values = [domain.notable() for domain in self.columns.values()]
        default = tuple(values[0] for values in column_values)
        opposite = tuple(values[min(1, len(values) - 1)] for values in column_values)
        # Put None and boundary dates in all columns at once, so a wide table tries them early.
        has_edge_cases = [isinstance(domain, Nullable | Dates) for domain in self.columns.values()]
        edge_case_rows = (
            tuple(
                values[: rank + 1 if has_edges else 2][-1]
                for values, has_edges in zip(column_values, has_edge_cases, strict=True)
            )
            for rank in range(2, 7)
        )
        rows: list[Record] = [default, opposite, *edge_case_rows, *self.extremes()]
        # Vary one column at a time, taking every column's most notable values first.
        for rank, base in itertools.product(range(8), (opposite, default)):
            for index, values in enumerate(column_values):
                if rank < len(values):
                    rows.append(replace_cell(base, index, values[rank]))
        return list(dict.fromkeys(rows))

    def extremes(self) -> tuple[Record, Record]:
        lowest, highest = zip(*(column.extremes() for column in self.columns.values()), strict=True)
        return lowest, highest

    def cover(self, count: int, rng: Random) -> list[Record]:
        """Shuffle each column's values independently, so that many combinations occur.

        A column with many values is at an extreme in half of the rows. Otherwise a filter on the
        other columns would hide a leak that needs an extreme value.
        """
        columns = []
        for domain in self.columns.values():
            values = domain.cover(_MAX_COLUMN_VALUES, rng)
            if len(values) > _EXTREMES_THRESHOLD:
                extremes = [*domain.extremes(), *domain.notable()[1:2] * 2]
                extremes += [None] * isinstance(domain, Nullable)
                values += extremes * (len(values) // len(extremes))
            permutations = (
                rng.sample(values, len(values)) for _ in range(count // len(values) + 1)
            )
            columns.append(list(itertools.chain(*permutations)))
        rows: list[Record] = list(dict.fromkeys(zip(*columns, strict=False)))
        return rows[:count]

    def draw(self, rng: Random) -> Record:
        return tuple(domain.draw(rng) for domain in self.columns.values())

    def near(self, record: Any, rng: Random) -> Record:
        index, domain = rng.choice(list(enumerate(self.columns.values())))
        choices = domain.near(record[index], rng), rng.choice(domain.notable()[:4])
        return replace_cell(record, index, rng.choice(choices))

    def admit(self, value: Any) -> Record:
        cells = []
        for name, domain in self.columns.items():
            if not isinstance(value, Mapping) or name not in value:
                raise UsageError(f"has no column {format_value(name)}")
            try:
                cells.append(domain.admit(value[name]))
            except UsageError as error:
                raise UsageError(
                    f"has a value in column {format_value(name)} that {error}"
                ) from None
        return tuple(cells)

    def secrets(self, bits: int) -> list[Secrets]:
        # Start from the opposite row, since a row of zeros often has no effect on the output.
        base: Any = self.notable()[:2][-1]

        def make_row(column_index: int, secrets: Secrets, index: int) -> tuple[Record, Any]:
            cell, secret = secrets.at(index)
            return replace_cell(base, column_index, cell), secret

        return [
            Secrets(secrets.count, functools.partial(make_row, column_index, secrets))
            for column_index, domain in enumerate(self.columns.values())
            for secrets in domain.secrets(bits)
        ]

    def plain(self, record: Any) -> Any:
        return dict(zip(self.columns, record, strict=True))


def replace_cell(row: tuple[Any, ...], index: int, cell: Any) -> tuple[Any, ...]:
    return (*row[:index], cell, *row[index + 1 :])
