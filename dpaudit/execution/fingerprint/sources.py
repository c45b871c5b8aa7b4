"""Checksums of the files that a mechanism's code comes from, found without importing them.

They only tell a log whether the code has changed. They do not affect the audit.
"""

import ast
import contextlib
import functools
import hashlib
import importlib.util
import os
import re
import stat
import sys
from collections.abc import Container, Iterable, Iterator, Sequence
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from dpaudit.execution.fingerprint.access import LIBRARY_DIRECTORIES

LIBRARY_LABEL = "the library "
IMPORT_FUNCTIONS = ("import_module", "__import__")
_CODE_SUFFIXES = (".py", *EXTENSION_SUFFIXES, ".so", ".pyd", ".dll", ".dylib")
_MAX_SCANNED_BYTES, _MAX_SCANNED_FILES = 1_000_000, 1_000
_PATH_PATTERN = re.compile(r"""["'`]([^"'`\s\0]{1,255})["'`]|(?<!\S)(\.{1,2}/[\w./-]+)""")
# As in process.env.NAME, getenv("NAME"), environ.get("NAME"), env::var("NAME") and $NAME.
_VARIABLE_PATTERN = re.compile(r"(?:(?i:env\w*\W{1,3}(?:\w{3,5}\W{2})?)|\$\{?)([A-Z][A-Z0-9_]+)")


class Sources:
    """Checksums of user files and all that they import. A library is hashed without its imports."""

    def __init__(self, import_path: Sequence[str], excluded_files: Container[str] = ()) -> None:
        self.checksums: dict[str, str] = {}
        """The checksums by label. A label does not depend on the project's directory."""
        self.labels: dict[str, str] = {}
        """The labels of the user files, by absolute path."""
        self._import_path, self._excluded_files = list(import_path), excluded_files
        self._visited: set[str | Path] = set()

    def add_module(self, name: str) -> None:
        # dpaudit is not part of the mechanism, so a log survives an upgrade.
        if not name or name in self._visited or name.partition(".")[0] == "dpaudit":
            return
        self._visited.add(name)
        locations, parts = self._import_path, name.split(".")
        for depth, part in enumerate(parts, 1):
            prefix = ".".join(parts[:depth])
            if (spec := _find_spec(part, locations, is_top_level=depth == 1)) is None:
                return
            locations = list(spec.submodule_search_locations or ())
            origin = spec.origin if spec.has_location else None
            # Only a file beside the mechanism's file shadows a module of the standard library.
            is_adjacent = origin is not None and os.path.dirname(origin) in self._import_path[:1]
            if parts[0] in sys.stdlib_module_names and not is_adjacent:
                return
            if _is_library(prefix, origin or next(iter(locations), "")):
                if (label := LIBRARY_LABEL + prefix) not in self.checksums:
                    self.checksums[label] = _hash_library(locations or [origin or ""])
                return
            if origin:
                self.add_file(origin, prefix if locations else prefix.rpartition(".")[0])

    def add_file(self, file: str | Path, package: str = "") -> None:
        path = Path(file).absolute()
        if path in self._visited or str(path) in self._excluded_files or not os.path.isfile(path):
            return
        self._visited.add(path)
        label = f"the file {'/'.join([*filter(None, package.split('.')), path.name])}"
        self.labels[str(path)], self.checksums[label] = label, hash_file(path) or ""
        if path.suffix == ".py":
            for name in _iter_imports(path.read_bytes(), package):
                self.add_module(name)


def hash_file(path: str | Path) -> str | None:
    """Return the checksum of a regular file's content, or None if it cannot be read."""
    with contextlib.suppress(OSError, ValueError):
        if stat.S_ISREG((status := os.stat(path)).st_mode):
            version = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
            return _hash_file_version(os.path.abspath(path), *version)
    return None


