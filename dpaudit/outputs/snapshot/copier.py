"""Copies any output to plain data: numbers, text, None, numeric arrays, lists, dicts and sets."""

import contextlib
import math
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np

from dpaudit import limits
from dpaudit.errors import MechanismError
from dpaudit.outputs.rows import format_1_frames
from dpaudit.outputs.snapshot import digits, exact_keys, frames, object_state
from dpaudit.outputs.snapshot.plain import (
    NUMBER_TYPES,
    SCALAR_TYPES,
    Coded,
    Extended,
    Frame,
    UnreadableOutput,
    make_depth_error,
    make_size_error,
    make_unreadable_error,
    strip_extras,
    wrap_read_error,
)
from dpaudit.outputs.snapshot.unwrapping import Attributes, unwrap_value

__all__ = ["SCALAR_TYPES", "estimate_output_size", "flatten_output", "snapshot_output"]

_CONTAINER_TYPES = frozenset({dict, list, tuple, set, frozenset})
# A flat output below this size is copied without counting its values.
_UNCOUNTED_SIZE = 10_000
# A key below this length is not counted, and a container above it tries a fast path.
_SHORT_LENGTH = 64
_CHARACTERS_PER_VALUE = 8
_SKIPPED = object()


def snapshot_output(output: Any) -> Any:
    """Return a copy of `output` as plain data, which later calls cannot change."""
    # This runs after every call, so the most frequent types have fast paths.
    cls = type(output)
    if cls is dict:
        is_small = len(output) < _UNCOUNTED_SIZE
        if is_small and SCALAR_TYPES.issuperset(map(type, [*output, *output.values()])):
            return output.copy()
    elif cls is list or cls is tuple:
        if len(output) < _UNCOUNTED_SIZE and SCALAR_TYPES.issuperset(map(type, output)):
            return [*output]
    elif cls is np.ndarray:
        if 0 < output.size < _UNCOUNTED_SIZE and output.dtype.char in "dfl?" and output.ndim:
            return output.copy()
    elif cls is set:
        if len(output) < _UNCOUNTED_SIZE and SCALAR_TYPES.issuperset(map(type, output)):
            return output.copy()
    elif cls in SCALAR_TYPES:
        return output
    copier = _Copier(set(), [])
    copied = copier.copy_value(output, 0)
    if not copier.unread:
        return copied
    extras = copied.extras if type(copied) is Extended else {}
    return Extended(strip_extras(copied), extras, frozenset(copier.unread))


def estimate_output_size(output: Any) -> int:
    """Return the approximate memory of `output` in numbers. Raises if it exceeds a limit."""
    copier = _Copier(set(), [])
    copier.copy_value(output, 0)
    return sum(
        counter.value_count + counter.character_count // _CHARACTERS_PER_VALUE
        for counter in (copier, copier.private_copier)
    )


def flatten_output(output: Any) -> Any:
    """Return the plain `output` as built-in containers and arrays, followed by any extras."""
    extras: list[Any] = []

    def flatten_value(value: Any) -> Any:
        cls = type(value)
        if cls is Extended:
            # Saved secret events bound the number of values, so digits must not add to it.
            steps = (step for step in value.extras if not exact_keys.is_digit_step(step))
            extras.extend(flatten_value(value.extras[step]) for step in steps)
            return flatten_value(value.value)
        if cls is Frame:
            return flatten_value(format_1_frames.to_containers(value))
        if cls is dict and not SCALAR_TYPES.issuperset(map(type, value.values())):
            return {key: flatten_value(item) for key, item in value.items()}
        if cls is list and not SCALAR_TYPES.issuperset(map(type, value)):
            return [*map(flatten_value, value)]
        return value if cls in SCALAR_TYPES or cls in _CONTAINER_TYPES else snapshot_output(value)

    content = flatten_value(output)
    return [content, *extras] if extras else content


def _attach_extras(content: Any, extras: dict[str, Any]) -> Any:
    """Return the plain `content` with `extras` merged over any that it has."""
    if not extras:
        return content
    if type(content) is Extended:
        return Extended(content.value, content.extras | extras)
    return Extended(content, extras)


