"""Compares the checksums in a log with those of the current audit."""

import os
import platform
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from dpaudit.checkpoint.log_records import LogContents
from dpaudit.claims import Claim
from dpaudit.execution.fingerprint.checksums import compute_checksum
from dpaudit.execution.fingerprint.dependencies import (
    CHANGED_VALUE,
    FILE,
    INITIAL_VALUE,
    LIBRARY,
    VARIABLE,
    Observation,
    is_state,
)
from dpaudit.execution.fingerprint.mechanism_fingerprint import (
    MechanismFingerprint,
)
from dpaudit.neighbors import Relation
from dpaudit.options import Options

_COMPARED_OPTIONS = ("seed", "confidence", "ignore", "max_distance", "stop_early")
_DEPENDENCY_NOUNS = {FILE: "file", LIBRARY: "library", VARIABLE: "environment variable"}


@dataclass
class Differences:
    """The labels, for an error message, of the inputs whose checksums do not match."""

    changed: list[str] = field(default_factory=list)
    unverified: dict[str, str | None] = field(default_factory=dict)
    """The inputs that may have changed the outputs, each with its path if it is a file."""


def describe_question(
    claim: Claim, relation: Relation, options: Options, guest_version: str | None
) -> dict[str, str]:
    """Return the inputs, apart from the mechanism, that must match. Logs store these labels."""
    relation_data = relation.to_data(), relation.sealing_key, getattr(relation, "pairs", None)
    return {
        "Python's version": ".".join(platform.python_version_tuple()[:2]),
        "the claim": compute_checksum(claim.to_data()),
        "the relation or its dataset": compute_checksum(relation_data),
        **{f"the option `{name}`": repr(getattr(options, name)) for name in _COMPARED_OPTIONS},
        **({"the other interpreter's version": guest_version} if guest_version else {}),
    }


def compare_header(
    contents: LogContents, question: dict[str, str], fingerprint: MechanismFingerprint
) -> Differences:
    assert contents.header is not None
    header = contents.header
    changed = list_unequal(header["question"], question)
    changed += [
        _get_label(key)
        for key, checksum in fingerprint.values.checksums.items()
        if not _is_same_value(contents, key, {header["values"].get(key)} - {None}, checksum)
    ]
    # A parameter is a root, so no parent's checksum shows that it was added or removed.
    old_labels, new_labels = (
        {_get_label(key) for key in keys if key.startswith("the parameter ")}
        for keys in (header["values"], fingerprint.values.checksums)
    )
    changed += sorted(old_labels ^ new_labels)
    return Differences(changed + list_unequal_shared(header["files"], fingerprint.files))


def compare_dependencies(
    contents: LogContents, observations: list[Observation], current: Mapping[Any, str | None]
) -> Differences:
    """`observations` come from repeated calls. `current` has checksums by kind and name."""
    differences = Differences()
    observed = {(item.kind, item.name): item.checksum for item in observations}
    observed_files = {
        (os.path.basename(name), checksum)
        for (kind, name), checksum in observed.items()
        if kind == FILE
    }
    for (kind, name), checksum in current.items():
        logged = contents.checksums[kind, name]
        if kind == VARIABLE:
            if observed.get((kind, name), checksum) not in logged:
                differences.unverified[describe_dependency(kind, name)] = None
        elif logged != {checksum}:
            is_moved = all((os.path.basename(name), old) in observed_files for old in logged)
            if checksum is not None or not is_moved:
                differences.changed.append(describe_dependency(kind, name))

    known_checksums = contents.file_checksums
    known_names = {
        os.path.basename(name)
        for (kind, name), checksums in contents.checksums.items()
        if kind in (FILE, LIBRARY) and checksums != {None}
    }
    for kind, name, checksum, is_required in observations:
        if kind == INITIAL_VALUE:
            if not _is_same_value(contents, name, contents.checksums.get((kind, name)), checksum):
                differences.changed.append(_get_label(name))
        elif is_required and (kind, name) not in contents.checksums:
            label = describe_dependency(kind, name)
            if kind == VARIABLE:
                differences.unverified[label] = None
            elif checksum in known_checksums or _is_state(observations, kind, name):
                continue
            elif os.path.basename(name) in known_names:  # An edited copy of the project.
                differences.changed.append(label)
            else:
                differences.unverified[label] = name if kind == FILE else None
    return differences


def list_dependencies(contents: LogContents) -> list[tuple[str, str]]:
    """Return the kind and name of each logged file, library and variable that is an input."""
    return [
        key
        for key, checksums in contents.checksums.items()
        if key[0] in _DEPENDENCY_NOUNS and not is_state(checksums)
    ]


def _is_state(observations: Iterable[Observation], kind: str, name: str) -> bool:
    return is_state({item.checksum for item in observations if item[:2] == (kind, name)})


def _is_same_value(
    contents: LogContents, key: str, initial: set[str | None] | None, checksum: str | None
) -> bool:
    """A key that only one side has is not compared, since its parent's checksum shows that."""
    if not initial:
        return True
    checksums = initial | contents.checksums.get((CHANGED_VALUE, key), set())
    return checksum in checksums or is_state(checksums)


def list_unequal(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    return [label for label in {**new, **old} if old.get(label) != new.get(label)]


def list_unequal_shared(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    return [label for label, checksum in new.items() if old.get(label, checksum) != checksum]


def describe_dependency(kind: str, name: str) -> str:
    return f"the {_DEPENDENCY_NOUNS[kind]} {name}"


def _get_label(key: str) -> str:
    return key.rpartition("#")[0]
