"""Validates the user's callable and adapts it to one calling convention."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

from dpaudit.base.signatures import get_signature
from dpaudit.base.text import escape_text, format_value, truncate_text
from dpaudit.batching import is_batched
from dpaudit.errors import MechanismError, UsageTypeError
from dpaudit.execution.external.command import Command
from dpaudit.execution.external.interpreter import Interpreter
from dpaudit.execution.reference import MechanismReference


def get_mechanism_name(mechanism: Any) -> str:
    if isinstance(mechanism, MechanismReference):
        return escape_text(truncate_text(mechanism.target, 200))
    if isinstance(mechanism, functools.partial):
        return get_mechanism_name(mechanism.func)
    return escape_text(str(getattr(mechanism, "__name__", type(mechanism).__name__)))


def resolve_mechanism(mechanism: Any, python: str | None) -> Any:
    """Validate `mechanism`, and bind it to the interpreter `python` if that is given."""
    if python is not None:
        if not isinstance(mechanism, str | MechanismReference):
            raise UsageTypeError(
                'With `python`, name the mechanism as "file.py:function", so that the other '
                "interpreter can import it. It cannot be a function or a command."
            )
        reference = MechanismReference(mechanism) if isinstance(mechanism, str) else mechanism
        return dataclasses.replace(reference, python=python)
    check_callable(mechanism)
    return mechanism


def check_callable(mechanism: Any) -> None:
    if not callable(mechanism) and not isinstance(mechanism, MechanismReference):
        raise UsageTypeError(
            f"mechanism={format_value(mechanism)} must be a function of the data. "
            "Pass the function itself, without calling it."
        )


class Mechanism:
    """Exposes `source` as `call(data, rng=rng)`, or `call(data, size, rng=rng)` if batched."""

    def __init__(self, source: Any) -> None:
        function = source.load_function() if isinstance(source, MechanismReference) else source
        self.function: Callable[..., Any] = function
        self.is_batched = is_batched(function)
        self.call: Callable[..., Any] = lambda *arguments, rng: function(*arguments)
        self.takes_rng = False
        try:
            signature = get_signature(function)
        except TypeError, ValueError:
            return
        placeholders = [None] * (1 + self.is_batched)
        rng = signature.parameters.get("rng")
        self.takes_rng = rng is not None
        if rng is not None and rng.kind is not rng.POSITIONAL_ONLY:
            self.call, problem = function, _try_binding(signature, *placeholders, rng=None)
        elif (problem := _try_binding(signature, *placeholders)) and (rng or self.is_batched):
            self.call = lambda *arguments, rng: function(*arguments, rng)
            problem = _try_binding(signature, *placeholders, None)
        if problem:
            self.close()
            expected = "(data, size, rng)" if self.is_batched else "(data) or (data, rng)"
            raise MechanismError(
                f"{get_mechanism_name(source)} cannot be called with {expected}: {problem}. "
                "Bind other parameters with functools.partial, --param or [params], and mark a "
                "function of (data, size, rng) with @dpaudit.batched."
            )

    def close(self) -> None:
        function = self.function
        function = function.func if isinstance(function, functools.partial) else function
        if isinstance(function, Command | Interpreter):
            function.close()


def _try_binding(signature: inspect.Signature, *arguments: Any, **keywords: Any) -> str | None:
    try:
        signature.bind(*arguments, **keywords)
    except TypeError as error:
        return str(error)
    return None


def is_output_exception(error: BaseException) -> bool:
    """Include a panic in a Rust extension such as Polars or OpenDP, which is not an Exception."""
    return isinstance(error, Exception) or type(error).__name__ == "PanicException"
