"""Tokens, the canonical text of a key, set member or label, and the grouping of equal values."""

import hashlib
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from dpaudit.base.arrays import Array
from dpaudit.base.text import format_number
from dpaudit.outputs.snapshot.plain import NUMBER_TYPES, Extended, Frame

_MAX_TOKEN_LENGTH = 200
_MAX_RARE_VALUE_COUNT = 64
# Eight ulps of a float32: the largest relative error that counts as a float's last bits.
_ROUNDING_TOLERANCE = 2**-20


def make_token(value: Any, is_long: bool = False) -> str:
    """Return the token of the plain `value`. It depends on the value alone, not on rounding error.

    With `is_long`, a float that needs more than four digits gets nine, as in saved events.
    """
    cls = type(value)
    if cls is str or cls is bytes or value is None:
        text = repr(value)
    elif cls in NUMBER_TYPES:
        text = _make_number_token(value, is_long)
    elif cls is Extended or cls is Frame:
        text = make_token(value.value if cls is Extended else value.rows, is_long)
    elif cls in (set, frozenset):
        text = f"{{{', '.join(sorted(make_token(member, is_long) for member in value))}}}"
    elif cls is dict:
        pairs = (f"{make_token(key, is_long)}: {make_token(value[key], is_long)}" for key in value)
        text = f"{{{', '.join(sorted(pairs))}}}"
    else:
        items = value.tolist() if cls is np.ndarray else value
        text = f"({', '.join([make_token(item, is_long) for item in items])})"
    return abbreviate_token(text)


def abbreviate_token(text: str) -> str:
    """Replace a long `text` by its prefix and its hash."""
    if len(text) <= _MAX_TOKEN_LENGTH:
        return text
    digest = hashlib.blake2b(text.encode(errors="backslashreplace"), digest_size=8).hexdigest()
    return f"{text[:40]}…#{digest}"


def make_sort_key(value: Any) -> tuple[Any, ...]:
    """Return a key that orders all plain data. Within a row, rounding error only breaks ties."""
    if type(value) in NUMBER_TYPES and value == value:
        # NumPy would compare a float32 with a float at the lower precision.
        return 0, value.item() if isinstance(value, np.generic) else value
    if type(value) in (list, tuple):
        keys = [*map(make_sort_key, value)]
        return 1, [(0, _round_for_sort(key[1])) if key[0] == 0 else key[:2] for key in keys], keys
    return make_sort_key(value.value) if type(value) is Extended else (2, make_token(value))


def deduplicate_names(names: Iterable[Any]) -> list[Any]:
    """Pair each name whose token is a repeat with the number of its earlier occurrences."""
    ranks: dict[str, int] = {}
    unique_names = []
    for name in names:
        token = make_token(name)
        rank = ranks[token] = ranks.get(token, -1) + 1
        unique_names.append((name, f"repeat {rank}") if rank else name)
    return unique_names


def _make_number_token(number: Any, is_long: bool) -> str:
    if type(number) is int or (math.isfinite(number) and number == int(number)):
        integer = int(number)
        return str(integer) if abs(integer) < 2**1000 else hex(integer)
    number = float(number)
    if not math.isfinite(number):
        return repr(number)
    if is_long:
        nine_digits = float(f"{round(number, 12):.9g}")
        if not nine_digits.is_integer() and nine_digits != float(f"{nine_digits:.4g}"):
            return repr(nine_digits)
    if (round_number := _find_round_number(number)) is not None:
        return format_number(round_number)
    # The offsets move the rounding boundaries away from round numbers, such as 1.0625.
    rounded = round(number + 0.137) if abs(number) > 1000 else float(f"{number * 1.0000137:.4g}")
    return f"≈{format_number(round(rounded, 5))}"


def _find_round_number(number: float) -> float | None:
    """Return the integer or four-digit number that is within rounding error of `number`, if any."""
    magnitude, four_digits = abs(number), float(f"{number:.4g}")
    if 5e-13 < magnitude < 1 and abs(number - four_digits) < 1e-9 * magnitude:
        return four_digits  # A small literal, such as a δ, must not round to 0.
    for candidate in (round(number), round(four_digits, 5)):
        if abs(number - candidate) <= _ROUNDING_TOLERANCE * max(magnitude, 1):
            return candidate
    return None


def _round_for_sort(number: float) -> float:
    if type(number) is not float or not math.isfinite(number) or number.is_integer():
        return number
    rounded = _find_round_number(number)
    return float(f"{number:.{9 if abs(number) < 1e8 else 17}g}") if rounded is None else rounded


def factorize_values(values: Sequence[Any]) -> tuple[Array, list[Any]]:
    """Return the index of each value among the distinct `values`, and the distinct values."""
    code_by_value: defaultdict[Any, int] = defaultdict(itertools.count().__next__)
    codes = np.fromiter(map(code_by_value.__getitem__, values), np.intp, len(values))
    return codes, list(code_by_value)


def group_by_code(codes: Array, code_count: int) -> list[Array]:
    """Return the indices of each code below `code_count`. Codes equal to it are omitted."""
    order = np.argsort(codes.astype(np.min_scalar_type(code_count)), kind="stable")
    ends = np.cumsum(np.bincount(codes, minlength=code_count)).tolist()[:code_count]
    return [order[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def group_by_token(
    values: Sequence[Any], tokenize: Callable[[Any], str], max_groups: int | None = None
) -> list[tuple[str, Array]]:
    """Return each token with the indices of all `values` that have it.

    With `max_groups`, keep only the most frequent values, and drop singletons if there are many.
    """
    codes, distinct = factorize_values(values)
    counts = np.bincount(codes)
    selected: Sequence[int] = range(len(distinct))
    if max_groups is not None and len(distinct) > _MAX_RARE_VALUE_COUNT:
        # A few singletons among many repeated values get columns. Many singletons are noise.
        is_noisy = np.count_nonzero(counts == 1) > min(_MAX_RARE_VALUE_COUNT, len(distinct) // 8)
        min_count = max(int(np.sort(counts)[-max_groups:][0]), 2 if is_noisy else 1)
        frequent = np.flatnonzero(counts >= min_count).tolist()
        frequent.sort(key=lambda code: (-counts[code], tokenize(distinct[code])))
        selected = frequent[:max_groups]
    tokens = {code: tokenize(distinct[code]) for code in selected}
    # Sort the tokens, so that the column order does not depend on the iteration order of a set.
    groups = {token: group for group, token in enumerate(sorted(set(tokens.values())))}
    if 0 < len(selected) < len(distinct) and not {str, bytes, int}.issuperset(map(type, distinct)):
        # A rare float may share its token with a frequent one.
        tokens = dict(enumerate(map(tokenize, distinct)))
    group_indices = np.full(len(distinct), len(groups))
    group_indices[[*tokens]] = [groups.get(token, len(groups)) for token in tokens.values()]
    return list(zip(groups, group_by_code(group_indices[codes], len(groups)), strict=True))
