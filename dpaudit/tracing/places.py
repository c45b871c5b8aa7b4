"""Where in the source something happened, and whose source that is."""

import functools
import itertools
import os
import sys
import sysconfig
from types import CodeType, FrameType
from typing import NamedTuple

_OWN = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD = sysconfig.get_path("stdlib") + os.sep
# They sample or compute on a caller's behalf, so a step is shown at the caller's line.
_GENERAL = {"numpy", "scipy", "pandas", "polars", "sklearn", "joblib", "opendp", "pydp"}


class Place(NamedTuple):
    file: str
    line: int
    function: str
    span: tuple[int | None, ...] = ()
    """Tells apart the expressions of one line."""


Site = tuple[Place, ...]
"""The calls that led somewhere, the innermost first."""

KNOWN: dict[tuple[int, int], tuple[CodeType, Place]] = {}
"""By code and instruction. The code is held, so that its id stays its own."""


@functools.cache
def package_of(file: str) -> str | None:
    """The installed package that holds the file: "" for Python and dpaudit, None for a user's."""
    parts = file.split(os.sep)
    for folder in ("site-packages", "dist-packages"):
        if folder in parts and not file.startswith(_OWN):
            return parts[parts.index(folder) + 1]
    return "" if file.startswith((_OWN, _STANDARD, "<frozen")) else None


def is_shown(file: str) -> bool:
    package = package_of(file)
    is_primitive = package == "diffprivlib" and f"{os.sep}mechanisms{os.sep}" in file
    return package != "" and package not in _GENERAL and not is_primitive


def place_of(frame: FrameType) -> Place:
    code = frame.f_code
    if (key := (id(code), frame.f_lasti)) not in KNOWN:
        span = next(itertools.islice(code.co_positions(), frame.f_lasti // 2, None), ())
        KNOWN[key] = code, Place(code.co_filename, frame.f_lineno or 0, code.co_qualname, span)
    return KNOWN[key][1]


def frames(base: FrameType | None) -> list[FrameType]:
    """The mechanism's frames, from the innermost out to `base`."""
    found, frame = [], sys._getframe().f_back
    while frame is not None and frame is not base:
        if package_of(frame.f_code.co_filename) != "":
            found.append(frame)
        frame = frame.f_back
    return found


def shown(site: Site) -> Site:
    return tuple(place for place in site if is_shown(place.file)) or site