def _is_flat_number_dict(mapping: dict[Any, Any]) -> bool:
    """Return whether `mapping` has only short str keys, and only numbers as values."""
    has_short_keys = {str}.issuperset(map(type, mapping)) and max(map(len, mapping)) < _SHORT_LENGTH
    return has_short_keys and NUMBER_TYPES.issuperset(map(type, mapping.values()))


class _Copier:
    """Counts values before copying them, to reject an oversized output before it fills memory."""

    is_private = False
    attribute_path = ""
    """The outermost private attribute that is being copied, as `Class.name`."""

    def __init__(self, unread: set[str], ancestor_ids: list[int]) -> None:
        self.value_count = self.character_count = 0
        self.is_in_estimator = self.has_extended_key = False
        self.unread, self.ancestor_ids = unread, ancestor_ids
        self._private_copier: _PrivateCopier | None = None

    @property
    def private_copier(self) -> _PrivateCopier:
        if self._private_copier is None:
            self._private_copier = _PrivateCopier(self.unread, self.ancestor_ids)
        return self._private_copier

    def copy_value(self, value: Any, depth: int) -> Any:
        cls = type(value)
        if cls in NUMBER_TYPES or value is None:
            return value
        if cls is str or cls is bytes:
            self._count_characters(len(value))
            return value
        if depth >= limits.MAX_OUTPUT_DEPTH:
            raise make_depth_error()
        if cls not in _CONTAINER_TYPES:
            if cls is np.ndarray and value.ndim and value.dtype.kind in "biuf":
                self._count_values(value.size or math.prod(filter(None, value.shape)))
                if value.itemsize <= 8:
                    return value.copy()
                return _attach_extras(digits.split_longdoubles(value)[0], digits.get_digits(value))
            return self._copy_object(value, depth)
        self._count_values(len(value))
        depth += 1
        if cls is dict:
            if len(value) > _SHORT_LENGTH and _is_flat_number_dict(value):
                return value.copy()
            if not SCALAR_TYPES.issuperset(map(type, value)):
                return self._copy_dict_with_object_keys(value, depth)
            copied = {}
            for key, item in value.items():
                if type(key) is not str or len(key) >= _SHORT_LENGTH:
                    self.copy_value(key, depth)  # This counts the characters of a scalar key.
                copied[key] = item if type(item) in NUMBER_TYPES else self.copy_value(item, depth)
            return copied
        if cls is set or cls is frozenset:
            members, hashable_members = self._copy_keys(value, depth)
            extras = exact_keys.get_key_extras(members) if self.has_extended_key else {}
            return _attach_extras(set(hashable_members), extras)
        if len(value) > _SHORT_LENGTH and (rows := self._copy_flat_rows(value, depth)) is not None:
            return rows
        return [x if type(x) in NUMBER_TYPES else self.copy_value(x, depth) for x in value]

    def _copy_flat_rows(self, rows: Any, depth: int) -> list[Any] | None:
        """Copy a list of numbers, or of dicts or lists of scalars, fast. Otherwise return None."""
        row_types = set(map(type, rows))
        if row_types <= NUMBER_TYPES:
            return [*rows]
        has_dicts = row_types == {dict} and not self.is_private
        if depth >= limits.MAX_OUTPUT_DEPTH or not (has_dicts or row_types <= {list, tuple}):
            return None
        if self.value_count + (cell_count := sum(map(len, rows))) > limits.MAX_OUTPUT_VALUES:
            raise make_size_error()
        cells = [*chain.from_iterable(map(dict.values, rows) if has_dicts else rows)]
        cell_types = set(map(type, cells))
        if not cell_types <= SCALAR_TYPES - {bytes}:
            return None
        if has_dicts and not {str}.issuperset(map(type, chain.from_iterable(rows))):
            return None
        self._count_values(cell_count)
        if str in cell_types:
            self._count_characters(sum(map(len, filter(str.__instancecheck__, cells))))
        return [*map(dict.copy if has_dicts else list, rows)]

    def _copy_object(self, value: Any, depth: int) -> Any:
        if isinstance(value, np.integer) and not isinstance(value, np.timedelta64):
            return int(value)
        if type(value) is Frame:  # It is plain data already, so it is only counted.
            for cells in value.columns:
                parts = [cells.codes, cells.distinct] if type(cells) is Coded else cells
                self.copy_value(parts, depth)
            return value
        if type(value) is Extended:
            self.unread |= value.unread
            self.private_copier.count_extras(value.extras, depth)
            return _attach_extras(self.copy_value(value.value, depth), value.extras)
        self.ancestor_ids.append(id(value))
        try:
            return _attach_extras(*self._copy_content_and_extras(value, depth))
        finally:
            self.ancestor_ids.pop()

    def _copy_content_and_extras(self, value: Any, depth: int) -> tuple[Any, dict[str, Any]]:
        content: Any = None
        library = hasattr(type(value), "shape") and frames.get_table_library(value)
        if not library:
            inner = unwrap_value(value, self.is_private)
            if isinstance(inner, Attributes):
                return self._copy_attributes(inner, depth + 1)
            if isinstance(inner, Iterator):
                content = []
                for item in inner:
                    self._count_values(1)
                    content.append(self.copy_value(item, depth + 1))
            else:
                content = self.copy_value(inner, depth + (type(inner) not in (dict, list, set)))
        try:
            if library:
                copy = frames.copy_frame(value, library, lambda part: self.copy_value(part, depth))
                content = _attach_extras(copy.frame, exact_keys.get_frame_extras(copy))
                metadata = frames.get_frame_schema(value, copy.frame)
            else:
                metadata = object_state.get_library_extras(value) | digits.get_digits(value)
        except Exception as error:
            raise wrap_read_error(value, error) from None
        extras = {step: self.copy_value(part, depth) for step, part in metadata.items()}
        if state := object_state.get_extra_attributes(value):
            extras |= self.private_copier.copy_state(value, state, depth + 1)
        return content, extras

    def _copy_attributes(self, attributes: Attributes, depth: int) -> tuple[Any, dict[str, Any]]:
        owner, copied = attributes.owner, {}
        self._count_values(len(attributes.items))
        was_in_estimator = self.is_in_estimator
        for name, item in attributes.items.items():
            self.is_in_estimator = was_in_estimator or attributes.is_estimator
            try:
                copied[name] = item if type(item) in NUMBER_TYPES else self.copy_value(item, depth)
            except UnreadableOutput:
                if not attributes.is_estimator:
                    raise
        self.is_in_estimator = was_in_estimator
        if not copied and self.is_in_estimator:
            # The enclosing estimator catches this, and copies `owner` as one of its extras.
            raise make_unreadable_error(owner)
        state, inaccessible = object_state.get_full_state(owner, has_public_data=bool(copied))
        state |= attributes.items
        extras = {}
        if len(state) > len(copied):
            remaining = {name: item for name, item in state.items() if name not in copied}
            extras = self.private_copier.copy_state(owner, remaining, depth)
        if not (copied or extras or self.is_private):
            raise make_unreadable_error(owner)
        name = type(owner).__name__
        if inaccessible:
            self.unread.add(f"{self.attribute_path if self.is_private else name} ({inaccessible})")
        if inaccessible is object_state.FUNCTION_CODE:
            name = getattr(owner, "__name__", "")
        return {"class": name, **copied}, extras

    def _copy_keys(self, keys: Any, depth: int) -> tuple[list[Any], list[Any]]:
        """Return `keys` as plain data with their extras, and as hashable values without them."""
        copies = [self.copy_value(key, depth) for key in keys]
        pairs = zip(copies, keys, strict=True)
        return copies, [key if copy is key else self._to_hashable(copy, key) for copy, key in pairs]

    def _copy_dict_with_object_keys(self, mapping: dict[Any, Any], depth: int) -> Any:
        keys, hashable_keys = self._copy_keys(mapping, depth)
        items = [
            item if type(item) in NUMBER_TYPES else self.copy_value(item, depth)
            for item in mapping.values()
        ]
        copied = dict(zip(hashable_keys, items, strict=True))
        extras = exact_keys.get_key_extras(keys, items) if self.has_extended_key else {}
        if exact_keys.EXACT_STEP in extras and len(copied) < len(keys):
            # Which value remains under colliding keys would depend on their order.
            copied |= {key: None for key, count in Counter(hashable_keys).items() if count > 1}
        return _attach_extras(copied, extras)

    def _to_hashable(self, value: Any, key: Any) -> Any:
        """Make `value` hashable. It is the plain copy of `key`, or a part of that copy."""
        if type(value) in SCALAR_TYPES:
            # A NumPy float compares equal to numbers that only round to it.
            return float(value) if isinstance(value, np.floating) else value
        if type(value) is Extended:
            self.has_extended_key = True
            if type(value.value) is dict and len(value.value) == 1:
                # Only the private state distinguishes keys that have no public data.
                return self._to_hashable(value.value | value.extras, key)
            if not all(map(exact_keys.is_digit_step, value.extras)):
                key_type = type(key).__name__
                self.unread.add(f"the private attributes or time zone of a key ({key_type})")
            return self._to_hashable(value.value, key)
        if isinstance(value, dict):
            return tuple((name, self._to_hashable(item, key)) for name, item in value.items())
        if isinstance(value, set):
            return frozenset(value)
        if isinstance(value, np.ndarray | Frame):
            value = value.rows if isinstance(value, Frame) else value.tolist()
        return tuple([self._to_hashable(item, key) for item in value])

    def _count_values(self, count: int) -> None:
        self.value_count += count
        if self.value_count > limits.MAX_OUTPUT_VALUES:
            raise make_size_error()

    def _count_characters(self, count: int) -> None:
        self.character_count += count
        if self.character_count > limits.MAX_OUTPUT_TEXT_LENGTH:
            raise make_size_error()


