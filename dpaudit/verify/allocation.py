"""Divides runs and alpha among hypotheses. Any division is valid if the alphas sum to the total."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from dpaudit.base.arrays import Array
from dpaudit.bounds.rates import compute_wilson_limit
from dpaudit.claims import Claim, GaussianDP
from dpaudit.claims.claim import compute_clamped_log
from dpaudit.events import Graded, HoldsSecret
from dpaudit.execution.sampler import Sampler
from dpaudit.neighbors import Pair
from dpaudit.options import ERRORS
from dpaudit.verify.hypothesis import Prediction
from dpaudit.verify.validation import ValidatedHypothesis

_RUN_SHARES = np.array([0.003, 0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9])
_SECRET_SHARE, _GRADED_SHARE = 0.97, 0.4
_MAX_SINGLE_CALLS = 60_000


@dataclass(frozen=True, eq=False)
class Comparison:
    """One event's rates on two datasets, which are bounded at level `alpha`."""

    validated: ValidatedHypothesis
    prediction: Prediction
    alpha: float
    weight: float
    """The weight of the event's likelier side in the joint region."""


@dataclass(frozen=True)
class Experiment:
    """The runs on one pair, which all of its comparisons share."""

    pair: Pair
    run_counts: tuple[int, int]
    uses_single_calls: bool
    comparisons: tuple[Comparison, ...]


def allocate_experiments(
    hypotheses: list[ValidatedHypothesis],
    claim: Claim,
    run_count: int,
    alpha: float,
    sampler: Sampler,
) -> list[Experiment]:
    """Group `hypotheses` by pair, and divide `run_count` and `alpha` among the groups."""
    groups = defaultdict(list)
    for validated in hypotheses:
        groups[validated.pair.key].append(validated)
    ranked = sorted(groups.values(), key=_get_group_weight, reverse=True)[: max(run_count, 0) // 2]
    total_weight = sum(validated.hypothesis.weight for group in ranked for validated in group)

    def get_max_runs(group: list[ValidatedHypothesis]) -> float:
        max_runs = max(validated.hypothesis.max_runs for validated in group)
        is_unbatched = sampler.is_batched and _needs_single_calls(group, sampler)
        return min(max_runs, _MAX_SINGLE_CALLS) if is_unbatched else max_runs

    experiments: list[Experiment] = []
    z_score = float(-ndtri(alpha / max(len(ranked), 1)))
    # Groups with a lower `max_runs` go first, so that their unused runs go to the others.
    pending = sorted(ranked, key=get_max_runs)
    while pending:
        fair_runs = run_count * _get_group_weight(pending[0]) / sum(map(_get_group_weight, pending))
        group = pending.pop(0)
        size = int(min(max(min(fair_runs, get_max_runs(group)), 2), run_count - 2 * len(pending)))
        run_count -= size
        planner = _Planner(claim, size, z_score)
        uses_single_calls = _needs_single_calls(group, sampler)
        experiments.append(planner.plan_experiment(group, alpha / total_weight, uses_single_calls))
    return experiments


def _get_group_weight(group: list[ValidatedHypothesis]) -> float:
    return max(validated.hypothesis.weight for validated in group)


def _needs_single_calls(group: list[ValidatedHypothesis], sampler: Sampler) -> bool:
    """An error or warning in a batched call is one observation, so each call must be one run."""
    reads_errors = any(validated.channel == ERRORS for validated in group)
    return reads_errors or any(map(sampler.needs_single_calls, group[0].pair.sides))


@dataclass(frozen=True)
class _Planner:
    """Splits one pair's runs between its sides. `z_score` corresponds to the pair's alpha."""

    claim: Claim
    run_count: int
    z_score: float

    def plan_experiment(
        self, group: list[ValidatedHypothesis], alpha_per_weight: float, uses_single_calls: bool
    ) -> Experiment:
        pair = group[0].pair
        entries = []
        for validated in group:
            total_share = sum(prediction.share for prediction in validated.predictions)
            for prediction in validated.predictions:
                weight = validated.hypothesis.weight * prediction.share / total_share
                entries.append((validated, prediction, weight))

        def convert_share(validated: ValidatedHypothesis, share: float) -> float:
            """Convert between the side order of `pair` and that of `validated`."""
            return share if validated.pair.sides == pair.sides else 1 - share

        preferred_shares = [convert_share(v, self._choose_run_share(v, p)) for v, p, _ in entries]
        share = float(np.average(preferred_shares, weights=[weight for *_, weight in entries]))
        first_runs = min(max(round(share * self.run_count), 1), self.run_count - 1)
        comparisons = []
        for validated, prediction, weight in entries:
            shares = np.array([convert_share(validated, first_runs / self.run_count)])
            losses = self._estimate_losses(validated, prediction, shares)[:, 0]
            side_weight = float(np.clip(np.nan_to_num(losses[0] / np.hypot(*losses)), 0.02, 0.99))
            alpha = alpha_per_weight * weight
            comparisons.append(Comparison(validated, prediction, alpha, round(side_weight, 3)))
        run_counts = first_runs, self.run_count - first_runs
        return Experiment(pair, run_counts, uses_single_calls, tuple(comparisons))

    def _choose_run_share(self, validated: ValidatedHypothesis, prediction: Prediction) -> float:
        """Return the share of the runs that the event's likelier side should get."""
        if isinstance(prediction.event, HoldsSecret | Graded):
            return _GRADED_SHARE if isinstance(prediction.event, Graded) else _SECRET_SHARE
        losses = np.hypot(*self._estimate_losses(validated, prediction, _RUN_SHARES))
        return float(_RUN_SHARES[(losses * (1 + 1e-3 * np.abs(_RUN_SHARES - 0.5))).argmin()])

    def _estimate_losses(
        self, validated: ValidatedHypothesis, prediction: Prediction, shares: Array
    ) -> Array:
        """Return how much each side's uncertainty alone lowers the bound, for each of `shares`."""
        hits, run_count, other_hits, other_runs = prediction.rates
        rate, other_rate = (hits + 0.5) / (run_count + 1), (other_hits + 0.5) / (other_runs + 1)
        sizes = shares * self.run_count, (1 - shares) * self.run_count
        low = compute_wilson_limit(rate * sizes[0], sizes[0], -self.z_score)
        high = compute_wilson_limit(other_rate * sizes[1], sizes[1], self.z_score)
        parameter = validated.hypothesis.parameter
        # The same region bounds μ, which the noise test needs under any claim.
        claim = GaussianDP(0) if parameter == "mu" else self.claim

        def compute_bound(first_rate: Array | float, second_rate: Array | float) -> Array:
            log_other = compute_clamped_log(second_rate)
            return claim.lower_bound(parameter, first_rate, log_other, validated.pair.distance)

        ideal_bound = compute_bound(rate, other_rate)
        bounds = np.array([compute_bound(low, other_rate), compute_bound(rate, high)])
        losses = ideal_bound - bounds
        if (losses < ideal_bound).all(axis=0).any():
            return np.asarray(np.where(losses < ideal_bound, losses, 1e3 * ideal_bound) + 1e-300)
        # No bound is expected, so plan as for ε.
        return np.asarray(np.log([rate / np.maximum(low, rate / 20), high / other_rate]) + 1e-9)
