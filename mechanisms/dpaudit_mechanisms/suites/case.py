"""The base class of benchmark cases."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from dpaudit.claims import Claim
from dpaudit.neighbors import Relation


@dataclass(frozen=True)
class Case:
    """The arguments of one audit. Subclasses add the reference values for its result."""

    name: str
    mechanism: Callable[..., Any]
    claim: Claim
    neighbors: Relation
    ignore: tuple[str, ...] = ("float-bits",)
