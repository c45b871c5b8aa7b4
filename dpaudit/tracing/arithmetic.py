"""What becomes of noise in sums, products and clips, and how a replay keeps its results equal."""

import operator
from collections import Counter
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from dpaudit.base.arrays import Array
from dpaudit.serialization.datasets import get_frame_library
from dpaudit.tracing import places
from dpaudit.tracing.cells import Index, numbers, refilled
from dpaudit.tracing.laws import summed
from dpaudit.tracing.tape import ADDED_ZERO, Merge, Plan, Roles, Tape, is_nothing

_IN_PLACE = {
    operator.iadd: operator.add,
    operator.isub: operator.sub,
    operator.imul: operator.mul,
    operator.itruediv: operator.truediv,
}
_LONGEST_OPEN_SUM = 16
_MOST_REREADS = 100


class Terms(NamedTuple):
    """Numbers as cells in the making. Where the root is 0 there is no noise, only a base."""

    value: Array
    base: Array
    factor: Array
    root: Array
    law: Array

    def part(self, key: Any) -> Terms:
        return Terms(*(column[key] for column in self))

    def times(self, scale: Any) -> Terms:
        value, base, factor, root, law = self
        return Terms(value * scale, np.where(base, base * scale, 0), factor * scale, root, law)


class Arithmetic:
    def __init__(self, tape: Tape, plan: Plan, roles: Roles, base: FrameType | None) -> None:
        self.tape, self._plan, self._roles, self._base = tape, plan, roles, base
        self.index = Index(tape.cells)
        self._counts: Counter[int] = Counter()
        self._rereads = 0

    def binary(
        self, function: Callable[[Any, Any], Any], left: Any, right: Any, plain: Any = None
    ) -> Any:
        """`plain` is the operator that the function stands for, if it is not one itself."""
        found = self.index.find(left), self.index.find(right)
        if (found[0] is None and found[1] is None) or self._is_worn(found):
            return function(left, right)
        arrays = [numbers(left), numbers(right)]
        if arrays[0] is None or arrays[1] is None:
            return function(left, right)
        operands = [np.array(array, float) for array in arrays]  # The operator may overwrite one.
        result = function(left, right)
        plain = plain or _IN_PLACE.get(function, function)
        if isinstance(result, list | tuple) or (values := numbers(result)) is None:
            return result
        with np.errstate(all="ignore"):
            # A frame lines its operands up by their labels, where an array goes by position.
            if get_frame_library(result) and not _agrees(plain, operands, values):
                return result
            first, second = (
                self._terms(*side, values.shape) for side in zip(operands, found, strict=True)
            )
            if plain is operator.add or plain is operator.sub:
                self._note_addition(first.root + second.root * (first.root == 0))
                terms = self._sum(first, second if plain is operator.add else second.times(-1.0))
            else:
                terms = self._product(first, second, plain is operator.mul)
            start, filled = self.tape.cells.size, self.settle(result, values, terms)
            if any(getattr(array, "dtype", None) == np.float32 for array in arrays):
                errors = self.tape.cells.error[start : self.tape.cells.size]
                errors += np.nan_to_num(np.abs(terms.base[: len(errors)]), posinf=0) * 2.0**-23
        if filled is not result and result is left and get_frame_library(left) == "pandas":
            left[:] = filled  # Other names for the frame must see it too.
        return filled

    def total(self, result: Any, operand: Any, axis: Any, is_mean: bool) -> Any:
        """Follow noise into the sum or mean of an array."""
        found, values = self.index.find(operand), numbers(result)
        if found is None or values is None or not isinstance(axis, int | None):
            return result
        order: Array = np.arange(found.size).reshape(found.shape)
        order = order.reshape(-1, 1) if axis is None else np.moveaxis(order, axis, 0)
        order = order.reshape(len(order), -1)
        is_open = self._roles.sums.get(self._operation()) is False
        is_long = np.count_nonzero(found) > _LONGEST_OPEN_SUM * values.size
        if order.shape[1] != values.size or (is_open and is_long):
            return result
        with np.errstate(all="ignore"):
            terms = self._terms(np.array(numbers(operand), float), found, found.shape).part(order)
            while (half := len(terms.value) // 2) > 0:
                halves = (terms.part(slice(start, start + half)) for start in (0, half))
                merged = self._sum(*(Terms(*map(np.ravel, side)) for side in halves))
                terms = Terms(
                    *(
                        np.concatenate([new.reshape(half, -1), old[2 * half :]])
                        for new, old in zip(merged, terms, strict=True)
                    )
                )
            terms = terms.part(0).times(1 / len(order) if is_mean else 1.0)
            if not np.allclose(terms.value, values.ravel(), rtol=1e-4):
                return result
            return self.settle(result, values, terms)

    def converted(self, result: Any, operand: Any, is_rounding: bool) -> Any:
        """Follow noise into another type. Rounded noise hides a whole number as well as before."""
        found, values = self.index.find(operand), numbers(result)
        if found is None or values is None or values.size != found.size:
            return result
        cells = self.tape.cells
        found = found.ravel()
        gaps = np.abs(cells.value[found] - values.ravel())[found > 0]
        if not gaps.any():
            return self.index.enter(result, found) if (values % 1 == 0).any() else result
        is_narrowed = values.dtype == np.float32 and np.allclose(cells.value[found], values.ravel())
        if not (is_narrowed or (is_rounding and is_nothing(cells.base[found]).all())):
            return result
        return self.settle(result, values, self._terms(values.ravel(), found, found.shape))

    def clipped(self, result: Any, operand: Any, low: Any, high: Any) -> Any:
        found, values = self.bare(operand), numbers(result)
        if found is None or values is None:
            return result
        terms = self._terms(values.ravel(), found.ravel(), (values.size,))
        factor, laws = terms.factor[0], self._roles.laws
        is_uniform = found.all() and factor and not np.ptp(terms.factor) and not np.ptp(terms.law)
        if not is_uniform or values.size != found.size or np.ndim(low) or np.ndim(high):
            self.examine(operand)
            return result
        law = laws[terms.law[0]]
        ends = sorted((float(low) / factor, float(high) / factor))
        law = law._replace(low=max(law.low, ends[0]), high=min(law.high, ends[1]))
        terms = terms._replace(law=np.full(values.size, self._roles.number(law)))
        by_value = (values != low) & (values != high)
        return self.settle(result, values, terms, by_value=by_value.ravel())

    def bare(self, value: Any) -> Array | None:
        """The value's cells, if it is noise that nothing has been added to."""
        found = self.index.find(value)
        return None if found is None or self.tape.cells.base[found].any() else found

    def examine(self, value: Any) -> None:
        """Note that the code looked at noise itself, which may change its law."""
        if (found := self.bare(value)) is not None:
            roots = self.tape.cells.root[found]
            earlier = self.tape.roots.examined[roots]
            self.tape.roots.examined[roots] = np.where(earlier, earlier, found)

    def settle(
        self, result: Any, values: Array, terms: Terms, twins: Any = None, by_value: Any = True
    ) -> Any:
        """Record a result. In a replay it takes the original's values, where the plan says so."""
        tape, original = self.tape, self._plan.original
        is_noisy = terms.root > 0
        if not is_noisy.any():
            return result
        flat = values.astype(float).ravel()
        precision = np.finfo(values.dtype).eps if values.dtype.kind == "f" else 0.0
        error = np.abs(terms.base) * precision
        error[~np.isfinite(error)] = 0
        cells = tape.cells.add(flat.size, **terms._replace(value=flat)._asdict(), error=error)
        tape.roots.last[terms.root] = cells
        is_met = (terms.base != 0) & (tape.roots.met[terms.root] == 0)
        tape.roots.met[terms.root[is_met]] = cells[is_met]
        counterparts = terms.root if original is None else tape.roots.twin[terms.root]
        if twins is None:
            root = int(counterparts[is_noisy.argmax()])
            self._counts[root] += 1
            tape.results[root, self._counts[root]] = cells
            twins = original and original.results.get((root, self._counts[root]))
        if original is not None and twins is not None and len(twins) == len(cells):
            is_matched = (original.cells.root[twins] == counterparts) & (counterparts > 0)
            wanted = self._replayed(original, cells, twins, is_matched, precision)
            if wanted is not None:
                tape.cells.value[cells] = wanted
                result = refilled(result, wanted)
        return self.index.enter(result, cells * is_noisy, by_value)

    def _replayed(
        self, original: Tape, cells: Array, twins: Array, is_matched: Array, precision: float
    ) -> Array | None:
        ours, theirs, roots = self.tape.cells, original.cells, self.tape.roots
        base, old_base = ours.base[cells], theirs.base[twins]
        is_met = roots.met[ours.root[cells]] == cells
        has_data = is_matched & (is_met | (original.roots.met[theirs.root[twins]] == twins))
        is_moved = ~is_nothing(base - old_base) | (ours.factor[cells] != theirs.factor[twins])
        is_moved &= has_data
        if is_moved.any():
            is_moved &= roots.first_moved[ours.root[cells]] == 0
            moved = ours.root[cells[is_moved]]
            roots.first_moved[moved] = cells[is_moved]
            roots.first_moved_twin[moved] = twins[is_moved]
        value, old = ours.value[cells], theirs.value[twins]
        is_different = is_matched & (value != old)
        if not is_different.any():
            return None
        rounding = 64 * precision * (np.abs(old) + np.abs(base) + np.abs(old_base))
        is_replaced = (np.abs(value - old) <= rounding) & (rounding < np.inf)
        if self._plan.pinned is not None:
            is_known = np.array([law.is_known for law in self._roles.laws])[ours.law[cells]]
            is_replaced |= has_data & is_known & self._plan.pinned[theirs.root[twins]]
        is_replaced &= is_different
        return np.where(is_replaced, old, value) if is_replaced.any() else None

    def _is_worn(self, found: tuple[Array | None, ...]) -> bool:
        """Noisy values that are read again and again, as by an optimizer, are let go."""
        if all(part is None or self.tape.cells.is_used[part].all() for part in found):
            self._rereads += 1
            return self._rereads > _MOST_REREADS
        return False

    def _terms(self, values: Array, found: Array | None, shape: tuple[int, ...]) -> Terms:
        cells, is_spread = self.tape.cells, values.shape != shape
        flat = (np.broadcast_to(values, shape) if is_spread else values).astype(float).ravel()
        if found is None:
            none = np.zeros(flat.size, int)
            return Terms(flat, flat, np.zeros(flat.size), none, none)
        is_repeated = flat.size > found.size
        found = (np.broadcast_to(found, shape) if is_spread else found).ravel()
        base, root = cells.base[found], cells.root[found]
        self.tape.roots.is_reused[root[(base == 0) & (cells.is_used[found] | is_repeated)]] = True
        cells.is_used[found] = True
        return Terms(flat, np.where(found, base, flat), cells.factor[found], root, cells.law[found])

    def _product(self, first: Terms, second: Terms, is_product: bool) -> Terms:
        """The product of two noisy numbers is no longer followed."""
        if is_product and not first.root.any():
            first, second = second, first
        terms = first.times(second.value if is_product else 1 / second.value)
        # A noisy divisor that is the same in both runs is as good as a constant.
        is_linear = (second.root == 0) | ((first.base == 0) & (second.base != 0))
        if second.root.any():
            both = np.concatenate(
                [t.root[(second.root > 0) & (t.base != 0)] for t in (first, second)]
            )
            self._roles.computed.update(
                self.tape.draw_of(r).site for r in both[both > 0][:: len(both) // 8 + 1]
            )
        return terms._replace(root=first.root * is_linear)

    def _sum(self, first: Terms, second: Terms) -> Terms:
        value, base = first.value + second.value, first.base + second.base
        is_bare = (first.root > 0) & (second.root > 0) & (first.base == 0) & (second.base == 0)
        # SciPy adds a `loc` of 0 to noise that is still to meet the data.
        if (is_zero := (base == 0) & ~is_bare).any() and places.is_shown(self._operation().file):
            base[is_zero] = ADDED_ZERO
        is_merged = (first.root > 0) & (second.root > 0) & (first.root != second.root)
        if not is_merged.any():
            root, law = np.maximum(first.root, second.root), np.maximum(first.law, second.law)
            return Terms(value, base, first.factor + second.factor, root, law)
        is_known = np.array([law.is_known for law in self._roles.laws])
        ranks = [
            t.root + self.tape.roots.size * is_known[t.law] * (t.root > 0) for t in (first, second)
        ]
        keeps_first = ranks[0] >= ranks[1]
        kept = Terms(*np.where(keeps_first, np.array(first), np.array(second)))
        other = Terms(*np.where(keeps_first, np.array(second), np.array(first)))
        root, law = kept.root.astype(int), kept.law.astype(int)
        factor = np.where(is_merged, kept.factor, first.factor + second.factor)
        ours, theirs = kept.part(is_merged), other.part(is_merged)
        operation, absorbed = self._operation(), theirs.root.astype(int)
        has_bare = bool(((ours.base == 0) | (theirs.base == 0)).any())
        self.tape.merges.append(
            Merge(operation, root[is_merged], absorbed, ours.factor, theirs.factor, has_bare)
        )
        if not self._roles.sums.get(operation):
            # The other term is a release of its own, and so the same in both runs.
            return Terms(
                value, np.where(is_merged, kept.base + other.value, base), factor, root, law
            )
        keys = list(zip(ours.law, theirs.law, theirs.factor / ours.factor, strict=True))
        laws = self._roles.laws
        joined = {
            k: self._roles.number(summed(laws[int(k[0])], laws[int(k[1])], k[2])) for k in set(keys)
        }
        law[is_merged] = [joined[key] for key in keys]
        self.tape.roots.is_absorbed[absorbed] = True
        self.tape.roots.first_moved[root[is_merged]] = self.tape.roots.met[root[is_merged]] = 0
        return Terms(value, base, factor, root, law)

    def _operation(self) -> places.Place:
        return places.place_of(places.frames(self._base)[0])

    def _note_addition(self, roots: Array) -> None:
        draws = [self.tape.draw_of(root) for root in roots[roots > 0][:: roots.size // 64 + 1]]
        if any(draw.added_in is None for draw in draws):
            place = self._operation()
            for draw in draws if places.is_shown(place.file) else ():
                draw.added_in = draw.added_in or place


def _agrees(function: Callable[[Any, Any], Any], operands: list[Array], values: Array) -> bool:
    try:
        expected = function(*operands)
    except ValueError:
        return False
    return expected.shape == values.shape and np.allclose(expected, values, 1e-5, equal_nan=True)
