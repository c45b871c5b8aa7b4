"""A test by betting, which is valid at any stopping time and for adaptively chosen hypotheses."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from dpaudit.base.arrays import Array, Mask
from dpaudit.bounds.bets import Bet, compute_betting_bounds, compute_log_payoff, make_weaker_claim
from dpaudit.claims.epsilon_delta import EpsilonDelta
from dpaudit.events import Threshold
from dpaudit.events.binned import Steps
from dpaudit.events.threshold import AnyScore, evaluate_score
from dpaudit.neighbors import Dataset
from dpaudit.options import VALUES
from dpaudit.outputs import Batch, Column, Table
from dpaudit.verify.counting import EventCounts
from dpaudit.verify.hypothesis import Finding
from dpaudit.verify.hypothesis_test import HypothesisTest
from dpaudit.verify.independence.constancy import find_constant_values
from dpaudit.verify.rounding import RoundingGuard
from dpaudit.verify.validation import HypothesisRejectedError, ValidatedHypothesis
from dpaudit.verify.witnesses import build_witness

# With a probability of exactly 0 or 1, one run could reduce the wealth to 0.
_MAX_SCORE = 0.499


@dataclass(frozen=True)
class _Scorer:
    """Scores each run from its output alone, and also returns the full table for the search.

    No bet may use the full table: it omits rare keys, so one run's row depends on the other runs.
    """

    score: AnyScore
    guard: RoundingGuard | None

    def list_columns(self) -> Iterable[Column]:
        return self.score.list_columns()

    def count_batch(self, batch: Batch, table: Table) -> tuple[Array, Mask, Table]:
        values = evaluate_score(self.score, table)
        is_unknown = np.isnan(values)
        if self.guard is not None:
            is_unknown |= self.guard.compute_score_range(table)[2]
        return values, is_unknown, batch.to_table()


@dataclass(eq=False)
class SequentialTest(HypothesisTest):
    """Each hypothesis is one round of bets, with half of the round's runs on each side.

    Its score is a sum of step functions: the probability that a run is from the first dataset,
    minus 0.5. A score with no columns bets nothing, and only draws runs to learn from.
    """

    claim: EpsilonDelta
    log_wealth: float = 0.0
    tables: dict[Dataset, Table] = field(default_factory=dict)
    """All runs so far, which later rounds may learn from."""
    _task_tables: dict[Dataset, list[Table]] = field(default_factory=dict)
    _bets: list[Bet] = field(default_factory=list)

    @property
    def missing_log_wealth(self) -> float:
        """The claim is refuted once this is no longer positive."""
        return -math.log(self.alpha) - self.log_wealth

    def run_round(self, validated: ValidatedHypothesis, max_runs: int) -> None:
        """Bet on the score of `validated` in at most `max_runs` fresh runs."""
        pair, sampler = validated.pair, self.sampler
        score = getattr(validated.predictions[0].event, "score", None)
        if validated.channel != VALUES or not isinstance(score, Steps):
            raise HypothesisRejectedError("has no `Steps` score of the values to bet on")
        pilot = [self.tables[dataset] for dataset in pair.sides if dataset in self.tables]
        if score.bins and len(pilot) < 2:
            raise HypothesisRejectedError("bets on datasets that have not been run")
        guard = (
            RoundingGuard.from_pilot(score, pilot) if self._needs_rounding_guard(score) else None
        )
        scorer = _Scorer(score if guard is None else guard.score, guard)
        sizes = [max(min(max_runs, sampler.budget.remaining_runs) // 2, 1)] * 2
        results = [result for _, result in sampler.count_events(pair.sides, sizes, (scorer,), True)]

        limits = [sum(map(extremum, score.weights)) for extremum in (min, max)]
        low, high = np.clip(np.nan_to_num(limits), (-_MAX_SCORE, 0), (0, _MAX_SCORE)).tolist()
        probabilities = []
        for side, (dataset, worst_score) in enumerate(zip(pair.sides, (low, high), strict=True)):
            chunks = (result.dataset_results[side].content[0] for result in results)
            values, is_unknown, tables = zip(*chunks, strict=True)
            # A run that failed, or that rounding could decide, gets the worst possible score.
            scores = np.where(np.concatenate(is_unknown), worst_score, np.concatenate(values))
            probabilities.append(0.5 + np.clip(scores, low, high))
            self._task_tables.setdefault(dataset, []).extend(tables)
            earlier = [self.tables[dataset]] if dataset in self.tables else []
            self.tables[dataset] = Table.concatenate([*earlier, *tables])
        bet = Bet(pair.distance, probabilities[0], probabilities[1], (0.5 + low, 0.5 + high))
        self._bets.append(bet)
        self.log_wealth += compute_log_payoff(make_weaker_claim(self.claim, 0), bet)

    def finalize_findings(self, illustration: ValidatedHypothesis) -> None:
        """Set `findings` from the bets. The event, which is chosen afterwards, affects no bound."""
        pair, event = illustration.pair, illustration.predictions[0].event
        if not isinstance(event, Threshold) or not pair.key <= self.tables.keys():
            raise HypothesisRejectedError("does not describe the runs that were bet on")
        first, second = (
            EventCounts(np.array([event.count_hits(table)]), table.run_count)
            for table in (self.tables[dataset] for dataset in pair.sides)
        )
        columns = list(event.list_columns())
        for dataset in pair.sides:
            for table in self._task_tables[dataset]:
                constants = find_constant_values(columns, table)
                self.cache_guard.constancy.record_constants(dataset, columns, constants)
        bounds = compute_betting_bounds(self.claim, self._bets, self.alpha)
        relation, details = self.sampler.relation, {"method": "bets", "alpha": self.alpha}
        witness = build_witness(
            illustration, event, (first, second), self.claim, bounds, relation, **details
        )
        self.findings = [Finding(witness, pair, illustration.hypothesis)]
