"""Compares a log of format 1 with the current audit.

Format 1 has one checksum for each variable, no datasets, and no record of what the calls used.
"""

from collections.abc import Iterable
from typing import Any

from dpaudit.checkpoint import comparison
from dpaudit.checkpoint.log_records import LogContents
from dpaudit.checkpoint.log_values import decode_dataclass
from dpaudit.execution.external.command import Command
from dpaudit.execution.fingerprint.checksums import Format1Hasher
from dpaudit.execution.fingerprint.dependencies import CHANGED_VALUE, FILE, Observation
from dpaudit.execution.fingerprint.mechanism_fingerprint import (
    MechanismFingerprint,
    get_value_roots,
)
from dpaudit.execution.fingerprint.sources import hash_file
from dpaudit.outputs.snapshot.plain import strip_extras
from dpaudit.serialization.codec import Codec
from dpaudit.serialization.type_table import TRANSPORT_TYPES

SAMPLE_CALL_COUNT = 24
"""Repeating calls is the only way to learn which files the logged calls used."""
CONTENT_DECODER = Codec(TRANSPORT_TYPES)
"""Drops the details of an output that format 1 lacks, such as dtypes and private attributes."""
CONTENT_DECODER.decoders["$dataclass"] = lambda *parts: strip_extras(decode_dataclass(*parts))


def hash_values(mechanism: Any) -> dict[str, str]:
    """Call this before creating a `MechanismFingerprint`, which imports lazy modules."""
    hasher = Format1Hasher()
    for label, value in get_value_roots(mechanism).items():
        hasher.add_part(label, value)
    return hasher.parts


def compare_header(
    contents: LogContents, checksums: dict[str, str], fingerprint: MechanismFingerprint
) -> comparison.Differences:
    """`checksums` has the items of `describe_question` and `hash_values`."""
    assert contents.header is not None
    logged_values, logged_files = dict(contents.header["values"]), contents.header["files"]
    logged_values.pop("dpaudit's version", None)
    differences = comparison.Differences()
    for label in comparison.list_unequal(logged_values, checksums):
        is_in_both = label in logged_values and label in checksums
        # A lazy import adds the attributes of its module once it has been resolved.
        if label in contents.format_1_state or (label.startswith("`") and not is_in_both):
            differences.unverified[label] = None
        else:
            differences.changed.append(label)
    sources, mechanism = fingerprint.sources, fingerprint.mechanism
    files = dict(sources.checksums)
    for argument in mechanism.arguments if isinstance(mechanism, Command) else ():
        if checksum := hash_file(path := mechanism.directory / argument):
            files.setdefault(f"the file {path.name}", checksum)
    differences.changed += comparison.list_unequal_shared(logged_files, files)
    paths = {label: path for path, label in sources.labels.items()}
    for label in sorted(sources.checksums.keys() - logged_files.keys()):
        differences.unverified[label] = paths.get(label)
    for label in sorted(fingerprint.values.snapshot.cache_labels):
        differences.unverified[f"the cache of {label}"] = None
    return differences


def find_unverified_files(
    contents: LogContents, fingerprint: MechanismFingerprint, observations: Iterable[Observation]
) -> dict[str, str | None]:
    """Return, by label, the files that the mechanism's values name and the log does not cover."""
    changed_keys = {item.name for item in observations if item.kind == CHANGED_VALUE}
    logged_checksums = contents.file_checksums
    return {
        comparison.describe_dependency(FILE, path): path
        for key, path in fingerprint.values.named_files.items()
        if fingerprint.values.checksums[key] not in logged_checksums and key not in changed_keys
    }
