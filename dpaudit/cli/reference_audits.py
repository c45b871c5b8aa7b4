"""Lookup of the reference audits by name. The reference mechanisms are never imported."""

import difflib
import os
from importlib.util import find_spec
from pathlib import Path

from dpaudit.base.text import escape_text
from dpaudit.errors import AuditError, UsageError

MECHANISMS_PACKAGE = "dpaudit_mechanisms"


def find_package_directory() -> Path:
    package = find_spec(MECHANISMS_PACKAGE)
    if package is None or package.origin is None:
        raise AuditError(f"The package {MECHANISMS_PACKAGE} is missing. Reinstall dpaudit.")
    return Path(package.origin).parent


def list_reference_audits() -> dict[str, Path]:
    """Map names to specs. A wheel has them in the package, and a clone in its root directory."""
    package = find_package_directory()
    parent = package if (package / "audits").is_dir() else package.parents[1]
    return {path.stem: path for path in sorted(parent.glob("audits/*.toml"))}


def resolve_spec_path(path: Path) -> Path:
    """Return `path` if it exists, or else the path of the reference audit with that name."""
    if os.path.exists(path):
        return path
    audits = list_reference_audits()
    if str(path) in audits:
        return audits[str(path)]
    matches = difflib.get_close_matches(path.stem, audits, n=1)
    hint = f"Did you mean {matches[0]!r}?" if matches else "`dpaudit list` shows the audits' names."
    raise UsageError(escape_text(f"{path} does not exist, and is not a reference audit. {hint}"))
