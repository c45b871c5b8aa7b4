"""Selects the rows of an `around` dataset that are worth editing."""

from collections import Counter
from datetime import date, datetime
from random import Random
from typing import Any
from weakref import WeakKeyDictionary

from dpaudit.neighbors.around import Around

_SAMPLE_SIZE = 10_000
# One audit creates several generators, and a scan of a large table takes seconds.
_OUTLIER_CACHE: WeakKeyDictionary[Around, list[int]] = WeakKeyDictionary()


def select_row_indices(around: Around, rng: Random) -> list[int]:
    """Return the indices of the last and first rows, of outliers, and of three random rows."""
    if (outliers := _OUTLIER_CACHE.get(around)) is None:
        outliers = [index for column in around.columns for index in _find_outliers(column)]
        _OUTLIER_CACHE[around] = outliers
    last = max(around.size - 1, 0)
    return list(dict.fromkeys([last, 0, *outliers, *(rng.randint(0, last) for _ in range(3))]))


def _find_outliers(column: list[Any]) -> list[int]:
    """Return the indices of the rarest, highest and lowest values of `column`."""
    values, outliers = column, []
    # If values seldom repeat, all of them are rare, and counting them is slow.
    if 0 < len(set(column[:: len(column) // _SAMPLE_SIZE + 1])) < _SAMPLE_SIZE // 2:
        counts = Counter(column)
        values, outliers = list(counts), [min(counts, key=counts.__getitem__)]
    present = [value for value in values if value is not None]
    if present and set(map(type, present)) <= {bool, int, float, date, datetime}:
        outliers += [max(present), min(present)]
    return [column.index(value) for value in outliers]
