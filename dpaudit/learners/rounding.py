"""Rounding to few digits, so that events are easy to read."""

import math

import numpy as np

from dpaudit.base.arrays import Array


def find_shortest_between(near: float, far: float) -> float:
    """Return a number with few digits between `near` (inclusive) and `far` (exclusive)."""
    if not math.isfinite(near - far) or near == far:
        return near
    # The result stays closer to `near`, since `far` is only the nearest value that was sampled.
    limit = near + (far - near) * 0.4
    low, high = sorted((near, limit))
    for digits in range(1, 17):
        for rounded in (float(f"{value:.{digits}g}") for value in (near, (near + limit) / 2)):
            if low <= rounded <= high:
                return rounded
    return near


def round_to_scale(values: Array, scale: Array | float, digits: int = 3) -> Array:
    """Round `values` to the precision that gives `scale` `digits` significant digits."""
    step = 10.0 ** (np.floor(np.log10(np.maximum(scale, 1e-290))) - digits + 1)
    return np.asarray(np.rint(values / step) * step)
