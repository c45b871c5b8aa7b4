"""Converts records to the list, array, series or frame that the mechanism receives."""

from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from itertools import repeat
from operator import itemgetter
from typing import Any

import numpy as np

from dpaudit.base import checks
from dpaudit.base.arrays import Array
from dpaudit.errors import UsageError
from dpaudit.records import Categories, Dates, Nullable, Records, Rows
from dpaudit.records.nullable import unwrap_nullable

CONTAINERS = ("list", "numpy", "pandas", "polars")
_MAX_EXACT_INTEGER = 2**53
# Each slice of a frame costs as much as copying thousands of its rows.
_MAX_FRAME_SLICES = 32


def check_container(container: str) -> None:
    checks.check_choice("container", container, CONTAINERS)
    if container != "list" and find_spec(container) is None:
        raise UsageError(f'container="{container}" needs the package: pip install {container}')


def make_input_factory(container: str, domain: Records, records: list[Any]) -> Callable[[], Any]:
    """Return a function that creates a fresh `container` of `records`."""
    table = build_container(container, domain, to_columns(domain, records))
    return make_copier(container, domain, table)


def to_columns(domain: Records, records: list[Any]) -> list[list[Any]]:
    """Return one list for each column of `Rows`, or `records` as the only column."""
    if not isinstance(domain, Rows):
        return [records]
    return [list(map(itemgetter(index), records)) for index in range(len(domain.columns))]


def build_container(container: str, domain: Records, columns: list[list[Any]]) -> Any:
    if not isinstance(domain, Rows):
        (values,) = columns
        if container == "list":
            return values
        if container == "numpy":
            return _build_array(domain, values)
        return _build_series(container, domain, values)
    if container == "list":
        return list(map(dict, map(zip, repeat(domain.columns), zip(*columns, strict=True))))
    items = zip(domain.columns.items(), columns, strict=True)
    if container == "numpy":
        arrays = {name: _build_array(column, values) for (name, column), values in items}
        return _stack_columns(domain, arrays)
    series = {name: _build_series(container, column, values) for (name, column), values in items}
    return import_module(container).DataFrame(series)


def make_copier(container: str, domain: Records, table: Any) -> Callable[[], Any]:
    if container == "list" and isinstance(domain, Rows):
        return lambda: list(map(dict.copy, table))
    return table.clone if container == "polars" else table.copy  # type: ignore[no-any-return]


def splice_tables(container: str, tables: list[Any], slices: list[tuple[int, int, int]]) -> Any:
    """Concatenate `tables[index][start:stop]` for each `(index, start, stop)` in `slices`."""
    if container == "list":
        rows: list[Any] = []
        for index, start, stop in slices:
            rows += tables[index][start:stop]
        return rows
    if container == "numpy" or len(slices) <= _MAX_FRAME_SLICES:
        parts = [tables[index][start:stop] for index, start, stop in slices]
        return _concatenate_tables(container, parts or [tables[0][:0]])
    offsets = np.cumsum([0, *map(len, tables)])
    indices = np.concatenate([offsets[index] + np.arange(*ends) for index, *ends in slices])
    frame = _concatenate_tables(container, tables)
    return frame.take(indices).reset_index(drop=True) if container == "pandas" else frame[indices]


def _concatenate_tables(container: str, tables: list[Any]) -> Any:
    if container == "numpy":
        return np.concatenate(tables)
    # The boundaries must not show in an index, or in the order in which floats are summed.
    options = {"ignore_index" if container == "pandas" else "rechunk": True}
    return import_module(container).concat(tables, **options)


def _list_examples(domain: Records) -> list[Any]:
    """Return the values that determine a column's dtype. A data-dependent dtype would leak."""
    return list(domain.values) if isinstance(domain, Categories) else domain.notable()


def _exceeds_float_precision(domain: Records) -> bool:
    examples = _list_examples(domain)
    return any(type(value) is int and abs(value) > _MAX_EXACT_INTEGER for value in examples)


def _infer_dtype(domain: Records) -> np.dtype[Any]:
    if isinstance(domain, Dates):
        return np.dtype("datetime64[us]" if domain.has_times else "datetime64[D]")
    if isinstance(domain, Nullable):
        # Only float and datetime dtypes can represent a missing value.
        dtype = _infer_dtype(domain.domain)
        return dtype if dtype.kind in "fM" else np.dtype("O")
    examples = _list_examples(domain)
    types = set(map(type, examples))
    dtype = np.array(examples).dtype if types == {bool} or types <= {int, float} else np.dtype("O")
    return np.dtype("O") if dtype.kind == "f" and _exceeds_float_precision(domain) else dtype


def _build_array(domain: Records, values: list[Any]) -> Array:
    if isinstance(dates := unwrap_nullable(domain), Dates) and dates.is_utc:
        values = [value and value.replace(tzinfo=None) for value in values]
    return np.fromiter(values, dtype=_infer_dtype(domain), count=len(values))


def _build_series(container: str, domain: Records, values: list[Any]) -> Any:
    library, inner_domain = import_module(container), unwrap_nullable(domain)
    is_pandas, dtype = container == "pandas", _infer_dtype(inner_domain)
    if dtype.kind == "O":
        series_dtype = _infer_series_dtype(library, _list_examples(inner_domain))
        return library.Series(values, dtype=series_dtype)
    if isinstance(inner_domain, Dates):
        array = _build_array(domain, values)
        series = library.Series(array.astype("datetime64[us]") if is_pandas else array)
        if not inner_domain.is_utc:
            return series
        return series.dt.tz_localize("UTC") if is_pandas else series.dt.replace_time_zone("UTC")
    if inner_domain is domain or (is_pandas and dtype.kind == "f"):
        return library.Series(_build_array(domain, values))
    empty = np.empty(0, dtype)
    nullable_dtype = (library.array(empty) if is_pandas else library.Series(empty)).dtype
    return library.Series(values, dtype=nullable_dtype)


def _infer_series_dtype(library: Any, examples: list[Any]) -> Any:
    """Return the dtype that `library` infers if it preserves `examples`, or else object."""
    # Polars rejects mixed values with errors of several classes, and stores tuples as lists.
    with suppress(Exception):
        series = library.Series(examples)
        if repr(_to_nested_lists(series.to_list())) == repr(_to_nested_lists(examples)):
            return series.dtype
    return getattr(library, "Object", object)


def _to_nested_lists(value: Any) -> Any:
    return list(map(_to_nested_lists, value)) if isinstance(value, tuple | list) else value


def _stack_columns(domain: Rows, columns: dict[str, Array]) -> Array:
    """Return a matrix if one numeric dtype holds every column exactly, else a structured array."""
    arrays = list(columns.values())
    dtypes = {array.dtype for array in arrays}
    if all(dtype.kind in "biuf" for dtype in dtypes) and (
        len(dtypes) == 1 or not any(map(_exceeds_float_precision, domain.columns.values()))
    ):
        return np.column_stack(arrays)
    table = np.empty(len(arrays[0]), [(name, array.dtype) for name, array in columns.items()])
    for field, array in zip(table.dtype.names or (), arrays, strict=True):
        table[field] = array
    return table
