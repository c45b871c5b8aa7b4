"""Exception classes."""

from typing import Any


class AuditError(Exception):
    """Base class of every error that dpaudit raises, except `AuditInterrupted`."""


class UsageError(AuditError, ValueError):
    """Raised when an argument, spec or file has an invalid value. The exit status is 2."""


class UsageTypeError(UsageError, TypeError):
    """Raised when an argument has the wrong type."""


class MechanismError(AuditError):
    """Raised when the mechanism cannot be run or its output cannot be read.

    There is then no verdict, and the exit status is 3.
    """


class AuditInterrupted(KeyboardInterrupt):
    """Raised when Ctrl-C ends an audit.

    It is not an `AuditError`, so that `except Exception` does not catch a Ctrl-C.

    Args:
        result: A `Result` with the bounds that were already valid, or None if there is none.
            It is stored as the attribute `result`.
    """

    def __init__(self, result: Any) -> None:
        super().__init__()
        self.result = result
