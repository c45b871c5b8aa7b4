"""Splits text into numbers and words, and bytes into integers, since a whole may never repeat."""

import re
import string
from collections.abc import Callable
from typing import Any

import numpy as np

_NUMBER_PATTERN = re.compile(r"(?<![\w.])-?\d+(?:\.\d+)?(?:e[-+]?\d+)?")
# An equivalent for ASCII text. It starts with a character class, which makes the search far faster.
_ASCII_NUMBER_PATTERN = re.compile(r"[-0-9](?<![\w.].)\d*(?<!-)(?:\.\d+)?(?:e[-+]?\d+)?", re.ASCII)
_WORD_PATTERN = re.compile(r"[^\W\d]\w*")
_WORD_FILTER = {code: chr(code) if re.match(r"\w", chr(code)) else " " for code in range(128)}


def extract_numbers(text: str) -> list[float]:
    pattern = _ASCII_NUMBER_PATTERN if text.isascii() else _NUMBER_PATTERN
    return list(map(float, pattern.findall(text)))


def extract_words(text: str) -> set[str]:
    if not text.isascii():
        return set(_WORD_PATTERN.findall(text))
    words = set(text.translate(_WORD_FILTER).split())
    # Digits sort before ":", and letters after it.
    digit_words = [word for word in words if word < ":"]
    words.difference_update(digit_words)
    words.update(filter(None, [word.lstrip(string.digits) for word in digit_words]))
    return words


TEXT_SPLITTERS: dict[type, list[tuple[str, slice, Callable[[Any], Any], int]]] = {
    str: [
        (".numbers", slice(0, 10_000), extract_numbers, 1),
        (".words", slice(0, 10_000), extract_words, 2),
        (".text[10000:].numbers", slice(10_000, None), extract_numbers, 1),
        (".text[10000:].words", slice(10_000, None), extract_words, 1),
    ],
    bytes: [
        (".bytes", slice(0, 256), lambda data: np.frombuffer(data, np.uint8), 1),
        (".bytes[256:]", slice(256, None), lambda data: np.frombuffer(data, np.uint8), 1),
    ],
}
"""By type: the path step, the slice of the text, its split function and the minimum part count."""
