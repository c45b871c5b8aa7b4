"""The tagged-JSON codec. A value that JSON cannot represent is written as `{"$tag": arguments}`.

Decoding calls only the functions of the codec's entries, so it never imports or runs anything
that the data names. The guest interpreter loads this module, so it must run on Python 3.8.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from ..base.introspection import get_package_name

_JSON_TYPES = frozenset({type(None), bool, str})
_INTEGER_LIMIT = 2**63


class TypeEntry(NamedTuple):
    """One row of a table of types."""

    type: Any
    """A class, or its name as "package.Class". Subclasses match, except those of a builtin type."""
    encode: Callable[[Any], Any]
    """Returns the arguments of `decode` as a tuple, a list or one bare value, or None to decline.

    The codec encodes the arguments recursively.
    """
    decode: Callable[..., Any]
    tag: str = ""
    """The name in JSON. It defaults to `type`."""


class Codec:
    """Encodes and decodes the JSON types and the types in `entries`.

    `fallback` returns the JSON for a value that no entry accepts. By default it is a TypeError.
    """

    def __init__(
        self, entries: Iterable[TypeEntry], fallback: Callable[[Any], Any] | None = None
    ) -> None:
        self._entries = [entry._replace(tag=entry.tag or entry.type) for entry in entries]
        self._fallback = fallback
        self.decoders = {f"${entry.tag}": entry.decode for entry in self._entries}
        """The constructor for each key, such as "$tuple"."""
        self.find_entries = functools.lru_cache(1024)(self._find_entries)

    def encode(self, value: Any) -> Any:
        cls: type = type(value)
        if _is_json_scalar(value):
            return value
        if cls is list:
            return self._encode_items(value)
        if cls is dict and all(type(key) is str and key[:1] != "$" for key in value):
            return {key: self.encode(item) for key, item in value.items()}
        for entry in self.find_entries(cls):
            arguments = entry.encode(value)
            if arguments is not None:
                encode = self._encode_items if type(arguments) in (tuple, list) else self.encode
                return {f"${entry.tag}": encode(arguments)}
        if self._fallback is None:
            raise TypeError(f"Cannot save a value of type {cls.__name__}.")
        return self._fallback(value)

    def decode(self, data: Any) -> Any:
        if type(data) is list:
            return [self.decode(item) if type(item) in (list, dict) else item for item in data]
        if type(data) is not dict:
            return data
        if len(data) == 1:
            ((key, content),) = data.items()
            if key in self.decoders:
                arguments = content if type(content) is list else [content]
                return self.decoders[key](*self.decode(arguments))
        return {key: self.decode(item) for key, item in data.items()}

    def _encode_items(self, items: Iterable[Any]) -> list[Any]:
        return [item if _is_json_scalar(item) else self.encode(item) for item in items]

    def _find_entries(self, cls: type) -> list[TypeEntry]:
        """Return the entries that match `cls`, with the most specific class first."""
        return [
            entry
            for base in cls.__mro__
            if base is cls or base.__module__ != "builtins"
            for entry in self._entries
            if entry.type in (base, f"{get_package_name(base)}.{base.__name__}")
        ]


def _is_json_scalar(value: Any) -> bool:
    cls = type(value)
    if cls is float:
        return math.isfinite(value)
    return -_INTEGER_LIMIT <= value < _INTEGER_LIMIT if cls is int else cls in _JSON_TYPES
