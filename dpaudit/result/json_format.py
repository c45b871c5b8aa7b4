"""The versioned JSON format of a saved result."""

from typing import Any

import msgspec

from dpaudit.serialization.result_codec import pack

FORMAT_VERSION = 4
# Each format only adds fields and tags, and the defaults preserve the meaning of an older result.
_READABLE_FORMATS = (1, 2, 3, 4)


def to_data(value: Any) -> Any:
    """Return `value` as JSON data, with each struct as an object and each tuple as a list."""
    if isinstance(value, tuple | list):
        return [to_data(item) for item in value]
    if not isinstance(value, msgspec.Struct):
        return pack(value)
    config = value.__struct_config__
    data = {config.tag_field: config.tag} if config.tag else {}
    for name, field in msgspec.structs.asdict(value).items():
        # A dataset keeps its own types, so that a replay passes exactly what the audit did.
        data[name] = pack(field) if name in ("dataset", "neighbor") else to_data(field)
    return data


def extract_fields(data: Any) -> Any:
    """Check the format of `data`, and return it without the keys that are not fields."""
    if not isinstance(data, dict) or "format_version" not in data:
        raise ValueError("it has no format_version")
    if (version := data.pop("format_version")) not in _READABLE_FORMATS:
        raise ValueError(f"its format is {version!r}; a newer dpaudit may read it")
    for derived_key in ("verdict", "witness"):
        data.pop(derived_key, None)
    return data
