"""The checksums of a mechanism that can be computed without calling it."""

import ast
import contextlib
import json
import os
import shutil
import subprocess
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from dpaudit.execution.external.command import Command
from dpaudit.execution.external.interpreter import make_start_error
from dpaudit.execution.fingerprint import access
from dpaudit.execution.fingerprint.checksums import hash_text
from dpaudit.execution.fingerprint.sources import Sources, hash_file, scan_program_files
from dpaudit.execution.fingerprint.values import ValueSnapshot
from dpaudit.execution.reference import MechanismReference
from dpaudit.options import DEFAULT_TIMEOUT

_PATH_QUERY = "import json, sys; print(); print(json.dumps([sys.version_info[:2], sys.path[1:]]))"
_SYSTEM_DIRECTORIES = ("/proc/", "/sys/", "/dev/", "/run/", "/usr/share/", "/usr/lib/")
_USER_MOUNTS = ("/dev/shm/", "/run/media/", "/run/user/")


class MechanismValues:
    """The values that a mechanism holds, and the content of the files that they name.

    A file name is the only evidence that a command or compiled code reads it. `loaded_function`
    is what a `MechanismReference` has loaded, and `scripts` are the files that called the audit.
    """

    def __init__(
        self, mechanism: Any, scripts: frozenset[str], loaded_function: Any = None
    ) -> None:
        self._roots = get_value_roots(mechanism)
        self.snapshot = ValueSnapshot(self._roots)
        self.variable_names: set[str] = set()
        """The environment variables that a command's source files name."""
        directory = mechanism.directory if isinstance(mechanism, Command) else Path()
        strings = self.snapshot.strings | ValueSnapshot({"": loaded_function}).strings
        paths = {text: directory / text for text in strings}
        if isinstance(mechanism, Command):
            programs = [directory / argument for argument in mechanism.arguments]
            programs += map(Path, _find_command_sources(mechanism).labels)
            files, self.variable_names = scan_program_files(programs, directory)
            paths |= {os.path.relpath(file, directory.resolve()): file for file in files}
        self.named_files = {
            f"the file {path.name}#{hash_text(text)}": os.path.abspath(path)
            for text, path in paths.items()
            if os.path.isfile(path) and is_data_file(os.path.abspath(path), scripts)
        }
        """The absolute paths of the named files, by their keys in `checksums`."""
        self.checksums = self.snapshot.checksums | self._hash_named_files()

    def find_changes(self) -> dict[str, str]:
        """Return the current checksums that differ from the initial ones."""
        try:
            current = ValueSnapshot(self._roots).checksums | self._hash_named_files()
        except RuntimeError:  # Another thread has resized a container.
            return {}
        return {key: new for key, new in current.items() if self.checksums.get(key, new) != new}

    def list_output_keys(self, path: str) -> list[str]:
        """Return the keys that are state if the mechanism writes `path`.

        They are those of its content and of its name or directory, which may be a temporary one.
        """
        keys = [key for key, named_path in self.named_files.items() if named_path == path]
        for name in (path, os.path.dirname(path)):
            keys += self.snapshot.keys_by_path.get(name, ())
        return keys

    def _hash_named_files(self) -> dict[str, str]:
        return {key: hash_file(path) or "" for key, path in self.named_files.items()}


