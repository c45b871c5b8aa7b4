"""Predicts the bound that the verifier would give, from the search's counts."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from dpaudit.base.arrays import Array, Reals
from dpaudit.bounds.rates import Rates, compute_wilson_limit
from dpaudit.claims import Claim

# The errors of two sides add in quadrature, so each side takes about 1/√2 of a joint margin.
_SIDE_SHARE = 0.72


@dataclass(frozen=True)
class Forecast:
    """A model of a test with `runs` runs at level `alpha`.

    A `margin` is the number of the search's own standard errors that a prediction subtracts.
    """

    claim: Claim
    runs: int
    alpha: float
    max_distance: float = math.inf
    """The maximum distance of the tested pair. Of a longer chain, only a segment is tested."""

    @cached_property
    def z_score(self) -> float:
        return float(-ndtri(self.alpha))

    @cached_property
    def run_counts(self) -> Array:
        """A geometric grid of test sizes that ends at `runs`."""
        return np.geomspace(min(16, self.runs), self.runs, 48)

    def predict_bound(
        self, parameter: str, rates: Rates, distance: int, margin: Reals, runs: Reals | None = None
    ) -> Array:
        """Return the bound on `parameter` for a test of `runs` runs, by default `self.runs`."""
        if distance > self.max_distance:
            low, high = (limit * rates.runs for limit in _compute_limits(rates, margin))
            rates = self.interpolate_rates(rates._replace(hits=low, other_hits=high), distance)
            # These counts are modelled, so scaling them up removes the correction for integers.
            rates, distance, margin = Rates(*(1e6 * c for c in rates)), int(self.max_distance), 0
        test_margin = self.z_score * np.sqrt(
            rates.runs * (2 / (self.runs if runs is None else runs))
        )
        low, high = _compute_limits(rates, margin + test_margin)
        return self.claim.lower_bound(parameter, low, np.log(high), distance)

    def can_refute(self, rates: Rates, distance: int, margin: float) -> bool:
        return self.estimate_runs_to_refute(rates, distance, margin) is not None

    def estimate_runs_to_refute(self, rates: Rates, distance: int, margin: float) -> int | None:
        bounds = self.predict_bound(self.claim.headline, rates, distance, margin, self.run_counts)
        return self.find_min_refuting_runs(bounds)

    def find_min_refuting_runs(self, bounds: Array) -> int | None:
        """Return the first of `run_counts` whose bound refutes, or None if the last does not."""
        is_refuted = bounds > self.claim.claimed[self.claim.headline]
        return int(self.run_counts[is_refuted.argmax()]) if is_refuted[-1] else None

    def interpolate_rates(self, rates: Rates, distance: int) -> Rates:
        """Return the rates on the tested segment, assuming a log-linear rate along the chain."""
        ratio = (rates.other_hits + 0.1) / (rates.hits + 0.1)
        hits = rates.hits * ratio ** (self.choose_segment_start(distance) / distance)
        return rates._replace(hits=hits, other_hits=hits * ratio ** (self.max_distance / distance))

    def choose_segment_start(self, distance: int) -> int:
        # The event is most frequent at the start of a chain, but its rate often saturates there.
        return int(distance - self.max_distance + 1) // 3


def _compute_limits(rates: Rates, margin: Reals) -> tuple[Array, Array]:
    low = compute_wilson_limit(rates.hits, rates.runs, -_SIDE_SHARE * margin)
    high = compute_wilson_limit(rates.other_hits, rates.other_runs, _SIDE_SHARE * margin)
    # Even with a negative margin, an event with no hits keeps a positive rate.
    return low, np.maximum(high, 0.5 / rates.other_runs)
