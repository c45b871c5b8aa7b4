"""The validated and sorted scores with and without the record."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from dpaudit import limits
from dpaudit.base.arrays import Array, Mask
from dpaudit.errors import UsageError, UsageTypeError
from dpaudit.result import Profile

WITH, WITHOUT = "with the record", "without the record"
_BIN_COUNT = 40


class Scores(NamedTuple):
    """Both sides are sorted, so that nothing can depend on the order of the input."""

    inside: Array
    outside: Array

    @classmethod
    def from_arrays(cls, inside: Any, outside: Any) -> Self:
        return cls(
            _validate_and_sort("inside", inside, WITH),
            _validate_and_sort("outside", outside, WITHOUT),
        )

    @property
    def size(self) -> int:
        return len(self.inside) + len(self.outside)

    def split_pilot(self, share: float, rng: np.random.Generator) -> tuple[Scores, Scores]:
        """Return a pilot and a holdout. Each score has its own coin, whatever its value or side."""
        sides = [(side, rng.random(len(side), dtype=np.float32) < share) for side in self]
        pilot = Scores(*(side[is_pilot] for side, is_pilot in sides))
        return pilot, Scores(*(side[~is_pilot] for side, is_pilot in sides))

    def build_profile(
        self, is_in_event: Callable[[Array], Mask], cuts: list[float]
    ) -> Profile | None:
        """Return a histogram of the finite scores, with an edge at each of `cuts`."""
        finite = [
            side[side.searchsorted(-np.inf, "right") : side.searchsorted(np.inf)] for side in self
        ]
        ends = [float(side[end]) for side in finite if len(side) for end in (0, -1)]
        if not ends or not 0 < max(ends) - min(ends) < 1e300:
            return None
        uniform_edges = np.linspace(min(ends), max(ends), _BIN_COUNT + 1)
        edges = np.union1d(uniform_edges, np.clip(cuts, uniform_edges[0], uniform_edges[-1]))
        counts, neighbor_counts = (
            np.diff(np.append(side.searchsorted(edges[:-1]), len(side))).tolist() for side in finite
        )
        return Profile(
            quantity="score",
            edges=edges.tolist(),
            counts=counts,
            neighbor_counts=neighbor_counts,
            in_event=is_in_event(edges[:-1] / 2 + edges[1:] / 2).tolist(),
            runs=len(self.inside),
            neighbor_runs=len(self.outside),
        )


def count_above(ascending: Array, thresholds: Array) -> Array:
    return len(ascending) - ascending.searchsorted(thresholds, "right")


def list_geometric_counts(max_count: int, ratio: float) -> Array:
    """Return integers from 1 to `max_count`, each about `ratio` times the previous one."""
    step_count = 1 + int(np.ceil(np.log(max_count) / np.log(ratio)))
    return np.unique(np.rint(max_count ** np.linspace(0, 1, step_count)).astype(int))


def _validate_and_sort(name: str, values: Any, side: str) -> Array:
    expected = f"{name} must be a flat list or array of numbers: the scores {side}."
    try:
        is_too_long = len(values) > limits.MAX_SCORES
        scores = np.asarray([] if is_too_long else values)
    except TypeError, ValueError:
        raise UsageTypeError(expected) from None
    except RuntimeError as error:  # A tensor that is still attached to its gradients.
        raise UsageTypeError(f"{expected} {error}") from None
    if is_too_long:
        raise UsageError(
            f"{name} may have at most {limits.MAX_SCORES:,} scores, not {len(values):,}."
        )
    if scores.ndim != 1 or scores.dtype.kind not in "biuf":
        raise UsageTypeError(expected)
    if not len(scores):
        raise UsageError(f"{name} is empty: there are no scores {side}. An audit needs both sides.")
    # Adding 0 turns −0.0, which ties with 0.0 in any order, into 0.0.
    ascending: Array = np.add(scores, 0.0, dtype=float)
    ascending.sort()
    if np.isnan(ascending[-1]):
        raise UsageError(
            f"{name}[{np.isnan(scores).argmax()}] is NaN. Dropping failed runs would bias the "
            "audit, so give them all one fixed score, such as -inf."
        )
    return ascending
