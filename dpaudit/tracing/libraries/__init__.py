"""One adapter for each DP library. It is imported only once that library has been.

An adapter's `patches()` gives (class, method, record) for each primitive. While a trace listens,
`record(recorder, method, *arguments)` runs in the method's place.
"""

from collections.abc import Callable
from typing import Any

from dpaudit.tracing.recorder import Recorder

ADAPTERS = {"diffprivlib": "diffprivlib", "opendp": "opendp", "pydp": "python_dp"}
"""By the name that the library is imported under."""

Patch = tuple[type, str, Callable[..., Any]]


def not_understood(recorder: Recorder, method: Any, owner: Any, *arguments: Any) -> Any:
    """For a primitive whose law is not known. It is named, and never replayed."""
    recorder.unknown(type(owner).__name__)
    return recorder.unheard(method, owner, *arguments)
