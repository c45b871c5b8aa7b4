"""The first pair to try on a released table: two equal records, with and without an outlier.

It is nearly always the worst case (Annamalai, Ganev and De Cristofaro, 2024), and is known before
any run. With only hundreds of runs, comparing pairs and thresholds costs more power than it gains.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dpaudit.base.arrays import Array
from dpaudit.events.sums import Sum
from dpaudit.learners.row_matching import TargetRow, fit_count_weights, make_weighted_sum
from dpaudit.neighbors import Pair
from dpaudit.options import VALUES
from dpaudit.outputs import Table
from dpaudit.search.estimation.estimate import Goal, select_best_events
from dpaudit.search.estimation.forecast import Forecast
from dpaudit.search.estimation.thresholds import Thresholds
from dpaudit.search.halving import Candidate
from dpaudit.search.hypotheses import Proposal
from dpaudit.search.samples import Samples
from dpaudit.verify import Hypothesis, Prediction

# The outlier gets this share of the remaining runs, up to this count.
_BUDGET_SHARE, _MAX_RUNS = 0.14, 1_000
# With at least this many remaining runs, the general search follows.
_MIN_SEARCH_RUNS = 3_000
# With this many copies of the outlier, the output's rows show how it is released.
_COPY_COUNTS = (1000, 100, 10, 3)
_MIN_SIDE_RUNS, _FOLD_COUNT = 6, 5
# Gaps between the two sides' mean scores, in standard deviations.
_MIN_GAP, _TARGET_GAP = 0.6, 2.0
# A claim allows about this gap at its `telling_distance`.
_ALLOWED_GAP = 1.6


class Outlier(NamedTuple):
    candidate: Candidate
    proposal: Proposal | None
    """Set only if the budget is small and the pair appears to exceed the claimed ε."""


@np.errstate(all="ignore")
def try_outlier(samples: Samples, first_pair: Pair, forecast: Forecast) -> Outlier | None:
    """Estimate the outlier pair. Makes no run unless the mechanism has returned tables."""
    budget, claim = samples.sampler.budget, forecast.claim
    run_budget = min(int(_BUDGET_SHARE * budget.remaining_runs), _MAX_RUNS)
    run_limit = budget.used_runs + run_budget
    if run_budget < 3 * _MIN_SIDE_RUNS or not samples.sampler.has_row_outputs:
        return None

    def make_pair(distance: float) -> Pair | None:
        copy_count = min(max(round(distance), 1), samples.max_distance)
        return samples.generator.make_outlier_pair(first_pair, copy_count)

    far_pairs = (samples.generator.make_outlier_pair(first_pair, count) for count in _COPY_COUNTS)
    far_pair = next(filter(None, far_pairs), None)
    pair = make_pair(claim.telling_distance / 2) or make_pair(1)
    if pair is None or not (tables := _draw_tables(samples, far_pair or pair, run_budget // 24, 2)):
        return None
    target = TargetRow.from_tables(*tables)
    if not target.conditions or not (tables := _draw_tables(samples, pair, run_budget // 6)):
        return None
    gap = _compute_gap(*(table.to_matrix(target.match_counts).sum(axis=0) for table in tables))
    if pair.distance > 1 or gap < _MIN_GAP:
        pair = make_pair(pair.distance * _TARGET_GAP / max(gap, _TARGET_GAP / 3)) or pair
    remaining = max(run_limit - budget.used_runs, 0)
    rung = max(
        n for n in range(run_budget) if samples.count_missing_runs(pair.sides, n) <= remaining
    )
    if not (tables := _draw_tables(samples, pair, rung)):
        return None
    score, gap = _fit_score(target, tables)
    thresholds, run_count = Thresholds(score, tables, is_fine=True), samples.count_runs(pair)
    by_parameter = select_best_events(pair, [thresholds], forecast)
    estimates = {Goal(VALUES, name): estimate for name, estimate in by_parameter.items()}
    candidate = Candidate(pair, "outlier", run_count, run_count, estimates=estimates)
    if (
        claim.headline == "epsilon"
        and gap * claim.telling_distance > _ALLOWED_GAP * pair.distance
        and budget.remaining_runs < _MIN_SEARCH_RUNS
        and samples.confirm_chain(pair)
    ):
        return Outlier(
            candidate, _propose_quantiles(pair, thresholds, tables, budget.remaining_runs)
        )
    return Outlier(candidate, None)


def _draw_tables(
    samples: Samples, pair: Pair, run_count: int, min_runs: int = _MIN_SIDE_RUNS
) -> list[Table]:
    """Return the pair's successful runs, or an empty list if there are fewer than `min_runs`."""
    samples.draw_runs([pair], max(run_count, min_runs))
    tables = samples.get_successful_tables(pair)
    return tables if tables and tables[0].run_count >= min_runs else []


def _fit_score(target: TargetRow, tables: Sequence[Table]) -> tuple[Sum, float]:
    """Return a score and its gap. Fitted weights must beat equal ones in cross-validation."""
    columns = target.features
    sides = [table.to_matrix(columns) for table in tables]
    equal_weights = (np.arange(len(columns)) < len(target.match_counts)).astype(float)
    folds = np.arange(tables[0].run_count) % _FOLD_COUNT
    held_out_scores = np.empty((2, len(folds)))
    for is_held_out in folds == np.arange(_FOLD_COUNT)[:, None]:
        training = [side[:, ~is_held_out] for side in sides]
        weights, mean = fit_count_weights(training), np.hstack(training).mean(axis=1, keepdims=True)
        held_out_scores[:, is_held_out] = [
            weights @ (side[:, is_held_out] - mean) for side in sides
        ]
    equal_gap = _compute_gap(*(equal_weights @ side for side in sides))
    if (fitted_gap := _compute_gap(*held_out_scores)) > max(equal_gap, _MIN_GAP):
        return make_weighted_sum(columns, fit_count_weights(sides)), fitted_gap
    return make_weighted_sum(columns, equal_weights), equal_gap


def _propose_quantiles(
    pair: Pair, thresholds: Thresholds, tables: Sequence[Table], test_runs: int
) -> Proposal:
    """Propose two quantiles of one side's scores. Few runs cannot locate the other side's tail."""
    # The side with the smaller deviation has the thinner tail, so the event should be rare there.
    is_above = thresholds.sides[0].std() > thresholds.sides[1].std()
    eligible = np.flatnonzero(
        (thresholds.is_above == is_above) & (thresholds.is_flipped != is_above)
    )
    # A test with more runs can measure a rarer event.
    rates, target_rate = thresholds.rates, 2 * test_runs**-0.2
    hit_rates = rates.hits[eligible] / rates.runs[eligible]
    indices = {int(eligible[np.abs(hit_rates - f * target_rate).argmin()]) for f in (1, 0.55)}
    predictions = [
        Prediction(thresholds.build_event(i), rates.get_item(i)) for i in sorted(indices)
    ]
    if not is_above:
        pair, tables = pair.flipped(), tables[::-1]
    return Proposal(Hypothesis(pair.sides, tuple(predictions), "epsilon"), pair, tables)


def _compute_gap(first: Array, second: Array) -> float:
    deviation = math.sqrt((first.var() + second.var()) / 2)
    return float((first.mean() - second.mean()) / (deviation + 1e-9))
