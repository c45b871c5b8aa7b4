"""The codec of results, traces and sealed events. Its datasets come from `serialize_dataset`."""

import functools
from typing import Any

import msgspec
import numpy as np

from dpaudit import limits
from dpaudit.base.declaration import Declared
from dpaudit.serialization.codec import Codec, TypeEntry
from dpaudit.serialization.datasets import Float64, Frame, Keyed, Opaque, Special, serialize_dataset
from dpaudit.serialization.type_table import CORE_TYPES, DATE, DATETIME


class _ResultCodec(Codec):
    """Saves a subclass of a builtin type as that type, and a claim or a relation as its data."""

    def encode(self, value: Any) -> Any:
        match value:
            case bool() | Float64() | Keyed():
                pass
            case Declared():
                return self.encode(value.to_data())
            case dict():
                value = {_normalize_text(key): item for key, item in value.items()}
            case int() | float() | bytes() | list() | tuple():
                base = next(cls for cls in type(value).__mro__ if cls.__module__ == "builtins")
                value = base(value)
        return super().encode(_normalize_text(value))


def _normalize_text(value: Any) -> Any:
    return str.__str__(value) if isinstance(value, str) else value


def _encode_array(array: Any) -> tuple[Any, ...]:
    return array.dtype.str, list(array.shape), array.ravel().tolist()


def _decode_array(type_code: str, shape: list[int], items: list[Any]) -> Any:
    dtype = np.dtype(type_code)
    # A file must not request a huge item size.
    if dtype.kind not in "biufOU" or dtype.itemsize * len(items) > 4 * limits.MAX_RESULT_BYTES:
        raise ValueError(f"it holds an array of type {type_code!r}")
    flat = np.array(items, dtype) if dtype.kind == "U" else np.fromiter(items, dtype)
    return flat.reshape(shape)


def _make_struct_entry(cls: type[msgspec.Struct]) -> TypeEntry:
    def encode_fields(value: msgspec.Struct) -> tuple[Any, ...]:
        fields = msgspec.structs.astuple(value)
        # A frame of format 1 has no details, and is written back without them.
        return fields[:-1] if fields[-1] is None else fields

    tag = cls.__name__.lower()
    return TypeEntry(cls, encode_fields, lambda *fields: msgspec.convert(fields, cls), tag)


_sort_set = functools.partial(sorted, key=repr)
_RESULT_TYPES = [
    # Sets are sorted, so that the text does not depend on the hash seed.
    *(entry._replace(encode=_sort_set) for entry in CORE_TYPES if entry.type in (set, frozenset)),
    *CORE_TYPES,
    DATE,
    DATETIME,
    TypeEntry(bytes, bytes.hex, bytes.fromhex, "bytes"),
    TypeEntry(np.ndarray, _encode_array, _decode_array, "array"),
    TypeEntry(np.generic, np.array, lambda item: serialize_dataset(np.asarray(item)[()]), "scalar"),
    TypeEntry(Keyed, lambda mapping: (mapping.type_name, dict(mapping)), Keyed, "keyed"),
    *(_make_struct_entry(cls) for cls in (Frame, Opaque, Special)),
]
_CODEC = _ResultCodec(_RESULT_TYPES)
pack, unpack = _CODEC.encode, _CODEC.decode
