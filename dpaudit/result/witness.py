"""A witness: a pair of datasets, an event, and the bounds that its counts prove."""

from typing import Annotated, Any, Literal

import msgspec

from dpaudit import limits
from dpaudit.bounds.rates import Rates
from dpaudit.bounds.region import Region, compute_joint_region, compute_secret_region
from dpaudit.errors import UsageError
from dpaudit.events import AnyEvent

Count = Annotated[int, msgspec.Meta(ge=0, le=limits.MAX_RUNS)]
Probability = Annotated[float, msgspec.Meta(ge=0, le=1)]
Channel = Literal["values", "float-bits", "order", "errors"]
Method = Literal["counts", "secret", "graded", "bets", "guesses"]


class Profile(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Histograms of an event's quantity on both datasets. They are estimates, for pictures only.

    Bins are numeric (`edges`, one more than the counts) or named (`labels`). Runs beyond the
    edges are in no bin, so counts can sum to less than the runs.
    """

    quantity: str
    edges: list[float] = []
    labels: list[str] = []
    counts: list[Count]
    neighbor_counts: list[Count]
    in_event: list[bool]
    runs: Count
    neighbor_runs: Count


class Witness(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Two datasets, and an event that is more likely on `dataset` than on `neighbor`.

    `method` says where the bounds come from:

    - counts: the four counts, through the joint region;
    - secret: the hits on `dataset`, and the probability of guessing a secret record;
    - graded: a weighted version of the event, so the counts only describe it;
    - bets: a sequential test, so the counts only describe its runs;
    - guesses: a one-run audit. `hits` of `runs` guesses were correct.
    """

    dataset: Any
    neighbor: Any
    distance: Annotated[int, msgspec.Meta(ge=1, le=2**62)]
    channel: Channel
    event: AnyEvent
    hits: Count
    runs: Count
    neighbor_hits: Count
    neighbor_runs: Count
    epsilon_lower: float | None = None
    delta_lower: float | None = None
    mu_lower: float | None = None
    rho_lower: float | None = None
    violated: bool
    method: Method
    alpha: Probability
    """This witness's share of 1 − confidence."""
    weight: Probability = 0.5**0.5
    """The weight of `dataset`'s side in the joint region."""
    secret_bits: float | None = None
    log_chance: Annotated[float, msgspec.Meta(ge=-1e12, le=0)] | None = None
    """For a secret: the log of the probability that an output meets the event by guessing."""
    cause: str | None = None
    """The likely cause of a violation and its usual fix, if one was identified."""
    profile: Profile | None = None

    def __post_init__(self) -> None:
        if self.hits > self.runs or self.neighbor_hits > self.neighbor_runs:
            raise UsageError(f"A witness cannot have more hits than runs: {self.rates}")

    @property
    def rates(self) -> Rates:
        return Rates(self.hits, self.runs, self.neighbor_hits, self.neighbor_runs)

    @property
    def total_runs(self) -> int:
        return self.runs + self.neighbor_runs

    def bound(self, parameter: str) -> float:
        """Return the lower bound on `parameter`, such as "epsilon", or 0.0 if there is none."""
        return getattr(self, f"{parameter}_lower") or 0.0

    def region(self) -> Region | None:
        """Return the confidence region for the event's two rates, if the bounds came from one."""
        if self.method == "counts":
            counts = self.hits, self.runs, self.neighbor_hits, self.neighbor_runs
            return compute_joint_region(*counts, self.alpha, self.weight)
        if self.method == "secret" and self.log_chance is not None:
            return compute_secret_region(self.hits, self.runs, self.log_chance, self.alpha)
        return None


def to_bound_fields(bounds: dict[str, float]) -> dict[str, Any]:
    """Convert `bounds`, by parameter name, to the fields of a `Witness` or `Result`."""
    return {f"{parameter}_lower": bound for parameter, bound in bounds.items()}
