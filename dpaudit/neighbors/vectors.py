"""Vectors of query answers whose neighbours are within a sensitivity."""

import math
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from dpaudit.base import checks
from dpaudit.base.arrays import Array
from dpaudit.errors import UsageError
from dpaudit.limits import MAX_DATASET_RECORDS
from dpaudit.neighbors.relation import BuiltinRelation, Pair
from dpaudit.records.numbers import check_range_order, get_finite_range

_MAX_EXACT_INTEGER, _MAX_MAGNITUDE = 2**53, 1e290


@dataclass(frozen=True, repr=False)
class VectorRelation(BuiltinRelation):
    """The base class of `L1` and `LInf`. A dataset is the bytes of a float64 vector.

    Generators build pairs through `step_size`, `finite_range`, `scale_direction`, `truncate_shift`
    and `make_pair`.
    """

    length: int
    low: float
    high: float
    _: KW_ONLY
    sensitivity: float = 1
    integers: bool = False

    def __post_init__(self) -> None:
        self._set_fields(
            length=checks.check_integer(
                "length", self.length, minimum=1, maximum=MAX_DATASET_RECORDS
            ),
            low=checks.check_float("low", self.low, allow_infinite=True, below=math.inf),
            high=checks.check_float("high", self.high, allow_infinite=True, above=-math.inf),
            sensitivity=checks.check_float("sensitivity", self.sensitivity, above=0),
            integers=checks.check_boolean("integers", self.integers),
        )
        check_range_order(self.low, self.high)
        if self.integers and self.sensitivity < 1:
            raise UsageError(
                f"sensitivity={self.sensitivity} must be at least 1 when integers=True."
            )
        low, high = self.finite_range
        if max(abs(low), abs(high)) > (limit := _MAX_MAGNITUDE * min(self.sensitivity, 1)):
            raise UsageError(
                f"low={self.low} and high={self.high} must be infinite or within ±{limit:g} "
                f"when sensitivity={self.sensitivity}."
            )
        if low > high:
            raise UsageError(
                f"low={self.low} to high={self.high} must hold an integer within ±2^53 "
                "when integers=True."
            )

    def maker(self, dataset: bytes) -> Callable[[], Any]:
        return decode_vector(dataset).astype(np.int64 if self.integers else float).copy

    def show(self, dataset: bytes) -> Any:
        return self.maker(dataset)().tolist()

    def restore(self, dataset: Any, neighbor: Any) -> Pair:
        vectors = np.array([dataset, neighbor], dtype=float)
        is_in_range = np.isfinite(vectors) & (vectors >= self.low) & (vectors <= self.high)
        if (
            vectors.shape != (2, self.length)
            or not is_in_range.all()
            or (self.integers and (vectors % 1).any())
        ):
            raise UsageError(f"is outside {self!r}")
        start, end = vectors
        distance = max(self._count_steps(start, end), 1)
        return Pair(_encode_vector(start), _encode_vector(end), distance)

    def stretch(self, pair: Pair, start: int, stop: int) -> Pair | None:
        origin, end = map(decode_vector, pair.sides)
        shift = end - origin

        def compute_point(step: int) -> Array:
            clamped = min(max(step, 0), pair.distance)
            excess = self.scale_direction(shift, abs(step - clamped)) * np.sign(step - clamped)
            point = origin + self.truncate_shift(shift, clamped) + excess
            return np.asarray(np.clip(point, *self.finite_range))

        first = compute_point(start)
        return self.make_pair(first, compute_point(stop) - first, stop - start)

    @property
    def step_size(self) -> float:
        """The largest norm of the difference between two neighbours."""
        return math.floor(self.sensitivity) if self.integers else self.sensitivity

    @property
    def finite_range(self) -> tuple[float, float]:
        """The finite part of `low` to `high` in which pairs are built."""
        low, high = get_finite_range(self.low, self.high)
        if not self.integers:
            return low, high
        return max(math.ceil(low), -_MAX_EXACT_INTEGER), min(math.floor(high), _MAX_EXACT_INTEGER)

    def scale_direction(self, direction: Array, distance: int) -> Array:
        """Return a shift of `distance` steps along `direction`, clipped to the range's width."""
        low, high = self.finite_range
        shift = direction / self._compute_norm(direction) * (distance * self.step_size)
        if self.integers:
            # Rounding the cumulative sum preserves the total, which rounding each item would not.
            magnitudes = np.diff(np.round(np.cumsum(np.abs(shift))), prepend=0)
            shift = np.sign(shift) * magnitudes
        return np.asarray(np.clip(shift, low - high, high - low))

    @abstractmethod
    def truncate_shift(self, shift: Array, step_count: int) -> Array:
        """Return the part of `shift` that its first `step_count` steps cover."""

    def make_pair(self, start: Array, shift: Array, max_distance: float = math.inf) -> Pair | None:
        """Return `start` and `start + shift`, translated as little as the domain requires."""
        low, high = self.finite_range
        start = np.round(start) if self.integers else start
        start = np.clip(start, low - np.minimum(shift, 0), high - np.maximum(shift, 0))
        start, end = np.clip(start, low, high), np.clip(start + shift, low, high)
        target = min(math.ceil(self._compute_norm(shift) / self.step_size - 1e-9), max_distance)
        for _ in range(4):
            # Rounding can exceed a whole number of steps by one unit in the last place.
            if self.integers or self._count_steps(start, end) <= target:
                break
            ulp = np.spacing(np.maximum(np.abs(start), np.abs(end)))
            end = end - np.clip(end - start, -ulp, ulp)
        distance = self._count_steps(start, end)
        return Pair(_encode_vector(start), _encode_vector(end), distance) if distance else None

    @abstractmethod
    def _compute_norm(self, shift: Array) -> float: ...

    @abstractmethod
    def _compute_exact_norm(self, differences: list[tuple[Fraction, int]]) -> Fraction:
        """Return the norm of a vector that is given as `(absolute value, multiplicity)` items."""

    def _count_steps(self, start: Array, end: Array) -> int:
        """Return the distance in exact arithmetic, since a rounded difference can hide a step."""
        scaled = np.concatenate([start, end, [self.step_size]]) * 1024
        if np.abs(scaled).max() < 2**30 and not (scaled % 1).any():  # Floats are exact here.
            return math.ceil(self._compute_norm(end - start) / self.step_size)
        is_changed = start != end
        counts = Counter(zip(start[is_changed].tolist(), end[is_changed].tolist(), strict=True))
        if not counts:
            return 0
        differences = [(abs(Fraction(a) - Fraction(b)), count) for (a, b), count in counts.items()]
        return math.ceil(self._compute_exact_norm(differences) / Fraction(self.step_size))


