"""The result of an audit, as plain frozen data."""

from dpaudit.result.result import Inconclusive, Result, Verdict
from dpaudit.result.witness import Profile, Witness

__all__ = ["Inconclusive", "Profile", "Result", "Verdict", "Witness"]