def scan_program_files(paths: Iterable[Path], directory: Path) -> tuple[list[Path], set[str]]:
    """Return the files and environment variables that source files in any language name.

    The files include `paths`, and are scanned in turn if they have the suffix of the file that
    names them. A relative name starts beside that file or in the working `directory`.
    """
    files = [*dict.fromkeys(path.resolve() for path in paths if os.path.isfile(path))]
    pending, variable_names = list(files), set()
    while pending and len(files) < _MAX_SCANNED_FILES:
        path, content = pending.pop(), b""
        with contextlib.suppress(OSError), path.open("rb") as file:
            content = file.read(_MAX_SCANNED_BYTES)
        text = "" if b"\0" in content else content.decode(errors="replace")
        variable_names.update(_VARIABLE_PATTERN.findall(text))
        for name in sorted(set(map("".join, _PATH_PATTERN.findall(text)))):
            for parent in (path.parent, directory):
                for suffix in ("", path.suffix, f"/index{path.suffix}", ".json"):
                    candidate = parent / (name + suffix)
                    if os.path.isfile(candidate) and candidate.resolve() not in files:
                        files.append(candidate.resolve())
                        pending += files[-1:] if candidate.suffix == path.suffix else []
    return files, variable_names


def is_user_namespace(namespace: dict[str, Any]) -> bool:
    """Return whether these globals belong neither to a library nor to the standard library."""
    name, file = namespace.get("__name__", ""), namespace.get("__file__") or ""
    return name.partition(".")[0] not in sys.stdlib_module_names and not _is_library(name, file)


def is_user_module(module: ModuleType | None) -> bool:
    return bool(getattr(module, "__file__", None)) and is_user_namespace(vars(module))


def _is_library(module_name: str, path: str) -> bool:
    is_installed = not LIBRARY_DIRECTORIES.isdisjoint(Path(path).parts)
    return is_installed or module_name.partition(".")[0] == "dpaudit"


def resolve_import_name(name: str, level: int, package: str) -> str:
    """Return the absolute name of an import, or "" if it is an invalid relative import."""
    with contextlib.suppress(ImportError):
        return importlib.util.resolve_name("." * level + name, package)
    return ""


def _find_spec(name: str, locations: list[str], is_top_level: bool) -> ModuleSpec | None:
    if (spec := PathFinder.find_spec(name, locations)) is None and is_top_level:
        # An editable install has a separate finder.
        with contextlib.suppress(ImportError, ValueError):
            return importlib.util.find_spec(name)
    if spec is not None and spec.origin is None:
        # A namespace package would recompute its directories from this process's `sys.path`.
        directories = (os.path.join(location, name) for location in locations)
        spec.submodule_search_locations = list(filter(os.path.isdir, directories))
    return spec


def _iter_imports(source: bytes, package: str) -> Iterator[str]:
    try:
        tree = ast.parse(source)
    except SyntaxError, ValueError:
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_import_name(node.module or "", node.level, package)
            yield from (f"{module}.{alias.name}" for alias in node.names if module)
        elif isinstance(node, ast.Call):
            callee = getattr(node.func, "attr", getattr(node.func, "id", ""))
            if callee in IMPORT_FUNCTIONS and node.args and isinstance(node.args[0], ast.Constant):
                yield str(node.args[0].value)


def _hash_library(locations: Sequence[str]) -> str:
    files = list(filter(os.path.isfile, locations))
    for location in locations:
        for directory, subdirectories, names in os.walk(location):
            subdirectories[:] = sorted(set(subdirectories) - {"tests", "__pycache__"})
            files += (
                f"{directory}/{name}" for name in sorted(names) if name.endswith(_CODE_SUFFIXES)
            )
    # Compiled files can total gigabytes, so only their sizes are hashed. A new build changes them.
    checksums = [hash_file(f) if f.endswith(".py") else str(os.path.getsize(f)) for f in files]
    return hashlib.sha256(repr(checksums).encode()).hexdigest()[:16]


@functools.lru_cache(65_536)
def _hash_file_version(path: str, *_version: int) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
