"""The `around` dataset. It may be sensitive, so only edits to it are ever shown."""

import contextlib
import functools
import hashlib
from collections.abc import Callable, Iterator, Mapping, Sized
from importlib import import_module
from itertools import repeat
from operator import itemgetter
from typing import Any

import msgspec
import numpy as np

from dpaudit import limits
from dpaudit.errors import UsageError, UsageTypeError
from dpaudit.neighbors.containers import build_container, make_copier, splice_tables, to_columns
from dpaudit.neighbors.edit_scripts import AroundRows, RecordRuns, merge_runs
from dpaudit.records import Records, Rows
from dpaudit.serialization.datasets import get_frame_library

_REPR_CHUNK_SIZE = 512


class _Edit(msgspec.Struct, forbid_unknown_fields=True):
    at: int
    remove: int
    insert: list[Any]


class _Edited(msgspec.Struct, forbid_unknown_fields=True):
    around: str
    edits: list[_Edit]


class Around:
    """A real dataset, validated against `domain` and stored by column."""

    def __init__(self, dataset: Any, domain: Records) -> None:
        self.domain = domain
        self.columns = _validate_columns(dataset, domain)
        self.size = len(self.columns[0])
        fingerprint, key = hashlib.sha256(b"fingerprint"), hashlib.sha256(b"key")
        for chunk in _iter_repr_chunks(domain, self.columns):
            fingerprint.update(chunk)
            key.update(chunk)
        self.fingerprint, self.key = fingerprint.hexdigest()[:12], key.digest()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_container_cache"}

    def __repr__(self) -> str:
        return f"<dataset {self.fingerprint}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Around) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    @functools.cached_property
    def _container_cache(self) -> dict[str, Any]:
        return {}

    def make_input_factory(self, container: str, dataset: RecordRuns) -> Callable[[], Any]:
        """Splice `dataset` from the real rows, which are converted to `container` only once."""
        if container not in self._container_cache:
            self._container_cache[container] = build_container(container, self.domain, self.columns)
        slices: list[tuple[int, int, int]] = []
        synthetic: list[Any] = []
        for record, copies in dataset:
            if isinstance(record, AroundRows):
                slices.append((0, record.start, record.start + copies))
            else:
                slices.append((1, len(synthetic), len(synthetic) + copies))
                synthetic += [record] * copies
        tables = [self._container_cache[container]]
        if synthetic:
            columns = to_columns(self.domain, synthetic)
            tables.append(build_container(container, self.domain, columns))
        return make_copier(container, self.domain, splice_tables(container, tables, slices))

    def serialize_edits(self, dataset: RecordRuns) -> dict[str, Any]:
        """Return `dataset` as plain data that holds no real row."""
        edits: list[_Edit] = []
        index, inserted = 0, []
        for record, copies in (*dataset, (AroundRows(self.size), 0)):
            if not isinstance(record, AroundRows):
                inserted += [self.domain.plain(record)] * copies
                continue
            if inserted or record.start > index:
                edits.append(_Edit(index, record.start - index, inserted))
            index, inserted = record.start + copies, []
        return {"around": self.fingerprint, "edits": list(map(msgspec.structs.asdict, edits))}

    def deserialize_edits(self, data: Any) -> RecordRuns:
        runs: list[tuple[Any, int]] = []
        index = 0
        for edit in msgspec.convert(data, _Edited).edits:
            if not index <= edit.at <= edit.at + edit.remove <= self.size:
                raise UsageError("edits rows that `around` does not have")
            runs.append((AroundRows(index), edit.at - index))
            runs += [(self.domain.admit(value), 1) for value in edit.insert]
            index = edit.at + edit.remove
        return merge_runs([*runs, (AroundRows(index), self.size - index)])


def _validate_columns(dataset: Any, domain: Records) -> list[list[Any]]:
    if not isinstance(dataset, Sized) or isinstance(dataset, str | bytes | Mapping):
        raise UsageTypeError(
            "around must be a list of records, an array, a series or a frame, "
            f"not a {type(dataset).__name__}."
        )
    if len(dataset) > limits.MAX_DATASET_RECORDS:
        raise UsageError(f"around may have at most {limits.MAX_DATASET_RECORDS:,} records.")
    columns = _get_named_columns(dataset, domain)
    values = _to_list(dataset) if columns is None else []
    # The fast path validates whole columns.
    with contextlib.suppress(UsageError, KeyError):
        if not isinstance(domain, Rows):
            if columns is None:
                return [domain.admit_all(values)]
        elif columns is not None or set(map(type, values)) == {dict}:
            return [
                column_domain.admit_all(
                    list(map(itemgetter(name), values))
                    if columns is None
                    else _to_list(columns[name])
                )
                for name, column_domain in domain.columns.items()
            ]
    # The slow path validates record by record, and so can name the first invalid one.
    rows = (
        values
        if columns is None
        else map(
            dict, map(zip, repeat(columns), zip(*map(_to_list, columns.values()), strict=True))
        )
    )
    records = []
    for number, value in enumerate(rows, start=1):
        try:
            records.append(domain.admit(value))
        except UsageError as error:
            raise UsageError(f"Record {number} of `around` {error}.") from None
    return to_columns(domain, records)


def _get_named_columns(table: Any, domain: Records) -> dict[Any, Any] | None:
    """Return the columns of a frame or an array by name, or None if `table` has no columns."""
    if (library := get_frame_library(table)) and hasattr(table, "columns"):
        return dict(table.items() if library == "pandas" else table.to_dict())
    if isinstance(table, np.ndarray) and isinstance(domain, Rows):
        if table.dtype.names:
            return {name: table[name] for name in table.dtype.names}
        if table.shape[1:] == (len(domain.columns),):
            return dict(zip(domain.columns, table.T, strict=True))
    return None


def _to_list(column: Any) -> list[Any]:
    if hasattr(type(column), "to_pylist"):  # An Arrow array or table.
        return list(column.to_pylist())
    library = get_frame_library(column)
    if library == "pandas" and hasattr(column.array, "to_pydatetime"):
        return list(column.array.to_pydatetime())  # Much faster than creating pandas timestamps.
    if library:
        missing = getattr(import_module(library), "NA", None)
        return [None if value is missing else value for value in column.to_list()]
    is_plain_array = isinstance(column, np.ndarray) and column.dtype.kind != "M"
    return list(column.tolist() if is_plain_array else column)


def _iter_repr_chunks(domain: Records, columns: list[list[Any]]) -> Iterator[bytes]:
    """Yield the repr of the list of records. Saved results depend on exactly these bytes."""
    yield b"["
    for start in range(0, len(columns[0]), _REPR_CHUNK_SIZE):
        chunk = [column[start : start + _REPR_CHUNK_SIZE] for column in columns]
        records = list(zip(*chunk, strict=True)) if isinstance(domain, Rows) else chunk[0]
        yield b", " * (start > 0) + repr(records)[1:-1].encode(errors="backslashreplace")
    yield b"]"
