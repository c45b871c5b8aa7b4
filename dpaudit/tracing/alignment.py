"""How far each draw of noise has to move for the neighbour to give the dataset's output."""

import itertools
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from dpaudit.base.arrays import Array
from dpaudit.tracing.laws import GAUSSIAN, INTEGER_KINDS, Law, Loss, Shift
from dpaudit.tracing.places import Site
from dpaudit.tracing.session import Session
from dpaudit.tracing.tape import Plan, Tape, is_nothing

_MOST_READINGS = 4
_MOST_PASSES = 12
_MOST_DISTINCT = 64


class Moves(NamedTuple):
    """A row for each draw of known noise in the original, at the number that it protects."""

    root: Array
    cell: Array
    law: Array
    factor: Array
    change: Array
    """Of the true value, on the neighbour."""
    distance: Array
    """The same, in units of the unscaled noise."""
    ratio: Array
    """The neighbour's scale over the dataset's."""
    offset: Array
    """What the neighbour's draw needs added; NaN if no draw of its law would do."""

    @property
    def is_moved(self) -> Array:
        return np.asarray((self.distance != 0) | (self.ratio != 1))

    def part(self, key: Any) -> Moves:
        return Moves(*(column[key] for column in self))

    def sizes(self, laws: list[Law]) -> Array:
        """How many scales each true value moved."""
        return np.asarray(np.abs(self.distance) / np.array([law.width for law in laws])[self.law])

    def losses(self, laws: list[Law]) -> Counter[Loss]:
        moved = self.part(self.is_moved)
        losses: Counter[Loss] = Counter()
        for number in np.unique(moved.law):
            rows, law = moved.part(moved.law == number), laws[number]
            distances, is_plain = rows.distance, (rows.ratio == 1).all() and not law.is_clipped
            if is_plain and law.kind == GAUSSIAN:
                distances = np.hypot.reduce(distances, keepdims=True, initial=0)
            bits = 10 if is_plain and len(np.unique(distances)) > _MOST_DISTINCT else 36
            pairs = zip(_shortened(distances, bits).tolist(), rows.ratio.tolist(), strict=False)
            losses.update(Shift(law, distance, ratio) for distance, ratio in pairs)
        return losses


def _shortened(values: Array, bits: int) -> Array:
    """Rounded towards 0, so that equal steps are composed together and none is overstated."""
    fraction, exponent = np.frexp(values * (1 + 1e-13))
    return np.asarray(np.ldexp(np.trunc(fraction * 2.0**bits) / 2.0**bits, exponent))


class Alignment(NamedTuple):
    replay: Tape
    moves: Moves
    differences: list[str]
    """The parts of the output that differ all the same."""


def align(session: Session, original: Tape, neighbor: Any, verifies: bool) -> Alignment:
    """Replay on the neighbour with the noisy values overwritten, and read off the moves.

    Overwriting could hide a second use of the noise. So the moves are verified by one more replay
    which only shifts the draws: always if `verifies`, and whenever they are new or in doubt.
    """
    everything = np.ones(original.roots.size, bool)
    replay = session.call(neighbor, Plan(original, pinned=everything))
    first = read(session, original, replay)
    early, late = first.moves, _moves(session, original, replay, True)
    is_unclear = ~(_agree(early.distance, late.distance) & _agree(early.ratio, late.ratio))
    unclear = sites_of(original, early.root[is_unclear])
    moved = early.root[early.is_moved]
    is_new = not sites_of(original, moved) <= session.verified
    is_open = verifies or is_new or original.roots.is_reused[moved].any()
    if len(original.noise) != len(replay.noise) or not (
        unclear or (len(moved) and is_open and not first.differences)
    ):
        return first
    subsets = (
        set(s) for n in range(len(unclear) + 1) for s in itertools.combinations(sorted(unclear), n)
    )
    guesses = [session.late & unclear, unclear, *itertools.islice(subsets, _MOST_READINGS)]
    failed = None
    for sites in dict.fromkeys(map(frozenset, guesses)):
        if not sites and first.differences:
            continue
        found = _verified(session, original, neighbor, replay, sites)
        if not found.differences:
            session.late = (session.late - unclear) | sites
            session.verified |= sites_of(original, found.moves.root[found.moves.is_moved])
            return found
        failed = found if failed is None or not sites else failed
    return first if first.differences or failed is None else failed


def read(session: Session, original: Tape, replay: Tape) -> Alignment:
    """The moves where the data first meets each draw, unverified."""
    moves = _moves(session, original, replay, False)
    return Alignment(replay, moves, session.differences(original, replay))


