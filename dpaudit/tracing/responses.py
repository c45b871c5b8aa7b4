"""Randomized response: where coins decide what is shown, the output's whole law is worked out."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from dpaudit.base.arrays import Array
from dpaudit.tracing import readings
from dpaudit.tracing.comparison import Comparison, Selection
from dpaudit.tracing.laws import Outcomes, chances
from dpaudit.tracing.tape import Choice, Plan, Tape

NAME = "randomized response"
_MOST_PATHS = 160

Law = dict[Any, float]


def apply(found: Comparison) -> bool:
    """Replace the comparison's choices by one exact step. Whether that could be done."""
    choices = found.original.choices
    is_plain = not (has_other_draws(found.original) or any(choice.ranking for choice in choices))
    if not (choices and found.is_matched and is_plain):
        return False
    outcomes = _by_coin(found) or _by_path(found)
    # If no path is shared, the coins have nothing to do with it.
    if not outcomes or any(np.isinf(o.first - o.second)[o.first > -np.inf].all() for o in outcomes):
        return False
    outcomes = [o for o in outcomes if not np.allclose(o.first, o.second, 0, 1e-12)]
    found.selections = [s for s in found.selections if s.choice is None]
    if outcomes:
        found.selections.append(Selection(choices[0].site, NAME, outcomes, choices[0].time))
    sites = {choice.site[0][:2] for choice in choices}
    found.doubts = [doubt for doubt in found.doubts if (doubt.file, doubt.line) not in sites]
    found.differences = []
    return True


def _call(found: Comparison, dataset: Any, pick: Callable[[Choice], Array]) -> Tape:
    pinned = np.ones(found.original.roots.size, bool)
    return found.session.call(dataset, Plan(found.original, pinned=pinned, pick=pick))


def _both(first: Law, second: Law) -> Outcomes:
    keys = list(first | second)
    return chances(*(np.array([law.get(key, 0.0) for key in keys]) for law in (first, second)))


def _by_path(found: Comparison) -> list[Outcomes] | None:
    first = _law(found, found.pair.dataset)
    second = first and _law(found, found.pair.neighbor)
    return [_both(first, second)] if first and second else None


def _law(found: Comparison, dataset: Any) -> Law | None:
    """Calls the mechanism once for each path through its choices."""
    tape, known = found.original, found.session.response_laws
    is_alone = not tape.noise
    if is_alone and dataset in known:
        return known[dataset]
    options = (np.log((choice.logs > -np.inf).sum(axis=1)).sum() for choice in tape.choices)
    if sum(options) > math.log(min(_MOST_PATHS, found.session.runs / 3)):
        return None
    law: Law = defaultdict(float)
    waiting: list[list[int]] = [[]]
    for _ in range(_MOST_PATHS):
        path = waiting.pop()
        rows: list[Array] = []

        def pick(choice: Choice, path: list[int] = path, rows: list[Array] = rows) -> Array:
            for row in choice.logs:
                if len(rows) == len(path):
                    first, *others = np.flatnonzero(row > -np.inf).tolist() or [0]
                    waiting.extend([*path, other] for other in others[:_MOST_PATHS])
                    path.append(first)
                rows.append(row)
            return np.array(path[len(rows) - len(choice.logs) : len(rows)])

        call = _call(found, dataset, pick)
        if len(call.noise) != len(tape.noise) or len(waiting) > _MOST_PATHS:
            return None
        key = tuple(sorted((p, repr(v)) for p, v in readings.one_by_one(call.output).items()))
        law[key] += math.exp(sum(row[at] for row, at in zip(rows, path, strict=False)))
        if not waiting:
            if is_alone:
                known[dataset] = law
            return law
    return None


def has_other_draws(tape: Tape) -> bool:
    """Whether anything is random besides known noise and choices."""
    is_coin = (tape.roots.is_absorbed[d.roots].all() for d in tape.draws if not d.law.is_known)
    return bool(tape.publics or tape.unknown) or not all(is_coin)


def _by_coin(found: Comparison) -> list[Outcomes] | None:
    """For many coins, each of which decides one number of the output and nothing else."""
    tape = found.original
    if any(choice.logs.shape[1] != 2 for choice in tape.choices) or tape.noise:
        return None
    count = sum(len(choice.picks) for choice in tape.choices)
    if count < 3 or len(numbers_in(tape)) != count:
        return None
    sides = []
    for dataset, natural in zip(found.pair.sides, (tape, found.replay), strict=True):
        calls = [_call(found, dataset, _always(side)) for side in (0, 1)]
        calls += [natural, found.session.call(dataset, Plan(is_extreme=True))]
        logs = [np.concatenate([np.empty((0, 2)), *(c.logs for c in t.choices)]) for t in calls]
        if any(
            len(numbers_in(t)) != count or not np.array_equal(logs[0], own)
            for t, own in zip(calls, logs, strict=True)
        ):
            return None
        shown = np.array([numbers_in(call) for call in calls[:2]])
        for call in calls[2:]:
            picks = np.concatenate([choice.picks for choice in call.choices])
            if len(picks) != count or (numbers_in(call) != shown[picks, np.arange(count)]).any():
                return None
        sides.append([_coin_law(*coin) for coin in zip(shown.T, np.exp(logs[0]), strict=True)])
    return [_both(*coin) for coin in zip(*sides, strict=True) if coin[0] != coin[1]] or [
        _both({0: 1}, {0: 1})
    ]


def _always(side: int) -> Callable[[Choice], Array]:
    return lambda choice: np.full(len(choice.picks), side)


def _coin_law(shown: Array, chance: Array) -> Law:
    return {shown[0]: 1.0} if shown[0] == shown[1] else dict(zip(shown, chance, strict=True))


def numbers_in(tape: Tape) -> Array:
    parts = {path: part for path, part in tape.output.items() if path.startswith("output")}
    is_numeric = all(isinstance(part, float | np.ndarray) for part in parts.values())
    return readings.all_numbers(parts if is_numeric else {})
