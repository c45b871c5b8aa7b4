"""The values in logs of formats 1 and 2: scalars, and lists that start with a tag."""

from typing import Any

_RENAMED_TAGS = {
    "bytes": "base64",
    "masked": "numpy.MaskedArray",
    "Fraction": "fractions.Fraction",
    "UUID": "uuid.UUID",
    "PurePath": "pathlib.PurePath",
}


def migrate_value(data: Any) -> Any:
    """Return the tagged JSON of format 3 for `data`. Raises ValueError at an unknown tag."""
    if type(data) is not list:
        return data
    match data:
        case ["list", items]:
            return [*map(migrate_value, items)]
        case ["tuple" | "set" | "frozenset" as tag, items]:
            return _make_tagged(tag, *items)
        case ["dict", keys, values]:
            return _make_tagged(
                "dict", *(["list", item] for item in zip(keys, values, strict=True))
            )
        case ["frozendict", *arguments]:
            return _make_tagged("builtins.frozendict", ["dict", *arguments])
        case ["array", shape, dtype, content]:
            return _make_tagged("binary_array", ["list", shape], dtype, ["bytes", content])
        case ["records", shape, *arguments]:
            return _make_tagged("record_array", ["list", shape], *arguments)
        case ["objects" | "strings", shape, items, *options]:
            return _make_tagged("object_array", ["list", shape], ["list", items], *options)
        case ["moment" | "text", str(tag), text]:
            return _make_tagged(tag, text)
        case ["dataclass", name, fields] | ["plain", _, name, fields]:
            # Format 1 has "plain" and the name of a module, which is ignored.
            return _make_tagged("dataclass", name, fields)
        case [
            "int" | "bytes" | "range" | "timedelta" | "sentinel" | "scalar" | "masked" as tag,
            *_,
        ]:
            return _make_tagged(tag, *data[1:])
    raise ValueError(f"A logged value has the unknown tag {data[:1]}.")


def _make_tagged(tag: str, *arguments: Any) -> dict[str, list[Any]]:
    return {f"${_RENAMED_TAGS.get(tag, tag)}": [*map(migrate_value, arguments)]}