def _verified(
    session: Session, original: Tape, neighbor: Any, replay: Tape, sites: frozenset[Site]
) -> Alignment:
    """At these sites the data is taken to be added in instalments, up to the last sum."""
    is_late = np.zeros(original.roots.size, bool)
    for site in sites:
        is_late[original.roots_at(site)] = True
    moves = _moves(session, original, replay, is_late)
    # Later steps may have read a late one, so they are measured again until nothing changes.
    for _ in range(_MOST_PASSES if sites else 0):
        if is_late[moves.root].all():
            break
        replay = session.call(neighbor, _shifted(original, moves.part(is_late[moves.root]), True))
        moves, before = _moves(session, original, replay, is_late), moves
        if len(moves.root) != len(before.root) or _agree(moves.distance, before.distance).all():
            break
    for _ in range(_MOST_PASSES):
        replay = session.call(neighbor, _shifted(original, moves, False))
        differences = session.differences(original, replay)
        if not (differences and sites):
            break
        moves, before = _moves(session, original, replay, is_late), moves
        if len(moves.root) != len(before.root) or _agree(moves.distance, before.distance).all():
            break
    return Alignment(replay, moves, differences)


def _shifted(original: Tape, moves: Moves, pins_others: bool) -> Plan:
    offsets, pinned = np.zeros(original.roots.size), np.full(original.roots.size, pins_others)
    offsets[moves.root], pinned[moves.root] = np.nan_to_num(moves.offset), np.isnan(moves.offset)
    # The terms of a sum go the way of the draw that stands for it.
    for merge in reversed(original.merges):
        is_absorbed = original.roots.is_absorbed[merge.other]
        pinned[merge.other[is_absorbed]] = pinned[merge.kept[is_absorbed]]
    return Plan(original, offsets, pinned)


def sites_of(tape: Tape, roots: Array) -> set[Site]:
    return {tape.draws[draw].site for draw in set(tape.roots.draw[roots].tolist())}


def first_with_data(tape: Tape) -> Array:
    """For each root, the first number in which its noise was added to something."""
    return np.where(tape.roots.met, tape.roots.met, tape.roots.last)


def _agree(first: Array, second: Array) -> Array:
    return np.asarray((first == second) | (np.abs(first - second) <= 1e-7 * np.abs(first) + 1e-10))


def _moves(session: Session, original: Tape, replay: Tape, is_late: Any) -> Moves:
    """Read at the first number that differs, or where `is_late` at the last that holds the draw."""
    ours = np.array(replay.noise, int)
    ours = ours[(replay.roots.twin[ours] > 0) & ~replay.roots.is_absorbed[ours]]
    root = replay.roots.twin[ours]
    is_late = is_late[root] if np.ndim(is_late) else is_late
    new = np.where(is_late, replay.roots.last[ours], replay.roots.first_moved[ours])
    old = np.where(is_late, original.roots.last[root], replay.roots.first_moved_twin[ours])
    is_still = new == 0
    old = np.where(is_still, first_with_data(original)[root], old)
    before, after, laws = original.cells, replay.cells, session.roles.laws
    base, factor, law = before.base[old], before.factor[old], before.law[old]
    new_base, new_factor = np.where(is_still, (base, factor), (after.base[new], after.factor[new]))
    widths = np.array([law.width for law in laws])
    new_law = np.where(is_still, law, after.law[new])
    is_same = (new_base == base) | is_nothing(new_base - base)
    is_same |= np.isnan(base) & np.isnan(new_base)
    change = np.where(is_same, 0, np.nan_to_num(new_base - base, False, np.inf, np.inf, -np.inf))
    # The rounding of the sums themselves is left to `audit`, with the low bits of floats.
    slack = 2 * (before.error[old] + after.error[new])
    reduced = np.sign(change) * np.maximum(np.abs(change) - slack, 0)
    distance = np.nan_to_num(np.where(reduced, reduced / factor, 0), False, np.inf, np.inf, -np.inf)
    is_whole = np.array([law.kind in INTEGER_KINDS for law in laws])[law]
    is_nearly = is_whole & _agree(distance, np.rint(distance))
    distance = np.where(is_nearly, np.rint(distance), distance)
    ratio = new_factor / factor * widths[new_law] / widths[law]
    ratio = np.where(
        (np.abs(ratio - 1) < 1e-11) | ((new_factor == factor) & (law == new_law)), 1, ratio
    )
    noise = (before.value[old] - base) / factor
    offset = (
        -change / new_factor + np.where(new_factor == factor, 0, factor / new_factor - 1) * noise
    )
    offset = np.where(is_nearly & (ratio == 1), -distance, offset)
    is_clipped = np.array([law.is_clipped for law in laws])[law]
    is_possible = np.isfinite(offset) & ~is_clipped & (~is_whole | (is_nearly & (ratio == 1)))
    offset = np.where(is_possible, offset, np.where(is_same & (ratio == 1), 0, np.nan))
    return Moves(root, old, law, factor, change, distance, np.nan_to_num(ratio), offset)
