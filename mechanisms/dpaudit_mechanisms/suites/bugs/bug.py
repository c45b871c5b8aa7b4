"""A benchmark case with a broken mechanism and its fixed version."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from dpaudit_mechanisms.suites.case import Case


@dataclass(frozen=True, kw_only=True)
class Bug(Case):
    """A case where `mechanism` violates the claim and `fixed` satisfies it.

    The docstring of `mechanism` states the bug, and that of `fixed` states why it is private.
    """

    fixed: Callable[..., Any]
