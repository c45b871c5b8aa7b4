"""The base class of results and traces, which are equal if their JSON is equal."""

import json
from collections.abc import Callable
from typing import Any, Self

import msgspec

from dpaudit.claims import Claim
from dpaudit.errors import UsageError
from dpaudit.serialization.result_codec import unpack

# Reading or using edited data can raise these exceptions.
INVALID_DATA_ERRORS = (
    msgspec.ValidationError,
    ValueError,
    TypeError,
    LookupError,
    ArithmeticError,
    RecursionError,
)


class Saved(msgspec.Struct, frozen=True):
    def to_json(self) -> str:
        raise NotImplementedError

    def to_markdown(self) -> str:
        raise NotImplementedError

    @classmethod
    def _parse_json(
        cls, text: str | bytes, noun: str, extract_fields: Callable[[Any], Any]
    ) -> Self:
        """Parse `text`. `extract_fields` raises ValueError for an unsupported format."""
        try:
            fields = extract_fields(unpack(json.loads(text)))
            return msgspec.convert(fields, cls, dec_hook=lambda _, claim: Claim.from_data(claim))
        except INVALID_DATA_ERRORS as error:
            raise UsageError(f"This is not a {noun} that dpaudit can read: {error}") from None

    def _repr_markdown_(self) -> str:
        return self.to_markdown()

    def __eq__(self, other: object) -> bool:
        # Datasets may hold NaN or arrays, which do not compare as plain values.
        return isinstance(other, Saved) and self.to_json() == other.to_json()

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.to_json())
