"""One pair of datasets: the steps that it moves, and what they spend."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from dpaudit.base.arrays import Array
from dpaudit.claims import Claim
from dpaudit.neighbors import Pair
from dpaudit.tracing import composition, findings
from dpaudit.tracing.alignment import Moves, align, sites_of
from dpaudit.tracing.findings import Finding
from dpaudit.tracing.laws import Loss, Outcomes, noisy_max
from dpaudit.tracing.places import Site
from dpaudit.tracing.session import Session
from dpaudit.tracing.tape import Choice, Plan, Tape

TOLERANCE = 1e-6


class Selection(NamedTuple):
    """A step that picks among options, with both probability vectors of each pick that moved."""

    site: Site
    name: str
    outcomes: list[Outcomes]
    time: int
    choice: Choice | None = None
    """None where the law comes from a rule, which has shown that the pick is released."""


@dataclass(eq=False)
class Comparison:
    session: Session
    claim: Claim
    pair: Pair
    """The original ran on its `dataset`, and the replay on its `neighbor`."""
    original: Tape
    replay: Tape
    moves: Moves
    differences: list[str]
    is_extreme: bool
    selections: list[Selection] = field(default_factory=list)
    doubts: list[Finding] = field(default_factory=list)
    ruled: list[Moves] = field(default_factory=list)
    """The moves that a rule has replaced by selections."""

    @property
    def is_matched(self) -> bool:
        twins = self.replay.roots.twin[self.replay.noise]
        return len(self.original.noise) == len(twins) and bool(twins.all())

    @property
    def is_consistent(self) -> bool:
        return self.is_matched and not self.differences

    @property
    def spent(self) -> float:
        return self.spent_by(self.moves, self.selections)

    @property
    def is_over(self) -> bool:
        return self.exceeds(self.spent)

    @property
    def moved_sites(self) -> set[Site]:
        sites = sites_of(self.original, self.moves.root[self.moves.is_moved])
        return sites | {selection.site for selection in self.selections}

    def exceeds(self, spent: float) -> bool:
        return spent > self.claim.claimed[self.claim.headline] * (1 + TOLERANCE)

    def spent_by(self, moves: Moves, selections: list[Selection]) -> float:
        laws, moves = self.session.roles.laws, moves.part(moves.is_moved)
        if composition.is_pure(self.claim) and not selections:
            # Many distinct moves are otherwise rounded, which a plain sum has no need of.
            is_bounded = all(loss.largest_loss < math.inf for loss in moves.losses(laws))
            return float(moves.sizes(laws).sum()) if is_bounded else math.inf
        losses: Counter[Loss] = moves.losses(laws)
        losses.update(outcomes for selection in selections for outcomes in selection.outcomes)
        return composition.spent(self.claim, losses)

    def replace(self, site: Site, selections: list[Selection]) -> None:
        """Account for this site's noise by these selections, and no longer as releases."""
        is_here = np.isin(self.moves.root, self.original.roots_at(site))
        self.ruled.append(self.moves.part(is_here))
        self.moves = self.moves.part(~is_here)
        self.selections += selections

    def at(self, site: Site) -> Moves:
        return self.moves.part(np.isin(self.moves.root, self.original.roots_at(site)))


def compare(
    session: Session, claim: Claim, pair: Pair, plan: Plan, verifies: bool = False
) -> Comparison:
    original = session.call(pair.dataset, plan)
    alignment = align(session, original, pair.neighbor, verifies)
    found = Comparison(session, claim, pair, original, *alignment, plan.is_extreme)
    _note_sizes(session, original, found.replay, session.relation.record_count(pair.dataset))
    match_draws(found)
    if found.is_consistent:
        session.moved |= found.moved_sites
    return found


