"""A black-box auditor for differential privacy."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dpaudit.version import __version__ as __version__

if TYPE_CHECKING:
    from dpaudit.assertions import assert_no_violation as assert_no_violation
    from dpaudit.assertions import assert_violates as assert_violates
    from dpaudit.assertions import assert_within_budget as assert_within_budget
    from dpaudit.auditing import audit as audit
    from dpaudit.auditing import read_log as read_log
    from dpaudit.auditing import replay as replay
    from dpaudit.batching import batched as batched
    from dpaudit.claims import ZCDP as ZCDP
    from dpaudit.claims import ApproxDP as ApproxDP
    from dpaudit.claims import GaussianDP as GaussianDP
    from dpaudit.claims import PureDP as PureDP
    from dpaudit.claims import RenyiDP as RenyiDP
    from dpaudit.errors import AuditError as AuditError
    from dpaudit.errors import AuditInterrupted as AuditInterrupted
    from dpaudit.errors import MechanismError as MechanismError
    from dpaudit.explain.edits import unseal_edits as unseal_edits
    from dpaudit.neighbors import L1 as L1
    from dpaudit.neighbors import AddRemove as AddRemove
    from dpaudit.neighbors import LInf as LInf
    from dpaudit.neighbors import Local as Local
    from dpaudit.neighbors import Pairs as Pairs
    from dpaudit.neighbors import ReplaceOne as ReplaceOne
    from dpaudit.records import Categories as Categories
    from dpaudit.records import Dates as Dates
    from dpaudit.records import Floats as Floats
    from dpaudit.records import Integers as Integers
    from dpaudit.records import Nullable as Nullable
    from dpaudit.records import Rows as Rows
    from dpaudit.records import Strings as Strings
    from dpaudit.result import Result as Result
    from dpaudit.result import Witness as Witness
    from dpaudit.scores import audit_scores as audit_scores
    from dpaudit.tracing.api import trace as trace
    from dpaudit.tracing.declared import sampler as sampler
    from dpaudit.tracing.result import Trace as Trace

# Names are imported lazily, because the pytest plugin imports this package in every test run.
_NAMES_BY_MODULE = {
    "assertions": ("assert_no_violation", "assert_violates", "assert_within_budget"),
    "auditing": ("audit", "read_log", "replay"),
    "claims": ("PureDP", "ApproxDP", "GaussianDP", "RenyiDP", "ZCDP"),
    "errors": ("AuditError", "AuditInterrupted", "MechanismError"),
    "explain.edits": ("unseal_edits",),
    "batching": ("batched",),
    "neighbors": ("AddRemove", "ReplaceOne", "L1", "LInf", "Local", "Pairs"),
    "records": ("Floats", "Integers", "Categories", "Strings", "Dates", "Nullable", "Rows"),
    "result": ("Result", "Witness"),
    "scores": ("audit_scores",),
    "tracing.api": ("trace",),
    "tracing.declared": ("sampler",),
    "tracing.result": ("Trace",),
}
_MODULE_BY_NAME = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}
__all__ = sorted(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'dpaudit' has no attribute {name!r}")
    return getattr(import_module(f"dpaudit.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
