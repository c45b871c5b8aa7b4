"""Measures how far a violation's datasets move the output, relative to the noise."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from dpaudit.base.arrays import Array
from dpaudit.base.text import format_value
from dpaudit.options import VALUES
from dpaudit.outputs import Table
from dpaudit.result import Witness

_MIN_RUNS, _MAX_RUNS = 16, 2_000
# A shift, or a change of spread, is significant at this many standard errors.
_MIN_Z_SCORE = 4
_MIN_SPREAD_RATIO = 1.15


def measure_cause(witness: Witness, tables: Sequence[Table], is_sealed: bool) -> str | None:
    """Describe the shift or change of spread. With `is_sealed`, name no column and no number."""
    columns = [c for c in tables[0].columns if c.kind == "value" and c.channel == VALUES]
    run_count = min(*(table.run_count for table in tables), _MAX_RUNS)
    if run_count < _MIN_RUNS or not columns:
        return None
    first, second = (table.slice_runs(0, run_count).to_matrix(columns) for table in tables)
    deviations = [np.abs(side - np.median(side, axis=1, keepdims=True)) for side in (first, second)]
    scales = np.array([side.mean(axis=1) for side in deviations])
    is_noisy = np.isfinite(first + second).all(axis=1) & (scales.max(axis=0) > 0)

    ratios = np.where(is_noisy, scales.max(axis=0) / scales.min(axis=0), 1)
    is_wider = _is_significant(deviations[0] - deviations[1]) & (ratios > _MIN_SPREAD_RATIO)
    shifts = np.abs(np.median(first - second, axis=1))
    is_shifted = is_noisy & _is_significant(first - second)
    effect_sizes = np.where(is_shifted, shifts / scales.max(axis=0), 0)
    index = int(np.where(is_wider, ratios, 0).argmax())
    if is_wider[index] and math.log(ratios[index]) > effect_sizes.max() / 2:
        finding = "The spread of the noise differs between the datasets"
        if not is_sealed:
            finding = f"The noise on {columns[index]} has scale {scales[0, index]:.2g} on one "
            finding += f"dataset and {scales[1, index]:.2g} on the other"
        lengths = {len(d) for d in (witness.dataset, witness.neighbor) if isinstance(d, list)}
        source = "the number of records" if len(lengths) > 1 else "the data"
        return f"{finding}, so it seems to depend on {source}. Take it from public bounds alone."
    if is_sealed or not effect_sizes.any():
        return None
    index = int(effect_sizes.argmax())
    other_count = int((effect_sizes > effect_sizes.max() / 10).sum()) - 1
    shift = f"{shifts[index] / witness.distance:.3g}{' a step' if witness.distance > 1 else ''}"
    noun = "output" if other_count == 1 else "outputs"
    others_clause = f" It moves {other_count:,} other {noun} too." if other_count else ""
    return (
        f"{_describe_change(witness)} moves {columns[index]} by {shift}, and the noise there has "
        f"scale {scales[:, index].mean():.2g}.{others_clause} Check the sensitivity, the clipping "
        "and how the budget is split."
    )


def _is_significant(differences: Array) -> Array:
    standard_errors = differences.std(axis=1) / math.sqrt(differences.shape[1])
    return np.asarray(np.abs(differences.mean(axis=1)) > _MIN_Z_SCORE * standard_errors)


def _describe_change(witness: Witness) -> str:
    """Name the record that one dataset has and the other lacks, if there is only one."""
    sides = witness.dataset, witness.neighbor
    if all(isinstance(side, list) for side in sides) and len(sides[0]) != len(sides[1]):
        smaller, larger = (
            Counter(format_value(r, 200) for r in side) for side in sorted(sides, key=len)
        )
        if len(added := larger - smaller) == 1:
            return f"Adding {next(iter(added))}"
    return "The change of data"
