"""Encodes plain outputs as columns, one level of nesting at a time for all runs together.

With requested columns, a run's values depend on that run's output alone, which confirmation relies
on. A search omits rare keys and late positions to limit its size. Inspecting all runs together may
decide which columns exist, or select a fast path to the same numbers, and nothing else.

In every method, `runs` holds the run index of each value, and `path` locates the values in their
outputs, as in `output['a'][0]`.
"""

import functools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from dpaudit import limits
from dpaudit.base.arrays import Array
from dpaudit.outputs.column import FILTER_KINDS, Column, Kind
from dpaudit.outputs.encoding.column_builder import (
    MAX_COLUMNS,
    RunIndices,
    make_grid_columns,
    redact_path,
)
from dpaudit.outputs.encoding.row_counts import ROW_TYPES, RowCountEncoder
from dpaudit.outputs.encoding.text_parts import TEXT_SPLITTERS
from dpaudit.outputs.encoding.value_arrays import (
    FLOAT_CODE,
    TYPE_NAMES,
    Values,
    compute_positions,
    compute_type_codes,
    drop_colliding_keys,
    get_lengths,
    has_float,
    sum_rows,
    to_float_array,
)
from dpaudit.outputs.rows import format_1_frames, frame_views
from dpaudit.outputs.rows.conversion import is_encoded_by_row
from dpaudit.outputs.snapshot import digits
from dpaudit.outputs.snapshot.plain import (
    NUMBER_TYPES,
    Extended,
    Frame,
    make_size_error,
    strip_extras,
)
from dpaudit.outputs.tokens import (
    factorize_values,
    group_by_code,
    group_by_token,
    make_sort_key,
    make_token,
)

_MAX_TOKENS = 2_000
_MIN_WIDE_ARRAY_SIZE = 32
_TYPE_KINDS = ("type", "types", "odd type")
_SORTABLE_TYPES = NUMBER_TYPES | {tuple}
_NUMPY_FLOAT_TYPES = frozenset({np.float64, np.float32})
_LONG_TOKEN_PATTERN = re.compile(r"\d\.\d|…#")

type _Group = tuple[str, Array]
"""The token of a key or position, and the indices of the values under it."""


