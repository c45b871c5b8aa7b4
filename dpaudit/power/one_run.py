"""The resolution of an audit that guesses which canaries were included in one training run."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from functools import partial

import numpy as np

from dpaudit.base.arrays import Array
from dpaudit.bounds.one_run import Guesses, is_rejected
from dpaudit.claims import Claim
from dpaudit.power.noise import NoiseDistribution
from dpaudit.power.resolution import ANY_NOISE, POWER_Z_SCORE, Resolution, compute_worst_resolution

# The guess counts that are tried, as shares of the canary count.
_GUESS_RATES = np.geomspace(0.5, 1e-4, 8)


def compute_one_run_resolution(
    claim: Claim,
    noises: Sequence[NoiseDistribution],
    canary_count: int,
    alpha: float,
    is_adaptive: bool = False,
) -> Resolution:
    claimed = claim.claimed[claim.headline]

    def is_refuted(claim: Claim, guess_count: int, correct_count: int) -> bool:
        guesses = Guesses(canary_count, guess_count, correct_count, is_adaptive)
        return correct_count > 0 and is_rejected(claim, claimed, guesses, alpha)

    min_correct = bisect_left(range(canary_count + 1), True, key=lambda n: is_refuted(claim, n, n))
    if min_correct > canary_count:
        return Resolution(math.inf, math.inf, ANY_NOISE)
    delta = max(min_correct / canary_count - claim.claimed.get("delta", 0.0), 0.0)

    def can_refute(claim: Claim, rates: Array, log_other_rates: Array) -> bool:
        indices = np.unique(np.abs(np.log(rates / _GUESS_RATES[:, None])).argmin(axis=1))
        # The highest scores are guessed to be members, and equally many of the lowest not to be.
        correct = canary_count * rates[indices]
        incorrect = canary_count * np.exp(log_other_rates[indices])
        total = correct + incorrect
        guess_counts = np.minimum(total, canary_count)
        standard_errors = np.sqrt(correct * incorrect / total)
        correct_counts = guess_counts * correct / total - POWER_Z_SCORE * standard_errors
        counts = guess_counts.astype(int).tolist(), correct_counts.astype(int).tolist()
        return any(map(partial(is_refuted, claim), *counts, strict=True))

    def is_detected(claim: Claim, noise: NoiseDistribution, shifts: Array) -> Array:
        rows = list(zip(*noise.compute_event_rates(shifts), strict=True))
        first_detected = bisect_left(rows, True, key=lambda row: can_refute(claim, *row))
        return np.arange(len(rows)) >= first_detected

    return compute_worst_resolution(claim, noises, is_detected, delta)
