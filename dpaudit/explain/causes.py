"""Infers the likely cause of a violation from its witness. The reports explain side channels."""

import functools
from collections.abc import Sequence

import numpy as np

from dpaudit.events import Event, HoldsSecret, Threshold
from dpaudit.events.score import Score
from dpaudit.events.sums import Sum
from dpaudit.explain.shifts import measure_cause
from dpaudit.options import VALUES
from dpaudit.outputs import Column, Table
from dpaudit.outputs.column import SIZE_KINDS
from dpaudit.result import Witness

_RAW_RECORD = (
    "A record reaches the output as it is, as a key, label or value. Release only keys from a "
    "public list, or hide rare ones behind a noisy threshold and claim the δ that it needs."
)
_SAME_NOISE = (
    "Each dataset gave the same output on every call, so there is no noise or it is the same noise "
    "on every call. Look for a fixed seed, or a generator that is made anew from one."
)
_NAN = (
    "A NaN or an infinity reaches the output, where noise cannot hide it. Drop or replace such "
    "records first: clipping leaves NaN as it is."
)
_KEY = (
    "A key or label of the output seems to be taken from the data. Use a fixed public list, or "
    "select keys with a noisy threshold."
)
_BRANCH = (
    "The data decides which keys or labels the output has, as when an error is returned in place "
    "of an answer. Return the same ones for every dataset, or decide from noisy values."
)
_TYPE = (
    "The type of a number depends on the data, as sum([]) is an int while other sums are floats. "
    "Convert it to one type before release."
)
_SHAPE = (
    "The shape of the output depends on the data. Fix it in advance, for example by declaring "
    "every class, bin or group."
)
_SHARED_NOISE = (
    "Combining parts of the output cancels their noise, so the same noise seems to be used more "
    "than once. Draw it afresh for each part."
)
_SUPPORT = (
    "The neighbour never gave such an output. The noise may be bounded, rounded or far too small, "
    "or a bound, branch or raw value may come from the data."
)
_TOO_LITTLE_NOISE = (
    "Both datasets give these outputs, but their rates are further apart than the claim allows. "
    "Check the sensitivity, the clipping and how the budget is split."
)
_TYPE_KINDS = ("type", "types", "odd type", "dtype")
_MIN_CONSTANT_RUNS = 8


@np.errstate(all="ignore")
def find_cause(
    witness: Witness, event: Event, tables: Sequence[Table], is_sealed: bool
) -> str | None:
    """Return advice on the likely cause. With `is_sealed`, it quotes nothing from the output."""
    if isinstance(event, HoldsSecret):
        return _RAW_RECORD
    if witness.channel != VALUES or not isinstance(event, Threshold):
        return None
    columns = list(event.list_columns())
    if any(column.kind == "is" and column.token == "NaN" for column in columns):
        return _NAN
    if witness.neighbor_hits == 0 or witness.hits == witness.runs:
        if tables and (cause := _find_structural_cause(witness, tables)):
            return cause
        if columns[0].kind in ("has", *SIZE_KINDS):
            return _classify_key_cause(witness, columns[:1]) if columns[0].kind == "has" else _SHAPE
        if columns[0].kind in _TYPE_KINDS:
            return _TYPE
        if tables and _has_cancelling_noise(event.score, tables[0]):
            return _SHARED_NOISE
    measured_cause = measure_cause(witness, tables, is_sealed) if tables else None
    return measured_cause or (_SUPPORT if witness.neighbor_hits == 0 else _TOO_LITTLE_NOISE)


def _classify_key_cause(witness: Witness, keys: Sequence[Column]) -> str:
    """A key that no record contains comes from the code, so a branch decides its presence."""
    records = repr([witness.dataset, witness.neighbor]).lower()
    is_edited = isinstance(witness.dataset, dict) and "edits" in witness.dataset
    words = (key.token.strip("'()").lower() for key in keys)
    return _KEY if is_edited or any(word in records for word in words) else _BRANCH


def _find_structural_cause(witness: Witness, tables: Sequence[Table]) -> str | None:
    """Find a difference that every run shows, whichever column the event reads."""
    columns = [c for c in {**tables[0].columns, **tables[1].columns} if c.channel == VALUES]
    sides = [table.slice_runs(0, 200).to_matrix(columns) for table in tables]
    is_close = functools.partial(np.isclose, rtol=2**-30, atol=0, equal_nan=True)
    is_constant = np.all([np.all(is_close(side, side[:, :1]), axis=1) for side in sides], axis=0)
    is_changed = is_constant & ~is_close(sides[0][:, 0], sides[1][:, 0])
    changed = [columns[index] for index in np.flatnonzero(is_changed)]
    is_infinite = [np.isinf(side).all(axis=1) for side in sides]
    if any(column.token == "NaN" for column in changed) or (is_infinite[0] != is_infinite[1]).any():
        return _NAN
    if keys := [column for column in changed if column.kind == "has"]:
        return _classify_key_cause(witness, keys)
    if any(column.kind in SIZE_KINDS for column in changed):
        return _SHAPE
    if changed and all(column.kind in _TYPE_KINDS for column in changed):
        return _TYPE
    run_count = min(table.run_count for table in tables)
    return _SAME_NOISE if is_constant.all() and run_count >= _MIN_CONSTANT_RUNS else None


def _has_cancelling_noise(score: Score, table: Table) -> bool:
    """Return whether `score` is a sum that hardly varies, although its columns do."""
    if not isinstance(score, Sum):
        return False
    sample = table.slice_runs(0, 200)
    spreads = np.nanstd(sample.to_matrix(list(score.list_columns())), axis=1)
    low, high = np.quantile(score.compute_values(sample), (0.25, 0.75))
    return len(spreads) > 1 and bool(high - low < 0.05 * spreads.min())
