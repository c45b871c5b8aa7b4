"""Outputs that differ although every noisy value is the same: a leak, or a draw not understood."""

import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from scipy.special import betaincinv

from dpaudit.claims import Claim
from dpaudit.tracing import findings, probes, readings, responses
from dpaudit.tracing.alignment import first_with_data, read, sites_of
from dpaudit.tracing.comparison import Comparison, compare
from dpaudit.tracing.findings import Finding
from dpaudit.tracing.places import Place, Site
from dpaudit.tracing.session import Session
from dpaudit.tracing.tape import Plan, Tape

_ALPHA = 1e-4
_FEWEST_CALLS, _EXTREME_CALLS = 6, 16
_MOST_CALLS, _MOST_PARTS = 200, 500


def unseen_draw(session: Session, dataset: Any, original: Tape, tries: int) -> Finding | None:
    """Replay on the same dataset. Whatever differs then is random in a way that was not seen."""
    for _ in range(tries):
        replay = session.call(dataset, Plan(original))
        _, moves, paths = read(session, original, replay)
        is_moved = moves.is_moved.any()
        is_steady = len(replay.noise) == len(original.noise) and not is_moved
        choices = zip(original.choices, replay.choices, strict=False)
        drifting = {
            a.site
            for a, b in choices
            if not (a.logs.shape == b.logs.shape and readings.is_same(a.logs, b.logs))
        }
        session.unsteady |= drifting
        if paths or drifting or not is_steady:
            break
    else:
        return None
    for path in paths:
        session.unstable.add(re.sub(r"^the (length|order) of ", "", path))
    if original.unknown:
        return findings.unknown(*original.unknown[0])
    session.has_unseen_inputs |= not (is_steady or paths or drifting)
    reason = (
        "The result here changes from call to call although every draw that the trace knows is "
        "the same: it is random in some other way, or keeps state."
    )
    logs = [session.call(dataset, Plan(original, is_logged=True)).log for _ in range(3)]
    for entries in zip(*logs, strict=False):
        if not all(_is_same_entry(entries[0], entry) for entry in entries[1:]):
            return findings.at((entries[0][0],), "not-understood", reason)
    return findings.at(_last_place(session, logs[0]), "not-understood", reason)


def judge(found: Comparison) -> Finding:
    """For a comparison that is not consistent."""
    if path := certain_difference(found):
        reason = f"{_named(path)} shows which dataset it came from"
        return findings.at(_origin(found, path), "leak", f"{reason}: no noise protects it.")
    if not found.is_matched:
        return findings.unmatched(_first_unmatched(found))
    if found.doubts:
        return found.doubts[0]
    if site := _bearing(found, found.original, found.differences):
        return findings.not_understood(site)
    return _entangled(found)


def _named(path: str) -> str:
    if path == readings.ERROR:
        return "Whether or what it raises"
    return (
        "The output"
        if path == "output"
        else path[0].upper() + path[1:]
        if " of " in path[:14]
        else path
    )


def _is_beyond_chance(claim: Claim, hits: int, calls: int) -> bool:
    """Whether so many hits on one dataset, and none on the other, are more than a claim allows."""
    rate, other = betaincinv(hits, calls - hits + 1, _ALPHA), 1 - _ALPHA ** (1 / calls)
    bound = claim.lower_bound(claim.headline, rate, np.log(other), 1)
    return bool(bound > claim.claimed[claim.headline])


