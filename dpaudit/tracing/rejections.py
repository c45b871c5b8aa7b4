"""Noise that is drawn again until the noisy value falls in a range is one step, of another law."""

import math

import numpy as np

from dpaudit.tracing import laws, probes
from dpaudit.tracing.alignment import Moves, sites_of
from dpaudit.tracing.comparison import Comparison, Selection
from dpaudit.tracing.places import Site

_HALVINGS = 26
_FAR = 64.0


def apply(found: Comparison) -> None:
    """Replace the moves of each such site by the two truncated laws."""
    ranges, tape = found.session.accepted, found.original
    for site in sorted(sites_of(tape, found.moves.root[found.moves.is_moved])):
        moves = found.at(site)
        law, bases = found.session.roles.laws[moves.law[0]], tape.cells.base[moves.cell]
        is_repeat = not np.ptp([bases, moves.distance, moves.factor, moves.ratio], axis=1).any()
        is_plain = law in (laws.Law(laws.LAPLACE), laws.Law(laws.GAUSSIAN)) and moves.ratio[0] == 1
        if not (is_repeat and is_plain and moves.factor[0] > 0 and np.isfinite(moves.distance[0])):
            continue
        is_single = all(draw.roots.size == 1 for draw in tape.draws if draw.site == site)
        if site not in ranges and is_single and len(moves.root) > 1:
            ranges[site] = _accepted(found, site, moves)
        if (ends := ranges.get(site)) is not None:
            low, high = ((end - bases[0]) / moves.factor[0] for end in ends)
            outcomes = laws.truncated(law, moves.distance[0], low, high)
            name, time = f"redrawn {law.kind}", int(moves.cell.max())
            found.replace(site, [Selection(site, name, [outcomes], time)])


def _accepted(found: Comparison, site: Site, moves: Moves) -> tuple[float, float] | None:
    """The range of noisy values that end the loop, found by moving the first of them."""
    tape, scale = found.original, moves.factor[0]
    values, root = tape.cells.value[moves.cell], moves.root[0]

    def is_kept(value: float, checks_output: bool = False) -> bool:
        offsets = np.zeros(tape.roots.size)
        offsets[root] = (value - values[0]) / scale
        # Later draws would be matched with the rejected ones, so only the last step is compared.
        call = probes.shifted(found, offsets)
        is_last = checks_output and moves.root[-1] == tape.noise[-1]
        is_same = not is_last or not found.session.differences(tape, call)
        return len(call.roots_at(site)) == 1 and is_same

    if not is_kept(values[-1], True):
        return None
    ends = []
    for sign in (-1, 1):
        inside, outside = values[-1], values[-1] + sign * _FAR * scale
        if is_kept(outside):
            ends.append(sign * math.inf)
            continue
        for _ in range(_HALVINGS):
            middle = (inside + outside) / 2
            inside, outside = (middle, outside) if is_kept(middle) else (inside, middle)
        ends.append(float(outside))
    is_range = ((values[:-1] <= ends[0]) | (values[:-1] >= ends[1])).all()
    return (ends[0], ends[1]) if is_range else None
