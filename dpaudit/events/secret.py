"""The event that an output contains a secret record."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from dpaudit.base.arrays import Array
from dpaudit.base.text import format_value
from dpaudit.events.event import Event
from dpaudit.outputs import Batch, Table
from dpaudit.outputs.snapshot.copier import SCALAR_TYPES, snapshot_output

# A value of these types contains a secret only if it equals the secret.
_NUMBER_TYPES = frozenset({float, int})
_NUMBER_AND_TEXT_TYPES = _NUMBER_TYPES | {str}


class HoldsSecret(Event, frozen=True, tag="secret"):
    """The output has at most `most` values, and one of them is exactly `secret`.

    In a text, converted to lower case, every substring of the secret's length is one value.
    `variant`, `bits`, `way` and `copies` record how the secret was drawn and planted, so that a
    replay can draw another.
    """

    secret: str | int | float
    most: int
    variant: int
    bits: int
    way: int
    copies: int

    def __str__(self) -> str:
        secret = format_value(self.secret, 30)
        return f"the output holds the secret {secret} among at most {self.most:,} values"

    def compute_log_probability(self, secret_count: int) -> float:
        """Return log(`most` / `secret_count`), since no output matches over `most` secrets."""
        return math.log(self.most) - math.log(secret_count)

    def count_batch(self, batch: Batch, table: Table) -> Array:
        if isinstance(batch.outputs, list) and _NUMBER_TYPES.issuperset(map(type, batch.outputs)):
            return np.array([batch.outputs.count(self.secret)])
        return np.array([sum(map(self._matches_output, batch.iter_outputs()))])

    def _matches_output(self, output: Any) -> bool:
        secret, has_secret, value_count = self.secret, False, 0
        atomic_types = _NUMBER_TYPES if type(secret) is str else _NUMBER_AND_TEXT_TYPES
        for value in _iter_leaves(output, atomic_types):
            if type(value) is list:
                has_secret, value_count = has_secret or secret in value, value_count + len(value)
            elif type(secret) is str and type(value) in (str, bytes):
                text = value.lower()
                has_secret = (
                    has_secret or (secret if type(text) is str else secret.encode()) in text
                )
                value_count += max(len(text) - len(secret) + 1, 1)
            else:
                # Python numbers compare exactly, but a NumPy number can equal many secrets.
                number = value.item() if isinstance(value, np.generic) else value
                has_secret = has_secret or (type(number) in (int, float, bool) and number == secret)
                value_count += 1
        return has_secret and value_count <= self.most


def _iter_leaves(value: Any, atomic_types: frozenset[type]) -> Iterator[Any]:
    """Yield each scalar in `value`, or a whole list of them if all have `atomic_types`."""
    if type(value) in SCALAR_TYPES:
        yield value
    elif type(value) is np.ndarray:
        yield value.ravel().tolist()
    else:
        for parts in (value, [*value.values()]) if type(value) is dict else (value,):
            if atomic_types.issuperset(map(type, parts)):
                yield [*parts]
                continue
            for part in parts:
                is_key = type(parts) is not list and type(part) not in SCALAR_TYPES
                yield from _iter_leaves(snapshot_output(part) if is_key else part, atomic_types)