class L1(VectorRelation, kind="l1"):
    """Neighbours are vectors whose absolute differences sum to at most `sensitivity`.

    Args:
        length: the number of items in the NumPy array that the mechanism receives.
        low: the minimum of each item. It may be `-math.inf`.
        high: the maximum of each item. It may be `math.inf`.
        sensitivity: the maximum L1 distance between neighbours.
        integers: if True, the array has dtype int64 and not float64.

    Raises:
        UsageError: if an argument is invalid, or the range holds no usable value.
    """

    def truncate_shift(self, shift: Array, step_count: int) -> Array:
        cumulative = np.minimum(np.cumsum(np.abs(shift)), step_count * self.step_size)
        return np.asarray(np.sign(shift) * np.diff(cumulative, prepend=0))

    def _compute_norm(self, shift: Array) -> float:
        return float(np.abs(shift).sum())

    def _compute_exact_norm(self, differences: list[tuple[Fraction, int]]) -> Fraction:
        return sum((difference * count for difference, count in differences), Fraction())


class LInf(VectorRelation, kind="linf"):
    """Neighbours are vectors whose items each differ by at most `sensitivity`.

    Args:
        length: the number of items in the NumPy array that the mechanism receives.
        low: the minimum of each item. It may be `-math.inf`.
        high: the maximum of each item. It may be `math.inf`.
        sensitivity: the maximum L∞ distance between neighbours.
        integers: if True, the array has dtype int64 and not float64.

    Raises:
        UsageError: if an argument is invalid, or the range holds no usable value.
    """

    def truncate_shift(self, shift: Array, step_count: int) -> Array:
        return np.clip(shift, -step_count * self.step_size, step_count * self.step_size)

    def _compute_norm(self, shift: Array) -> float:
        return float(np.abs(shift).max())

    def _compute_exact_norm(self, differences: list[tuple[Fraction, int]]) -> Fraction:
        return max(differences)[0]


def decode_vector(dataset: Any) -> Array:
    return np.frombuffer(dataset)


def _encode_vector(vector: Array) -> bytes:
    # Adding zero turns −0.0 into 0.0.
    return bytes((vector.astype(float) + 0.0).data)