class Encoder(RowCountEncoder):
    _has_split_runs = False

    @property
    def may_have_gaps(self) -> bool:
        """True if one group of runs may have skipped a column that another group created."""
        return self._has_split_runs and self.has_skipped_columns

    def encode_with_types(self, values: Values, runs: RunIndices, path: str) -> None:
        """Encode `values` and their types, for values whose types no list or dict records."""
        types = set(map(type, values)) if isinstance(values, list) else None
        self.encode_values(values, runs, path, types)
        if self._needs_types(path) and (codes := compute_type_codes(values, types)) is not None:
            for code, name in TYPE_NAMES.items():
                if (has_type := codes == code).all():
                    self.set_column(Column("type", path, name), runs, True)
                elif has_type.any():
                    typed_runs = self.resolve_runs(runs)[has_type]
                    self.set_column(Column("type", path, name), typed_runs, True)

    def encode_values(
        self, values: Values, runs: RunIndices, path: str, types: set[type] | None = None
    ) -> None:
        if not len(values) or not self.needs_prefix(path):
            return
        if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
            if values.ndim > 1:
                self.set_column(Column("dtype", path, values.dtype.name), runs, True)
            self._encode_array(values, runs, path)
            return
        items = values.tolist() if isinstance(values, np.ndarray) else values
        types = types or set(map(type, items))
        if types <= NUMBER_TYPES:
            numbers = to_float_array(items)
            self._encode_array(numbers, runs, path)
            if self._has_long_integers(items, types, numbers):
                self._encode_digits(digits.split_listed_integers(items), runs, path)
        elif len(types) == 1:
            self._dispatch_by_type(items, runs, path)
        else:
            for group, group_runs in self._split_runs(items, [*map(type, items)], runs):
                self.encode_values(group, group_runs, path)

    def encode_fields(self, fields: Mapping[Any, Values], path: str) -> None:
        """Encode one dict per run. `fields` maps each key to its values in all runs."""
        self.set_column(Column("keys", path), None, len(fields))
        tokens = [*map(make_token, fields)]
        for position, (token, values) in enumerate(zip(tokens, fields.values(), strict=True)):
            self.set_column(Column("has", path, token), None, True)
            self.set_column(Column("position", path, token), None, position)
            self.encode_values(values, None, f"{path}[{token}]")
        if self._needs_types(path):
            codes = [compute_type_codes(values, include_floats=True) for values in fields.values()]
            indices = np.arange(self.run_count * len(fields)).reshape(self.run_count, -1).T
            lengths = np.full(self.run_count, len(fields))
            groups = zip(tokens, indices, strict=True)
            self._encode_types(np.array(codes).T.ravel(), lengths, None, path, groups)

    def _dispatch_by_type(self, items: list[Any], runs: RunIndices, path: str) -> None:
        """Encode `items`, which all have one type that is not a number."""
        cls = type(items[0])
        if cls is np.ndarray:
            self._encode_array_list(items, runs, path)
        elif cls in (list, tuple):
            self._encode_sequences(items, runs, path)
        elif cls in (set, frozenset):
            self._encode_members(items, runs, path, "members")
        elif cls is dict:
            self._encode_dicts(items, runs, path)
        elif cls is Frame:
            self._encode_frames(items, runs, path)
        elif cls is Extended:
            self._encode_extended(items, runs, path)
        else:
            self._encode_labels(items, runs, path)

    def _encode_extended(self, items: list[Extended], runs: RunIndices, path: str) -> None:
        self.unread.update(*{item.unread for item in items})
        self.encode_values([item.value for item in items], runs, path)
        for step, extras, step_runs in self._group_by_step([item.extras for item in items], runs):
            if step.startswith(digits.EXCESS_STEP):
                column = Column("excess precision", path + step)
                self.set_column(column, step_runs, to_float_array(extras))
            else:
                self.encode_with_types(extras, step_runs, path + step)

    def _encode_digits(self, groups: dict[str, Array], runs: RunIndices, path: str) -> None:
        for step, numbers in groups.items():
            is_present = ~np.isnan(numbers)
            step_runs = self.resolve_runs(runs)[is_present]
            self.set_column(Column("value", path + step), step_runs, numbers[is_present])

    def _encode_array(self, array: Array, runs: RunIndices, path: str) -> None:
        """Encode a numeric `array` whose first axis is the run."""
        if array.ndim == 1:
            self.set_column(Column("value", path), runs, array)
            is_nan = Column("is", path, "NaN")
            if array.dtype.kind == "f" and self.needs_column(is_nan) and math.isnan(array.max()):
                self.set_column(is_nan, runs, np.isnan(array))
            if self._needs_digits and digits.has_long_integers(array):
                self._encode_digits(digits.split_integers(array), runs, path)
            return
        length = array.shape[1]
        self.set_column(Column("length", path), runs, length)
        if (array.ndim == 2 or not length) and self.needs_column(Column("sum", path)):
            self.set_column(Column("sum", path), runs, sum_rows(array))
        if array.ndim == 3:
            self.add_matrices(array, np.full(len(array), length), runs, path)
        if self.is_search and self._try_wide_array(array, runs, path):
            return
        for position in self.iter_positions(path, length):
            # A copy is faster to read again, and does not keep the whole array alive.
            self._encode_array(array[:, position].copy(), runs, f"{path}[{position}]")

    def _try_wide_array(self, array: Array, runs: RunIndices, path: str) -> bool:
        """Take the fast path for wide arrays without NaN. Return whether it applies."""
        size = math.prod(array.shape[1:])
        if array.ndim > 3 or not _MIN_WIDE_ARRAY_SIZE <= size <= MAX_COLUMNS:
            return False
        if math.isnan(array.max()) or digits.has_long_integers(array):
            return False
        axes = [*map(range, array.shape[1:])]
        cells = np.ascontiguousarray(array.reshape(-1, size).T)
        self.set_columns(make_grid_columns("value", path, *axes), runs, cells)
        if array.ndim == 3:
            row_count, length = array.shape[1:]
            sums = sum_rows(array.reshape(-1, length)).reshape(-1, row_count).T.copy()
            self.set_columns(make_grid_columns("sum", path, axes[0]), runs, sums)
            lengths = np.full(sums.shape, float(length))
            self.set_columns(make_grid_columns("length", path, axes[0]), runs, lengths)
        return True

    def _encode_array_list(self, items: list[Any], runs: RunIndices, path: str) -> None:
        if len({item.shape for item in items}) == len({item.dtype for item in items}) == 1:
            self.encode_values(np.array(items), runs, path)
            return
        layouts = [(item.shape[1:], item.dtype) for item in items]
        for arrays, group_runs in self._split_runs(items, layouts, runs):
            flat, lengths = np.concatenate(arrays), get_lengths(arrays)
            self.set_column(Column("dtype", path, flat.dtype.name), group_runs, True)
            self.set_column(Column("length", path), group_runs, lengths)
            terms = flat.astype(float) if flat.ndim == 1 else np.full(len(flat), math.nan)
            self._encode_sums(terms, lengths, group_runs, path, is_ordered=True)
            if flat.ndim == 2:
                self.add_matrices(flat, lengths, group_runs, path)
            for position, indices, is_present in self._iter_ragged(lengths, path):
                self._encode_array(flat[indices], group_runs[is_present], f"{path}[{position}]")

    def _encode_sequences(self, items: list[Any], runs: RunIndices, path: str) -> None:
        lengths, members = get_lengths(items), list(chain.from_iterable(items))
        types = set(map(type, members))
        flat, max_length = self._to_flat_array(members, types), MAX_COLUMNS
        if not types.isdisjoint(ROW_TYPES) and self.add_row_lists(members, lengths, runs, path):
            max_length = 1
        if flat.dtype != object and lengths.min() == lengths.max():
            self._encode_array(flat.reshape(len(items), lengths[0]), runs, path)
        else:
            runs = self.resolve_runs(runs)
            self.set_column(Column("length", path), runs, lengths)
            self._encode_sums(flat, lengths, runs, path, is_ordered=True)
            if str in types or Extended in types:
                # Record which strings a list contains, at any position.
                contents = [*map(strip_extras, members)] if Extended in types else members
                is_text = np.fromiter((type(item) is str for item in contents), bool, len(contents))
                text_runs = np.repeat(runs, lengths)[is_text]
                texts = [item for item in contents if type(item) is str]
                for token, indices in self._group_tokens(texts, path):
                    self.set_column(Column("has", path, token), text_runs[indices], True)
            for position, indices, is_present in self._iter_ragged(lengths, path, max_length):
                self.encode_values(flat[indices], runs[is_present], f"{path}[{position}]")
        if self._needs_types(path):
            ragged = self._iter_ragged(lengths, path)
            groups = ((str(position), indices) for position, indices, _ in ragged)
            self._encode_types(compute_type_codes(members, types), lengths, runs, path, groups)

    def _encode_dicts(self, items: list[Any], runs: RunIndices, path: str) -> None:
        values = list(chain.from_iterable(map(dict.values, items)))
        types = set(map(type, values))
        flat, lengths = self._to_flat_array(values, types), get_lengths(items)
        groups: list[_Group] = []
        has_one_number_type = len(types) == 1 and flat.dtype != object
        if not (has_one_number_type and self._try_uniform_dicts(items, flat, runs, path)):
            key_groups = self._encode_members(items, runs, path, "keys")
            self._encode_sums(flat, lengths, self.resolve_runs(runs), path, is_ordered=False)
            key_runs = np.repeat(self.resolve_runs(runs), lengths)
            positions = compute_positions(lengths)
            groups = [(token, drop_colliding_keys(keys, key_runs)) for token, keys in key_groups]
            for token, keys in groups:
                self.encode_values(flat[keys], key_runs[keys], f"{path}[{token}]")
                self.set_column(Column("position", path, token), key_runs[keys], positions[keys])
        if self._needs_types(path):
            self._encode_types(compute_type_codes(values, types), lengths, runs, path, groups)

    def _try_uniform_dicts(
        self, items: list[Any], flat: Array, runs: RunIndices, path: str
    ) -> bool:
        """Take the fast path for dicts of numbers with equal keys. Return whether it applies."""
        keys = tuple(items[0])
        if not all(map(keys.__eq__, map(tuple, items))) or len(keys) > _MAX_TOKENS:
            return False
        # An int can equal a number of another type, but only a str equals a str.
        types = set(map(type, chain.from_iterable(items) if type(keys[0]) is int else keys))
        if types not in ({str}, {int}) or math.isnan(flat.max()):
            return False
        if self.is_search and types == {int} and max(map(abs, keys)) > digits.MAX_EXACT_INTEGER:
            return False
        value_columns, constants, sources = _plan_dict_columns(path, keys)
        cells = flat.reshape(len(items), -1)
        if self.needs_column(Column("sum", path)):
            self.set_column(Column("sum", path), runs, sum_rows(np.sort(cells, axis=1)))
        if self.is_search:
            self.set_columns(value_columns, runs, np.ascontiguousarray(cells.T))
            for columns, values in constants:
                self.set_columns(columns, runs, np.repeat(values[:, None], len(items), axis=1))
            return True
        for column in self.requested_columns & sources.keys():
            index, constant = sources[column]
            self.set_column(column, runs, constant if index is None else cells[:, index].copy())
        return True

    def _encode_members(
        self, items: list[Any], runs: RunIndices, path: str, size_kind: Kind
    ) -> list[_Group]:
        """Encode the members of sets or the keys of dicts, and return them grouped by token."""
        lengths, members = get_lengths(items), list(chain.from_iterable(items))
        self.set_column(Column(size_kind, path), runs, lengths)
        types = set(map(type, members))
        if not types.isdisjoint(_NUMPY_FLOAT_TYPES):
            # A NumPy float compares equal to numbers that only round to it.
            members = [float(key) if type(key) in _NUMPY_FLOAT_TYPES else key for key in members]
            types.add(float)
        member_runs = np.repeat(self.resolve_runs(runs), lengths)
        groups = self._group_tokens(members, path)
        if self._needs_long_tokens and not types.isdisjoint({float, tuple, frozenset}):
            short_tokens = dict(groups)
            long_groups = self._group_tokens(members, path, lambda key: make_token(key, True))
            groups += [group for group in long_groups if group[0] not in short_tokens]
        for token, indices in groups:
            self.set_column(Column("has", path, token), member_runs[indices], True)
        is_partial = self.is_search and _count_members(groups) < len(members)
        if is_partial and size_kind == "keys" and float not in types:
            self.unread.add(f"the values under the rarest keys of {redact_path(path)}")
        # Noisy numbers never repeat, so they are also encoded in sorted order.
        if self.needs_prefix(f"{path}.sorted_") and not _SORTABLE_TYPES.isdisjoint(types):
            sorted_keys = [*map(_sort_members, items)]
            self._encode_parts(sorted_keys, 1, runs, f"{path}.sorted_{size_kind}")
            values_path = f"{path}.sorted_values"
            if size_kind == "keys" and self.needs_prefix(values_path) and types & {float, tuple}:
                values = [
                    [item[key] for key in keys] if has_float(keys) else []
                    for item, keys in zip(items, sorted_keys, strict=True)
                ]
                self._encode_parts(values, 1, runs, values_path)
        return groups

    def _encode_frames(self, frames: list[Frame], runs: RunIndices, path: str) -> None:
        row_counts = to_float_array([frame.length for frame in frames])
        self.set_column(Column("value", f"{path}.shape[0]"), runs, row_counts)
        # A search skips the format 1 columns, whose row keys depend on the order of the columns.
        self.has_skipped_columns = True
        self.add_frames(frames, runs, path)
        rows_path = f"{path}.rows"
        if self._needs_row_order or self.needs_prefix(rows_path):
            by_row = [*map(is_encoded_by_row, frames)]
            items = [*zip(frames, by_row, strict=True)]
            for pairs, group_runs in self._split_runs(items, by_row, runs):
                group, is_by_row = [frame for frame, _ in pairs], pairs[0][1]
                if is_by_row and self.needs_prefix(rows_path):
                    self.encode_values(
                        [*map(frame_views.to_row_dict, group)], group_runs, rows_path
                    )
                if self._needs_row_order and is_by_row:
                    self._encode_order([*map(frame_views.get_order_steps, group)], group_runs, path)
                elif self._needs_row_order:
                    self._encode_head_cells(group, group_runs, path)
        if not self.is_search:
            self._encode_format_1_frames(frames, runs, path)

    def _encode_format_1_frames(self, frames: list[Frame], runs: RunIndices, path: str) -> None:
        """Encode the requested columns that address `frames` as results of format 1 do."""
        needs_items = self.needs_prefix(f"{path}[") or self.needs_prefix(f"{path}.sorted_")
        kinds = (column.kind for column in self.requested_columns if column.path == path)
        if needs_items or not FILTER_KINDS.issuperset(kinds):
            self.encode_values([*map(format_1_frames.to_containers, frames)], runs, path)
        if self.needs_prefix(f"{path}.index[") or self.needs_prefix(f"{path}.loc["):
            self._encode_order([*map(format_1_frames.get_order_steps, frames)], runs, path)

    def _encode_order(self, items: list[dict[str, Any]], runs: RunIndices, path: str) -> None:
        for step, numbers, step_runs in self._group_by_step(items, runs):
            self.set_column(Column("ordered", path + step), step_runs, to_float_array(numbers))

    def _encode_head_cells(self, frames: list[Frame], runs: Array, path: str) -> None:
        """Encode the numbers and row numbers in the first rows of long frames."""
        heads = [*map(frame_views.get_head_cells, frames)]
        layouts = [(*head, *map(len, head.values())) for head in heads]
        for group, group_runs in self._split_runs(heads, layouts, runs):
            for step in group[0]:
                cells = np.array([head[step] for head in group], float).T.copy()
                columns = make_grid_columns("ordered", path + step, range(len(cells)))
                self.set_columns(columns, group_runs, cells)

    def _encode_labels(self, items: list[Any], runs: RunIndices, path: str) -> None:
        """Encode `items`, which are all str, all bytes or all None."""
        lengths = None if items[0] is None else get_lengths(items)
        if lengths is not None and lengths.max() > limits.MAX_OUTPUT_TEXT_LENGTH:
            raise make_size_error()
        for token, indices in self._group_tokens(items, path):
            self.set_column(Column("is", path, token), self.resolve_runs(runs)[indices], True)
        if lengths is None:
            return
        self.set_column(Column("length", path), runs, lengths)
        for step, span, split_text, min_part_count in TEXT_SPLITTERS[type(items[0])]:
            if lengths.max() > span.start and self.needs_prefix(path + step):
                parts = {item: split_text(item[span]) for item in set(items)}
                self._encode_parts([*map(parts.get, items)], min_part_count, runs, path + step)

    def _encode_parts(self, parts: list[Any], min_length: int, runs: RunIndices, path: str) -> None:
        """Skip `parts` shorter than `min_length`, so that simple outputs get no extra columns."""
        indices = np.flatnonzero(get_lengths(parts) >= min_length)
        selected = [parts[index] for index in indices.tolist()]
        self.encode_values(selected, self.resolve_runs(runs)[indices], path)

    def _encode_sums(
        self, flat: Array, lengths: Array, runs: Array, path: str, is_ordered: bool
    ) -> None:
        """Encode the sum of each list or dict, which is NaN unless it holds only numbers."""
        if not self.needs_column(column := Column("sum", path)):
            return
        if flat.dtype == object:
            items = map(strip_extras, flat)
            flat = to_float_array([x if type(x) in NUMBER_TYPES else math.nan for x in items])
        parents = np.repeat(np.arange(len(lengths)), lengths)
        # Rounding depends on the order of the terms, and a dict's order is another channel.
        order = slice(None) if is_ordered else np.argsort(flat)
        self.set_column(column, runs, np.bincount(parents[order], flat[order], len(lengths)))

    def _encode_types(
        self,
        codes: Array | None,
        lengths: Array,
        runs: RunIndices,
        path: str,
        groups: Iterable[_Group],
    ) -> None:
        """Set one flag for a list or dict whose numbers share a type, or else one per number."""
        if codes is None or (max_code := codes.max(initial=0)) <= FLOAT_CODE:
            return
        runs = self.resolve_runs(runs)
        if codes.min() == max_code:
            self.set_column(Column("types", path, TYPE_NAMES[max_code]), runs[lengths > 0], True)
            return
        parents = np.repeat(np.arange(len(lengths)), lengths)
        number_counts = np.bincount(parents[codes > 0], minlength=len(lengths))
        mixed_masks = {}
        for code, name in TYPE_NAMES.items():
            counts = np.bincount(parents[codes == code], minlength=len(lengths))
            if (is_uniform := (counts == number_counts) & (counts > 0)).any():
                self.set_column(Column("types", path, name), runs[is_uniform], True)
            if counts[~is_uniform].any():
                mixed_masks[name] = (codes == code) & ~is_uniform[parents]
        for token, indices in groups if mixed_masks else ():
            for name, mask in mixed_masks.items():
                if len(mixed_runs := runs[parents[indices[mask[indices]]]]):
                    self.set_column(Column("odd type", f"{path}[{token}]", name), mixed_runs, True)

    def _to_flat_array(self, items: list[Any], types: set[type]) -> Array:
        """Return `items` as floats, or as objects if one is not a number or needs digit groups."""
        if types <= NUMBER_TYPES:
            numbers = to_float_array(items)
            if not self._has_long_integers(items, types, numbers):
                return numbers
        return np.fromiter(items, object, len(items))

    def _has_long_integers(self, items: list[Any], types: set[type], numbers: Array) -> bool:
        """Return whether a requested integer in `items` may differ from its float in `numbers`."""
        if types.isdisjoint((int, np.int64)) or not self._needs_digits:
            return False
        indices = np.flatnonzero(np.abs(numbers) >= digits.MAX_EXACT_INTEGER).tolist()
        return any(digits.is_long_integer(items[index]) for index in indices)

    def _split_runs(
        self, items: list[Any], keys: list[Any], runs: RunIndices
    ) -> Iterator[tuple[list[Any], Array]]:
        """Yield the `items` and the `runs` of each distinct value in `keys`."""
        runs = self.resolve_runs(runs)
        codes, distinct = factorize_values(keys)
        self._has_split_runs |= len(distinct) > 1
        for indices in group_by_code(codes, len(distinct)):
            yield [items[index] for index in indices.tolist()], runs[indices]

    def _iter_ragged(
        self, lengths: Array, path: str, max_length: int = MAX_COLUMNS
    ) -> Iterator[tuple[int, Array, Array]]:
        """Yield each position, its indices in the concatenated lists, and which lists have it."""
        starts = np.cumsum(lengths) - lengths
        for position in self.iter_positions(path, min(lengths.max(), max_length)):
            is_present = lengths > position
            yield position, starts[is_present] + position, is_present

    def _group_by_step(
        self, items: list[dict[str, Any]], runs: RunIndices
    ) -> Iterator[tuple[str, list[Any], Array]]:
        """Yield each path step that is a key in `items`, with its values and their runs."""
        values = list(chain.from_iterable(map(dict.values, items)))
        value_runs = np.repeat(self.resolve_runs(runs), get_lengths(items))
        for step, indices in group_by_token(list(chain.from_iterable(items)), str):
            yield step, [values[index] for index in indices.tolist()], value_runs[indices]

    def _group_tokens(
        self, members: Sequence[Any], path: str, tokenize: Callable[[Any], str] = make_token
    ) -> list[_Group]:
        if not self.is_search:
            is_needed = path in self._requested_token_paths or self.needs_prefix(f"{path}[")
            return group_by_token(members, tokenize) if is_needed else []
        groups = group_by_token(members, tokenize, _MAX_TOKENS)
        if _count_members(groups) < len(members):
            self.has_skipped_columns = True
            if len(groups) == _MAX_TOKENS:
                self.unread.add(f"all but {_MAX_TOKENS:,} keys or labels in {redact_path(path)}")
        return groups

    def _needs_types(self, path: str) -> bool:
        has_type_column = self.is_search or not self._requested_kinds.isdisjoint(_TYPE_KINDS)
        return has_type_column and self.needs_prefix(path)

    @property
    def _needs_row_order(self) -> bool:
        return self.is_search or "ordered" in self._requested_kinds

    @functools.cached_property
    def _requested_kinds(self) -> set[Kind]:
        return {column.kind for column in self.requested_columns}

    @functools.cached_property
    def _requested_token_paths(self) -> set[str]:
        return {column.path for column in self.requested_columns if column.token}

    @functools.cached_property
    def _needs_digits(self) -> bool:
        return self.is_search or any(digits.GROUP_STEP in path for path in self._requested_paths)

    @functools.cached_property
    def _needs_long_tokens(self) -> bool:
        texts = (column.path + column.token for column in self.requested_columns)
        return any(map(_LONG_TOKEN_PATTERN.search, texts))


