"""Size validation for mechanisms whose record count is public."""

from collections.abc import Sized


def require_size(data: Sized, n: int) -> None:
    """Raise ValueError unless `data` has `n` records, which the exact answers assume."""
    if len(data) != n:
        raise ValueError(f"Got {len(data)} records but n={n}: set n to the neighbours' size.")
