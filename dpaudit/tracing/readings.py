"""An output as its parts, by path, so that two outputs can be compared part by part."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from dpaudit.base.arrays import Array
from dpaudit.base.text import remove_addresses
from dpaudit.outputs.snapshot.copier import snapshot_output

Parts = dict[str, Any]
ERROR = "the error"
ORDER = "the order of "
_TOLERANCE = 1e-9
_MOST_CELLS = 20_000


def parts_of(output: Any, keeps_order: bool) -> Parts:
    return dict(_parts("output", snapshot_output(output), keeps_order))


def error_parts(error: BaseException) -> Parts:
    return {ERROR: remove_addresses(f"{type(error).__name__}: {error}")}


def _parts(path: str, value: Any, keeps_order: bool) -> Iterator[tuple[str, Any]]:
    if isinstance(value, int | float | np.number | np.bool_):
        yield path, hex(value) if isinstance(value, int) and abs(value) > 1e308 else float(value)
    elif isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        yield path, np.array(value, float) if value.size else "empty"
    elif isinstance(value, list | tuple | np.ndarray):
        if len(value) and all(isinstance(item, float) for item in value):
            yield path, np.array(value, float)
            return
        yield f"the length of {path}", float(len(value))
        for position, item in enumerate(value):
            yield from _parts(f"{path}[{position}]", item, keeps_order)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _parts(f"{path}[{key!r}]", item, keeps_order)
        if keeps_order and len(value) > 1:
            yield ORDER + path, repr(list(value))
    elif isinstance(value, set | frozenset):
        yield from ((f"{path}[{member!r}]", "present") for member in value)
    elif dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            step = "" if field.name in ("value", "columns") else f".{field.name}"
            yield from _parts(path + step, getattr(value, field.name), keeps_order)
    else:
        yield path, repr(value)


def is_same(first: Any, second: Any) -> bool:
    """Up to rounding. The low bits of floats are for `audit` to judge."""
    if isinstance(first, float) and isinstance(second, float):
        is_close = abs(first - second) <= _TOLERANCE * min(abs(first), abs(second))
        return first == second or is_close or (first != first and second != second)
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        if first.shape != second.shape:
            return False
        slack = 1e-13 * np.abs(first[np.isfinite(first)]).max(initial=0)
        return bool((first == second).all() or np.allclose(first, second, _TOLERANCE, slack, True))
    return type(first) is type(second) and bool(first == second)


def differences(first: Parts, second: Parts) -> list[str]:
    return [path for path in first | second if not is_same(first.get(path), second.get(path))]


def one_by_one(parts: Parts) -> Parts:
    """The same, with each number of an array as a part of its own."""
    cells: Parts = {}
    for path, value in parts.items():
        if not isinstance(value, np.ndarray):
            cells[path] = value
            continue
        cells[f"the length of {path}"] = float(len(value)) if value.ndim else 0.0
        for index, _ in zip(np.ndindex(value.shape), range(_MOST_CELLS), strict=False):
            cells[path + "".join(f"[{i}]" for i in index)] = float(value[index])
    return cells


def all_numbers(parts: Parts) -> Array:
    values = (np.ravel(value) for value in parts.values() if isinstance(value, float | np.ndarray))
    return np.concatenate([[], *values])
