"""A comparison's steps, line by line."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from dpaudit.tracing import findings, places
from dpaudit.tracing.alignment import Moves
from dpaudit.tracing.comparison import Comparison
from dpaudit.tracing.laws import DISCRETE_GAUSSIAN, GAUSSIAN
from dpaudit.tracing.result import Step


def steps_of(found: Comparison) -> Iterator[Step]:
    tape = found.original if len(found.original.noise) >= len(found.replay.noise) else found.replay
    is_step = found.session.moved | found.moved_sites
    lines: dict[tuple[str, int], list[Any]] = defaultdict(list)
    for draw in found.original.draws:
        if draw.law.is_known and not found.original.roots.is_absorbed[draw.roots].all():
            lines[draw.callers[0][:2]].append(draw)
    for draw in tape.draws if tape is found.replay and not lines else ():
        if draw.law.is_known:
            lines[draw.callers[0][:2]].append(draw)
    for choice in found.original.choices:
        if choice.site in is_step or choice.ranking:
            lines[places.shown(choice.site)[0][:2]].append(choice)
    return (
        _step(found, draws, tape is found.original or bool(found.original.noise))
        for draws in lines.values()
    )


def _step(found: Comparison, draws: list[Any], has_moves: bool) -> Step:
    laws, sites = found.session.roles.laws, {draw.site for draw in draws}
    noise = [draw for draw in draws if hasattr(draw, "roots")]
    roots = np.concatenate([[], *(draw.roots.ravel() for draw in noise if has_moves)])
    selections = [selection for selection in found.selections if selection.site in sites]
    every = Moves(*map(np.concatenate, zip(found.moves, *found.ruled, strict=True)))
    moves, shown = (rows.part(np.isin(rows.root, roots)) for rows in (found.moves, every))
    is_ranked = bool(selections) and not len(moves.root)
    chief, scale, moved = draws[0], None, None
    name = selections[0].name if selections else chief.law.kind if noise else chief.name
    if len(shown.root):
        row = shown.part(np.nan_to_num(shown.sizes(laws)).argmax())
        chief, law = found.original.draw_of(int(row.root)), laws[row.law]
        norm = np.inf if is_ranked else 2 if law.kind in (GAUSSIAN, DISCRETE_GAUSSIAN) else 1
        scale, moved = abs(float(row.factor)) * law.width, float(np.linalg.norm(shown.change, norm))
        name = name if is_ranked else f"clipped {law.kind}" if law.is_clipped else law.kind
    callers = chief.callers if hasattr(chief, "roots") else places.shown(chief.site)
    return Step(
        file=callers[0].file,
        line=callers[0].line,
        source=findings.source_of(callers[0]),
        calls=len(draws),
        noise=name,
        scale=scale,
        moved=moved,
        spent=float(f"{found.spent_by(moves, selections):.12g}"),
        callers=tuple(dict.fromkeys(p[:2] for p in callers[1:] if p[:2] != callers[0][:2])),
    )
