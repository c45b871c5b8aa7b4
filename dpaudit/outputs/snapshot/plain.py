"""The types of plain data, in which outputs are stored, and the errors of the conversion to it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dpaudit import limits
from dpaudit.base.arrays import Array
from dpaudit.errors import AuditError, MechanismError

NUMBER_TYPES = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.int32, np.bool_})
SCALAR_TYPES = NUMBER_TYPES | {str, bytes, type(None)}


@dataclass(slots=True, eq=False)
class Extended:
    """A value with its extras: data other than its content, such as private attributes or a dtype.

    Extras are stored separately so that they change neither the value's length nor its sum.
    """

    value: Any
    extras: dict[str, Any]
    """Plain data by path step, such as `._train`."""
    unread: frozenset[str] = frozenset()
    """The parts that could not be copied. It is set on the root of an output only."""

    def __iter__(self) -> Iterator[Any]:
        yield from self.value


@dataclass(slots=True, eq=False)
class Coded:
    """A dictionary-encoded column: `codes` holds the index of each cell in `distinct`."""

    codes: Array
    distinct: list[Any]

    def __len__(self) -> int:
        return len(self.codes)

    def tolist(self) -> list[Any]:
        return [*map(self.distinct.__getitem__, self.codes.tolist())]


@dataclass(slots=True, eq=False)
class Frame:
    """The cells of a frame or series, column by column."""

    library: str
    names: list[Any] | None
    """The column names, or None for a series."""
    columns: list[Array | Coded | list[Any]]
    index: list[Any] | None
    """The pandas index, or None if the rows are numbered from 0 in any order."""
    labels: list[tuple[Any, ...]]
    """For each row, the index levels that identify its subject, such as a group key."""
    numbers: Sequence[int]
    """For each row, its original position according to the index; empty if the index has none."""

    @property
    def length(self) -> int:
        return len(self.labels)

    @property
    def rows(self) -> list[list[Any]]:
        columns = [cells if isinstance(cells, list) else cells.tolist() for cells in self.columns]
        return [*map(list, zip(*columns, strict=True))] if columns else [[] for _ in self.labels]


def strip_extras(value: Any) -> Any:
    return value.value if type(value) is Extended else value


class UnreadableOutput(MechanismError):
    """An output, or a part of one, cannot be converted to plain data."""


def make_unreadable_error(value: Any, reason: str = "has no data to read") -> UnreadableOutput:
    return UnreadableOutput(
        f"returned a {type(value).__name__!r} object, which {reason}. Return what it releases "
        "instead: numbers, text, arrays, lists, dicts, sets, frames or dataclasses"
    )


def wrap_read_error(value: Any, error: Exception) -> AuditError:
    """Return an AuditError for `error`, which must not count as an output of the mechanism."""
    if isinstance(error, AuditError):
        return error
    return make_unreadable_error(value, f"raised {type(error).__name__} when it was read")


def make_size_error() -> MechanismError:
    return MechanismError(
        f"returned more than {limits.MAX_OUTPUT_VALUES:,} values, or more than "
        f"{limits.MAX_OUTPUT_TEXT_LENGTH:,} characters of text. "
        "Return the part that you want audited"
    )


def make_depth_error() -> MechanismError:
    return MechanismError(
        f"returned an output that contains itself or is nested more than {limits.MAX_OUTPUT_DEPTH} "
        "deep. Return the numbers, text, lists and dicts that it releases"
    )
