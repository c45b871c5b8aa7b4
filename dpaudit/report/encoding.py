"""Transliteration for streams whose encoding lacks a symbol, as cp1252 lacks ε and ≥."""

import codecs
import sys

TRANSLITERATE = "dpaudit.transliterate"
"""Name of an error handler for `str.encode` and text streams."""

_ASCII_EQUIVALENTS = str.maketrans(
    {"ε": "epsilon", "δ": "delta", "μ": "mu", "ρ": "rho", "∞": "inf", "é": "e"}
    | {"≥": ">=", "≤": "<=", "≠": "!=", "−": "-", "–": "-", "×": "*", "…": "..."}
)


def convert_for_stdout(text: str) -> str:
    """Transliterate the characters of `text` that standard output cannot encode."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return text.encode(encoding, TRANSLITERATE).decode(encoding)


def _handle_encode_error(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    replacement = error.object[error.start : error.end].translate(_ASCII_EQUIVALENTS)
    return replacement.encode("ascii", "backslashreplace").decode(), error.end


codecs.register_error(TRANSLITERATE, _handle_encode_error)
