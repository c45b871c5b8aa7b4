"""The generator for `L1` and `LInf`. A pair is a start vector and a shift."""

from collections.abc import Iterator, Sequence
from random import Random

import numpy as np

from dpaudit.base.arrays import Array, Mask
from dpaudit.neighbors import Pair
from dpaudit.neighbors.vectors import VectorRelation, decode_vector
from dpaudit.search.generators.costs import assign_costs, combine_by_cost
from dpaudit.search.generators.generator import PairGenerator


class VectorGenerator(PairGenerator[VectorRelation]):
    """`sparse_cost` ranks the shifts of one or two items, and `dense_cost` those of all items."""

    def __init__(self, relation: VectorRelation, sparse_cost: float, dense_cost: float) -> None:
        super().__init__(relation)
        self._sparse_cost, self._dense_cost = sparse_cost, dense_cost

    def generate_pairs(self, distances: Sequence[int], rng: Random) -> Iterator[Pair | None]:
        relation = self.relation
        for (point, is_midpoint), direction, distance in combine_by_cost(
            self._list_points(), self._list_directions(), assign_costs(distances, 0.8)
        ):
            shift = relation.scale_direction(direction, distance)
            start = point - relation.truncate_shift(shift, distance // 2) if is_midpoint else point
            yield relation.make_pair(start, shift)
        # A mechanism may hash its input, so a small domain is searched exhaustively.
        low, high = relation.finite_range
        if relation.length == 1 and high - low <= 64 * relation.step_size:
            for value in np.arange(low, high, relation.step_size):
                yield relation.make_pair(np.array([value]), np.array([relation.step_size]))

    def mutate_pair(self, pair: Pair, rng: Random) -> Pair | None:
        start, end = map(decode_vector, rng.sample(pair.sides, 2))
        start, shift = start.copy(), end - start
        low, high = self.relation.finite_range
        mask, magnitude = _draw_mask(shift, rng), np.abs(shift).max()
        multi_item_kinds = ("flip", "flip", "zero", "delay") if len(shift) > 1 else ()
        match rng.choice(("boundary", "translate", "translate", *multi_item_kinds)):
            case "boundary":
                start[mask] = rng.choice((low, high))
            case "translate":  # By about the pair's own shift, or by a fraction of the range.
                offset = rng.choice((magnitude, high / 2 - low / 2)) * rng.choice((0.25, 0.5, 1, 2))
                start[mask] += rng.choice((-1, 1)) * offset
            case "flip":
                start[mask] += shift[mask]
                shift[mask] = np.where(shift == 0, rng.choice((-1, 1)) * magnitude, -shift)[mask]
            case "delay":  # For a mechanism that reads its answers in order.
                indices = np.maximum(np.arange(len(shift)) - rng.choice((1, 2, len(shift) // 4)), 0)
                start, shift = start[indices], shift[indices]
            case _:
                shift[mask] = 0
        if not shift.any():
            return None
        return self.relation.make_pair(start, self.relation.scale_direction(shift, pair.distance))

    def extend_pair(self, pair: Pair, distance: int) -> Pair | None:
        start, end = map(decode_vector, pair.sides)
        return self.relation.make_pair(start, self.relation.scale_direction(end - start, distance))

    def simplify_pair(self, pair: Pair) -> Iterator[Pair | None]:
        start, end = map(decode_vector, pair.sides)
        shift = end - start
        for point in np.zeros_like(start), -shift, np.where(shift == 0, 0, start), np.round(start):
            yield self.relation.make_pair(point, shift)

    def _list_points(self) -> list[tuple[float, tuple[Array, bool]]]:
        """Return `(cost, (point, is_midpoint))` items. Other points are the start of a pair."""
        length, step_size = self.relation.length, self.relation.step_size
        low, high = self.relation.finite_range
        zero = min(max(0, low), high)
        middle = zero + step_size * round((low / 2 + high / 2 - zero) / step_size)
        values = [(0, zero, False), (0.5, middle, True), (1, low, False), (1, high, False)]
        values += [(2.5, (middle + end) / 2, True) for end in (low, high)]
        values += [(3, zero + step_size * fraction, False) for fraction in (0.5, -0.3)]
        points = [
            (cost, (np.full(length, value, float), is_midpoint))
            for cost, value, is_midpoint in values
        ]
        if length > 1:
            for cost, outlier_index in ((1, 0), (1.5, length - 1)):
                for ends in ((high, low), (low, high)):
                    point = np.where(np.arange(length) == outlier_index, *ends).astype(float)
                    points.append((cost, (point, False)))
            points.append((2, (np.linspace(low, high, length), True)))
        return points

    def _list_directions(self) -> list[tuple[float, Array]]:
        length, indices = self.relation.length, np.arange(self.relation.length)
        is_first, is_last = indices == 0, indices == length - 1
        directions = [
            (self._sparse_cost, is_first * 1.0),
            (self._sparse_cost + 0.7, is_last * 1.0),
            (self._sparse_cost + 0.5, is_first * 1.0 - (indices == 1)),
            (self._dense_cost, np.ones(length)),
            (self._dense_cost + 0.2, np.where(is_first, 1.0, -1.0)),
            (self._dense_cost + 0.3, np.where(is_last, 1.0, -1.0)),
            (self._dense_cost + 0.6, np.where(indices < length / 2, 1.0, -1.0)),
            (self._dense_cost + 1.2, np.where(indices % 2, -1.0, 1.0)),
        ]
        return [
            (cost + (sign < 0) * 0.1, sign * direction)
            for cost, direction in directions
            for sign in (1, -1)
        ]


def _draw_mask(shift: Array, rng: Random) -> Mask:
    """Select a random, non-empty subset of the items."""
    length, indices = len(shift), np.arange(len(shift))
    pivot = rng.choice((0, length - 1, rng.randrange(length), rng.randrange(length)))
    same_sign = np.sign(shift) == np.sign(shift[pivot])
    half = np.random.default_rng(rng.getrandbits(64)).random(length) < 0.5
    by_index = indices == pivot, indices != pivot, indices <= pivot, indices >= pivot
    mask: Mask = rng.choice((*by_index, same_sign, half, half))
    return mask if mask.any() else same_sign
