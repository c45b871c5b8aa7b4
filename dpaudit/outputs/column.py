"""The identifier of one number or flag that is computed from an output."""

import contextlib
from typing import Literal, NamedTuple

import msgspec

from dpaudit.base.text import escape_text, truncate_text
from dpaudit.options import ERRORS, FLOAT_BITS, ORDER, VALUES
from dpaudit.outputs.rows.filters import parse_filter

Kind = Literal[
    "value", "sum", "length", "keys", "members", "parity", "bits", "position", "ordered",
    "count", "log count", "first row", "last row", "excess precision",
    "is", "has", "type", "types", "odd type", "dtype", "error", "warning",
]  # fmt: skip

_NUMBER_TEMPLATES = {
    "value": "{path}",
    "sum": "sum({path})",
    "length": "len({path})",
    "keys": "the number of keys in {path}",
    "members": "the number of members of {path}",
    "parity": "{path} mod 2",
    "bits": "the binary exponent of the lowest set bit of {path}",
    "position": "the position (from 0) of key {token} in {path}",
    "ordered": "{path}",
    "excess precision": "{path}",
    "count": "the number of rows of {path} with {token}",
    "log count": "ln(1 + the number of rows of {path} with {token})",
    "first row": "the position (from 0) of the first row of {path} with {token}",
    "last row": "the position (from 0) of the last row of {path} with {token}",
}
_FLAG_TEMPLATES = {
    "is": ("{path} is {token}", "{path} is not {token}"),
    "has": ("{token} is in {path}", "{token} is not in {path}"),
    "type": ("{path} has the type {token}", "{path} does not have the type {token}"),
    "types": (
        "the numbers in {path} all have the type {token}",
        "the numbers in {path} do not all have the type {token}, or there are none",
    ),
    "odd type": (
        "{path} has the type {token}, unlike another number beside it",
        "{path} does not have the type {token}, or all the numbers beside it do",
    ),
    "dtype": ("{path} is an array of {token}", "{path} is not an array of {token}"),
    "error": ("the call raises {token}", "the call does not raise {token}"),
    "warning": ("the call warns with {token}", "the call does not warn with {token}"),
}
_CHANNELS = {
    "bits": FLOAT_BITS,
    "excess precision": FLOAT_BITS,
    "position": ORDER,
    "ordered": ORDER,
    "first row": ORDER,
    "last row": ORDER,
    "error": ERRORS,
    "warning": ERRORS,
}
SIZE_KINDS = ("length", "keys", "members")
FILTER_KINDS = frozenset({"count", "log count", "first row", "last row"})
"""The kinds whose token is a serialized `Filter` on the rows of a table."""


class Column(NamedTuple):
    """Identifies a number, a row count or a flag: NaN, 0 or False for an output that lacks it."""

    kind: Kind
    path: str
    token: str = ""

    @property
    def is_flag(self) -> bool:
        return self.kind in _FLAG_TEMPLATES

    @property
    def channel(self) -> str:
        return _CHANNELS.get(self.kind, VALUES)

    @property
    def source(self) -> Column:
        """The stored column from which this column is computed."""
        if self.kind == "log count":
            return self._replace(kind="count")
        return Column("value", self.path) if self.kind in ("bits", "parity") else self

    def __str__(self) -> str:
        return self.format_condition(True)

    def format_condition(self, is_true: bool) -> str:
        """Describe the column in English. A flag is negated unless `is_true`."""
        flag_templates = _FLAG_TEMPLATES.get(self.kind)
        template = flag_templates[not is_true] if flag_templates else _NUMBER_TEMPLATES[self.kind]
        path, token = (escape_text(truncate_text(part, 120)) for part in self[1:])
        if self.kind in FILTER_KINDS:
            # A sealed event shows a placeholder for its filter.
            with contextlib.suppress(msgspec.DecodeError):
                token = str(parse_filter(self.token))
        return template.format(path=path, token=token)
