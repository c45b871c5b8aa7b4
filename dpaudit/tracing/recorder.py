"""Listens to one call of the mechanism: records each draw, or hands back an earlier call's."""

import math
import operator
import threading
from collections.abc import Callable, Sequence
from types import CodeType, FrameType
from typing import Any

import numpy as np

from dpaudit.base.arrays import Array
from dpaudit.tracing import places
from dpaudit.tracing.arithmetic import Arithmetic, Terms
from dpaudit.tracing.cells import numbers, refilled
from dpaudit.tracing.laws import GEOMETRIC, INTEGER_KINDS, OTHER, UNIFORM, Law, log_softmax
from dpaudit.tracing.places import Site
from dpaudit.tracing.rewriting import CALLS, OPERATIONS
from dpaudit.tracing.tape import ADDED_ZERO, Choice, Draw, Plan, Public, Roles, Tape

_BELOW = {operator.lt: True, operator.le: True, operator.gt: False, operator.ge: False}
_FURTHEST_TAIL = 100
COARSE = 1e-9
"""A smaller probability has lost its digits, if it is a difference from 1 or of running sums."""


def active() -> Recorder | None:
    """The recorder, if a trace is calling the mechanism in this thread."""
    recorder: Any = CALLS[0] if CALLS else None
    return recorder if recorder and recorder.is_listening() else None


