"""A mechanism that is named by a string, so that each process can import it itself."""

import functools
import hashlib
import importlib
import importlib.util
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from dpaudit.base import checks
from dpaudit.base.signatures import get_signature
from dpaudit.base.text import escape_text, format_value, truncate_text
from dpaudit.errors import MechanismError, UsageError
from dpaudit.execution.external.interpreter import Interpreter


@dataclass(frozen=True)
class MechanismReference:
    """`target` is "file.py:function", relative to `directory`, or "module:function".

    If `python` is given, the function is loaded and run in that interpreter.
    """

    target: str
    params: dict[str, Any] = field(default_factory=dict)
    directory: Path = Path()
    python: str | None = None

    def __post_init__(self) -> None:
        source, _, name = self.target.rpartition(":")
        if not source or not name:
            raise UsageError(
                f"mechanism={format_value(self.target)} must have the form file.py:function or "
                "module:function."
            )
        object.__setattr__(self, "directory", self.directory.absolute())

    def load_function(self) -> Callable[..., Any]:
        source, _, name = self.target.rpartition(":")
        if self.python is None:
            function = self._load_function(source, name)
        else:
            path = self.file
            directory, module = str(self.import_directory), _make_module_name(path) if path else ""
            function = Interpreter(self.python, str(path or source), name, directory, module)
        if not self.params:
            return function
        parameters = get_signature(function).parameters
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            for key in self.params:
                checks.check_choice(f"parameter of {escape_text(name)}:", key, parameters)
        return functools.partial(function, **self.params)

    @property
    def file(self) -> Path | None:
        """The path of the source file, or None if `target` names a module."""
        source = self.target.rpartition(":")[0]
        if not source.endswith(".py"):
            return None
        if not (self.directory / source).is_file():
            raise UsageError(
                f"There is no file {format_value(source)}. The path is relative to the spec's "
                "directory, or to the working directory on the command line."
            )
        return self.directory / source

    @property
    def import_directory(self) -> Path:
        """The entry for `sys.path`. As for a script, modules beside the file can be imported."""
        return self.file.parent if self.file else self.directory

    def _load_function(self, source: str, name: str) -> Callable[..., Any]:
        function: Any = self._import_module(source)
        for part in name.split("."):
            if not hasattr(function, part):
                names = [n for n, v in vars(function).items() if callable(v) and n[0] != "_"]
                checks.check_choice(f"function in {escape_text(source)}:", part, names)
            function = getattr(function, part)
        if not callable(function):
            raise UsageError(
                f"{format_value(self.target)} is a {type(function).__name__}, not a function."
            )
        return function  # type: ignore[no-any-return]

    def _import_module(self, source: str) -> ModuleType:
        path = self.file
        if str(self.import_directory) not in sys.path:
            sys.path.insert(0 if path else len(sys.path), str(self.import_directory))
        try:
            return _import_file(path) if path else importlib.import_module(source)
        except (Exception, SystemExit) as error:
            if isinstance(error, ModuleNotFoundError) and f"{source}.".startswith(f"{error.name}."):
                raise UsageError(
                    f"There is no module {format_value(source)}. Install it, "
                    "or name a file: file.py:function."
                ) from None
            reason = escape_text(truncate_text(f"{type(error).__name__}: {error}", 400))
            raise MechanismError(f"Importing {format_value(source)} failed with {reason}") from None


def _make_module_name(path: Path) -> str:
    """Return a unique name, so that a file called random.py does not replace `random`."""
    return f"{path.stem}_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"


def _import_file(path: Path) -> ModuleType:
    name = _make_module_name(path)
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
