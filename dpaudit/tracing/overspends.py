"""Steps that compose to more than the claim. Correct code can too, and is ruled out here."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import bdtrc

from dpaudit.tracing import composition, findings, leaks, probes, responses
from dpaudit.tracing.alignment import Moves, read, sites_of
from dpaudit.tracing.comparison import Comparison, Selection, match_draws
from dpaudit.tracing.findings import Finding
from dpaudit.tracing.laws import INTEGER_KINDS, LAPLACE, UNIFORM
from dpaudit.tracing.places import Site
from dpaudit.tracing.tape import Plan

Repeat = Callable[[Plan], Comparison]
"""Compares the same pair again."""

_MOST_REPEATS = 24
_REPEATS_WITH_SELECTION = 12
_REDRAWS = 8
_CHANCE = 1e-6


def judge(found: Comparison, repeat: Repeat) -> Finding:
    """For a consistent comparison that is over the claim."""
    if found.doubts:
        return found.doubts[0]
    site = heaviest(found, found.moves, found.selections)
    if selector := _selector(found):
        reason = (
            "The steps spend more than the claim, but this draw may sample or shuffle records, "
            "which can amplify privacy."
        )
        return findings.at(selector, "amplified", reason)
    if leaks.is_correlated(found) or found.session.has_unseen_inputs:
        return findings.not_understood(site)
    if mixer := _mixer(found):
        return findings.not_understood(mixer)
    moves = found.moves.part(found.moves.is_moved & _is_exact(found))
    moves = probes.released(found, moves)
    selections = _released_picks(found)
    if not found.exceeds(found.spent_by(moves, selections)):
        others = found.moves.part(~np.isin(found.moves.root, moves.root))
        rest = [selection for selection in found.selections if selection not in selections]
        reason = (
            "As releases the steps would spend more than the claim, but the values here are only "
            "compared, summed or dropped, as in the sparse vector. Composition cannot judge that."
        )
        return findings.at(heaviest(found, others, rest) or site, "not-released", reason)
    site = heaviest(found, moves, selections)
    # Draws that were matched wrongly can hide behind a threshold, until the noise is large.
    if not all(repeat(Plan(is_extreme=True)).is_consistent for _ in range(3)):
        return findings.unmatched(site)
    if not _persists(found, repeat):
        reason = "Only some paths through the random draws overspend, which the claim may allow."
        return findings.at(site, "rare-path", reason)
    if (moves.ratio != 1).any():
        site = found.original.draw_of(moves.root[moves.ratio != 1][0]).callers
        return findings.at(site, "scale", "The scale of this noise depends on the data.")
    return findings.at(site, "budget", "")


def heaviest(found: Comparison, moves: Moves, selections: list[Selection]) -> Site:
    spent: dict[Site, float] = {}
    for site in sites_of(found.original, moves.root):
        part = moves.part(np.isin(moves.root, found.original.roots_at(site)))
        spent[found.original.draw_of(part.root[0]).callers] = found.spent_by(part, [])
    for site in {selection.site for selection in selections}:
        picks = [selection for selection in selections if selection.site == site]
        spent[site] = found.spent_by(moves.part(slice(0)), picks)
    return max(sorted(spent), key=spent.__getitem__, default=())


def _is_exact(found: Comparison) -> Any:
    """Where the loss is the step's own, and not just a bound on it."""
    moves, is_pure = found.moves, composition.is_pure(found.claim)
    laws, tape = found.session.roles.laws, found.original
    is_exact = np.array([law.is_exact for law in laws])[moves.law]
    # The tails of a sum of Laplace draws are those of its widest term.
    kinds = {draw.law.kind for draw in tape.draws}
    is_exact |= is_pure and kinds == {LAPLACE}
    is_whole = np.array([law.kind in INTEGER_KINDS for law in laws])[moves.law]
    is_exact &= ~is_whole | (moves.ratio == 1) | is_pure
    # Integer noise hides nothing of a fraction, unless the sum is rounded.
    is_fraction = is_whole & (moves.distance % 1 > 0)
    return is_exact & (~is_fraction | probes.are_shown(found, moves))


def _last_step(found: Comparison) -> int:
    times = [selection.time for selection in found.selections]
    return int(max([0, *found.moves.cell[found.moves.is_moved], *times]))


def _is_response(found: Comparison) -> bool:
    return any(selection.name == responses.NAME for selection in found.selections)


