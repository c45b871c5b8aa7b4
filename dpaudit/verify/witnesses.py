"""Computes the bounds of a comparison from its counts, and builds its witness."""

import math
from typing import Any

import numpy as np

from dpaudit.bounds.means import compute_graded_bound
from dpaudit.bounds.region import compute_joint_region, compute_secret_region
from dpaudit.claims import Claim
from dpaudit.claims.renyi import DivergenceClaim
from dpaudit.events import Graded, HoldsSecret
from dpaudit.neighbors import Relation
from dpaudit.options import ERRORS
from dpaudit.result import Witness
from dpaudit.result.witness import to_bound_fields
from dpaudit.verify.allocation import Comparison
from dpaudit.verify.counting import EventCounts
from dpaudit.verify.validation import ValidatedHypothesis


def compute_comparison_bounds(
    comparison: Comparison, first: EventCounts, second: EventCounts, alpha: float, claim: Claim
) -> tuple[dict[str, float], dict[str, Any]]:
    """Return the bounds, and the `Witness` fields that record how they were computed."""
    bounds, details = _compute_bounds(comparison, first, second, alpha, claim)
    if comparison.validated.channel != ERRORS and (first.failed_count or second.failed_count):
        # The smaller bound holds whether failed runs are misses or excluded, at no cost in alpha.
        successes = first.exclude_failures(), second.exclude_failures()
        success_bounds, _ = _compute_bounds(comparison, *successes, alpha, claim)
        bounds = {name: min(bound, success_bounds[name]) for name, bound in bounds.items()}
    return bounds, details | {"alpha": alpha}


def _compute_bounds(
    comparison: Comparison, first: EventCounts, second: EventCounts, alpha: float, claim: Claim
) -> tuple[dict[str, float], dict[str, Any]]:
    """Count unknown runs against a violation: as misses in `first`, and as hits in `second`."""
    event, distance = comparison.prediction.event, comparison.validated.pair.distance
    if isinstance(event, HoldsSecret):
        secret_count = comparison.validated.secret_count
        # A hit on the neighbour shows another path for the secret, which voids the proof.
        log_chance = 0.0 if second.hits else min(event.compute_log_probability(secret_count), 0.0)
        region = compute_secret_region(first.hits, first.run_count, log_chance, alpha)
        bits = math.log2(secret_count)
        details = {"method": "secret", "log_chance": log_chance, "secret_bits": bits}
        return region.compute_bounds(claim, distance), details
    if isinstance(event, Graded):
        assert isinstance(claim, DivergenceClaim)
        ratios = np.array(event.ratios)
        counts = first.counts[1:].copy(), second.counts[1:].copy()
        counts[0][ratios.argmin()] += first.unknown_count
        counts[1][ratios.argmax()] += second.unknown_count
        bound = compute_graded_bound(
            claim, ratios, event.order, counts, event.spreads, distance, alpha
        )
        return {claim.headline: bound}, {"method": "graded"}
    other_hits, weight = second.hits + second.unknown_count, comparison.weight
    region = compute_joint_region(
        first.hits, first.run_count, other_hits, second.run_count, alpha, weight
    )
    return region.compute_bounds(claim, distance), {"method": "counts", "weight": weight}


def build_witness(
    validated: ValidatedHypothesis,
    event: Any,
    counts: tuple[EventCounts, EventCounts],
    claim: Claim,
    bounds: dict[str, float],
    relation: Relation,
    **details: Any,
) -> Witness:
    first, second = counts
    return Witness(
        dataset=relation.show(validated.pair.dataset),
        neighbor=relation.show(validated.pair.neighbor),
        distance=validated.pair.distance,
        channel=validated.channel,  # type: ignore[arg-type]
        event=event,
        hits=first.hits,
        runs=first.run_count,
        neighbor_hits=second.hits + second.unknown_count,
        neighbor_runs=second.run_count,
        violated=claim.is_refuted_by(bounds),
        **to_bound_fields(bounds),
        **details,
    )