def certain_difference(found: Comparison, tapes: tuple[Tape, Tape] | None = None) -> str | None:
    """A part of the output that keeps taking one value on one dataset, and never on the other."""
    session, (first, second) = found.session, tapes or (found.original, found.replay)
    sides = [readings.one_by_one(tape.output) for tape in (first, second)]
    paths = list(filter(session.is_stable, readings.differences(*sides)))
    paths.sort(key=lambda path: (path != readings.ERROR, path.startswith(readings.ORDER)))
    hits = {(path, side): 0 for path in paths[:_MOST_PARTS] for side in (0, 1)}

    def count(plan: Plan, fewest: float) -> None:
        for side, dataset in enumerate(found.pair.sides):
            cells = readings.one_by_one(session.call(dataset, plan).output) if hits else {}
            for path, own in list(hits):
                is_hit = readings.is_same(cells.get(path), sides[own].get(path))
                hits[path, own] += is_hit
                if is_hit if own != side else hits[path, own] < fewest:
                    del hits[path, own]

    most = max(min((session.runs - session.calls) // 3, _MOST_CALLS), _FEWEST_CALLS)
    is_known = not any(map(responses.has_other_draws, (first, second))) and not (
        session.unstable or session.has_unseen_inputs
    )
    has_draws = any(tape.draws or tape.choices for tape in (first, second))
    if is_known and has_draws and not _is_beyond_chance(found.claim, most, most):
        most = _FEWEST_CALLS
    for calls in range(1, most + 1):
        count(Plan(is_heard=False), calls / 4 - 1)
        if not hits:
            return None
        best = max(hits, key=hits.__getitem__)
        if hits[best] and _is_beyond_chance(found.claim, hits[best], calls):
            return best[0]
    # A weak claim takes too many calls to test. If every draw is known, extreme ones will do.
    hits = {event: number for event, number in hits.items() if number == most and is_known}
    for calls in range(1, _EXTREME_CALLS + 1 if has_draws else 0):
        count(Plan(is_extreme=True), most + calls)
    return next((path for path, _ in hits), None)


def _first_unmatched(found: Comparison) -> Site:
    tapes = found.original, found.replay
    sites = dict.fromkeys(draw.site for tape in tapes for draw in tape.draws if draw.law.is_known)
    counts = ((site, {len(tape.roots_at(site)) for tape in tapes}) for site in sites)
    return next((site for site, sizes in counts if len(sizes) > 1), next(iter(sites), ()))


def loose_sites(found: Comparison, tape: Tape) -> list[Site]:
    """The draws that no pair was seen to move."""
    draws: list[Any] = [*tape.draws, *tape.choices, *tape.publics]
    sites = dict.fromkeys(draw.site for draw in sorted(draws, key=lambda draw: draw.time))
    steps = found.session.moved | found.moved_sites
    merged = sites_of(tape, np.flatnonzero(tape.roots.is_absorbed[: tape.roots.size]))
    return [site for site in sites if site not in steps | merged]


def _bearing(found: Comparison, tape: Tape, paths: Iterable[str]) -> Site | None:
    """A draw that is no step, and yet changes these parts of the output."""
    sites, paths = loose_sites(found, tape), set(paths)
    sites += [s for s in loose_sites(found, found.replay) if s not in sites]
    sites = [site for site in sites if not _is_shown_twice(found, site)]

    def bears(redraws: Callable[[Site], bool], tries: int) -> bool:
        pinned = np.ones(tape.roots.size, bool)
        for site in filter(redraws, sites):
            pinned[tape.roots_at(site)] = False
        plan = Plan(tape, pinned=pinned, redraws=redraws, is_extreme=True)
        sides = zip(found.pair.sides * tries, (tape, found.replay) * tries, strict=True)
        calls = ((old, found.session.call(dataset, plan)) for dataset, old in sides)
        return any(paths.intersection(found.session.differences(*both)) for both in calls)

    if not sites or not bears(sites.__contains__, 3):
        return None
    return next((site for site in sites[:-1][:4] if bears(site.__eq__, 1)), sites[-1])


def _is_shown_twice(found: Comparison, site: Site) -> bool:
    """Noisy values that stand in both outputs cannot have been other than they are."""
    moves, cells = found.at(site), found.original.cells
    is_kept = np.isin(cells.value[moves.cell], readings.all_numbers(found.replay.output))
    is_kept &= probes.are_shown(found, moves) & (cells.base[moves.cell] != 0)
    return bool(len(is_kept) and is_kept.all())


def _entangled(found: Comparison) -> Finding:
    """The part that differs moves with the noise. Is that used twice, or data applied later?"""
    tape, session = found.original, found.session
    moved = found.moves.part(found.moves.is_moved)
    suspects = moved.root if len(moved.root) else np.array(tape.noise, int)
    reused = [root for root in tape.noise if tape.roots.is_reused[root]]
    site = tape.draw_of([*reused, *suspects][0]).callers if tape.noise else _origin(found, "")
    if not tape.noise or is_correlated(found):
        return findings.not_understood(site)
    # With every noisy value of a site equal, the order in which they were drawn cannot matter.
    trials = [compare(session, found.claim, found.pair, _levelled(tape, n)) for n in (0.7, 2.9)]
    if all(trial.is_consistent for trial in trials) and len(tape.noise) > 1:
        return findings.unmatched(site)
    before, after = (
        [readings.one_by_one(getattr(trial, side).output) for trial in trials]
        for side in ("original", "replay")
    )
    is_tied = bool(reused) or probes.are_shown(found, found.moves).any()
    for path in filter(session.is_stable, readings.differences(before[0], after[0])):
        values: Any = [cells.get(path) for cells in (*before, *after)]
        if not all(isinstance(value, float) for value in values) or not np.isfinite(values).all():
            continue
        gaps = values[2] - values[0], values[3] - values[1]
        # An equal gap at both levels could be more data added to the same noise, unseen.
        is_excused = not is_tied and np.isclose(*gaps)
        if values[0] == values[1] or not all(gaps) or is_excused or not _is_smooth(trials[0], path):
            continue
        if reused:
            reason = f"This noise is used more than once, so it cancels: {_named(path)}"
            return findings.at(site, "leak", f"{reason} differs when all the rest is the same.")
        reason = f"{_named(path)} differs between the two datasets when every noisy value"
        return findings.at(_origin(found, path), "leak", f"{reason} is the same.")
    return findings.not_understood(site)


def _is_smooth(found: Comparison, path: str) -> bool:
    """Whether the part follows a small change of the noise, and so is not just a comparison."""
    offsets = np.zeros(found.original.roots.size)
    is_whole = found.original.roots.drawn[found.original.noise] % 1 == 0
    steps = found.session.rng.integers(1, 4, len(is_whole))
    offsets[found.original.noise] = np.where(is_whole, steps, steps * 1e-3)
    tapes = found.original, probes.shifted(found, offsets), probes.shifted(found, 40 * offsets)
    return len({readings.one_by_one(tape.output).get(path) for tape in tapes}) == len(tapes)


def is_correlated(found: Comparison) -> bool:
    """Whether a draw is shared between sums of several draws, as in a tree of counts."""
    roots = found.original.roots
    terms = [t for m in found.original.merges if m.has_bare_noise for t in (m.kept, m.other)]
    counts = np.bincount(np.concatenate([[0], *terms]), minlength=len(roots.is_reused))
    return bool((roots.is_reused & (counts > 1)).any())


def _levelled(tape: Tape, height: float) -> Plan:
    offsets, first = np.zeros(tape.roots.size), first_with_data(tape)
    for site in sites_of(tape, np.array(tape.noise, int)):
        roots = tape.roots_at(site)
        roots = roots[~tape.roots.is_absorbed[roots]]
        values, factors = tape.cells.value[first[roots]], tape.cells.factor[first[roots]]
        level = values.max(initial=0) + np.abs(factors).max(initial=0) * height
        level = level if (values % 1).any() else np.ceil(level)
        offsets[roots] = np.nan_to_num((level - values) / factors, posinf=0, neginf=0)
    return Plan(tape, offsets)


def _origin(found: Comparison, path: str) -> Site:
    """The line that most likely let the data through."""
    session, tapes = found.session, (found.original, found.replay)
    if raised := next((tape.raised_at for tape in tapes if tape.raised_at), None):
        return (raised,)
    ours = session.call(found.pair.dataset, Plan(found.original, is_logged=True))
    pinned = np.ones(ours.roots.size, bool)
    theirs = session.call(found.pair.neighbor, Plan(ours, pinned=pinned, is_logged=True))
    leaked = [readings.one_by_one(tape.output).get(path) for tape in (ours, theirs)]
    if path.startswith("output") and all(isinstance(value, float) for value in leaked):
        holders = [
            dict.fromkeys(p for p, v in reversed(t.log) if isinstance(v, np.ndarray) and value in v)
            for t, value in zip((ours, theirs), leaked, strict=True)
        ]
        if place := next((place for place in holders[0] if place in holders[1]), None):
            return (place,)
    # Otherwise it is the test at which the two calls parted.
    lines = [{place for place, _ in tape.log} for tape in (ours, theirs)]
    has_parted = lines[0] != lines[1] or not found.is_matched
    for first, second in zip(ours.log, theirs.log, strict=False):
        is_test = all(
            getattr(v, "dtype", None) == "bool" and v.size == 1 for _, v in (first, second)
        )
        if has_parted and is_test and first[0] == second[0] and not _is_same_entry(first, second):
            return (first[0],)
    if not found.is_matched:
        return _first_unmatched(found)
    return _last_place(session, ours.log)


def _is_same_entry(first: tuple[Place, Any], second: tuple[Place, Any]) -> bool:
    values = (v.astype(float) if isinstance(v, np.ndarray) else v for _, v in (first, second))
    return first[0] == second[0] and readings.is_same(*values)


def _last_place(session: Session, log: list[tuple[Place, Any]]) -> Site:
    """The last line of the mechanism's own function, where it returns."""
    if (code := session.code) is None:
        return tuple(place for place, _ in log[-1:])
    line = max((line for *_, line in code.co_lines() if line), default=code.co_firstlineno)
    return (Place(code.co_filename, line, code.co_qualname),)
