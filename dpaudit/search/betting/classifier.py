"""Predicts from a few runs the probability that an output came from the first of two datasets.

The model is a Bayesian mixture of log-odds curves over each column's ranks. It has few parameters,
so it is useful after ten runs, and ranks make it scale-invariant.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from dpaudit.base.arrays import Array
from dpaudit.events.binned import Steps
from dpaudit.events.bins import Bins
from dpaudit.events.tolerance import compute_tolerance
from dpaudit.learners import Contrast
from dpaudit.options import VALUES
from dpaudit.outputs import Table
from dpaudit.search.betting.log_odds_models import BIN_COUNT, build_fixed_models, build_shift_models

_MAX_COLUMNS = 8
# Every model is misspecified, and a likelihood raised to this power wins bets sooner.
_LIKELIHOOD_EXPONENT = 0.85


class Classifier:
    @np.errstate(all="ignore")
    def __init__(self, tables: Sequence[Table]) -> None:
        columns = [c for c in tables[0].columns | tables[1].columns if c.channel == VALUES]
        contrast = Contrast(tables[0], tables[1], columns)
        indices, run_count = contrast.ranking_without_sums[:_MAX_COLUMNS], contrast.run_count
        self.columns = [contrast.columns[index] for index in indices]
        # The axes are column, side and run. NaN counts as lower than every value.
        values = np.fmax(
            np.stack([side[indices, :run_count] for side in contrast.sides], 1), -np.inf
        )
        self._ordered = [np.sort(sides, axis=None) for sides in values]
        self._tolerances = list(map(compute_tolerance, self._ordered))
        counts = np.array(
            [
                np.bincount(self._assign_rank_bins(index, side), minlength=BIN_COUNT)
                for index, sides in enumerate(values)
                for side in sides
            ]
        ).reshape(-1, 2 * BIN_COUNT)
        self._advantages = self._fit_advantages(counts) if indices else np.zeros((0, BIN_COUNT))
        self._masses = (counts[:, :BIN_COUNT] + counts[:, BIN_COUNT:]) / (2 * run_count)

    @np.errstate(all="ignore")
    def build_score(self) -> Steps:
        """Return the probability that a run came from the first side, minus 1/2, as a score."""
        bins, weights = [], []
        for index, column in enumerate(self.columns):
            ordered, tolerance = self._ordered[index], self._tolerances[index]
            values = np.unique(ordered[np.isfinite(ordered)])
            edges = np.union1d(values, values + 2 * tolerance)
            # Evaluate one point below all edges, one in each interval, and one for NaN.
            inner_points = edges if tolerance else np.nextafter(edges, np.inf)
            points = np.concatenate([[-np.finfo(float).max], inner_points, [-np.inf]])
            codes = self._assign_rank_bins(index, points)
            steps = np.flatnonzero(np.diff(codes[:-1]))
            bins.append(Bins(column, edges[steps].tolist(), tolerance))
            weights.append(self._advantages[index, codes[[0, *(steps + 1), -1]]].tolist())
        return Steps(bins, weights)

    def estimate_growth_rate(self, max_odds: float) -> float:
        """Return the log-wealth that one run per side wins against a claim of `max_odds`."""
        if not self.columns:
            return 0.0
        best = np.abs(self._advantages).sum(axis=1).argmax()
        accuracy = 0.5 + np.abs(self._advantages[best])
        allowed = max_odds / (1 + max_odds) if max_odds < 1e12 else 1 - 1e-12
        divergence = accuracy * np.log(accuracy / allowed)
        divergence += (1 - accuracy) * np.log((1 - accuracy) / (1 - allowed))
        return float(2 * self._masses[best] @ np.where(accuracy > allowed, divergence, 0))

    def _fit_advantages(self, counts: Array) -> Array:
        """Return each column's contribution to the posterior mean advantage in each bin."""
        families = build_fixed_models(), build_shift_models(self._ordered, self._tolerances)
        log_posteriors = [
            _LIKELIHOOD_EXPONENT * (models.log_likelihoods @ counts[..., None])[..., 0]
            + models.log_priors
            for models in families
        ]
        posterior = softmax(np.hstack(log_posteriors))[:, None]
        fixed, shift = np.split(posterior, [log_posteriors[0].shape[1]], axis=-1)
        return np.asarray(fixed @ families[0].advantages + shift @ families[1].advantages)[:, 0]

    def _assign_rank_bins(self, index: int, values: Array) -> Array:
        ordered, tolerance = self._ordered[index], self._tolerances[index]
        low_ranks = np.searchsorted(ordered, values - tolerance)
        high_ranks = np.searchsorted(ordered, values + tolerance, side="right")
        return np.asarray((low_ranks + high_ranks + 1) * BIN_COUNT // (2 * len(ordered) + 2))
