"""Estimates of a pair: the bound that its best event is predicted to give, with limits."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dpaudit.bounds.rates import Rates
from dpaudit.claims.renyi import DivergenceClaim
from dpaudit.events import Threshold
from dpaudit.events.threshold import AnyScore, get_score_channel
from dpaudit.learners import Effort
from dpaudit.neighbors import Pair
from dpaudit.options import ERRORS
from dpaudit.outputs import Table
from dpaudit.search.estimation.forecast import Forecast
from dpaudit.search.estimation.grading import estimate_graded_runs
from dpaudit.search.estimation.scores import propose_scores
from dpaudit.search.estimation.thresholds import Thresholds
from dpaudit.search.samples import drop_failed_runs

# The standard errors subtracted for an estimate's lower limit and for its upper limit.
_LIMIT_MARGINS = np.array([[3.5], [-0.5]])
# Among thousands of events, a barely significant one is usually sampling error. Its margin grows by
# this many standard errors, divided by its squared z-score.
_SELECTION_PENALTY = 50
_MIN_Z_SCORE = 1.7
# Each unit of a score's complexity lowers its predicted bound by this share.
_COMPLEXITY_PENALTY = 0.01


class Goal(NamedTuple):
    channel: str
    parameter: str


@dataclass(frozen=True, eq=False)
class Estimate:
    """One event, and the limits of the bound that its pair can give."""

    pair: Pair
    """Oriented so that the event is likelier on `pair.dataset`."""
    thresholds: Thresholds
    index: int
    low: float
    """0 unless the two sides differ significantly."""
    high: float
    z_score: float
    """The largest z-score among the events that were compared."""
    alternative: Estimate | None = None
    """The event that attains `high`, if it uses a different score."""

    @property
    def rates(self) -> Rates:
        return self.thresholds.rates.get_item(self.index)

    @property
    def event(self) -> Threshold:
        return self.thresholds.build_event(self.index)

    @property
    def support_edge(self) -> Estimate | None:
        """The same score cut at the end of the neighbour's sample, if most runs lie beyond it."""
        hits, run_counts, other_hits, _ = self.thresholds.rates
        is_same_side = self.thresholds.is_flipped == self.thresholds.is_flipped[self.index]
        rates = hits / run_counts * (is_same_side & (other_hits == 0))
        return replace(self, index=int(rates.argmax())) if rates.max() > 0.5 else None

    def estimate_runs_to_refute(self, forecast: Forecast) -> int | None:
        """Return the runs that would refute the claim if the observed rates were nearly exact."""
        hits, run_count, other_hits, _ = self.rates
        claim, distance = forecast.claim, self.pair.distance
        if hits < other_hits + 3:
            return None
        # The counts are scaled far beyond the test's runs, so that only the test's margin remains.
        scale = 100 * forecast.runs / run_count
        counts = hits - 0.3, run_count, other_hits + other_hits**0.5 / 2, run_count
        rates = Rates(*(count * scale for count in counts))
        # If the neighbour has no hits, it would get nearly all of the runs instead of half.
        factor = 1 if other_hits else 2
        enlarged = replace(forecast, runs=factor * forecast.runs)
        required = enlarged.estimate_runs_to_refute(rates, distance, 0)
        run_counts = [required and required // factor + 30]
        if isinstance(claim, DivergenceClaim) and self.high > claim.claimed[claim.headline] / 2:
            run_counts.append(estimate_graded_runs(self.thresholds, self.index, distance, forecast))
        return min(filter(None, run_counts), default=None)


@np.errstate(all="ignore")
def estimate_pair(
    pair: Pair,
    tables: Sequence[Table],
    channels: Collection[str],
    forecast: Forecast,
    effort: Effort | None = None,
    known_scores: Sequence[AnyScore] = (),
    selection_penalty: float = _SELECTION_PENALTY,
) -> dict[Goal, Estimate]:
    """Try the raw columns and `known_scores`, and also the learners unless `effort` is None."""
    subsets = [(tables, channels)]
    if any(table.failure_mask is not None for table in tables):
        # On failed runs, a difference in the other channels would only reflect the errors.
        others = [channel for channel in channels if channel != ERRORS]
        subsets = [(tables, {ERRORS} & set(channels)), (drop_failed_runs(tables), others)]
    by_channel = defaultdict(list)
    for subset, allowed in subsets:
        for thresholds in propose_scores(subset, allowed, effort, known_scores) if subset else ():
            by_channel[get_score_channel(thresholds.score)].append(thresholds)
    return {
        Goal(channel, name): estimate
        for channel, scores in by_channel.items()
        for name, estimate in select_best_events(pair, scores, forecast, selection_penalty).items()
    }


def select_best_events(
    pair: Pair,
    scores: Sequence[Thresholds],
    forecast: Forecast,
    selection_penalty: float = _SELECTION_PENALTY,
) -> dict[str, Estimate]:
    """Return the best event among `scores` for each parameter of the claim."""
    lengths = list(map(len, scores))
    z_scores = np.concatenate([score.z_scores for score in scores])
    # Only events whose rates differ can give a bound, and most do not.
    events = np.flatnonzero(z_scores >= min(_MIN_Z_SCORE, z_scores.max()))
    z_scores, score_indices = z_scores[events], np.repeat(np.arange(len(scores)), lengths)[events]
    rates = Rates(
        *(np.concatenate(c)[events] for c in zip(*(s.rates for s in scores), strict=True))
    )
    error_ratios = np.concatenate([score.error_ratios for score in scores])[events]
    complexity = np.array([thresholds.score.complexity for thresholds in scores])[score_indices]
    # If paired runs nearly always agree, even a rare event has little selection bias.
    variance_ratios = np.array([score.variance_ratio for score in scores])[score_indices]
    penalties = variance_ratios * (complexity + selection_penalty / np.maximum(z_scores, 1) ** 2)
    margins = error_ratios * (penalties + _LIMIT_MARGINS)

    def build_estimate(event: int, low: float, high: float) -> Estimate:
        score_index = int(score_indices[event])
        thresholds, index = scores[score_index], int(events[event]) - sum(lengths[:score_index])
        oriented = pair.flipped() if thresholds.is_flipped[index] else pair
        return Estimate(oriented, thresholds, index, float(low), float(high), float(z_scores.max()))

    estimates = {}
    for parameter in forecast.claim.claimed:
        bounds = forecast.predict_bound(parameter, rates, pair.distance, margins)
        lows, highs = bounds * (1 - _COMPLEXITY_PENALTY * complexity) * (z_scores >= _MIN_Z_SCORE)
        if parameter != forecast.claim.headline and not lows.any():
            continue
        best = int(next((v for v in (lows, highs) if v.any()), z_scores - complexity).argmax())
        estimate, highest = build_estimate(best, lows.max(), highs.max()), int(highs.argmax())
        if score_indices[highest] != score_indices[best] and highs[highest] > 1.05 * highs[best]:
            alternative = build_estimate(highest, lows[highest], highs[highest])
            estimate = replace(estimate, alternative=alternative)
        estimates[parameter] = estimate
    return estimates