class MechanismFingerprint:
    """The mechanism's values, its source files with their imports, and its Python version."""

    def __init__(self, mechanism: Any) -> None:
        self.mechanism, self.scripts = mechanism, _find_calling_scripts()
        self.values = MechanismValues(mechanism, self.scripts)
        self.guest_version, import_path = query_import_path(mechanism)
        snapshot = self.values.snapshot
        if isinstance(mechanism, Command):
            sources = _find_command_sources(mechanism)
            sources.add_file(shutil.which(mechanism.arguments[0]) or "")
        elif isinstance(mechanism, MechanismReference):
            sources = Sources(import_path)
            if mechanism.file:
                sources.add_file(mechanism.file)
            else:
                sources.add_module(mechanism.target.rpartition(":")[0])
        else:
            # The calling script is edited to extend the audit. `values` covers its functions.
            sources = Sources(import_path, () if snapshot.has_opaque_value else self.scripts)
        for name in sorted(snapshot.module_names):
            sources.add_module(name)
        for package, file in sorted(snapshot.source_files):
            sources.add_file(file, package)
        self.sources = sources
        self.files = dict(sources.checksums)
        for path in self.scripts & sources.labels.keys():
            with contextlib.suppress(SyntaxError, ValueError):
                self.files[f"{sources.labels[path]} (apart from `runs`)"] = _hash_script(path)
                self.files.pop(sources.labels[path], None)


def get_value_roots(mechanism: Any) -> dict[str, Any]:
    """Return the values that define `mechanism`, by label."""
    if not isinstance(mechanism, MechanismReference | Command):
        return {"the mechanism": mechanism}
    parameters = {f"the parameter {key}": value for key, value in mechanism.params.items()}
    if isinstance(mechanism, Command):
        return {"the mechanism": mechanism.arguments, **parameters}
    return {"the mechanism": os.path.basename(mechanism.target), **parameters}


def is_data_file(path: str, scripts: Iterable[str]) -> bool:
    """Return whether `path` can be an input of the mechanism, not of Python or the system."""
    origin = access.classify_path(path)
    is_system = path.startswith(_SYSTEM_DIRECTORIES) and not path.startswith(_USER_MOUNTS)
    is_code = "__pycache__" in path or (origin == access.LIBRARY and path.endswith(".py"))
    is_input = origin in (access.USER, access.LIBRARY) and not is_system and not is_code
    return is_input and path not in scripts


def query_import_path(mechanism: Any) -> tuple[str | None, list[str]]:
    """Return the version of the `python=` interpreter, if any, and the mechanism's import path."""
    if not isinstance(mechanism, MechanismReference):
        return None, sys.path
    version, path = _query_interpreter(mechanism.python) if mechanism.python else (None, sys.path)
    directory = str(mechanism.import_directory)
    return version, [directory, *path] if mechanism.file else [*path, directory]


def _find_command_sources(command: Command) -> Sources:
    """Return the Python scripts and `-m` modules that `command` names, with their imports."""
    arguments = command.arguments
    scripts = [command.directory / argument for argument in arguments if argument.endswith(".py")]
    directories = [*(script.parent for script in scripts), command.directory]
    sources = Sources([*map(str, directories), *sys.path])
    for script in scripts:
        sources.add_file(script)
    if "-m" in arguments[:-1]:
        sources.add_module(f"{arguments[arguments.index('-m') + 1]}.__main__")
    return sources


def _find_calling_scripts() -> frozenset[str]:
    files = [frame.f_code.co_filename for frame, _ in traceback.walk_stack(None)]
    files.append(getattr(sys.modules["__main__"], "__file__", None) or "")
    return frozenset(map(os.path.abspath, files))


def _hash_script(path: str) -> str:
    """Hash the syntax tree of the script at `path`, without the values of `runs=` arguments."""
    tree = ast.parse(Path(path).read_bytes())
    for node in ast.walk(tree):
        if isinstance(node, ast.keyword) and node.arg == "runs":
            node.value = ast.Constant(None)
    return hash_text(ast.dump(tree))


def _query_interpreter(python: str) -> tuple[str, list[str]]:
    try:
        process = subprocess.run(
            [python, "-c", _PATH_QUERY], input=b"", capture_output=True, timeout=DEFAULT_TIMEOUT
        )
        version, path = json.loads(process.stdout.splitlines()[-1])
    except OSError as error:
        raise make_start_error(python, error.strerror) from None
    except subprocess.TimeoutExpired, IndexError, TypeError, ValueError:
        raise make_start_error(python, "it did not answer") from None
    return str(version), path
