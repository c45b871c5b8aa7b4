"""Follows noise through arithmetic. A cell is one number that holds noise: `base + factor × draw`.

A float is known by its value, wherever it has been copied. An integer could be anyone's, so it is
known by the object that holds it.
"""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from dpaudit.base.arrays import Array
from dpaudit.serialization.datasets import get_frame_library

_NUMBERS = (int, float, np.integer, np.floating)
_PROBED = 16


class Columns:
    """Arrays that grow together. Row 0 stands for "none"."""

    def __init__(self, **kinds: type) -> None:
        self.size, self._names = 1, list(kinds)
        self._room = 64
        vars(self).update({name: np.zeros(self._room, kind) for name, kind in kinds.items()})

    def __getattr__(self, name: str) -> Array:
        raise AttributeError(name)

    def add(self, count: int, **values: Any) -> Array:
        start, self.size = self.size, self.size + count
        columns = vars(self)
        if self.size > self._room:
            self._room = 2 * self.size
            for name in self._names:
                old, columns[name] = columns[name], np.zeros(self._room, columns[name].dtype)
                columns[name][:start] = old[:start]
        for name, value in values.items():
            columns[name][start : self.size] = value
        return np.arange(start, self.size)


class _Integer(int):
    """Python shares its small integers, so noise needs an object of its own."""

    __slots__ = ()


class _Integers(np.ndarray[Any, Any]):
    """An array of integer noise, whose items are still known once they are taken out."""

    __slots__ = ()
    index: ClassVar[Index | None] = None

    def __getitem__(self, key: Any) -> Any:
        item, index = self.view(np.ndarray)[key], _Integers.index
        cells = index.held(self) if index else None
        return item if index is None or cells is None else index.hold(item, cells[key])

    def __setitem__(self, key: Any, value: Any) -> None:
        self.view(np.ndarray)[key] = value
        if (index := _Integers.index) and (cells := index.held(self)) is not None:
            cells[key] = 0 if (found := index.find(value)) is None else found

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __array_wrap__(self, array: Any, context: Any = None, scalar: bool = False) -> Any:
        return array if array is self else array.view(np.ndarray)[()]

    def __reduce__(self) -> Any:
        return self.view(np.ndarray).__reduce__()

    def __repr__(self) -> str:
        return repr(self.view(np.ndarray))


def numbers(value: Any) -> Array | None:
    """The value as an array of real numbers, if it is one."""
    if isinstance(value, list | tuple):
        if not value or not isinstance(value[0], (*_NUMBERS, list, tuple, np.ndarray)):
            return None
    elif not isinstance(value, (*_NUMBERS, np.ndarray)) and not (
        get_frame_library(value) and hasattr(value, "shape")
    ):
        return None
    try:
        array = np.asarray(value)
        if array.dtype == object and array.size and isinstance(array.flat[0], _NUMBERS):
            array = array.astype(float)
    except ValueError, TypeError, OverflowError:
        return None
    return array if array.dtype.kind in "biuf" else None


def refilled(model: Any, values: Array) -> Any:
    """These numbers in a container like `model`. An array is itself overwritten."""
    old = np.asarray(model)
    values = values.reshape(old.shape)
    if (old.dtype.kind in "biu" and not (values % 1).any()) or old.dtype.kind == "f":
        values = values.astype(old.dtype)
    if isinstance(model, np.ndarray):
        if model.dtype != values.dtype or not model.flags.writeable:
            return values
        np.asarray(model)[...] = values
        return model
    if isinstance(model, np.generic):
        return values[()]
    if get_frame_library(model) == "pandas":
        labels = {"name": model.name} if model.ndim == 1 else {"columns": model.columns}
        return type(model)(values, index=model.index, **labels)
    if get_frame_library(model):
        is_series = values.ndim == 1
        return type(model)(model.name, values) if is_series else type(model)(values, model.columns)
    return values.tolist()


class Index:
    """Finds the cells that a value holds."""

    def __init__(self, cells: Columns) -> None:
        self._cells = cells
        self._by_value: dict[float, int] = {}
        self._waiting: list[tuple[Array, Array]] = []
        self._by_identity: dict[int, tuple[Any, Array]] = {}
        _Integers.index = self

    def close(self) -> None:
        _Integers.index = None

    def enter(self, result: Any, cells: Array, by_value: bool = True) -> Any:
        """Remember a new result. Returns the object that the mechanism must get in its place."""
        values = self._cells.value[cells]
        is_fraction = (
            (values % 1 > 0) & (values != self._cells.base[cells]) & (cells > 0) & by_value
        )
        if is_fraction.all():
            self._waiting.append((values, cells))
            return result
        self._waiting.append((values[is_fraction], cells[is_fraction]))
        return self.hold(result, cells.reshape(np.shape(result)))

    def hold(self, value: Any, cells: Array) -> Any:
        if type(value) is list:
            value[:] = map(self.hold, value, cells, strict=False)
        elif cells.any():
            if type(value) is np.ndarray:
                value = value.view(_Integers)
            elif isinstance(value, _NUMBERS) and not isinstance(value, bool):
                value = _Integer(value) if isinstance(value, int) else value * 1
            self._by_identity[id(value)] = value, np.asarray(cells)
        return value

    def held(self, value: Any) -> Array | None:
        return self._by_identity.get(id(value), (None, None))[1]

    def find(self, value: Any) -> Array | None:
        """The cell of each number in the value, with 0 for none. None if it holds no noise."""
        if (held := self.held(value)) is not None:
            return self._unchanged(value, held)
        kind = type(value)
        if kind is int or kind is str:
            return None
        if isinstance(value, float):
            cell = self._known().get(value)
            return None if cell is None else np.asarray(cell)
        if (array := numbers(value)) is None or not array.size:
            return None
        if self._by_identity and isinstance(value, list | tuple):
            none = np.zeros(array.shape[1:], int)
            found = np.array([none if (c := self.find(item)) is None else c for item in value])
            return found if found.any() else None
        if array.dtype.kind != "f":
            return None
        known, flat = self._known(), array.ravel()
        if known.keys().isdisjoint(flat[:: flat.size // _PROBED + 1].tolist()) and (
            flat.size > 4096 or known.keys().isdisjoint(flat.tolist())
        ):
            return None
        return np.array([known.get(number, 0) for number in flat.tolist()]).reshape(array.shape)

    def _unchanged(self, value: Any, cells: Array) -> Array | None:
        """Code that is not traced may have written to the array since."""
        if (array := numbers(value)) is None or array.shape != cells.shape:
            return None
        cells = np.where(self._cells.value[cells] == array, cells, 0)
        is_open = array.dtype.kind == "f" and not cells.all()
        if is_open and (by_value := self.find(np.array(array))) is not None:
            cells = np.where(cells, cells, by_value)
        return cells if cells.any() else None

    def _known(self) -> dict[float, int]:
        for values, cells in self._waiting:
            self._by_value.update(zip(values.tolist(), cells.tolist(), strict=True))
        self._waiting.clear()
        return self._by_value


# An output must not look different for having been traced.
_Integer.__name__, _Integers.__name__ = "int", "ndarray"
