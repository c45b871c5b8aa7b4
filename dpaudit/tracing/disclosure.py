"""Decides what a trace around a real dataset may show.

A trace measures a pair exactly, so any figure from a pair with real rows, and even the number of
calls that the search made, is a deterministic function of those rows. This module is an allowlist:
the verdict and the kind and location of one finding come from such pairs, and nothing else does.
"""

import math

from msgspec.structs import replace

from dpaudit.tracing.comparison import TOLERANCE
from dpaudit.tracing.findings import Finding, Kind
from dpaudit.tracing.result import Trace

_REASONS: dict[Kind, str] = {
    "budget": "The steps spend more than the claim.",
    "scale": "The scale of this noise depends on the data.",
    "leak": "The output or an exception shows which dataset it came from: no noise protects it.",
    "seed": "This draw is the same in every call, as a fixed seed makes it, so it hides nothing.",
    "not-understood": "Randomness or state here affects the output in an unknown way.",
    "unmatched": "The number or order of the draws here depends on the data.",
    "not-released": "The noisy values here are only compared, summed or dropped.",
    "amplified": "This draw may sample or shuffle records, which can amplify privacy.",
    "rare-path": "Only some paths through the random draws overspend, which the claim may allow.",
    "no-effect": "No pair moved any noise step, or changed the output.",
    "too-few-runs": "The budget ran out before a pair could be checked.",
}


def make_public_trace(private: Trace, synthetic: Trace | None, budget: int) -> Trace:
    """Combines the verdict of `private` with the figures of `synthetic`.

    Args:
        private: the trace of pairs near the real dataset.
        synthetic: the trace of pairs without real rows, or None if none could be traced.
        budget: the caller's `runs`, which the two traces shared.
    """
    return Trace(
        verdict=private.verdict,
        findings=_select_findings(private, synthetic),
        spent=_bound_spent(private, synthetic),
        synthetic_spent=None if synthetic is None else synthetic.spent,
        steps=() if synthetic is None else synthetic.steps,
        dataset=None if synthetic is None else synthetic.dataset,
        neighbor=None if synthetic is None else synthetic.neighbor,
        runs=0 if synthetic is None else synthetic.runs,
        pairs_tried=0 if synthetic is None else synthetic.pairs_tried,
        budget=budget,
        # The remaining fields repeat the caller's arguments.
        claim=private.claim,
        seed=private.seed,
        mechanism=private.mechanism,
        neighbors=private.neighbors,
        relation=private.relation,
        around=private.around,
        ignore=private.ignore,
        versions=private.versions,
    )


def _select_findings(private: Trace, synthetic: Trace | None) -> tuple[Finding, ...]:
    """Prefers synthetic findings of the same kind, whose line does not depend on real rows."""
    if not private.findings:
        return ()
    decisive = private.findings[0]
    if synthetic is not None and [f.kind for f in synthetic.findings[:1]] == [decisive.kind]:
        return synthetic.findings
    return (replace(decisive, reason=_REASONS[decisive.kind]),)


def _bound_spent(private: Trace, synthetic: Trace | None) -> float:
    """Returns the synthetic figure, or the bound that the verdict implies if they conflict."""
    claimed = private.claim.claimed[private.claim.headline]
    spent = 0.0 if synthetic is None else synthetic.spent
    if private.verdict == "no-violation":
        return spent if synthetic is not None and spent <= claimed * (1 + TOLERANCE) else claimed
    if private.verdict == "inconclusive":
        return spent
    if private.findings[0].kind in ("leak", "seed"):
        return math.inf
    return max(spent, math.nextafter(claimed * (1 + TOLERANCE), math.inf))
