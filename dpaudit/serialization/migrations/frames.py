"""The frames in results of format 1, which have no `details`."""

from typing import Any

from dpaudit.errors import UsageError


def check_format_1_frame(type_names: list[str], index: list[Any] | None) -> None:
    """Raise UsageError if the frame may have had categories or index names, which it lacks."""
    has_categories = "category" in type_names
    if has_categories or any(type(label) is not int for label in index or ()):
        missing = "categories" if has_categories else "the names and type of its index"
        raise UsageError(
            f"The witness held a pandas frame that an earlier dpaudit saved without {missing}, "
            "so it cannot be replayed exactly. Audit again."
        )
