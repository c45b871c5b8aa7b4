"""Finds the noise models that fit two samples, and the columns that depend on the data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dpaudit.base.arrays import Array, Mask
from dpaudit.claims import Claim
from dpaudit.options import VALUES
from dpaudit.outputs import Column, Table
from dpaudit.power.fit import NoiseFit, fit_noise
from dpaudit.power.noise import (
    GAUSSIAN,
    GAUSSIAN_CHOICE,
    LOGISTIC,
    LOGISTIC_CHOICE,
    NoiseDistribution,
    is_pure,
)

_MAX_CELLS, _MAX_FITTED_COLUMNS, _MAX_RANK_COLUMNS = 2_000_000, 256, 64
MIN_CONFIRMING_RUNS = 1_000
# Only the first runs of two datasets reliably share their seeds.
_MIN_PAIRED_RUNS, _MAX_PAIRED_RUNS = 18, 54
# Standard errors within which a difference counts as sampling error.
_Z_LIMIT = 4.0
# A model is ruled out if its χ² exceeds the best model's by this much for one column.
_MAX_CHI_SQUARE_GAP = 6.0
# The χ² penalty per column for the extra parameter of the model with a free kurtosis.
_KURTOSIS_PENALTY = 3.0
# The other kinds of column describe an output's structure, and follow the presence of these.
_CONTENT_KINDS = ("value", "count", "is")


@dataclass(frozen=True)
class NoiseClassification:
    noises: tuple[NoiseDistribution, ...]
    """The models that the runs do not rule out."""
    columns: list[Column]
    """The columns that depend on the data and whose noise fits a Gaussian."""
    sides: list[Array]
    """A matrix for each sample, with one row per entry of `columns`."""
    is_linear_gaussian: bool
    """True if a linear score of `columns` captures the whole effect of the data."""
    is_undecided: bool
    """True if more runs may rule out some of `noises`."""


class _ColumnShifts:
    """Two samples as matrices, and the indices of the columns that vary and that are shifted."""

    def __init__(self, tables: Sequence[Table]) -> None:
        all_columns = tables[0].columns | tables[1].columns
        self.columns = [c for c in all_columns if c.channel == VALUES and c.kind != "sum"]
        max_runs = max(_MAX_CELLS // max(len(self.columns), 1), 16)
        self.raw_sides = [table.slice_runs(0, max_runs).to_matrix(self.columns) for table in tables]
        self.is_complete = np.asarray(np.isfinite(np.hstack(self.raw_sides)).all(axis=1))
        # A column with missing values is replaced by the indicator of its presence.
        self.sides = [
            np.where(self.is_complete[:, None], s, np.isfinite(s)) for s in self.raw_sides
        ]
        first, second = self.sides
        errors = np.sqrt(sum(side.var(axis=1) / side.shape[1] for side in self.sides))
        self.z_scores = np.nan_to_num(np.abs(first.mean(axis=1) - second.mean(axis=1)) / errors)
        self.varying = np.flatnonzero(errors > 2**-44 * np.abs(first).mean(axis=1))

    @cached_property
    def shifted(self) -> Array:
        """The significantly shifted columns, or all varying ones if small shifts may add up."""
        z_scores = self.z_scores[self.varying]
        is_significant = z_scores > math.sqrt(2 * math.log(len(z_scores))) + 2
        rest = z_scores[~is_significant]
        is_diffuse = (rest**2 - 1).sum() > _Z_LIMIT * math.sqrt(2 * len(rest)) + _Z_LIMIT
        return (
            self.varying if is_diffuse or not is_significant.any() else self.varying[is_significant]
        )

    @cached_property
    def fitted(self) -> Array:
        """The varying columns with the largest z-scores, to which distributions are fitted."""
        order = np.argsort(-self.z_scores[self.varying], kind="stable")
        columns: Array = self.varying.take(order[:_MAX_FITTED_COLUMNS])
        return columns

    def estimate_answer_count(self) -> int:
        """Return the effective number of shifted answers. Equal shifts count, and copies do not."""
        columns, z_scores = [self.columns[i] for i in self.shifted], self.z_scores[self.shifted]
        # The labels at one path are mutually exclusive, so they are one answer.
        answers = {column.path if column.kind in ("is", "value") else column for column in columns}
        is_measured = np.median(z_scores) > _Z_LIMIT
        count = z_scores.sum() ** 2 / (z_scores**2).sum() if is_measured else len(columns)
        subsets = [side[self.shifted[:_MAX_RANK_COLUMNS]] for side in self.sides]
        centred = np.hstack([side - side.mean(axis=1, keepdims=True) for side in subsets])
        centred /= np.sqrt((centred * centred).sum(axis=1, keepdims=True))
        rank = np.linalg.matrix_rank(np.nan_to_num(centred @ centred.T), tol=1e-6, hermitian=True)
        independent_count = len(columns) * rank / min(centred.shape)
        return max(round(float(min(count, len(answers), independent_count))), 1)


@np.errstate(all="ignore")
def classify_noise(
    tables: Sequence[Table], claim: Claim, distance: int = 1
) -> NoiseClassification | None:
    """Classify the noise in the runs on two datasets that are `distance` steps apart.

    Returns None if no value varies on either dataset.
    """
    shifts = _ColumnShifts(tables)
    if not shifts.varying.size:
        return None
    fit = fit_noise([side[shifts.fitted] for side in shifts.raw_sides])
    is_numeric, is_categorical = _partition_columns(shifts, fit, distance == 1 or is_pure(claim))
    numeric_sides = [side[shifts.fitted[is_numeric]] for side in shifts.raw_sides]
    is_additive = _is_additive(numeric_sides)
    kinds = _list_fitting_kinds(fit, is_numeric, fit.is_testable) if is_numeric.any() else []
    laplace = NoiseDistribution("laplace", shifts.estimate_answer_count())
    noises = _select_noises(claim, laplace, kinds, numeric_sides, is_additive, is_categorical.any())
    # Several columns can fit Laplace noise together while one of them is Gaussian.
    if not is_pure(claim) and (fit.gaussian - fit.laplace <= _MAX_CHI_SQUARE_GAP)[is_numeric].any():
        noises.append(GAUSSIAN)

    is_gaussian = _find_gaussian_columns(fit, is_numeric & shifts.is_complete[shifts.fitted])
    is_only_gaussian = "gaussian" in kinds and (is_gaussian == (is_numeric | is_categorical)).all()
    if is_only_gaussian:  # The columns that were not fitted are assumed to be Gaussian too.
        indices = shifts.shifted[shifts.is_complete[shifts.shifted]]
    else:
        indices = np.sort(shifts.fitted[is_gaussian])
    sides = [side[indices] for side in shifts.sides]
    is_linear = is_additive is not False and (len(indices) < 2 or not _is_clipped(sides))
    is_unfitted = is_categorical.any() or (is_numeric.any() and not kinds)
    is_ambiguous = is_additive is None and len(noises) > 1 and not is_unfitted
    return NoiseClassification(
        noises=tuple(dict.fromkeys([*noises, GAUSSIAN] if indices.size else noises)),
        columns=[shifts.columns[index] for index in indices],
        sides=sides,
        is_linear_gaussian=bool(is_only_gaussian and is_linear),
        is_undecided="logistic" in kinds or is_ambiguous,
    )


def _partition_columns(
    shifts: _ColumnShifts, fit: NoiseFit, excludes_randomized_response: bool
) -> tuple[Mask, Mask]:
    """Return masks over the fitted columns: the shifted numeric ones and categorical ones."""
    is_shifted = np.isin(shifts.fitted, shifts.shifted)
    is_numeric, is_categorical = is_shifted & fit.is_testable, is_shifted & ~fit.is_testable
    if is_numeric.any():
        is_categorical &= np.array(
            [shifts.columns[i].kind in _CONTENT_KINDS for i in shifts.fitted]
        )
    if excludes_randomized_response:
        is_categorical &= ~_is_randomized_response([side[shifts.fitted] for side in shifts.sides])
    return is_numeric, is_categorical


def _find_gaussian_columns(fit: NoiseFit, is_eligible: Mask) -> Mask:
    """Return the eligible columns that fit Gaussian noise, unless together they fit Laplace."""
    is_gaussian = is_eligible & ~fit.is_rejected(fit.gaussian)
    kinds = _list_fitting_kinds(fit, is_gaussian, is_gaussian)
    return is_gaussian & ("gaussian" in kinds and "laplace" not in kinds)


def _select_noises(
    claim: Claim,
    laplace: NoiseDistribution,
    kinds: list[str],
    numeric_sides: list[Array],
    is_additive: bool | None,
    has_categories: bool | np.bool,
) -> list[NoiseDistribution]:
    """Return the models that remain when the numeric columns fit `kinds` of noise."""
    models = {"gaussian": GAUSSIAN, "laplace": laplace, "logistic": LOGISTIC}
    has_numbers, run_count = bool(numeric_sides[0].size), numeric_sides[0].shape[1]
    noises = [models[kind] for kind in kinds or (models if has_numbers else ["laplace"])]
    # Integers that are not a number plus noise may well be the indices of options.
    is_integer = not any((side % 1 > 0).any() for side in numeric_sides)
    has_indices = has_numbers and is_integer and (not kinds or is_additive is False)
    if has_categories or has_indices:
        noises += [GAUSSIAN_CHOICE, laplace, LOGISTIC_CHOICE]
    # A function of other noise can resemble Laplace noise, especially on few runs.
    is_confirmed = run_count >= MIN_CONFIRMING_RUNS if is_additive is None else is_additive
    if laplace in noises and not is_confirmed and (has_numbers or not is_pure(claim)):
        noises += [GAUSSIAN, LOGISTIC_CHOICE]
    if not is_pure(claim):
        return noises
    # Gaussian noise meets no pure claim, so it counts only for numbers that reject Laplace noise.
    is_suspected = has_numbers and not has_indices and "laplace" not in kinds
    return [n for n in noises if n.kind != "gaussian" or (is_suspected and n == GAUSSIAN)]


def _list_fitting_kinds(fit: NoiseFit, is_pooled: Mask, is_checked: Mask) -> list[str]:
    """Return the kinds of noise that fit each checked column, and the pooled columns together."""
    statistics = {"gaussian": fit.gaussian, "laplace": fit.laplace, "logistic": fit.logistic}
    totals = {kind: statistic[is_pooled].sum() for kind, statistic in statistics.items()}
    best_total, count = min(totals.values()), int(is_pooled.sum())
    kurtotic_total = fit.kurtotic[is_pooled].sum() + _KURTOSIS_PENALTY * count
    return [
        kind
        for kind, statistic in statistics.items()
        if not (fit.is_rejected(statistic) & is_checked).any()
        and totals[kind] - min(best_total, kurtotic_total if kind == "gaussian" else math.inf)
        <= _MAX_CHI_SQUARE_GAP * math.sqrt(count)
    ]


def _is_additive(sides: Sequence[Array]) -> bool | None:
    """Return whether runs that share their seeds differ by a constant in every column.

    Returns None if the runs of some column are uncorrelated, as with noise from the system.
    """
    run_count = min(_MAX_PAIRED_RUNS, *(side.shape[1] for side in sides))
    is_additive = True if len(sides[0]) else None
    for runs in np.stack([side[:, :run_count] for side in sides], axis=1):
        # Runs at a column's extremes may be clipped.
        inner = runs[:, ((runs > np.nanmin(runs)) & (runs < np.nanmax(runs))).all(axis=0)]
        if inner.shape[1] < _MIN_PAIRED_RUNS or not np.corrcoef(inner)[0, 1] > 0.5:
            is_additive = None
            continue
        # Rounding can split one difference into two.
        differences = np.round((inner[0] - inner[1]) / inner.std(), 4)
        if np.sort(np.unique_counts(differences).counts)[-2:].sum() < 0.95 * len(differences):
            return False
    return is_additive


def _is_clipped(sides: Sequence[Array]) -> bool:
    """Return whether, over all columns, more than 5% of a sample's values lie at an extreme."""
    return any(
        (side == extreme(side, axis=1, keepdims=True)).mean() > 0.05
        for side in sides
        for extreme in (np.min, np.max)
    )


def _is_randomized_response(sides: Sequence[Array]) -> Array:
    """Return, for each column, whether it has two values whose rates swap between the sides."""
    pooled = np.hstack(sides)
    is_low, is_high = (pooled == end(pooled, axis=1, keepdims=True) for end in (np.min, np.max))
    rates = [part.mean(axis=1) for part in np.hsplit(is_high, [sides[0].shape[1]])]
    tolerance = _Z_LIMIT / math.sqrt(2 * min(side.shape[1] for side in sides))
    return np.asarray((is_low | is_high).all(axis=1) & (np.abs(sum(rates) - 1) < tolerance))
