"""Experiments on one recorded call: move some of its noise, and see whether the output shows it."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from dpaudit.base.arrays import Array
from dpaudit.tracing import readings
from dpaudit.tracing.alignment import Moves, sites_of
from dpaudit.tracing.comparison import Comparison, Selection
from dpaudit.tracing.composition import is_pure
from dpaudit.tracing.laws import GAUSSIAN, INTEGER_KINDS, LAPLACE
from dpaudit.tracing.places import Place
from dpaudit.tracing.tape import Choice, Plan, Tape

Observed = readings.Parts

_LEVELS = (1, -1, 3, 8, -8, 20, 11)
_ENOUGH_OUTPUTS = 4
_SAMPLED, _MOST_PROBED = 6, 24


def observed(tape: Tape) -> Observed:
    """The output, and the laws of the draws that a replay hands back whatever their laws are."""
    laws = [np.exp(choice.logs[:4]).ravel() for choice in tape.choices]
    laws += [draw.parameters for draw in tape.publics if draw.parameters is not None]
    return tape.output | {"laws": np.concatenate([[], *laws])}


def is_same(found: Comparison, first: Observed, second: Observed) -> bool:
    return not any(map(found.session.is_stable, readings.differences(first, second)))


def shifted(found: Comparison, offsets: Array) -> Tape:
    return found.session.call(found.pair.dataset, Plan(found.original, offsets))


def are_shown(found: Comparison, moves: Moves) -> Array:
    """Which noisy values stand in the output as they are. A whole number could be chance."""
    values, output = found.original.cells.value[moves.cell], found.original.output
    stable = {path: part for path, part in output.items() if found.session.is_stable(path)}
    return np.asarray(np.isin(values, readings.all_numbers(stable)) & (values % 1 > 0))


def is_only_summed(found: Comparison, operation: Place) -> bool:
    """Whether noise can be traded between the terms of this sum without the output showing it."""
    tape, session = found.original, found.session
    widths = np.array([law.width for law in session.roles.laws])
    for size in (30, -3):
        offsets = np.zeros(tape.roots.size)
        for merge in (merge for merge in tape.merges if merge.operation == operation):
            steps = session.rng.uniform(1, 2, len(merge.kept)) * size
            steps = np.rint(
                steps * np.maximum(widths[tape.cells.law[tape.roots.born[merge.kept]]], 1)
            )
            np.add.at(offsets, merge.kept, steps)
            np.add.at(offsets, merge.other, -steps * merge.kept_factors / merge.other_factors)
        if not np.isfinite(offsets).all():
            return False
        if not is_same(found, observed(tape), observed(shifted(found, offsets))):
            return False
    return True


def released(found: Comparison, moves: Moves) -> Moves:
    """The moves that the output shows. It may only compare, sum or drop the other values."""
    parts = [moves.part(slice(0))]
    for site in sorted(sites_of(found.original, moves.root)):
        everyone = found.at(site)
        if not _is_order_lost(found, everyone):
            here = moves.part(np.isin(moves.root, everyone.root))
            parts += _released_at(found, here, everyone, site in found.session.roles.computed)
    return Moves(*map(np.concatenate, zip(*parts, strict=True)))


def _released_at(found: Comparison, moves: Moves, site: Moves, is_computed: bool) -> list[Moves]:
    is_shown = are_shown(found, moves) | is_computed
    sizes = moves.sizes(found.session.roles.laws)
    rows = found.session.rng.permutation(np.flatnonzero(~is_shown))
    rows = rows[np.argsort(sizes[rows] < sizes[rows].max(initial=0), kind="stable")]
    amounts = np.zeros(len(sizes))
    for number, row in enumerate(rows[:_MOST_PROBED]):
        if number == _SAMPLED and len(set(amounts[rows[:number]] == 0)) == 1:
            break
        amounts[row] = _change_shown(found, moves.part([row]), site)
    (shown,) = np.nonzero(amounts)
    if len(shown) > 1 and not _are_shown_together(found, moves, shown[[0, -1]], amounts):
        return [moves.part(is_shown)]
    is_shown[rows if amounts[rows[:_SAMPLED]].all() else shown] = True
    terms = [
        term for row in shown[:2] for term in _fellow_terms(found, moves.part([row]), amounts[row])
    ]
    if not terms:
        return [moves.part(is_shown)]
    return _averaged(found, site, terms) if is_shown.all() else []


def _averaged(found: Comparison, site: Moves, terms: list[tuple[int, int]]) -> list[Moves]:
    """Where only sums are shown, the cheapest way to hide a change is to spread it evenly."""
    law, roots = found.session.roles.laws[site.law[0]], found.original.roots
    is_even = not np.ptp([site.factor, site.law, site.ratio], axis=1).any() and site.ratio[0] == 1
    is_exact = law.kind == GAUSSIAN or (law.kind == LAPLACE and is_pure(found.claim))
    if not (is_even and is_exact and np.isin(terms, site.root).all()):
        return []
    is_across = all(roots.draw[one] != roots.draw[other] for one, other in terms)
    size = found.original.draw_of(site.root[0]).roots.size
    sums = np.arange(len(site.root)) % (size if is_across else 1)
    means = np.bincount(sums, site.distance) / np.bincount(sums)
    return [site._replace(distance=means[sums])]


def _offsets(found: Comparison, *changes: tuple[Moves, Any]) -> Array:
    """The offsets that change these noisy values by these amounts."""
    offsets = np.zeros(found.original.roots.size)
    for moves, amount in changes:
        offsets[moves.root] += np.where(moves.factor, amount / moves.factor, 0)
    return offsets


def _are_shown_together(found: Comparison, moves: Moves, rows: Array, amounts: Array) -> bool:
    """Either of two values may show and yet hide the other, as when the first to pass is shown."""
    if not np.isfinite(amounts[rows]).all():
        return True
    changes = [(moves.part([row]), amounts[row]) for row in rows]
    both, *alone = (
        observed(shifted(found, _offsets(found, *some)))
        for some in (changes, changes[:1], changes[1:])
    )
    return not any(is_same(found, both, output) for output in alone)


def _change_shown(found: Comparison, move: Moves, site: Moves) -> float:
    """A change of this noisy value that the output follows, or 0 if it is not released."""
    law, base = found.session.roles.laws[move.law[0]], observed(found.original)
    value, factor = found.original.cells.value[move.cell[0]], abs(move.factor[0])
    if not (factor and np.isfinite(value)):
        return np.inf if _is_bare_value_released(found) else 0
    unit = max(law.width, min(abs(move.distance[0]), 1e3 * law.width))
    unit = factor * (np.ceil(unit) if law.kind in INTEGER_KINDS else unit)

    def after(*changes: tuple[Moves, float]) -> Observed | None:
        """None if the path changed, as when a draw that was rejected is now accepted."""
        tape = shifted(found, _offsets(found, *changes))
        return observed(tape) if len(tape.noise) == len(found.original.noise) else None

    def shows(*changes: tuple[Moves, float]) -> bool:
        return (output := after(*changes)) is not None and not is_same(found, base, output)

    amount = unit * 1e-3
    if law.kind in INTEGER_KINDS or not shows((move, amount)):
        # Rounding shows many levels of a value, where a comparison shows two.
        outputs, amount = [base], 0.0
        true, step = found.original.cells.base[move.cell[0]], min(abs(move.change[0]), unit)
        near = [true - value + level * step for level in (0, 1, -1, 2, -2, 3)]
        for change in (*(level * unit for level in _LEVELS), *near):
            output = after((move, change))
            if output is not None and not any(is_same(found, seen, output) for seen in outputs):
                outputs.append(output)
                amount = amount or change
                if len(outputs) == _ENOUGH_OUTPUTS:
                    break
        else:
            return 0
        if len(site.root) > 1 and not shows((site, amount)):
            return 0  # Only its rank among the others shows.
    return float(amount)


def _is_bare_value_released(found: Comparison) -> bool:
    """For noise of scale 0 or a value that is not finite, no offset can move the sum."""
    tape = found.session.call(found.pair.neighbor, Plan(found.original))
    return not is_same(found, observed(found.original), observed(tape))


def _fellow_terms(found: Comparison, move: Moves, amount: float) -> Iterator[tuple[int, int]]:
    """Roots that the output shows only in a sum with this one, made where that was not seen."""
    root, shape = int(move.root[0]), found.original.draw_of(move.root[0]).roots.shape
    steps = {1, math.prod(shape), *shape[-1:]} if math.isfinite(amount) else ()
    for other in (root + sign * step for step in steps for sign in (1, -1)):
        if len((fellow := found.moves.part(found.moves.root == other)).root):
            traded = shifted(found, _offsets(found, (move, amount), (fellow, -amount)))
            if is_same(found, observed(found.original), observed(traded)):
                yield root, other


def _is_order_lost(found: Comparison, site: Moves) -> bool:
    """Whether the true values only changed places, and the output would not show that."""
    cells = found.original.cells
    before = cells.base[site.cell]
    closest = np.abs(np.sort(before) - np.sort(before + site.change)).sum()
    if not closest < 0.999 * np.abs(site.change).sum():
        return False
    pair = site.part([site.change.argmin(), site.change.argmax()])
    values = cells.value[pair.cell]
    step = np.abs(pair.factor).max() * np.ceil(found.session.roles.laws[pair.law[0]].width)
    levels = values.max() + step * np.array([1, 4])
    first, second = (
        observed(shifted(found, _offsets(found, (pair, wanted - values))))
        for wanted in (levels, levels[::-1])
    )
    return is_same(found, first, second)


def is_pick_released(found: Comparison, selection: Selection) -> bool:
    """Whether another pick changes the output, with all later noisy values held as they were."""
    if (choice := selection.choice) is None:
        return True
    tape = found.original
    position = tape.choices.index(choice)
    for _ in range(3):
        weights = found.session.rng.random(choice.logs.shape) * (choice.logs > -600)
        weights[np.arange(len(weights)), choice.picks] *= 1e-9
        seen: list[Choice] = []

        def pick(new: Choice, seen: list[Choice] = seen, weights: Array = weights) -> Array | None:
            seen.append(new)
            is_it = len(seen) == position + 1 and new.logs.shape == weights.shape
            return weights.argmax(axis=1) if is_it else None

        plan = Plan(tape, pinned=np.ones(tape.roots.size, bool), pick=pick)
        other = found.session.call(found.pair.dataset, plan)
        if choice.name == "coin" and len(other.choices) != len(tape.choices):
            return False  # Coins that end a loop are one choice together, not one each.
        if found.session.differences(tape, other):
            return True
    # A pick that is certain has no other to try.
    return bool(((choice.logs > -600).sum(axis=1) == 1).all()) and _is_certain_pick_released(found)


def _is_certain_pick_released(found: Comparison) -> bool:
    tape, pinned = found.original, np.ones(found.original.roots.size, bool)
    sites = {selection.site for selection in found.selections}
    plan = Plan(tape, pinned=pinned, redraws=sites.__contains__, is_extreme=True)
    calls = (found.session.call(found.pair.neighbor, plan) for _ in range(6))
    return any(found.session.differences(tape, other) for other in calls)
