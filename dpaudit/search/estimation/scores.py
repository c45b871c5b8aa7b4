"""The scores to try on a pair: raw columns, derived columns and the learners' proposals."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np

from dpaudit import learners
from dpaudit.events.score import Inside, Reading
from dpaudit.events.threshold import AnyScore, get_score_channel
from dpaudit.learners import Contrast, Effort
from dpaudit.options import FLOAT_BITS, VALUES
from dpaudit.outputs import Column, Table
from dpaudit.search.estimation.thresholds import Thresholds

# Selecting among at most this many columns has negligible selection bias.
_MAX_UNBIASED_COLUMNS = 12
_MIN_UNIQUE_VALUES = 8
_MAX_TRAINING_RUNS = 40_000


def propose_scores(
    tables: Sequence[Table],
    channels: Collection[str],
    effort: Effort | None,
    known_scores: Sequence[AnyScore],
) -> list[Thresholds]:
    """Learn scores on the first half of the runs, and count their events on the second half."""
    run_count = tables[0].run_count
    split = min((run_count + 1) // 2, _MAX_TRAINING_RUNS, run_count - 1)
    training = [table.slice_runs(0, split) for table in tables]
    held_out = [table.slice_runs(split) for table in tables]
    by_channel = defaultdict(list)
    for column in tables[0].columns | tables[1].columns:
        by_channel[column.channel].append(column)
    known = [score for score in known_scores if get_score_channel(score) in channels]
    # Each selected column maps to the runs that count it: all of them if its selection is unbiased.
    selected = {score.column: tables for score in known if isinstance(score, Reading | Inside)}
    learned: list[AnyScore] = [score for score in known if not isinstance(score, Reading | Inside)]
    for channel, columns in by_channel.items():
        if channel not in channels or (effort is None and known and len(columns) > 1):
            continue
        contrast = Contrast(training[0], training[1], columns)
        is_unbiased = len(contrast.columns) <= _MAX_UNBIASED_COLUMNS or (
            contrast.max_z_scores.max() > math.sqrt(2 * math.log(len(columns))) + 1
        )
        best_columns = _select_columns(contrast, columns, tables, bool(effort))
        if channel == VALUES:
            best_columns += _derive_columns(contrast, FLOAT_BITS in channels)
            if effort is not None and contrast.columns:
                learned += [s for learn in learners.LEARNERS for s in learn(contrast, effort)]
        selected = dict.fromkeys(best_columns, tables if is_unbiased else held_out) | selected
    is_fine = effort == Effort.FULL
    proposals = [Thresholds(score, held_out, is_fine) for score in learned]
    for column, counted in selected.items():
        proposals.append(Thresholds(Reading(column), counted, is_fine))
        if column.kind == "value" and (inside := _exclude_sentinels(column, proposals[-1])):
            proposals.append(Thresholds(inside, counted, is_fine))
    return [thresholds for thresholds in proposals if len(thresholds)]


def _select_columns(
    contrast: Contrast, columns: list[Column], tables: Sequence[Table], is_thorough: bool
) -> list[Column]:
    count = 3 if is_thorough else 1
    indices = dict.fromkeys([*contrast.ranking[:count], *contrast.tail_ranking[: count + 1]])
    selected = [contrast.columns[index] for index in indices]
    if len(columns) <= _MAX_UNBIASED_COLUMNS or is_thorough:
        # A column that varies only rarely may be constant in the training runs.
        varying = set(contrast.columns)
        gaps = {c: _compute_change_rate_gap(tables, c) for c in columns[:256] if c not in varying}
        selected += [column for column in sorted(gaps, key=gaps.__getitem__)[-2:] if gaps[column]]
    return selected


def _compute_change_rate_gap(tables: Sequence[Table], column: Column) -> float:
    """Return how much the sides differ in the rate at which `column` equals its first value."""
    sides = [table[column] for table in tables]
    value = sides[0][0]
    masks = (np.isnan(side) if value != value else side == value for side in sides)
    first_rate, second_rate = (np.count_nonzero(mask) / len(mask) for mask in masks)
    return float(abs(first_rate - second_rate))


def _exclude_sentinels(column: Column, thresholds: Thresholds) -> Inside | None:
    """Return a score that excludes repeated extreme values, which would hide the adjacent tail."""
    if not thresholds.tolerance:
        return None
    ordered = max(thresholds.sides, key=lambda side: np.count_nonzero(side[1:] > side[:-1]))
    is_distinct = ordered[1:] > ordered[:-1] + thresholds.tolerance
    unique = np.flatnonzero(np.append(True, is_distinct) & np.append(is_distinct, True))
    if len(unique) < _MIN_UNIQUE_VALUES or unique[-1] - unique[0] == len(ordered) - 1:
        return None
    low, high = np.concatenate([[-np.inf], ordered, [np.inf]])[[unique[0], unique[-1] + 2]].tolist()
    return Inside(column, low, high, thresholds.tolerance)


def _derive_columns(contrast: Contrast, includes_bits: bool) -> list[Column]:
    """Return the low bits of the top-ranked floats, and the parity of values on a grid."""
    numeric = [index for index in contrast.ranking if contrast.columns[index].kind == "value"]
    bits, parities = [], []
    for index in numeric[: 8 if includes_bits else 2]:
        values = [{v for v in s[index, :16].tolist() if math.isfinite(v)} for s in contrast.sides]
        path = contrast.columns[index].path
        if includes_bits and any(
            value % 1 or abs(value) > 2**53 for value in values[0] | values[1]
        ):
            bits.append(Column("bits", path))
        if min(map(len, values)) > 4:
            # These are the remainders modulo 2, in hundredths.
            remainders = [{int(value % 2 * 100 + 0.5) % 200 for value in side} for side in values]
            if max(map(len, remainders)) <= 4 and remainders[0] != remainders[1]:
                parities.append(Column("parity", path))
    return [*bits[:2], *parities[:1]]
