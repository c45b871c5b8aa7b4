"""What a trace can find at a line, in words."""

import linecache
from typing import Literal

import msgspec

from dpaudit.tracing.places import Place, Site, shown

Kind = Literal[
    "budget",
    "scale",
    "leak",
    "seed",
    "not-understood",
    "unmatched",
    "not-released",
    "amplified",
    "rare-path",
    "no-effect",
    "too-few-runs",
]
_OVERSPENT = ("budget", "scale", "leak", "seed")


class Finding(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Why a trace is overspent or inconclusive, and where."""

    kind: Kind
    reason: str
    file: str = ""
    line: int = 0
    source: str = ""
    """The text of that line."""

    @property
    def is_overspend(self) -> bool:
        return self.kind in _OVERSPENT


def source_of(place: Place) -> str:
    return linecache.getline(place.file, place.line).strip()


def at(site: Site, kind: Kind, reason: str) -> Finding:
    if not site:
        return Finding(kind, reason)
    place = shown(site)[0]
    return Finding(kind, reason, place.file, place.line, source_of(place))


def unknown(name: str, site: Site) -> Finding:
    return at(site, "not-understood", f"{name} is a primitive whose law the trace does not know.")


def not_understood(site: Site) -> Finding:
    reason = (
        "This draw bears on the output together with the data, in a way that is not understood."
    )
    return at(site, "not-understood", reason)


def unmatched(site: Site) -> Finding:
    reason = (
        "The draws here cannot be matched between the two datasets: their number or order follows "
        "the data, as when each key that occurs draws its own noise."
    )
    return at(site, "unmatched", reason)
