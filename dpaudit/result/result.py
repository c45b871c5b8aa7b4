"""The result of an audit."""

import json
import math
import platform
from collections.abc import Iterable
from typing import Annotated, Any, Literal, NoReturn, Self, TypedDict

import msgspec
import numpy as np

from dpaudit import limits
from dpaudit.base.text import format_bound, format_value
from dpaudit.claims import Claim
from dpaudit.errors import UsageError, UsageTypeError
from dpaudit.options import VALUES
from dpaudit.power.resolution import Resolution
from dpaudit.result.json_format import FORMAT_VERSION, extract_fields, to_data
from dpaudit.result.saved import Saved
from dpaudit.result.witness import Count, Probability, Witness, to_bound_fields
from dpaudit.version import __version__

_UNKNOWN_RESOLUTION = Resolution(math.inf, math.inf)


class _Edit(TypedDict):
    at: Count
    remove: Count
    insert: list[Any]


class _EditScript(TypedDict):
    edits: list[_Edit]


Verdict = Literal["violation", "no-violation", "inconclusive"]


class Inconclusive(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The reason that an audit without a violation is not a pass, and advice on what to do."""

    kind: Literal["too-few-runs", "no-effect", "failures", "gaussian-noise", "possible-cache"]
    reason: str
    advice: str


class Result(Saved, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The outcome of an audit. docs/reading-a-result.md describes each field.

    All of its bounds, and so its verdict, hold simultaneously with probability `confidence`.
    """

    violated: bool
    inconclusive: Inconclusive | None = None
    claim: Claim
    epsilon_lower: float | None = None
    delta_lower: float | None = None
    mu_lower: float | None = None
    rho_lower: float | None = None
    witnesses: tuple[Witness, ...]
    """Sorted by strength, descending."""
    resolution: Resolution
    runs: Count
    budget: Count
    seed: Annotated[int, msgspec.Meta(ge=0)]
    confidence: Probability
    source: Literal["audit", "replay", "scores"] = "audit"
    mechanism: str = ""
    neighbors: dict[str, Any] | None = None
    """The relation as plain data; None for scores."""
    relation: str = ""
    """The relation as it is written in Python."""
    around: str | None = None
    """The fingerprint of the user's dataset; witnesses then hold only edits to it."""
    ignore: tuple[str, ...] = ()
    max_distance: int | None = None
    max_excess: float | None = None
    """The value of the option; None for the default."""
    stop_early: bool = False
    cut_short: Literal["interrupted", "out of time"] | None = None
    notes: tuple[str, ...] = ()
    versions: dict[str, str] = msgspec.field(default_factory=dict)

    def __post_init__(self) -> None:
        datasets = (side for w in self.witnesses for side in (w.dataset, w.neighbor))
        if self.around is not None and not all(map(_is_edit_script, datasets)):
            raise UsageError("With `around`, a witness must hold edits to that dataset")

    @classmethod
    def from_witnesses(
        cls,
        claim: Claim,
        witnesses: Iterable[Witness],
        *,
        resolution: Resolution = _UNKNOWN_RESOLUTION,
        inconclusive: Inconclusive | None = None,
        **details: Any,
    ) -> Self:
        """Combine witnesses whose shares of alpha sum to at most 1 − confidence.

        `inconclusive` is dropped if they refute the claim.
        """
        ranked = sorted(
            witnesses, key=lambda w: (w.violated, *map(w.bound, claim.claimed)), reverse=True
        )
        bounds = _get_max_bounds(claim, ranked)
        violated = claim.is_refuted_by(bounds)
        versions = {"dpaudit": __version__, "numpy": np.__version__}
        return cls(
            violated=violated,
            inconclusive=None if violated else inconclusive,
            claim=claim,
            witnesses=tuple(ranked),
            resolution=resolution,
            versions={**versions, "python": platform.python_version()},
            **to_bound_fields(bounds),
            **details,
        )

    @property
    def verdict(self) -> Verdict:
        if self.violated:
            return "violation"
        return "inconclusive" if self.inconclusive else "no-violation"

    @property
    def witness(self) -> Witness | None:
        """The strongest witness."""
        return self.witnesses[0] if self.witnesses else None

    @property
    def smallest_witness(self) -> Witness | None:
        """The violating witness with the smallest distance, and then the smallest datasets."""
        violations = (witness for witness in self.witnesses if witness.violated)
        return min(violations, key=_measure_witness, default=None)

    @property
    def bounds(self) -> dict[str, float]:
        return {name: getattr(self, f"{name}_lower") or 0.0 for name in self.claim.claimed}

    @property
    def values_bounds(self) -> dict[str, float]:
        """The bounds from the values alone, without any side channel."""
        return _get_max_bounds(self.claim, [w for w in self.witnesses if w.channel == VALUES])

    def to_json(self) -> str:
        """Return the result as JSON text, which `from_json` reads."""
        data = {"format_version": FORMAT_VERSION, "verdict": self.verdict, **to_data(self)}
        data["witness"] = to_data(self.witness)
        return json.dumps(data, indent=1, allow_nan=False)

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Read a result of any format up to the current one. No code in `text` is run.

        Args:
            text: The JSON that `to_json` returned.

        Returns:
            A result that equals the saved one.

        Raises:
            UsageError: `text` is not a valid result, is too long, or has a newer format.
        """
        if not isinstance(text, str | bytes):
            raise UsageTypeError(
                f"from_json needs the text of a saved result, not a {type(text).__name__}. "
                "Read the file first."
            )
        if len(text) > limits.MAX_RESULT_BYTES:
            raise UsageError(f"A saved result may have at most {limits.MAX_RESULT_BYTES:,} bytes.")
        return cls._parse_json(text, "result", extract_fields)

    def to_markdown(self) -> str:
        """Return the report as Markdown."""
        from dpaudit.report import markdown  # Deferred, since reports import results.

        return markdown.render_result(self)

    def __str__(self) -> str:
        from dpaudit.report import text  # Deferred, since reports import results.

        return text.render_result(self)

    def __repr__(self) -> str:
        bounds = ", ".join(
            f"{name}_lower={format_bound(self.bounds[name])}" for name in self.bounds
        )
        return f"Result(verdict={self.verdict!r}, claim={self.claim!r}, {bounds}, runs={self.runs})"

    def __bool__(self) -> NoReturn:
        raise UsageTypeError(
            "A Result is neither true nor false. Test `result.verdict`, "
            "or use dpaudit.assert_no_violation."
        )


def _is_edit_script(dataset: Any) -> bool:
    try:
        msgspec.convert(dataset, _EditScript)
    except msgspec.ValidationError:
        return False
    return True


def _get_max_bounds(claim: Claim, witnesses: list[Witness]) -> dict[str, float]:
    return {name: max((w.bound(name) for w in witnesses), default=0.0) for name in claim.claimed}


def _measure_witness(witness: Witness) -> tuple[int, int]:
    return witness.distance, len(format_value([witness.dataset, witness.neighbor], 100_000))
