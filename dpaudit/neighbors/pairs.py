"""An explicit list of neighbouring datasets."""

import copy
import itertools
from collections.abc import Callable, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np

from dpaudit.base.text import format_value
from dpaudit.errors import UsageError, UsageTypeError
from dpaudit.limits import MAX_DATASET_RECORDS
from dpaudit.neighbors.relation import BuiltinRelation, Pair
from dpaudit.serialization.datasets import deserialize_dataset, serialize_dataset

_IMMUTABLE_TYPES = frozenset({type(None), bool, int, float, str, bytes})
MAX_PAIRS = 10_000

DatasetIndex = tuple[int, int]
"""The index of a pair, and the side (0 or 1) of that pair."""


@dataclass(frozen=True, repr=False, eq=False)
class Pairs(BuiltinRelation, kind="pairs"):
    """Neighbours that are listed explicitly. Each pair is tested in both directions.

    Args:
        pairs: from 1 to 10,000 pairs `(a, b)` of datasets one step apart. They may have any type
            that can be copied, and the mechanism receives a fresh copy of `a` or `b`.

    Raises:
        UsageError: if `pairs` is not such a list, or a dataset is too large or cannot be copied.
    """

    pairs: Any

    def __post_init__(self) -> None:
        pairs = self.pairs
        if not isinstance(pairs, list | tuple) or not all(
            isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs
        ):
            raise UsageTypeError(
                f"pairs={format_value(pairs)} must be a list of pairs, such as [([0], [0, 1])]."
            )
        if not 0 < len(pairs) <= MAX_PAIRS:
            raise UsageError(f"len(pairs)={len(pairs):,} must be from 1 to {MAX_PAIRS:,}.")
        if (size := max(map(_count_records, itertools.chain(*pairs)))) > MAX_DATASET_RECORDS:
            raise UsageError(
                f"A dataset in pairs has {size:,} records, "
                f"but may have at most {MAX_DATASET_RECORDS:,}."
            )
        try:
            self._set_fields(pairs=copy.deepcopy([list(pair) for pair in pairs]))
            serialize_dataset(self.pairs)
        except (TypeError, RecursionError) as error:
            raise UsageError(
                f"Each run needs its own copy of a dataset in pairs: {error}."
            ) from None

    @classmethod
    def from_arguments(cls, arguments: dict[str, Any]) -> Pairs:
        return super().from_arguments(deserialize_dataset(arguments))

    def to_data(self) -> dict[str, Any]:
        return {"kind": self.kind, "pairs": serialize_dataset(self.pairs)}

    @property
    def most_candidates(self) -> int:
        return MAX_PAIRS

    @property
    def is_listed(self) -> bool:
        return True

    def maker(self, dataset: DatasetIndex) -> Callable[[], Any]:
        value = self.pairs[dataset[0]][dataset[1]]
        is_flat = type(value) is list and _IMMUTABLE_TYPES.issuperset(map(type, value))
        if is_flat or (isinstance(value, np.ndarray) and value.dtype != object):
            return value.copy  # type: ignore[no-any-return]
        return lambda: copy.deepcopy(value)

    def record_count(self, dataset: DatasetIndex) -> int:
        return _count_records(self.pairs[dataset[0]][dataset[1]])

    def show(self, dataset: DatasetIndex) -> Any:
        return serialize_dataset(self.pairs[dataset[0]][dataset[1]])

    def measure(self, dataset: DatasetIndex, neighbor: DatasetIndex) -> Pair:
        index = dataset[0]
        if index not in range(len(self.pairs)) or {dataset, neighbor} != {(index, 0), (index, 1)}:
            raise UsageError("is not one of the listed pairs")
        return Pair(dataset, neighbor, 1)

    def restore(self, dataset: Any, neighbor: Any) -> Pair:
        with np.printoptions(threshold=MAX_DATASET_RECORDS, floatmode="unique"):
            expected = repr([dataset, neighbor])
            for index, side in itertools.product(range(len(self.pairs)), (0, 1)):
                first, second = (index, side), (index, 1 - side)
                if repr([self.show(first), self.show(second)]) == expected:
                    return Pair(first, second, 1)
        raise UsageError("is not one of the listed pairs")


def _count_records(dataset: Any) -> int:
    has_length = isinstance(dataset, Sized) and getattr(dataset, "shape", None) != ()
    return len(dataset) if has_length else 1
