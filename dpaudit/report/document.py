"""Input of a report: the results of one spec or command, as plain data."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from dpaudit.result import Result
from dpaudit.tracing.result import Trace


@dataclass(frozen=True)
class _BaseEntry[ResultType: (Result, Trace)]:
    result: ResultType
    expected: tuple[str, ...] = ()
    """Acceptable verdicts. It is empty if no expectation was stated."""
    exact: dict[str, float] = field(default_factory=dict)
    """Known true values, keyed like `claim.claimed`. Infinity means that no finite value holds."""
    params: dict[str, Any] = field(default_factory=dict)
    """The mechanism's arguments. In a sweep they include the swept parameter."""

    @property
    def is_unexpected(self) -> bool:
        return bool(self.expected) and self.result.verdict not in self.expected


class Entry(_BaseEntry[Result]):
    """One audit in a report."""


class TraceEntry(_BaseEntry[Trace]):
    """One trace in a report."""


@dataclass(frozen=True)
class Curve:
    """A computed series to plot against the swept parameter. `x` is ascending."""

    name: str
    x: Sequence[float]
    y: Sequence[float]


@dataclass(frozen=True)
class Sweep:
    parameter: str
    curves: Sequence[Curve] = ()
    curves_label: str = ""
    """Label of the curves' vertical axis."""


@dataclass(frozen=True)
class Document:
    title: str
    description: str = ""
    command: str = ""
    """Command line that reproduces the results."""
    entries: list[Entry] = field(default_factory=list)
    sweep: Sweep | None = None


@dataclass(frozen=True)
class TraceDocument:
    title: str
    description: str = ""
    command: str = ""
    entries: list[TraceEntry] = field(default_factory=list)


@dataclass(frozen=True)
class IndexRow:
    """One spec of a directory, with its document, the error that stopped it, or both."""

    name: str
    document: Document | TraceDocument | None = None
    link: str | None = None
    """Path of the spec's report, relative to the index."""
    error: str | None = None
