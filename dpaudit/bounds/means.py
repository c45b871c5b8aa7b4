"""Bounds on a Rényi divergence from the means of two bounded variables."""

import math

import numpy as np

from dpaudit.base.arrays import Array
from dpaudit.bounds.region import ROUNDING_MARGIN
from dpaudit.claims.renyi import DivergenceClaim

_MAX_STAKE = 0.95


def compute_mean_lower_limit(values: Array, counts: Array, spread: float, alpha: float) -> float:
    """Return a limit that the true mean is below with probability at most `alpha`.

    `counts[i]` independent draws were equal to `values[i]`, and no other value is possible.
    `spread` estimates their standard deviation, and must be fixed before the draws.
    """
    minimum, width = float(values.min()), float(np.ptp(values))
    if not width or not counts.sum():
        return minimum
    log_threshold = -math.log(alpha)
    stake = min(
        math.sqrt(2 * log_threshold / counts.sum()) * width / max(spread, 1e-300), _MAX_STAKE
    )
    scaled = (values - minimum) / width
    # Betting that draws exceed m multiplies wealth by 1 + stake·(draw − m): fair if m is the mean.
    rejected, accepted = 0.0, 1.0
    for _ in range(60):
        middle = (rejected + accepted) / 2
        is_rejected = counts @ np.log1p(stake * (scaled - middle)) >= log_threshold
        rejected, accepted = (middle, accepted) if is_rejected else (rejected, middle)
    return minimum + width * rejected


def compute_graded_bound(
    claim: DivergenceClaim,
    ratios: Array,
    order: float,
    counts: tuple[Array, Array],
    spreads: tuple[float, float],
    distance: int,
    alpha: float,
) -> float:
    """Bound the divergence from how often each of `ratios`, in [0, 1], occurred on each side."""
    mean = compute_mean_lower_limit(ratios ** (order - 1), counts[0], spreads[0], alpha / 2)
    other_mean = -compute_mean_lower_limit(-(ratios**order), counts[1], spreads[1], alpha / 2)
    log_other = math.log(other_mean + 1e-14) + ROUNDING_MARGIN
    return float(claim.bound_from_moments(mean * (1 - ROUNDING_MARGIN), log_other, order, distance))
