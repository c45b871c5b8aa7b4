"""A domain of strings."""

import itertools
import string
from collections.abc import Iterator
from dataclasses import dataclass
from random import Random
from typing import Any, Self

from dpaudit.base import checks
from dpaudit.records.domain import Record, Records, Secrets

# The alphabet is lowercase, so that a secret survives a mechanism that folds case.
_SECRET_ALPHABET = string.ascii_lowercase + "234567"
_BITS_PER_LETTER = 5


@dataclass(frozen=True, repr=False)
class Strings(Records, kind="strings"):
    """A record is any string.

    Args:
        max_length: the maximum number of characters, or None for no limit.

    Raises:
        UsageError: if `max_length` is not a positive integer or None.
    """

    max_length: int | None = None

    def __post_init__(self) -> None:
        if self.max_length is not None:
            self._set_fields(
                max_length=checks.check_integer("max_length", self.max_length, minimum=1)
            )

    @classmethod
    def from_text(cls, text: str) -> Self:
        return cls(int(text) if text else None)

    def notable(self) -> list[Record]:
        texts = ["a", "b", "c", "", "z" * 40, "A", "a b", "é", "0"]
        return list(dict.fromkeys(text[: self.max_length] for text in texts))

    def draw(self, rng: Random) -> Record:
        return "".join(rng.choices(string.ascii_lowercase, k=rng.randint(1, 6)))[: self.max_length]

    def enumerated(self) -> Iterator[Record]:
        for length in itertools.islice(itertools.count(1), self.max_length):
            yield from map("".join, itertools.product(string.ascii_lowercase, repeat=length))

    def admit(self, value: Any) -> Record:
        if isinstance(value, str) and value[: self.max_length] == value:
            return str(value)
        raise self.outside()

    def secrets(self, bits: int) -> list[Secrets]:
        required_length = -(-bits // _BITS_PER_LETTER)
        length = min(required_length, self.max_length or required_length)

        def encode_secret(index: int) -> tuple[str, str]:
            bit_offsets = range(0, length * _BITS_PER_LETTER, _BITS_PER_LETTER)
            text = "".join(_SECRET_ALPHABET[(index >> offset) & 31] for offset in bit_offsets)
            return text, text

        return [Secrets(len(_SECRET_ALPHABET) ** length, encode_secret)]