class _PrivateCopier(_Copier):
    """Copies private state. A part that it skips is recorded in `unread`, and raises no error."""

    is_private = True

    @property
    def private_copier(self) -> _PrivateCopier:
        return self

    def copy_state(self, owner: Any, state: dict[str, Any], depth: int) -> dict[str, Any]:
        """Return the attributes in `state` as the extras of `owner`."""
        extras, outer_path = {}, self.attribute_path
        for name, item in sorted(state.items()):
            self.attribute_path = outer_path or f"{type(owner).__name__}.{name}"
            if (copied := self._copy_attribute(owner, name, item, depth)) is not _SKIPPED:
                extras[f".{name}"] = copied
        self.attribute_path = outer_path
        return extras

    def count_extras(self, extras: dict[str, Any], depth: int) -> None:
        """Add the size of `extras`, which are plain data already."""
        counter = _Copier(set(), [])
        with contextlib.suppress(MechanismError):
            counter.copy_value(extras, depth)
        self.value_count += counter.value_count + counter.private_copier.value_count
        self.character_count += counter.character_count + counter.private_copier.character_count

    def copy_value(self, value: Any, depth: int) -> Any:
        cls = type(value)
        if cls in SCALAR_TYPES or cls is np.ndarray:
            return super().copy_value(value, depth)
        if id(value) in self.ancestor_ids:
            return None
        if isinstance(value, type):
            return value.__name__
        if cls not in _CONTAINER_TYPES and (reason := object_state.describe_machinery(value)):
            self._record_skip(reason)
            return None
        if cls is dict:
            pairs = ((key, object_state.get_skip_reason(key, item)) for key, item in value.items())
            if skipped := {key: reason for key, reason in pairs if reason}:
                for reason in skipped.values():
                    self.unread.add(f"a part of {self.attribute_path} ({reason})")
                value = {key: item for key, item in value.items() if key not in skipped}
        try:
            return super().copy_value(value, depth)
        except UnreadableOutput:
            self._record_skip(f"a {cls.__name__}")
            return None

    def _copy_attribute(self, owner: Any, name: str, item: Any, depth: int) -> Any:
        reason = object_state.get_skip_reason(name, item, owner)
        if reason is None and type(item) not in SCALAR_TYPES and not isinstance(item, type):
            reason = object_state.describe_machinery(item)
        if reason is None:
            try:
                return self.copy_value(item, depth)
            except MechanismError:
                reason = "too large, or nested too deeply"
            except Exception as error:
                reason = f"reading it raised {type(error).__name__}"
        self._record_skip(reason)
        return _SKIPPED

    def _record_skip(self, reason: str) -> None:
        self.unread.add(f"{self.attribute_path} ({reason})")
