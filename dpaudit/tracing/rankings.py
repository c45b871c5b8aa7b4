"""Noisy max and top-k: noise that only decides which values are highest is a selection."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from dpaudit.base.arrays import Array
from dpaudit.tracing import laws, probes
from dpaudit.tracing.alignment import Moves, sites_of
from dpaudit.tracing.comparison import Comparison, Selection
from dpaudit.tracing.places import Site
from dpaudit.tracing.session import Ranking

_KINDS = (laws.LAPLACE, laws.GAUSSIAN, laws.GUMBEL, laws.EXPONENTIAL)
_FAR = 1000.0


def apply(found: Comparison) -> None:
    """Replace the moves of each site that only ranks by the law of its picks."""
    session = found.session
    for site in sorted(sites_of(found.original, found.moves.root[found.moves.is_moved])):
        if session.rankings.get(site, True) is None:
            continue
        groups = list(_groups(found, site))
        if not groups or probes.are_shown(found, found.at(site)).any():
            session.rankings[site] = None
        elif site not in session.rankings:
            session.rankings[site] = _learned(found, groups)
        if (ranking := session.rankings[site]) is None:
            continue
        law = session.roles.laws[groups[0].law[0]]
        name = f"{'noisy max' if ranking.places == 1 else f'top {ranking.places}'}, {law.kind}"
        picks = [
            (group, list(_picks(found, group, ranking))) for group in groups if group.is_moved.any()
        ]
        found.replace(site, [Selection(site, name, each, int(g.cell.max())) for g, each in picks])


def _groups(found: Comparison, site: Site) -> Iterator[Moves]:
    """The values that compete: a row of one draw, or the single draws since the last pick."""
    parts: dict[object, list[int]] = defaultdict(list)
    for draw in (draw for draw in found.original.draws if draw.site == site):
        roots = draw.roots.squeeze()
        for row in roots.reshape(-1, roots.shape[-1]).tolist() if roots.ndim else ():
            parts[row[0], draw] = row
        if not roots.ndim:
            parts[draw.round].append(int(roots))
    rows = np.full(found.original.roots.size, -1)
    rows[found.moves.root] = np.arange(len(found.moves.root))
    groups = [found.moves.part(rows[roots][rows[roots] >= 0]) for roots in parts.values()]
    groups = [group for group in groups if len(group.root)]
    if any(len(group.root) > 1 for group in groups) and all(_is_even(found, g) for g in groups):
        yield from groups


def _is_even(found: Comparison, group: Moves) -> bool:
    law = found.session.roles.laws[group.law[0]]
    is_plain = law.kind in _KINDS and law.is_exact and not law.is_clipped and group.factor[0] != 0
    return bool(is_plain and not np.ptp([group.law, group.factor, group.ratio], axis=1).any()) and (
        group.ratio[0] == 1
    )


def _units(found: Comparison, group: Moves, values: Array, sign: int) -> Array:
    """In scales of the noise, with the winner highest."""
    return np.asarray(sign * values / (group.factor * found.session.roles.laws[group.law[0]].width))


def _learned(found: Comparison, groups: list[Moves]) -> Ranking | None:
    """The fewest leading places that decide the output, found by moving all the other values."""
    kind, base = found.session.roles.laws[groups[0].law[0]].kind, probes.observed(found.original)
    longest = max(len(group.root) for group in groups)

    def holds(sign: int, count: int, gap: float = 1.0, level: float = _FAR) -> bool:
        return probes.is_same(found, base, _rearranged(found, groups, sign, count, gap, level))

    if not holds(1, longest):
        return None
    for sign in (1, -1) if kind in (laws.LAPLACE, laws.GAUSSIAN) else (1,):
        low, high = 0, longest if kind == laws.GUMBEL else 1
        if holds(sign, 1):
            high = 1
        elif high == 1:
            continue
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if holds(sign, middle) else (middle, high)
        if holds(sign, high, 1e-3, -_FAR) and holds(sign, high, 30, 0) and not holds(sign, 0):
            return Ranking(sign, high)
    return None


def _rearranged(
    found: Comparison, groups: list[Moves], sign: int, count: int, gap: float, level: float
) -> probes.Observed:
    """The output once the leading values keep their order, and the rest are reversed."""
    offsets, cells = np.zeros(found.original.roots.size), found.original.cells
    for group in groups:
        noisy = _units(found, group, cells.value[group.cell], sign)
        order = np.argsort(-noisy)[: np.isfinite(noisy).sum()]
        order = np.concatenate([order[:count], order[count:][::-1]])
        wanted = level * found.session.rng.uniform(1, 2) - gap * np.arange(len(order))
        width = found.session.roles.laws[group.law[0]].width
        offsets[group.root[order]] = sign * width * (wanted - noisy[order])
    return probes.observed(probes.shifted(found, offsets))


def _picks(found: Comparison, group: Moves, ranking: Ranking) -> Iterator[laws.Outcomes]:
    cells, kind = found.original.cells, found.session.roles.laws[group.law[0]].kind
    base = cells.base[group.cell]
    first, second, noisy = (
        _units(found, group, values, ranking.sign)
        for values in (base, base + group.distance * group.factor, cells.value[group.cell])
    )
    if not (np.isfinite(first) == np.isfinite(second)).all() or not (first < np.inf).all():
        yield laws.DISJOINT
        return
    # Ranking by Gumbel noise is a run of weighted choices, each among the values that are left.
    order = np.argsort(-noisy)
    for taken in range(min(ranking.places, np.isfinite(first).sum() - 1)):
        yield laws.noisy_max(kind, first[order[taken:]], second[order[taken:]])
