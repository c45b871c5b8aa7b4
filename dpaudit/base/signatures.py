"""Signatures of the user's callables."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from typing import Any


def get_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Return the signature of `function`, even if its annotations use undefined names.

    A name that is imported under `TYPE_CHECKING` makes a plain `inspect.signature` raise NameError.
    """
    return inspect.signature(function, annotation_format=Format.FORWARDREF)