@functools.lru_cache(16)
def _plan_dict_columns(
    path: str, keys: tuple[Any, ...]
) -> tuple[list[Column], list[tuple[list[Column], Array]], dict[Column, tuple[int | None, Any]]]:
    """Return the value columns, the constant columns and their sources, for dicts with `keys`.

    The constant columns depend on `keys` alone. A source is (key index, None) or (None, constant).
    """
    tokens = [*map(make_token, keys)]
    value_columns = make_grid_columns("value", path, tuple(tokens))
    numbers = {Column("keys", path): len(keys)}
    numbers |= {Column("position", path, token): index for index, token in enumerate(tokens)}
    flags = [Column("has", path, token) for token in tokens]
    if type(keys[0]) is int:
        encoder = Encoder(1, None)
        encoder.encode_values([sorted(keys)], None, f"{path}.sorted_keys")
        for column, values in encoder.columns.items():
            if column.is_flag:
                flags.append(column)
            else:
                numbers[column] = values[0]
    number_array = to_float_array([*numbers.values()])
    constants = [(flags, np.ones(len(flags), bool)), ([*numbers], number_array)]
    sources: dict[Column, tuple[int | None, Any]] = {
        column: (index, None) for index, column in enumerate(value_columns)
    }
    for columns, values in constants:
        sources.update(zip(columns, [(None, value) for value in values.tolist()], strict=True))
    return value_columns, constants, sources


def _sort_members(members: Iterable[Any]) -> list[Any]:
    """Sort the numbers and tuples among `members`, without NaN."""
    sortable = [key for key in members if type(key) in _SORTABLE_TYPES and key == key]
    return sorted(sortable, key=make_sort_key)


def _count_members(groups: list[_Group]) -> int:
    return sum(len(indices) for _, indices in groups)
