"""An event's counts on two datasets, with approximate statistics that only planning uses."""

from typing import Any, NamedTuple

import numpy as np

from dpaudit.base.arrays import Array, Reals


class Rates(NamedTuple):
    """Counts of one event, or of many as arrays."""

    hits: Any
    runs: Any
    other_hits: Any
    other_runs: Any

    def get_item(self, index: int) -> Rates:
        return Rates(*(float(counts[index]) for counts in self))

    def compute_z_score(self) -> Array:
        pooled = (self.hits + self.other_hits + 0.5) / (self.runs + self.other_runs + 1)
        standard_error = np.sqrt(pooled * (1 - pooled) * (1 / self.runs + 1 / self.other_runs))
        difference = self.hits / self.runs - self.other_hits / self.other_runs
        return np.asarray(difference / standard_error)


def compute_wilson_limit(hits: Reals, run_count: Reals, z_score: Reals) -> Array:
    """Return the rate moved by `z_score` standard errors. It is approximate: no bound uses it."""
    # Half a hit in the direction of the move keeps small counts near their exact limits.
    hits = np.minimum(np.maximum(hits + 0.5 * np.sign(z_score), 0), run_count)
    z_squared = z_score * z_score
    spread = np.sqrt(hits * (1 - hits / run_count) + z_squared / 4)
    limit = (hits + z_squared / 2 + z_score * spread) / (run_count + z_squared)
    return np.asarray(np.minimum(np.maximum(limit, 0), 1))