def _selector(found: Comparison) -> Site | None:
    """A draw whose size follows the dataset's, before the last step or over one report each."""
    session, steps = found.session, {selection.site for selection in found.selections}
    last, is_response = _last_step(found), _is_response(found)
    for tape, dataset in zip((found.original, found.replay), found.pair.sides, strict=True):
        records = session.relation.record_count(dataset)
        reports = max(len(tape.noise), sum(len(c.picks) for c in tape.choices if c.site in steps))
        is_local = 1 < records <= reports
        draws: list[Any] = [d for d in tape.draws if not d.law.is_known]
        draws = [
            d for d in draws if d.law.kind != UNIFORM or not tape.roots.is_absorbed[d.roots].all()
        ]
        draws = [*tape.publics, *([] if is_response else tape.choices), *draws]
        for draw in draws:
            if draw.site in session.sized or session.as_many.get(draw.site):
                is_sampled = getattr(draw, "name", "") == "choice"
                is_shuffle = is_local and draw in tape.publics
                is_early = draw.time <= last and draw.site not in steps
                if is_early or (is_shuffle and not is_sampled):
                    return draw.site  # type: ignore[no-any-return]
        # Reports that are only counted or sorted are as good as shuffled.
        numbers = len(responses.numbers_in(tape))
        if is_local and steps and numbers < records and not composition.is_pure(found.claim):
            return min(steps)
    return None


def _mixer(found: Comparison) -> Site | None:
    """A draw that is no step and yet masks a step's input, or sets its scale or sign."""
    tape, sites = found.original, leaks.loose_sites(found, found.original)
    coins = [s for s in found.selections if s.name in ("coin", responses.NAME)]
    if coins and sites:
        covered = {choice.site for choice in tape.choices} if _is_response(found) else set()
        if others := [site for site in sites if site not in covered]:
            return others[0]
    earlier = [draw for draw in _before(found) if draw.site in sites]
    tossed: list[Site] = [draw.site for draw in earlier if getattr(draw, "name", "") == "coin"]
    picked: list[Site] = [draw.site for draw in earlier if _selects(draw)]
    if _is_response(found):
        return None
    for _ in range(_REDRAWS if tossed else 0):
        # A coin may randomize the data itself, so that the step only post-processes it.
        other = _redrawn(found, found.pair.dataset, tossed)
        if other.moved_sites or other.doubts:
            return tossed[0]
    for _ in range(_REDRAWS if picked else 0):
        other = _redrawn(found, found.pair.neighbor, picked)
        if other.is_consistent and not other.is_over and not found.ruled:
            return picked[0]
    for _ in range(_REDRAWS if earlier else 0):
        other = _redrawn(found, found.pair.dataset, [draw.site for draw in earlier])
        is_step = np.isin(other.moves.root, found.moves.root[found.moves.is_moved])
        if len(other.replay.noise) == len(tape.noise) and (other.moves.ratio[is_step] != 1).any():
            return earlier[0].site  # type: ignore[no-any-return]
    return None


def _redrawn(found: Comparison, dataset: Any, sites: list[Site]) -> Comparison:
    """The original against a call with the same noisy values, and fresh draws at these sites."""
    tape, session = found.original, found.session
    pinned = np.ones(tape.roots.size, bool)
    plan = Plan(tape, pinned=pinned, redraws=sites.__contains__, is_extreme=True)
    alignment = read(session, tape, session.call(dataset, plan))
    other = Comparison(session, found.claim, found.pair, tape, *alignment, True)
    match_draws(other)
    return other


def _selects(draw: Any) -> bool:
    return bool(getattr(draw, "selects", hasattr(draw, "picks")))


def _before(found: Comparison) -> list[Any]:
    tape, last = found.original, _last_step(found)
    draws: list[Any] = [*tape.draws, *tape.choices, *tape.publics]
    return [draw for draw in draws if draw.time <= last]


def _released_picks(found: Comparison) -> list[Selection]:
    sites = {selection.site: selection for selection in found.selections}
    shown = {site for site, last in sites.items() if probes.is_pick_released(found, last)}
    return [selection for selection in found.selections if selection.site in shown]


def _persists(found: Comparison, repeat: Repeat) -> bool:
    """Whether other draws overspend too, more often than δ or a sample could excuse."""
    loose = set(leaks.loose_sites(found, found.original))
    others = [draw for draw in _before(found) if draw.site in loose]
    if _is_response(found):
        return True
    if any(map(_selects, others)):
        plans = (Plan(is_extreme=bool(n % 2)) for n in range(_REPEATS_WITH_SELECTION))
        return all((again := repeat(plan)).is_consistent and again.is_over for plan in plans)
    if composition.is_pure(found.claim):
        return True
    rate, hits = max(found.claim.claimed.get("delta", 0.0), 0.01), 0
    for count in range(1, _MOST_REPEATS + 1):
        hits += (again := repeat(Plan())).is_consistent and again.is_over
        if hits and bdtrc(hits - 1, count, rate) <= _CHANCE * 1.001:
            return True
        if count >= 8 and not hits:
            break
    return False
