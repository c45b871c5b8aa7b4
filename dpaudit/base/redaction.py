"""Keeps the rows of an `around` dataset out of every error that leaves dpaudit.

Test runners and loggers print an error's frames with their variables, and the errors chained to
it. An error from a call that received real rows is therefore raised without either.
"""

import contextlib
import functools
import inspect
import re
import traceback
from collections.abc import Callable
from typing import Any

from dpaudit.base.output_suppression import suppress_process_output
from dpaudit.errors import AuditError, MechanismError

# These parts of dpaudit's messages come from the mechanism: a reply, a length or an exit status.
_MECHANISM_DATA = re.compile(
    r"(?<=wrote ).*(?=, which is not a reply)"
    r"|(?<=with the id ).*(?=\. It must)"
    r"|(?:(?<=outputs and returned )|(?<=outputs and gave )|(?<=ended with status ))\d+(?:,\d+)*"
)


def redact_errors[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Redact the errors of each call that gets `around=`, or a relation that holds a dataset."""

    @functools.wraps(function)
    def call_redacted(*arguments: P.args, **keywords: P.kwargs) -> T:
        __tracebackhide__ = True
        with contextlib.ExitStack() as stack:
            try:
                return function(*arguments, **keywords)
            except BaseException as error:
                if not _has_real_rows(arguments, keywords):
                    raise
                # Dropping the traceback runs the finalizers of the outputs in its frames.
                stack.enter_context(suppress_process_output())
                redacted = _redact_error(error)
            finally:
                del arguments, keywords  # This frame is in the traceback too.
        # It is raised outside `except`, or the original error would become its context.
        raise redacted from None

    return call_redacted


def redact_constructor_errors[T](cls: type[T]) -> type[T]:
    cls.__init__ = redact_errors(cls.__init__)  # type: ignore[method-assign]
    return cls


def _has_real_rows(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> bool:
    datasets = (
        inspect.getattr_static(value, "around", None) for value in (*arguments, *keywords.values())
    )
    return any(dataset is not None for dataset in (keywords.get("around"), *datasets))


def _redact_error(error: BaseException) -> BaseException:
    _, *frames = traceback.walk_tb(error.__traceback__)
    if isinstance(error, KeyboardInterrupt):
        error.args = ()
    if _is_safe_to_quote(error, was_called=bool(frames)):
        if isinstance(error, MechanismError):
            error.args = (_MECHANISM_DATA.sub("[withheld]", str(error)),)
        error.__cause__ = error.__context__ = None
        vars(error).pop("__notes__", None)
        return error.with_traceback(None)
    redacted = AuditError(
        f"{type(error).__name__} was raised. Its message is withheld, since it may quote the "
        "`around` dataset. To see it, try again around made-up rows."
    )
    locations = (f"  {frame.f_code.co_filename}, line {line}" for frame, line in frames)
    redacted.add_note("\n".join(["Where, with the most recent call last:", *locations]))
    return redacted


def _is_safe_to_quote(error: BaseException, was_called: bool) -> bool:
    """Neither dpaudit's messages nor Python's errors about a call's arguments quote a row."""
    if isinstance(error, Exception):
        return isinstance(error, AuditError) or not was_called
    # Ctrl-C and exits must keep their type. They carry nothing, or a status.
    if isinstance(error, SystemExit):
        return all(isinstance(value, int) and abs(value) < 256 for value in error.args)
    return not error.args and (isinstance(error, KeyboardInterrupt) or not vars(error))
