"""Encodes the outputs, datasets and step results in a log."""

import dataclasses
from typing import Any

from dpaudit.neighbors.edit_scripts import AroundRows
from dpaudit.outputs.snapshot import plain
from dpaudit.serialization.codec import Codec, TypeEntry
from dpaudit.serialization.migrations.log_values import migrate_value
from dpaudit.serialization.type_table import TRANSPORT_TYPES

# The names are part of the format.
_DATACLASSES: dict[str, Any] = {
    "Extended": plain.Extended,
    "Coded": plain.Coded,
    "Frame": plain.Frame,
    "Own": AroundRows,
}
_DATACLASS_NAMES = {cls: name for name, cls in _DATACLASSES.items()}


def encode_value(value: Any) -> dict[str, Any]:
    """Wrap the tagged JSON in an object. No value of formats 1 and 2 is one, and a log may mix."""
    return {"value": VALUE_CODEC.encode(value)}


def decode_value(data: Any) -> Any:
    return VALUE_CODEC.decode(data["value"] if isinstance(data, dict) else migrate_value(data))


def _encode_dataclass(value: Any) -> tuple[str, dict[str, Any]]:
    fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return _DATACLASS_NAMES[type(value)], fields


def decode_dataclass(name: str, fields: dict[str, Any]) -> Any:
    return _DATACLASSES[name](**fields)


VALUE_CODEC = Codec(
    TRANSPORT_TYPES
    + [TypeEntry(cls, _encode_dataclass, decode_dataclass, "dataclass") for cls in _DATACLASS_NAMES]
)
