"""Chooses the bets of a sequential test, which can give a verdict after very few runs."""

import math

from dpaudit.bounds.rates import Rates
from dpaudit.events import Threshold
from dpaudit.events.binned import Steps
from dpaudit.learners import Effort
from dpaudit.neighbors import Pair
from dpaudit.options import VALUES
from dpaudit.search.betting.classifier import Classifier
from dpaudit.search.estimation.estimate import Goal, estimate_pair
from dpaudit.search.estimation.forecast import Forecast
from dpaudit.search.hypotheses import Proposal, build_proposal
from dpaudit.search.samples import Samples
from dpaudit.verify import Hypothesis, Prediction, Verifier
from dpaudit.verify.sequential_test import SequentialTest

_MIN_SIDE_RUNS = 2
# Betting stops at this run count or this share of the budget.
_MAX_RUNS, _BUDGET_SHARE = 4_000, 0.6
# Above this log-wealth, the run limit doubles and this share applies instead.
_WINNING_LOG_WEALTH, _WINNING_BUDGET_SHARE = 1.0, 0.8


class BettingStrategy:
    """Adapts each bet's pair and score to the previous runs, which the search then reuses."""

    def __init__(
        self, samples: Samples, pairs: list[Pair], verifier: Verifier, test: SequentialTest
    ) -> None:
        self.samples, self.verifier, self.test = samples, verifier, test
        self._classifiers: dict[Pair, Classifier | None] = dict.fromkeys(pairs)
        self._log_gains = dict.fromkeys(pairs, 0.0)

    def run_bets(self) -> Proposal | None:
        """Place bets. If they refute the claim, return an event that illustrates the violation."""
        samples, test = self.samples, self.test
        self._place_bets()
        for dataset, table in test.tables.items():
            samples.add_tables(dataset, [table])
        if test.missing_log_wealth > 0:
            return None
        pair = max(self._log_gains, key=self._log_gains.__getitem__)
        forecast, goal = Forecast(test.claim, 10_000, test.alpha), Goal(VALUES, "epsilon")
        best = estimate_pair(pair, samples.get_tables(pair), [VALUES], forecast, Effort.LOW).get(
            goal
        )
        return build_proposal(best, goal, forecast, samples.get_tables(best.pair)) if best else None

    def _place_bets(self) -> None:
        sampler, test = self.samples.sampler, self.test
        while self._classifiers and test.missing_log_wealth > 0:
            pair = max(self._classifiers, key=self._compute_priority)
            classifier, log_wealth = self._classifiers[pair], test.log_wealth
            run_count = 2 * self._choose_side_runs(pair)
            total_runs = sampler.budget.used_runs + run_count + (0 if classifier else pair.distance)
            is_winning = log_wealth > _WINNING_LOG_WEALTH
            share = _WINNING_BUDGET_SHARE if is_winning else _BUDGET_SHARE
            if total_runs > _MAX_RUNS * (1 + is_winning):
                return
            if not sampler.budget.reserve_runs(math.ceil(total_runs / share)):
                return
            score = classifier.build_score() if classifier else Steps([], [])
            prediction = Prediction(Threshold(score, 0.0, True, 0.0), Rates(0, 0, 0, 0))
            bet = Hypothesis(pair.sides, (prediction,), "epsilon")
            is_placed = self.verifier.place_bet(test, bet, run_count)
            self._log_gains[pair] += test.log_wealth - log_wealth
            if is_placed and not any(dataset in sampler.failures for dataset in pair.sides):
                self._classifiers[pair] = Classifier([test.tables[d] for d in pair.sides])
            else:
                del self._classifiers[pair]

    def _count_runs(self, pair: Pair) -> int:
        tables = self.test.tables
        return min(tables[dataset].run_count if dataset in tables else 0 for dataset in pair.sides)

    def _choose_side_runs(self, pair: Pair) -> int:
        # Long rounds save time far from the rejection threshold, and short ones save runs near it.
        run_count, missing = self._count_runs(pair), self.test.missing_log_wealth
        min_runs = 1 if run_count and missing < 1 else _MIN_SIDE_RUNS
        return max(int(run_count * min(missing, 3) / 32), min_runs)

    def _compute_priority(self, pair: Pair) -> float:
        """Return the pair's estimated growth rate plus an exploration bonus."""
        if (classifier := self._classifiers[pair]) is None:
            return math.inf
        max_odds = self.test.claim.compute_rate_constraint(pair.distance)[0]
        return classifier.estimate_growth_rate(max_odds) + 1 / self._count_runs(pair)