class Recorder:
    def __init__(
        self,
        plan: Plan,
        roles: Roles,
        rng: np.random.Generator,
        base: FrameType,
        wrap: Callable[[Recorder, Any], Any],
    ) -> None:
        self.tape, self.plan, self.roles, self.rng = Tape(), plan, roles, rng
        self.arithmetic = Arithmetic(self.tape, plan, roles, base)
        self.round = 0
        self.carriers: set[CodeType] = set()
        """The code that bare noise was handed back through, which must be traced to follow it."""
        self._base, self._wrap = base, wrap
        self._thread: int | None = threading.get_ident()

    def is_listening(self) -> bool:
        return self._thread == threading.get_ident()

    def unheard(self, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        """Call a sampler, whose own workings are not traced."""
        thread, self._thread = self._thread, None
        try:
            return function(*arguments, **keywords)
        finally:
            self._thread = thread

    def callee(self, function: Any) -> Any:
        return self._wrap(self, function) if self._thread == threading.get_ident() else function

    def operation(self, function: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
        if self._thread != threading.get_ident():
            return function(left, right)
        if function in _BELOW:
            result = self._compared(function(left, right), left, right, _BELOW[function])
        else:
            result = self.arithmetic.binary(function, left, right)
        if self.plan.is_logged:
            self.log(result)
        return result

    def log(self, result: Any) -> None:
        if site := places.shown(self.site()):
            array = numbers(result)
            text = result if isinstance(result, str) else None
            self.tape.log.append((site[0], text if array is None else array.copy()))

    def site(self) -> Site:
        return tuple(map(places.place_of, places.frames(self._base)))

    def noise(self, result: Any, law: Law, center: Any = 0.0, scale: Any = 1.0) -> Any:
        """Record that `result` is `center + scale × noise`. Returns what the mechanism gets."""
        values, frames = numbers(result), places.frames(self._base)
        if values is None or not values.size:
            return result
        tape, site, count = self.tape, tuple(map(places.place_of, frames)), values.size
        with np.errstate(all="ignore"):
            base, factor = (_spread(part, values.shape) for part in (center, scale))
            drawn = (values.ravel() - base) / factor
            drawn[~np.isfinite(drawn)] = 0
            if site in self.roles.public:
                law = Law(OTHER)
            if base.any():
                self.roles.centered.add(site)
            if site in self.roles.centered:
                base[base == 0] = ADDED_ZERO
            else:
                self.carriers.update(frame.f_code for frame in frames)
            roots = tape.roots.add(count, draw=len(tape.draws), high=1.0)
            tape.draws.append(
                Draw(site, law, roots.reshape(values.shape), self.round, self._tick())
            )
            twins = self._twins(tape.draws[-1])
            if (wanted := self._redrawn(drawn, twins, law)) is not drawn:
                drawn, result = (
                    wanted,
                    refilled(result, _spread(center, values.shape) + factor * wanted),
                )
                values = np.asarray(result)
            tape.roots.drawn[roots], tape.roots.twin[roots] = drawn, twins
            tape.roots.born[roots] = tape.cells.size + np.arange(count)
            if not OPERATIONS:
                OPERATIONS.append(self)
            terms = Terms(drawn, base, factor, roots, np.full(count, self.roles.number(law)))
            original = self.plan.original
            born = twins if original is None else original.roots.born[twins]
            return self.arithmetic.settle(result, values, terms, born)

    def choose(
        self,
        name: str,
        logs: Array,
        picks: Any,
        labels: Sequence[Any] | None = None,
        is_understood: bool = True,
        floor: float = 0.0,
    ) -> Array:
        """Record picks among options. `logs` has one row of log probabilities, or one for each."""
        picks = np.array(picks, int).ravel()
        logs = np.broadcast_to(logs, (len(picks), logs.shape[-1]))
        choice = Choice(self.site(), name, logs, picks, self._tick(), labels, is_understood)
        floor = COARSE if name == "coin" else floor
        choice.floor = math.log(floor) if floor else -math.inf
        self.tape.choices.append(choice)
        if self.plan.is_extreme:
            picks[:] = (self.rng.random(logs.shape) * (logs > -600)).argmax(axis=1)
        if (twin := self._earlier(choice, "choice")) is not None:
            shared = min(len(picks), len(twin.picks))
            handed = twin.picks[:shared]
            if labels is not None and twin.labels is not None and labels != twin.labels:
                positions = {label: position for position, label in enumerate(labels)}
                handed = np.array([positions.get(twin.labels[pick], -1) for pick in handed], int)
            elif twin.logs.shape[1] != logs.shape[1]:
                handed = picks[:shared]
            picks[:shared] = np.where(handed < 0, picks[:shared], handed)
        if self.plan.pick and (forced := self.plan.pick(choice)) is not None:
            picks[:] = forced
        return choice.picks

    def select(self, kind: str, scores: Any, pick: int) -> int:
        """Record which index was highest once noise of scale 1 was added to these scores."""
        scores = np.array(scores, float)
        with np.errstate(all="ignore"):
            (chosen,) = self.choose(f"noisy max, {kind}", log_softmax(scores), pick)
        self.tape.choices[-1].ranking = kind, scores
        return int(chosen)

    def unknown(self, name: str) -> None:
        self.tape.unknown.append((name, self.site()))

    def public(
        self, name: str, parameters: Any, sizes: Sequence[int], selects: bool, state: Any = None
    ) -> Any:
        """Record any other draw. Returns the state of its generator in the original, if any."""
        draw = Public(self.site(), name, parameters, sizes, self._tick(), selects, state)
        self.tape.publics.append(draw)
        if (twin := self._earlier(draw, f"public {name}")) is not None:
            draw.state = twin.state
        return twin and twin.state

    def _tick(self) -> int:
        """Events are put in order among the cells."""
        return int(self.tape.cells.add(1)[0])

    def _earlier(self, draw: Any, kind: str) -> Any:
        """The original's draw that was made at this site after as many others."""
        ours = self.tape.by_site.setdefault((draw.site, kind), [])
        ours.append(draw)
        if (original := self.plan.original) is None or self._is_fresh(draw.site):
            return None
        theirs = original.by_site.get((draw.site, kind), ())
        return theirs[len(ours) - 1] if len(ours) <= len(theirs) else None

    def _is_fresh(self, site: Site) -> bool:
        return self.plan.redraws is not None and self.plan.redraws(site)

    def _twins(self, draw: Draw) -> Array:
        """Noise is matched in the order drawn, so that two branches may draw it on two lines."""
        twins, original = np.zeros(draw.roots.size, int), self.plan.original
        twin, start = self._earlier(draw, "noise"), len(self.tape.noise)
        if draw.law.is_known:
            self.tape.noise += draw.roots.ravel().tolist()
        if draw.law.is_known and not self.plan.matches_by_site:
            if original is None or self._is_fresh(draw.site):
                return twins
            found = np.array(original.noise[start : start + len(twins)], int)
            if len(found) and original.draw_of(found[0]).law.kind != draw.law.kind:
                return twins
        elif twin is not None:
            found = twin.roots.ravel()[: len(twins)]
        else:
            return twins
        twins[: len(found)] = found
        return twins

    def _redrawn(self, drawn: Array, twins: Array, law: Law) -> Array:
        plan = self.plan
        if plan.is_extreme and law.is_known:
            drawn = drawn * np.rint(_FURTHEST_TAIL ** self.rng.uniform(0.3, 1, len(drawn)))
            if law.kind in INTEGER_KINDS and law.kind != GEOMETRIC:
                drawn += self.rng.integers(-1, 2, len(drawn)) * round(
                    _FURTHEST_TAIL * law.width / 3
                )
        if plan.original is None or not twins.any():
            return drawn
        offsets = 0 if plan.offsets is None else plan.offsets[twins]
        return np.where(twins, plan.original.roots.drawn[twins] + offsets, drawn)

    def _compared(self, result: Any, left: Any, right: Any, is_below: bool) -> Any:
        """A uniform draw that is compared with a number is a coin."""
        cells, laws = self.tape.cells, self.roles.laws
        for side, other, wins_below in ((left, right, is_below), (right, left, not is_below)):
            if (found := self.arithmetic.index.find(side)) is None:
                continue
            if laws[cells.law[found.flat[0]]].kind != UNIFORM:
                self.arithmetic.examine(side)
            elif (level := numbers(other)) is not None and (old := numbers(result)) is not None:
                if found.shape != old.shape or not found.all():
                    self.public("a uniform draw", level.astype(float), [found.size], True)
                    return result
                with np.errstate(all="ignore"):
                    picks = self._flipped(found.ravel(), _spread(level, old.shape), old, wins_below)
                return result if (picks == old.ravel()).all() else refilled(result, picks)
        return result

    def _flipped(self, found: Array, level: Array, outcomes: Array, wins_below: bool) -> Array:
        cells, roots = self.tape.cells, self.tape.roots
        root, factor = cells.root[found], cells.factor[found]
        # Earlier comparisons of the same draw have narrowed it to this interval.
        low, high = roots.low[root], roots.high[root]
        cut: Array = np.clip((level - cells.base[found]) / factor, low, high)
        is_true_below: Array = (factor > 0) == wins_below
        lengths: Array = np.stack([high - cut, cut - low], 1)
        widths: Array = high - low
        fractions: Array = lengths / widths[:, None]
        sides: Array = np.nan_to_num(fractions)
        is_mirrored: Array = ~is_true_below[:, None]
        mirrored_sides: Array = sides[:, ::-1]
        logs: Array = np.log(np.where(is_mirrored, mirrored_sides, sides))
        picks = self.choose("coin", logs, outcomes, is_understood=not (widths < 1).any())
        is_below = (picks == 1) == is_true_below
        roots.low[root], roots.high[root] = np.where(is_below, [low, cut], [cut, high])
        roots.is_absorbed[root] = True
        return picks


def _spread(value: Any, shape: tuple[int, ...]) -> Array:
    spread = np.empty(shape)
    spread[...] = np.asarray(value, float)
    return spread.ravel()