def match_draws(found: Comparison) -> None:
    """Add the choices whose laws differ between the two calls, and doubts about other draws."""
    original, replay = found.original, found.replay
    for tape in (original, replay):
        found.doubts += [findings.unknown(name, site) for name, site in tape.unknown[:1]]
    for site, kind in (key for key in original.by_site if key in replay.by_site):
        twins = zip(original.by_site[site, kind], replay.by_site[site, kind], strict=False)
        for ours, theirs in twins:
            if kind == "choice":
                _compare_choices(found, ours, theirs)
            elif kind == "noise":
                is_moved = replay.roots.first_moved[theirs.roots] == replay.roots.born[theirs.roots]
                if is_moved.any() and not theirs.law.is_known:
                    found.doubts.append(findings.not_understood(site))
            elif not _is_same(ours.parameters, theirs.parameters):
                found.doubts.append(findings.not_understood(site))


def _is_same(first: Any, second: Any) -> bool:
    if first is None or second is None:
        return first is second
    return first.shape == second.shape and np.allclose(first, second, 1e-9, 0, equal_nan=True)


def _compare_choices(found: Comparison, ours: Choice, theirs: Choice) -> None:
    shared = min(len(ours.picks), len(theirs.picks))
    first, second = ours.logs[:shared], theirs.logs[:shared]
    if ours.labels is not None and theirs.labels is not None and ours.labels != theirs.labels:
        labels = list(dict.fromkeys([*ours.labels, *theirs.labels]))
        first, second = _by_label(first, ours, labels), _by_label(second, theirs, labels)
    if first.shape != second.shape:
        if ours.name != "uniform choice":
            found.doubts.append(findings.unmatched(ours.site))
        return
    second = np.where(np.maximum(first, second) < ours.floor, first, second)
    (rows,) = np.nonzero(~((first == second) | (np.abs(first - second) < 1e-12)).all(axis=1))
    if not len(rows):
        return
    if not ours.is_understood or ours.site in found.session.sized | _unsteady(found):
        found.doubts.append(findings.not_understood(ours.site))
        return
    if ours.ranking and theirs.ranking:
        outcomes = [noisy_max(*ours.ranking, theirs.ranking[1])]
    else:
        outcomes = list(_shared(first[rows], second[rows]))
    found.selections.append(Selection(ours.site, ours.name, outcomes, ours.time, ours))


def _unsteady(found: Comparison) -> set[Site]:
    found.session.unsteady.update(c.site for c in found.original.choices if not c.is_understood)
    return found.session.unsteady


def _shared(first: Array, second: Array) -> Iterator[Outcomes]:
    """Equal rows give the same object, and so are composed together."""
    made: dict[bytes, Outcomes] = {}
    for ours, theirs in zip(first, second, strict=True):
        yield made.setdefault(ours.tobytes() + theirs.tobytes(), Outcomes(ours, theirs))


def _by_label(logs: Array, choice: Choice, labels: list[Any]) -> Array:
    positions = {label: position for position, label in enumerate(choice.labels or ())}
    padded = np.column_stack([logs, np.full(len(logs), -np.inf)])
    return np.asarray(padded[:, [positions.get(label, -1) for label in labels]])


def _note_sizes(session: Session, original: Tape, replay: Tape, records: int) -> None:
    """A draw whose size follows the dataset's may be picking records."""
    ours, theirs = _sizes(original), _sizes(replay)
    session.sized.update(site for site in ours | theirs if ours.get(site) != theirs.get(site))
    for site, sizes in ours.items():
        if records > 1:
            session.as_many[site] = session.as_many.get(site, True) and records in sizes


def _sizes(tape: Tape) -> dict[Site, set[int]]:
    sizes: dict[Site, set[int]] = {}
    for (site, kind), draws in tape.by_site.items():
        found = sizes.setdefault(site, set())
        found.add(len(draws))
        for draw in draws[:64]:
            if kind == "choice":
                found.update(
                    draw.logs.shape if draw.name == "uniform choice" else draw.logs.shape[:1]
                )
            elif kind == "noise":
                found.update(draw.roots.shape[-1:])
            else:
                found.update(draw.sizes)
    return sizes
