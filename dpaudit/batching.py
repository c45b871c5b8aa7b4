"""Decorator that marks a mechanism as returning many outputs from one call."""

import functools
from collections.abc import Callable
from typing import Any

_BATCHED_ATTRIBUTE = "__dpaudit_batched__"


def batched[Function: Callable[..., Any]](function: Function) -> Function:
    """Mark `function(data, size, rng)` as returning `size` independent outputs from one call.

    Args:
        function: A mechanism that returns an array (one output for each index of the first
            axis), a dict of such arrays, or a list of outputs.

    Returns:
        `function` itself, or a `functools.partial` of it if it is a bound method.

    Raises:
        AttributeError: If `function` does not accept new attributes.
    """
    # A bound method does not accept attributes.
    marked: Any = functools.partial(function) if hasattr(function, "__self__") else function
    setattr(marked, _BATCHED_ATTRIBUTE, True)
    return marked  # type: ignore[no-any-return]


def is_batched(function: object) -> bool:
    """Return whether `batched` marked `function`, its `__call__`, or the target of a partial."""
    if any(getattr(f, _BATCHED_ATTRIBUTE, False) for f in (function, type(function).__call__)):
        return True
    return isinstance(function, functools.partial) and is_batched(function.func)
