"""What a trace found, and its saved form."""

import json
from typing import Any, ClassVar, Literal, NoReturn, Self

import msgspec

from dpaudit import limits
from dpaudit.claims import Claim
from dpaudit.errors import UsageError, UsageTypeError
from dpaudit.neighbors import Pairs, Relation
from dpaudit.result.json_format import to_data
from dpaudit.result.saved import Saved
from dpaudit.tracing.findings import Finding

FORMAT_VERSION = 2
# Format 2 only adds `synthetic_spent`, whose default keeps the meaning of format 1.
_READABLE_FORMATS = (1, 2)

TraceVerdict = Literal["overspent", "no-violation", "inconclusive"]


class Step(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One line that adds noise or selects, on the trace's pair."""

    file: str
    line: int
    source: str
    """The text of that line."""
    calls: int
    noise: str
    scale: float | None
    """Laplace's b, or σ. None for a weighted choice."""
    moved: float | None
    """How far the pair moved its input, over all calls: in the L2 norm for Gaussian noise, the
    largest change for a ranking, and otherwise in the L1 norm. None where the scale is."""
    spent: float
    """By this line alone."""
    callers: tuple[tuple[str, int], ...] = ()
    """The files and lines that led here, outwards, for the call that moved most."""


class Trace(Saved, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What the mechanism's own noise accounts for. It is no test, and refutes nothing."""

    source: ClassVar[str] = "trace"

    verdict: TraceVerdict
    claim: Claim
    spent: float
    """What the steps compose to on the worst pair, in the claim's parameter; ∞ for a leak.

    With `around` it is `synthetic_spent`, or the bound that the verdict implies if they conflict.
    """
    synthetic_spent: float | None = None
    """With `around`, what the worst synthetic pair spends. None if there is no such pair."""
    steps: tuple[Step, ...]
    """The one that spends most first."""
    findings: tuple[Finding, ...]
    """Why it is overspent or inconclusive, the decisive one first."""
    dataset: Any
    neighbor: Any
    runs: int
    budget: int
    pairs_tried: int
    seed: int
    mechanism: str
    neighbors: dict[str, Any]
    relation: str
    around: str | None = None
    """The fingerprint of the user's dataset. The steps, pair and counts are then synthetic."""
    ignore: tuple[str, ...] = ()
    versions: dict[str, str] = msgspec.field(default_factory=dict)

    @property
    def has_synthetic_figures(self) -> bool:
        """False without `around`, and for format 1, whose pair holds edits to the dataset."""
        return self.around is not None and not isinstance(self.dataset, dict)

    @property
    def pair(self) -> Pairs:
        """The worst pair as a relation: `dpaudit.audit(mechanism, claim, trace.pair)`."""
        if self.around is not None:
            raise UsageError(
                "With `around`, the pair that decided the verdict holds real rows. "
                "Audit with the same relation instead."
            )
        relation = Relation.from_data(self.neighbors)
        sides = relation.restore(self.dataset, self.neighbor).sides
        return Pairs([[relation.maker(side)() for side in sides]])

    def to_json(self) -> str:
        data = {"trace_format_version": FORMAT_VERSION, **to_data(self)}
        return json.dumps(data, indent=1, allow_nan=False)

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        if not isinstance(text, str | bytes) or len(text) > limits.MAX_RESULT_BYTES:
            raise UsageError(f"from_json needs text of at most {limits.MAX_RESULT_BYTES:,} bytes.")
        return cls._parse_json(text, "trace", _fields_of)

    def to_markdown(self) -> str:
        from dpaudit.report import traces  # Late, since reports import traces.

        return traces.render_markdown(self)

    def __str__(self) -> str:
        from dpaudit.report import traces  # Late, since reports import traces.

        return traces.render_text(self)

    def __repr__(self) -> str:
        return f"Trace(verdict={self.verdict!r}, claim={self.claim!r}, spent={self.spent:.6g})"

    def __bool__(self) -> NoReturn:
        raise UsageTypeError(
            "A Trace is neither true nor false. Test `trace.verdict`, "
            "or use dpaudit.assert_within_budget."
        )


def _fields_of(data: Any) -> Any:
    if not isinstance(data, dict) or data.pop("trace_format_version", 0) not in _READABLE_FORMATS:
        raise ValueError(f"its trace_format_version is not one of {_READABLE_FORMATS}")
    return data
