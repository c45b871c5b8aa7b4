"""Validates a hypothesis against the relation and options, and derives its distance and channel."""

import math
from dataclasses import dataclass
from typing import get_args

import numpy as np

from dpaudit.claims import Claim
from dpaudit.claims.renyi import DivergenceClaim
from dpaudit.errors import AuditError, UsageError
from dpaudit.events import Event, Graded, HoldsSecret, Threshold
from dpaudit.events.binned import Binned
from dpaudit.events.threshold import AnyScore
from dpaudit.execution.sampler import Sampler
from dpaudit.neighbors import Pair
from dpaudit.options import ERRORS, VALUES, Options
from dpaudit.outputs import Batch, Table
from dpaudit.result.saved import INVALID_DATA_ERRORS
from dpaudit.verify.hypothesis import Hypothesis, Prediction
from dpaudit.verify.secrets import plant_secret

_MAX_ATTEMPTS = 16
# Outside this range, products of shares overflow or lose the digits that keep their sum at 1.
_MIN_SHARE, _MAX_SHARE = 1e-50, 1e50
UNPLANTABLE_SECRET = "has a secret that cannot be planted in a dataset of the relation"


class HypothesisRejectedError(UsageError):
    """The hypothesis cannot be tested. The message continues "Witness 1 of the result …"."""


@dataclass(frozen=True, eq=False)
class ValidatedHypothesis:
    """A hypothesis that may be tested, with the pair and channel that the verifier derived."""

    hypothesis: Hypothesis
    pair: Pair
    channel: str
    predictions: tuple[Prediction, ...]
    secret_count: int = 0
    """The number of secrets that the planted one was drawn from, or 0 without a secret."""


def validate_hypothesis(
    hypothesis: Hypothesis, claim: Claim, options: Options, sampler: Sampler
) -> ValidatedHypothesis:
    """Raise `HypothesisRejectedError` unless a bound from `hypothesis` is valid for `claim`."""
    try:
        shares = [hypothesis.weight, *(prediction.share for prediction in hypothesis.predictions)]
        if not hypothesis.predictions or not all(_MIN_SHARE < s < _MAX_SHARE for s in shares):
            raise HypothesisRejectedError("has no event, or a share of alpha that is out of range")
        if hypothesis.datasets is None:
            validated = _validate_secret(hypothesis, sampler)
        else:
            channel = _validate_events([p.event for p in hypothesis.predictions], claim)
            pair = sampler.relation.measure(*hypothesis.datasets)
            validated = ValidatedHypothesis(hypothesis, pair, channel, hypothesis.predictions)
    except INVALID_DATA_ERRORS as error:
        raise HypothesisRejectedError(describe_invalid_witness(error)) from None
    if (channel := validated.channel) in options.ignore:
        raise HypothesisRejectedError(f"has an event that reads the ignored channel {channel!r}")
    max_distance = min(options.max_distance or math.inf, claim.max_distance or math.inf)
    if (distance := validated.pair.distance) > max_distance:
        raise HypothesisRejectedError(f"has {distance=}, which exceeds {max_distance=}")
    return validated


def describe_invalid_witness(error: BaseException) -> str:
    return str(error) if isinstance(error, AuditError) else "is damaged"


def confirm_chain(pair: Pair, options: Options, sampler: Sampler) -> bool:
    """Return whether every dataset on the chain of `pair` has succeeded, and run it if needed.

    With errors ignored, a claim does not cover a dataset that always fails, or a chain through one.
    """
    if ERRORS not in options.ignore:
        return True
    budget = sampler.budget
    for dataset in (*pair.sides, *sampler.relation.between(pair)):
        for _ in range(_MAX_ATTEMPTS):
            if dataset in sampler.successful_datasets or budget.remaining_runs < 2 * pair.distance:
                break
            sampler.draw_tables({dataset: 1})
        if dataset not in sampler.successful_datasets:
            return False
    return True


def _validate_secret(hypothesis: Hypothesis, sampler: Sampler) -> ValidatedHypothesis:
    (prediction,) = hypothesis.predictions
    if type(prediction.event) is not HoldsSecret:
        raise HypothesisRejectedError("has no datasets")
    # The secret gets a new stream, which is allocated after everything else is fixed.
    planted = plant_secret(
        sampler.relation, prediction.event, sampler.runner.job.seed, sampler.allocate_stream()
    )
    if planted is None:
        raise HypothesisRejectedError(UNPLANTABLE_SECRET)
    pair = sampler.relation.measure(*planted.pair.sides)
    predictions = (prediction._replace(event=planted.event),)
    return ValidatedHypothesis(hypothesis, pair, VALUES, predictions, planted.secret_count)


def _validate_events(events: list[Event], claim: Claim) -> str:
    """Return the channel of `events`, which decides if a batched call is one observation."""
    for event in events:
        _check_event(event, claim)
    channels = {column.channel for event in events for column in event.list_columns()}
    channel, *other_channels = channels - {VALUES} or {VALUES}
    if other_channels:
        raise HypothesisRejectedError(f"has an event that mixes the channels {sorted(channels)}")
    return channel


def _check_event(event: Event, claim: Claim) -> None:
    threshold = event.plain if type(event) is Graded else event
    if type(threshold) is not Threshold or type(threshold.score) not in get_args(AnyScore):
        raise HypothesisRejectedError(f"has a {type(event).__name__} event that cannot be measured")
    # A binary search among unsorted edges gives a run a bin that depends on the previous run.
    if isinstance(threshold.score, Binned) and not all(
        _are_edges_valid(bins.edges, bins.slack) for bins in threshold.score.bins
    ):
        raise HypothesisRejectedError("has bins with unsorted `edges` or a non-finite `slack`")
    # Overlapping ranges would count a run twice, or a negative number of times.
    if isinstance(event, Graded) and not (
        isinstance(claim, DivergenceClaim)
        and event.order in claim.orders
        and _are_edges_valid(event.edges, threshold.slack)
        and len(event.ratios) == len(event.edges) + 2
        and all(0 <= ratio <= 1 for ratio in event.ratios)
    ):
        raise HypothesisRejectedError(f"has a graded event that is invalid for {claim!r}")
    # A score with inconsistent fields raises here, so that the error is not a MechanismError.
    event.count_batch(Batch(1, [None]), Table(1, {}))


def _are_edges_valid(edges: list[float], slack: float) -> bool:
    return math.isfinite(slack) and np.array_equal(edges, np.sort(edges))
