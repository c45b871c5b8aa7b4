"""Data classes of a validated spec."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dpaudit.claims import Claim
from dpaudit.execution.external.command import Command
from dpaudit.execution.reference import MechanismReference
from dpaudit.neighbors import Relation
from dpaudit.options import Options
from dpaudit.result import Verdict
from dpaudit.tracing.result import TraceVerdict


@dataclass(frozen=True, kw_only=True)
class Case:
    """One audit of a spec: one claim, at one value of the sweep if there is a sweep."""

    mechanism: MechanismReference | Command
    params: dict[str, Any]
    """The mechanism's parameters, and the swept parameter."""
    claim: Claim
    neighbors: Relation
    expected: Verdict | TraceVerdict
    exact: dict[str, float | str]
    """True values of the claim's parameters: numbers, or names of functions that compute them."""


@dataclass(frozen=True, kw_only=True)
class Sweep:
    parameter: str
    values: list[float]
    curves: dict[str, str]
    """Maps each curve's label to the name of its function."""
    curves_label: str
    grid: list[float]
    """Parameter values at which the curves are evaluated."""
    params: dict[str, Any]
    """The spec's `params`, before `parameter` is substituted."""


@dataclass(frozen=True, kw_only=True)
class Spec:
    title: str
    description: str
    is_trace: bool
    options: Options
    cases: list[Case]
    sweep: Sweep | None
    directory: Path
    """Base directory of the spec's relative paths."""
