"""Many runs: each score comes from a training run of its own. The events are thresholds.

Two selection methods share alpha. A split finds the best threshold in the bulk of the scores,
ties included. A band over fixed ranks reaches the tails, where a pilot has too few scores.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from dpaudit.base.arrays import Array, Reals
from dpaudit.base.text import format_bound, format_number
from dpaudit.bounds.region import compute_joint_bounds, compute_lower_limit, compute_upper_limit
from dpaudit.claims import Claim
from dpaudit.events import Statement
from dpaudit.result.witness import Witness, to_bound_fields
from dpaudit.scores.sample import WITH, WITHOUT, Scores, count_above, list_geometric_counts

_SPLIT_SHARE = 0.5
_PILOT_SHARE = 0.2
# The pilot discounts its rates by this z-score, so that it does not select a noisy tail.
_PILOT_Z_SCORE = 1.8
_BAND_RATIO = 2.0


class _TailEvents(NamedTuple):
    """Events "above a threshold" as parallel arrays. A mirrored one is "below", sides swapped."""

    is_mirrored: Array
    threshold: Array
    hits: Array
    runs: Array
    other_hits: Array
    other_runs: Array
    weight: Array
    alpha: Array


def find_many_run_witnesses(
    scores: Scores,
    claim: Claim,
    alpha: float,
    rng: np.random.Generator,
    split_share: float = _SPLIT_SHARE,
) -> list[Witness]:
    """Return the best witness for each parameter of `claim`. All their regions hold together."""
    parts = []
    if split_share < 1:
        parts.append(_build_band_events(scores, claim, alpha * (1 - split_share)))
    if split_share > 0:
        parts.append(_build_split_event(scores, claim, alpha * split_share, rng))
    events = _concatenate_events(parts)
    rate, other = _approximate_regions(events)
    indices: list[int] = []
    for name in claim.claimed:
        predicted_bounds = claim.lower_bound(name, rate, np.log(other), 1).min(axis=0)
        if predicted_bounds.any() or not indices:
            indices.append(_select_best_index(events, predicted_bounds))
    return [_build_witness(scores, claim, _take_events(events, i)) for i in dict.fromkeys(indices)]


def compute_effective_runs(scores: Scores) -> int:
    """Return the run count of an audit with equal sides that has about the same power."""
    balanced = 4 * len(scores.inside) * len(scores.outside) / scores.size
    return max(round(balanced * (1 - _PILOT_SHARE)), 2)


def _build_band_events(scores: Scores, claim: Claim, alpha: float) -> _TailEvents:
    """Return events at fixed ranks of the side on which each event is rarer."""
    parts = []
    for is_mirrored in (False, True):
        runs, other_runs = map(len, scores[:: -1 if is_mirrored else 1])
        ranks = list_geometric_counts((other_runs + 1) // 2, _BAND_RATIO)
        events = _count_events(scores, is_mirrored, _get_thresholds(scores, is_mirrored, ranks))
        events.weight[:] = _compute_band_weight(claim, ranks / other_runs, other_runs / runs)
        events.alpha[:] = alpha / 2 / len(ranks)
        # A tie at the threshold leaves fewer hits than the rank implies, so that event is dropped.
        parts.append(_take_events(events, events.other_hits == ranks - 1))
    return _concatenate_events(parts)


def _compute_band_weight(claim: Claim, other_rate: Array, run_ratio: float) -> Array:
    """Use a heuristic, since the hits may not be read: in a tail, the rarer side errs most."""
    error = np.maximum(other_rate, 0.01) ** 0.25 * np.sqrt(run_ratio)
    return _normalize_weight(error, 0.75 if claim.headline == "mu" else 1.0)


def _build_split_event(
    scores: Scores, claim: Claim, alpha: float, rng: np.random.Generator
) -> _TailEvents:
    """Select one threshold on a pilot, and count it on the remaining scores."""
    pilot, holdout = scores.split_pilot(_PILOT_SHARE, rng)
    if not all(map(len, (*pilot, *holdout))):
        return _TailEvents(*[np.empty(0)] * len(_TailEvents._fields))
    parts = []
    for is_mirrored in (False, True):
        other_runs = len(pilot.inside if is_mirrored else pilot.outside)
        thresholds = _get_thresholds(pilot, is_mirrored, list_geometric_counts(other_runs, 1.2))
        parts.append(_count_events(pilot, is_mirrored, np.unique(thresholds)))
    events = _concatenate_events(parts)
    rate = compute_lower_limit(events.hits, events.runs, _PILOT_Z_SCORE)
    other = compute_upper_limit(events.other_hits, events.other_runs, _PILOT_Z_SCORE)
    index = _select_best_index(events, claim.lower_bound(claim.headline, rate, np.log(other), 1))
    best = _take_events(events, index)
    counted = _count_events(holdout, bool(best.is_mirrored), best.threshold[None])
    counted.weight[:], counted.alpha[:] = _compute_pilot_weight(claim, best), alpha
    return counted


def _compute_pilot_weight(claim: Claim, event: _TailEvents) -> Array:
    """Weight each side by how much its uncertainty lowers the bound."""
    rate = compute_lower_limit(event.hits, event.runs, np.array([0, 1, 0]))
    other = compute_upper_limit(event.other_hits, event.other_runs, np.array([0, 0, 1]))
    centre, *moved = claim.lower_bound(claim.headline, rate, np.log(other), 1)
    return _normalize_weight(*(centre - bound + 1e-12 for bound in moved))


def _normalize_weight(error: Reals, other_error: float) -> Array:
    return np.asarray(np.clip(error / np.hypot(error, other_error), 0.2, 0.95))


def _get_thresholds(scores: Scores, is_mirrored: bool, ranks: Array) -> Array:
    return np.asarray(scores.inside[ranks - 1] if is_mirrored else scores.outside[-ranks])


def _count_events(scores: Scores, is_mirrored: bool, thresholds: Array) -> _TailEvents:
    first, second = scores[:: -1 if is_mirrored else 1]
    hits, other_hits = (
        side.searchsorted(thresholds) if is_mirrored else count_above(side, thresholds)
        for side in (first, second)
    )
    fields = is_mirrored, thresholds, hits, len(first), other_hits, len(second), 0.5**0.5, 0.0
    return _TailEvents(*(np.full(len(thresholds), field) for field in fields))


def _approximate_regions(events: _TailEvents) -> tuple[Array, Array]:
    """Return a few boundary points of each joint region, along axis 0, for selection only."""
    angles = np.linspace(0.1, 1.2, 5)[:, None]
    radius = -ndtri(events.alpha) / np.cos(angles - np.arcsin(events.weight))
    return (
        compute_lower_limit(events.hits, events.runs, radius * np.sin(angles)),
        compute_upper_limit(events.other_hits, events.other_runs, radius * np.cos(angles)),
    )


def _select_best_index(events: _TailEvents, predicted_bounds: Array) -> int:
    """Return the index of the highest predicted bound. Break ties by the z-score."""
    pooled = (events.hits + events.other_hits + 1) / (events.runs + events.other_runs + 2)
    variance = pooled * (1 - pooled) * (1 / events.runs + 1 / events.other_runs)
    difference = events.hits / events.runs - events.other_hits / events.other_runs
    return int(np.lexsort((difference / np.sqrt(variance), predicted_bounds))[-1])


def _concatenate_events(parts: list[_TailEvents]) -> _TailEvents:
    return _TailEvents(*map(np.concatenate, zip(*parts, strict=True)))


def _take_events(events: _TailEvents, index: int | Array) -> _TailEvents:
    return _TailEvents(*(field[index] for field in events))


def _format_threshold(scores: Scores, event: _TailEvents) -> str:
    """Format the threshold in the fewest digits that leave every score on the same side of it."""
    threshold, sign = float(event.threshold), 1 if event.is_mirrored else -1
    # Round into the event, since the threshold is itself a score outside the event.
    for digits in range(3, 16):
        rounded = sign * float(format_bound(sign * threshold, digits))
        pair = _count_events(scores, bool(event.is_mirrored), np.array([rounded, threshold]))
        if pair.hits[0] == pair.hits[1] and pair.other_hits[0] == pair.other_hits[1]:
            return format_number(rounded)
    return format_number(threshold)


def _build_witness(scores: Scores, claim: Claim, event: _TailEvents) -> Witness:
    hits, runs = int(event.hits), int(event.runs)
    other_hits, other_runs = int(event.other_hits), int(event.other_runs)
    alpha, weight, threshold = float(event.alpha), float(event.weight), float(event.threshold)
    bounds = compute_joint_bounds(claim, (hits, runs, other_hits, other_runs), alpha, weight)
    in_event = np.less if event.is_mirrored else np.greater
    sides = Scores(*scores[::-1]) if event.is_mirrored else scores
    direction = "below" if event.is_mirrored else "above"
    return Witness(
        dataset=WITHOUT if event.is_mirrored else WITH,
        neighbor=WITH if event.is_mirrored else WITHOUT,
        distance=1,
        channel="values",
        event=Statement(f"the score is {direction} {_format_threshold(scores, event)}"),
        hits=hits,
        runs=runs,
        neighbor_hits=other_hits,
        neighbor_runs=other_runs,
        violated=claim.is_refuted_by(bounds),
        method="counts",
        alpha=alpha,
        weight=weight,
        profile=sides.build_profile(lambda score: in_event(score, threshold), [threshold]),
        **to_bound_fields(bounds),
    )
