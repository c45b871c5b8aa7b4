"""Plants a secret record, and finds how many copies make the mechanism release it."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from dpaudit.bounds.rates import Rates, compute_wilson_limit
from dpaudit.claims import Claim
from dpaudit.events import HoldsSecret
from dpaudit.neighbors import Pair
from dpaudit.search.estimation.forecast import Forecast
from dpaudit.search.hypotheses import Proposal
from dpaudit.search.samples import Samples
from dpaudit.verify import Hypothesis, Prediction
from dpaudit.verify.secrets import MAX_SECRET_BITS, plant_secret

_TRIAL_BITS = 130
_MIN_SECRET_COUNT, _MAX_VARIANTS = 2**30, 6
# The search looks for the minimum copy count that releases the secret at this rate.
_TARGET_RATE = 0.25
_MIN_EXPECTED_HITS = 16
_MAX_SINGLE_COPY_RUNS, _MAX_CONFIRMATION_RUNS = 20_000, 50_000
_MAX_TEXT_VALUES = 10**6
# Secrets of these lengths show that the bound on a pure ε grows without limit.
_LADDER_BITS = (130, 520, 2080, 8320)

type _Planting = tuple[int, int]
"""The index of a family of secrets, and the index of a layout from `Relation.planted`."""


@dataclass
class _Trial:
    event: HoldsSecret
    pair: Pair
    hit_count: int = 0
    run_count: int = 0

    @property
    def rate(self) -> float:
        return self.hit_count / max(self.run_count, 1)


class SecretSearch:
    def __init__(self, samples: Samples, claim: Claim, alpha: float) -> None:
        self.samples, self.sampler, self.relation = samples, samples.sampler, samples.relation
        self.claim, self.alpha = claim, alpha
        self._seed = self.sampler.runner.job.seed
        self._run_limit = self._step_runs = self._confirmation_runs = 0
        self._trials: dict[tuple[_Planting, int], _Trial] = {}
        self._best: _Trial | None = None

    @cached_property
    def plantings(self) -> list[_Planting]:
        """The possible plantings, sorted by the number of possible secrets, descending."""
        variants = enumerate(self.relation.secrets(_TRIAL_BITS)[:_MAX_VARIANTS])
        return [
            (variant, layout)
            for variant, secrets in sorted(variants, key=lambda entry: -entry[1].count)
            if secrets.count >= _MIN_SECRET_COUNT
            for layout in range(len(self.relation.planted(secrets.at(0)[0], 1)))
        ]

    def run_trials(self, run_budget: int) -> None:
        """Use at most `run_budget` runs, adding to the counts of earlier calls."""
        self._run_limit = self.sampler.budget.used_runs + run_budget
        self._confirmation_runs = max(3 * run_budget, 2)
        self._step_runs = int(np.clip(run_budget // 200, 2, 32))
        for planting in self.plantings:
            if self._is_usable(planting) and self._search_copy_count(planting):
                break
        trials = self._trials.values()
        if all(trial.hit_count < 3 for trial in trials if trial.rate >= _TARGET_RATE):
            # A single record may be released only rarely, and one hit is enough to detect that.
            total_runs = min(self._remaining_runs, _MAX_SINGLE_COPY_RUNS)
            for planting in self.plantings:
                self._run_trial(planting, 1, total_runs // len(self.plantings))
        # A trial with few hits can rank first through sampling error alone.
        max_hits = max((trial.hit_count for trial in trials), default=0)
        eligible = (trial for trial in trials if trial.hit_count > max_hits / 4)
        ranked = sorted(eligible, key=self._compute_priority, reverse=True)
        self._best = next((t for t in ranked if self.samples.confirm_chain(t.pair)), None)

    def build_proposals(self, with_ladder: bool = True) -> list[Proposal]:
        """Return hypotheses without datasets, since the verifier draws its own secrets."""
        if (best := self._best) is None or not any(self._compute_priority(best)):
            return []
        uses_ladder = self.claim.claimed.get("delta") == 0 and with_ladder and best.rate > 0.02
        lengths = sorted({self._choose_bit_count(best), *(_LADDER_BITS if uses_ladder else ())})
        rates = Rates(best.hit_count, best.run_count, 0, 1)
        weight, max_runs = 2.5 / len(lengths), _MAX_CONFIRMATION_RUNS / len(lengths)
        by_secret_count: dict[int, Proposal] = {}
        for bits in lengths:
            secret_count = self.relation.secrets(bits)[best.event.variant].count
            predictions = (Prediction(replace(best.event, bits=bits), rates),)
            hypothesis = Hypothesis(None, predictions, self.claim.headline, weight, max_runs)
            by_secret_count[secret_count] = Proposal(hypothesis, best.pair)
        return list(by_secret_count.values())

    def estimate_runs_to_refute(self, alpha: float) -> int | None:
        if self._best is None:
            return None
        for run_count in (32 << exponent for exponent in range(12)):
            forecast = Forecast(self.claim, run_count, alpha)
            if self.claim.is_refuted_by(self._predict_bounds(self._best, forecast)):
                return max(2 * run_count, int(_MIN_EXPECTED_HITS / self._best.rate))
        return None

    @property
    def _remaining_runs(self) -> int:
        return max(self._run_limit - self.sampler.budget.used_runs, 0)

    def _is_usable(self, planting: _Planting) -> bool:
        trial = self._run_trial(planting, 1, 0)
        return (
            trial is not None
            and self._remaining_runs > 6
            and self.samples.confirm_chain(trial.pair)
        )

    def _search_copy_count(self, planting: _Planting) -> bool:
        """Bracket and bisect the copy count, and return whether the secret was released."""
        low = high = 0
        for copies in (4**exponent for exponent in range(7)):
            trial = self._run_trial(planting, copies, self._step_runs if copies < 256 else 2)
            if trial is None:  # The relation does not allow this many copies.
                copies = self._find_max_copies(planting, low, copies)
                trial = self._run_trial(planting, copies, self._step_runs) if copies > low else None
            if trial is None or trial.hit_count:
                high = copies if trial else 0
                break
            low = copies
        if not high or (trial := self._run_trial(planting, high, 4)) is None or trial.hit_count < 2:
            return False
        while high - low > max(1, high // 50) and self._remaining_runs:
            middle = (low + high) // 2
            trial = self._run_trial(planting, middle, self._step_runs + 2)
            low, high = (low, middle) if trial and trial.rate >= _TARGET_RATE else (middle, high)
        step = max(1, high // 50)
        nearby = [high + offset * step for offset in (0, -1, 1, -2) if high + offset * step > 0]
        run_count = min(self._remaining_runs // len(nearby), 2_000)
        for copies in nearby:
            self._run_trial(planting, copies, run_count)
        return True

    def _find_max_copies(self, planting: _Planting, low: int, high: int) -> int:
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if self._run_trial(planting, middle, 0) else (low, middle)
        return low

    def _run_trial(self, planting: _Planting, copies: int, run_count: int) -> _Trial | None:
        """Add up to `run_count` runs to a trial. Returns None if the secret cannot be planted."""
        sampler, key = self.sampler, (planting, copies)
        if key not in self._trials:
            variant, layout = planting
            template = HoldsSecret(0, 1, variant, _TRIAL_BITS, layout, copies)
            planted = plant_secret(self.relation, template, self._seed, "search")
            if planted is None or planted[0].distance > self.samples.max_distance:
                return None
            pair, event, _ = planted
            width = sampler.max_output_width + self.relation.record_count(pair.dataset)
            # The saved event contains this limit, and real rows may determine the output's width.
            is_fixed = isinstance(event.secret, str) or self.relation.fingerprint is not None
            max_values = _MAX_TEXT_VALUES if is_fixed else 4 * width + 16
            self._trials[key] = _Trial(replace(event, most=max_values), pair)
        trial = self._trials[key]
        if run_count := min(run_count, self._remaining_runs):
            dataset = trial.pair.dataset
            is_unbatched = sampler.needs_single_calls(dataset)
            results = sampler.count_events((dataset,), (run_count,), (trial.event,), is_unbatched)
            for _, result in results:
                trial.hit_count += int(result.dataset_results[0].content[0][0])
            trial.run_count += run_count
        return trial

    def _compute_priority(self, trial: _Trial) -> tuple[float, ...]:
        forecast = Forecast(self.claim, self._confirmation_runs, self.alpha)
        bounds = self._predict_bounds(trial, forecast)
        # δ is compared before ε, because the copy count determines δ.
        return (self.claim.is_refuted_by(bounds), *reversed(bounds.values()))

    def _predict_bounds(
        self, trial: _Trial, forecast: Forecast, bits: int | None = None
    ) -> dict[str, float]:
        claim, distance = self.claim, trial.pair.distance
        secrets = self.relation.secrets(bits or self._choose_bit_count(trial))[trial.event.variant]
        log_guess_rate = trial.event.compute_log_probability(secrets.count)
        log_other_rate = min(log_guess_rate - math.log(forecast.alpha / 100), 0.0)
        z_score = 0.4 + forecast.z_score * math.sqrt(trial.run_count / forecast.runs)
        lower_limit = float(compute_wilson_limit(trial.hit_count, trial.run_count, -z_score))
        rate = max(lower_limit, 0.02 * trial.rate)
        return {
            p: float(claim.lower_bound(p, rate, log_other_rate, distance)) for p in claim.claimed
        }

    def _choose_bit_count(self, trial: _Trial) -> int:
        """Double the secret's length until its bound exceeds the claim by 20% or stops growing."""
        forecast, headline = Forecast(self.claim, 10**6, self.alpha / 100), self.claim.headline
        allowed_loss = trial.pair.distance * self.claim.claimed.get("epsilon", 0)
        bits, bound = _TRIAL_BITS, self._predict_bounds(trial, forecast, _TRIAL_BITS)[headline]
        while bits < MAX_SECRET_BITS and bound <= 1.2 * self.claim.claimed[headline]:
            next_bound = self._predict_bounds(trial, forecast, 2 * bits)[headline]
            if next_bound <= bound * (1 + 1e-6) and bits > 100 + allowed_loss / math.log(2):
                break
            bits, bound = 2 * bits, next_bound
        return bits
