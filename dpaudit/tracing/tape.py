"""What one call of the mechanism drew, and how a replay of it is to differ."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from dpaudit.base.arrays import Array
from dpaudit.tracing.cells import Columns
from dpaudit.tracing.laws import Law
from dpaudit.tracing.places import Place, Site, shown

ADDED_ZERO = 1e-200
"""The base of noise that 0 was added to. A base of exactly 0 marks noise that is still bare."""


@dataclass(eq=False)
class Draw:
    """One call of a sampler of noise."""

    site: Site
    law: Law
    roots: Array
    """Its rows in `Tape.roots`, in the shape that it was drawn in."""
    round: int
    """How many times the mechanism had picked a highest value before it."""
    time: int
    added_in: Place | None = None

    @property
    def callers(self) -> Site:
        """From the line that has the noise drawn, in the function that adds it, outwards."""
        site, added = shown(self.site), self.added_in
        for depth, place in enumerate(site):
            if added and (place.file, place.function) == (added.file, added.function):
                return site[depth:]
        return site


@dataclass(eq=False)
class Choice:
    """One call that picked among options. Each row of `logs` is the law of one pick."""

    site: Site
    name: str
    logs: Array
    picks: Array
    time: int
    labels: Sequence[Any] | None = None
    is_understood: bool = True
    """False where one uniform draw is compared again and again, which shows only one path."""
    floor: float = -np.inf
    """The log probability below which the code's own rounding decides, and nothing is judged."""
    ranking: tuple[str, Array] | None = None
    """For a noisy max, the kind of noise and the scores. They give its law in place of `logs`."""


@dataclass(eq=False)
class Public:
    """A draw that is replayed as it was, whatever the data."""

    site: Site
    name: str
    parameters: Any
    sizes: Sequence[int]
    time: int
    selects: bool
    """Whether it could pick or reorder records."""
    state: Any = None


class Merge(NamedTuple):
    """Two draws that were summed into one number, and their factors in it."""

    operation: Place
    kept: Array
    other: Array
    kept_factors: Array
    other_factors: Array
    has_bare_noise: bool


@dataclass(eq=False)
class Tape:
    # A root is one drawn number. `twin` is its counterpart in the run that is replayed.
    # `born`, `met` and `last` are cells: as drawn, where data first met it, and the latest.
    roots: Columns = field(
        default_factory=lambda: Columns(
            drawn=float,
            twin=int,
            draw=int,
            born=int,
            met=int,
            last=int,
            first_moved=int,
            first_moved_twin=int,
            examined=int,
            is_reused=bool,
            is_absorbed=bool,
            low=float,
            high=float,
        )
    )
    cells: Columns = field(
        default_factory=lambda: Columns(
            value=float, base=float, factor=float, error=float, root=int, law=int, is_used=bool
        )
    )
    draws: list[Draw] = field(default_factory=list)
    noise: list[int] = field(default_factory=list)
    """The roots whose law is known, in the order drawn."""
    results: dict[tuple[int, int], Array] = field(default_factory=dict)
    """The cells of each operation, by its first root and the number of operations on that."""
    by_site: dict[tuple[Site, str], list[Any]] = field(default_factory=dict)
    choices: list[Choice] = field(default_factory=list)
    publics: list[Public] = field(default_factory=list)
    merges: list[Merge] = field(default_factory=list)
    unknown: list[tuple[str, Site]] = field(default_factory=list)
    """The primitives of libraries that were called and are not understood."""
    output: dict[str, Any] = field(default_factory=dict)
    error: BaseException | None = None
    raised_at: Place | None = None
    log: list[tuple[Place, Any]] = field(default_factory=list)

    def roots_at(self, site: Site) -> Array:
        parts = (draw.roots.ravel() for draw in self.draws if draw.site == site)
        return np.concatenate([np.zeros(0, int), *parts])

    def draw_of(self, root: int) -> Draw:
        return self.draws[int(self.roots.draw[root])]


@dataclass(frozen=True)
class Plan:
    """How a call draws. With an `original`, it gets the draws of that call again."""

    original: Tape | None = None
    offsets: Array | None = None
    """Added to each root of the original."""
    pinned: Array | None = None
    """The roots whose noisy values are overwritten with the original's."""
    redraws: Callable[[Site], bool] | None = None
    """Which sites draw afresh all the same."""
    is_extreme: bool = False
    """Fresh draws go far into their tails and make every option as likely, to reach rare paths."""
    pick: Callable[[Choice], Array | None] | None = None
    """Overrides the picks of a choice."""
    matches_by_site: bool = False
    """For the same draws on the same dataset, when the roles have changed."""
    is_logged: bool = False
    is_heard: bool = True
    """False for a plain call, which nothing in the trace can have disturbed."""


@dataclass
class Roles:
    """What has been learned about the mechanism's code, which later calls rely on."""

    sums: dict[Place, bool] = field(default_factory=dict)
    """For each sum of two noises: whether its terms are used for nothing else."""
    public: set[Site] = field(default_factory=set)
    """Noise that protects nothing, such as a model's starting weights."""
    centered: set[Site] = field(default_factory=set)
    """The samplers that have been handed a value to add their noise to."""
    computed: set[Site] = field(default_factory=set)
    """Noise whose noisy values were multiplied or divided by others, as only releases are."""
    laws: list[Law] = field(default_factory=lambda: [Law("none")])
    _numbers: dict[Law, int] = field(default_factory=dict)

    def number(self, law: Law) -> int:
        if law not in self._numbers:
            self._numbers[law] = len(self.laws)
            self.laws.append(law)
        return self._numbers[law]


def is_nothing(bases: Array) -> Array:
    """Whether each is 0, or the `ADDED_ZERO` that stands for it."""
    return np.asarray(np.abs(bases) < ADDED_ZERO**0.75)
