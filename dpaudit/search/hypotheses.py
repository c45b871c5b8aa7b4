"""Builds the hypotheses for the verifier, with weights that divide its runs and alpha."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dpaudit.claims.renyi import DivergenceClaim
from dpaudit.events.sums import Sum
from dpaudit.neighbors import Pair
from dpaudit.options import FLOAT_BITS, ORDER, VALUES
from dpaudit.outputs import Table
from dpaudit.search.estimation.estimate import Estimate, Goal, select_best_events
from dpaudit.search.estimation.forecast import Forecast
from dpaudit.search.estimation.grading import build_graded_event
from dpaudit.search.estimation.nested_thresholds import select_nested_thresholds
from dpaudit.search.estimation.thresholds import Thresholds
from dpaudit.search.halving import Candidate, select_goals, sort_by_lower_bound
from dpaudit.search.samples import Samples, drop_failed_runs
from dpaudit.verify import Hypothesis, Prediction

# The main hypothesis has weight 1. These are for a weaker one, and for a merely descriptive one.
_SECONDARY_WEIGHT, _DESCRIPTIVE_WEIGHT = 0.3, 0.03
# A side channel is redundant if the values give this share of its bound.
_REDUNDANCY_RATIO = 0.95


@dataclass(frozen=True)
class Proposal:
    """A hypothesis, with the search's runs on its two datasets for plots and likely causes."""

    hypothesis: Hypothesis
    pair: Pair
    tables: Sequence[Table] = ()

    def replace_weight(self, weight: float) -> Proposal:
        return replace(self, hypothesis=replace(self.hypothesis, weight=weight))


def select_best_estimates(
    candidates: Sequence[Candidate], samples: Samples, forecast: Forecast
) -> dict[Goal, Estimate]:
    """Return the best estimate for each goal. If errors are ignored, this may run pairs' chains."""
    claim, estimates = forecast.claim, {}
    for goal in select_goals(candidates, claim):
        ranked = (
            candidate.estimates.get(goal) for candidate in sort_by_lower_bound(candidates, goal)
        )
        if best := next((e for e in ranked if e and samples.confirm_chain(e.pair)), None):
            estimates[goal] = best
    # If the values refute the claim, a redundant side channel would suggest the wrong fix.
    main = estimates.get(Goal(VALUES, claim.headline))
    if main and main.low > claim.claimed[claim.headline]:
        for goal in (Goal(channel, claim.headline) for channel in (FLOAT_BITS, ORDER)):
            if goal in estimates and main.low > _REDUNDANCY_RATIO * estimates[goal].low:
                del estimates[goal]
    return estimates


def build_proposals(
    estimates: dict[Goal, Estimate], samples: Samples, forecast: Forecast
) -> list[Proposal]:
    """Return weighted proposals. Their nested events share runs, and so cost only alpha."""
    claimed, headline = forecast.claim.claimed, forecast.claim.headline
    max_high = max((e.high for g, e in estimates.items() if g.parameter == headline), default=0)
    proposals = []
    for goal, best in estimates.items():
        limit = claimed[goal.parameter]
        if goal.parameter == headline:
            weight = 1.0 if best.high >= min(max_high, 4 * limit) else _SECONDARY_WEIGHT
        else:
            # A precise δ affects the verdict only if it is close to a positive claimed δ.
            weight = 1.0 if limit / 4 < best.low < 4 * limit else _DESCRIPTIVE_WEIGHT
        for estimate, factor in ((best, 1), (best.alternative, _SECONDARY_WEIGHT)):
            if estimate is not None:
                tables = samples.get_tables(estimate.pair)
                proposal = build_proposal(estimate, goal, forecast, tables, is_nested=True)
                if restricted := _restrict_distance(proposal, samples, forecast):
                    proposals.append(restricted.replace_weight(factor * weight))
    return proposals


def _restrict_distance(proposal: Proposal, samples: Samples, forecast: Forecast) -> Proposal | None:
    """Move the events to a segment of the pair's chain that is within `forecast.max_distance`."""
    distance = proposal.pair.distance
    if distance <= forecast.max_distance:
        return proposal
    start = forecast.choose_segment_start(distance)
    pair = samples.relation.stretch(proposal.pair, start, start + int(forecast.max_distance))
    if pair is None:
        return None
    predictions = tuple(
        prediction._replace(rates=forecast.interpolate_rates(prediction.rates, distance))
        for prediction in proposal.hypothesis.predictions
    )
    max_runs = samples.sampler.budget.remaining_runs // 100
    samples.draw_runs([pair], min(samples.count_runs(proposal.pair) // 8, max_runs))
    hypothesis = replace(proposal.hypothesis, datasets=pair.sides, predictions=predictions)
    return Proposal(hypothesis, pair, samples.get_tables(pair) if samples.count_runs(pair) else ())


@np.errstate(all="ignore")
def build_proposal(
    estimate: Estimate,
    goal: Goal,
    forecast: Forecast,
    tables: Sequence[Table],
    is_nested: bool = False,
) -> Proposal:
    """Propose the estimate's event, or several thresholds of its score if `is_nested`."""
    claim, pair, score = forecast.claim, estimate.pair, estimate.thresholds.score
    predictions = [Prediction(estimate.event, estimate.rates)]
    if is_nested and goal.parameter == claim.headline:
        if isinstance(score, Sum) and estimate.low and 100 * len(score.terms) < tables[0].run_count:
            # So few weights cannot overfit, so the training runs help to measure the tail too.
            thresholds = Thresholds(score, drop_failed_runs(tables), is_fine=True)
            recounted = select_best_events(pair, [thresholds], forecast)[goal.parameter]
            estimate = recounted if recounted.pair == pair else estimate
        predictions = select_nested_thresholds(estimate, goal.parameter, forecast)
    is_gradable = isinstance(claim, DivergenceClaim) and estimate.low and goal.channel == VALUES
    if is_gradable and (
        event := build_graded_event(estimate.thresholds, estimate.index, pair.distance, forecast)
    ):
        predictions.append(Prediction(event, estimate.rates, 2 * sum(p.share for p in predictions)))
    return Proposal(Hypothesis(pair.sides, tuple(predictions), goal.parameter), pair, tables)
