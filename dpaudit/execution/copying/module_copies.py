"""Gives a copy of the mechanism its own copy of each user module that it imports during a call.

Lazy imports, imports inside functions and `importlib.import_module` all consult `sys.modules` and
then `sys.meta_path`, so one finder serves them all.
"""

import contextlib
import importlib.util
import sys
from collections.abc import Iterator
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec
from types import ModuleType
from typing import Any

from dpaudit.execution.copying.mechanism_snapshot import (
    MechanismSnapshot,
    TableSelection,
    is_user_module,
)


class ModuleCopies:
    """A finder and loader for `sys.meta_path`. It takes one snapshot of each imported module.

    With `reimports`, the module is executed once more, for its state before any call. Otherwise
    the snapshot has its current state, which includes what the user has configured at run time.
    """

    def __init__(self, mechanism_snapshot: MechanismSnapshot, reimports: bool) -> None:
        self.snapshots: dict[str, MechanismSnapshot] = {}
        self._mechanism_snapshot, self._reimports = mechanism_snapshot, reimports
        self._originals: dict[str, ModuleType] = {}
        self._selection = TableSelection()

    @property
    def may_lack_configuration(self) -> bool:
        """True if a reimported module was loaded before the audit, so the user could modify it."""
        loaded_names = self._mechanism_snapshot.loaded_module_names
        return self._reimports and not loaded_names.isdisjoint(self.snapshots)

    @contextlib.contextmanager
    def install_finder(self, selection: TableSelection) -> Iterator[None]:
        """Replace the user's modules for the calls of one copy. The caller holds SESSION_LOCK."""
        self._originals, self._selection = self._find_user_modules(), selection
        try:
            sys.meta_path.insert(0, self)
            for name in self._originals:
                del sys.modules[name]
            yield
        finally:
            for name in self._find_user_modules():
                del sys.modules[name]
            sys.modules.update(self._originals)
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._originals:
            return None
        loader: Any = self
        return ModuleSpec(name, loader)

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: ModuleType) -> None:
        """Put a copy in `sys.modules`, from where the import system returns it."""
        name = placeholder.__name__
        original = self._originals[name]
        if name not in self.snapshots:
            source = _execute_module(name, original) if self._reimports else original
            self.snapshots[name] = self._take_snapshot(source)
        snapshot = self.snapshots[name]
        # A module that has just been executed has no answers in its tables.
        selection = TableSelection(snapshot.table_ids) if self._reimports else self._selection
        if (module := snapshot.restore_copy(selection)) is None:
            raise ImportError(f"Module {name!r} cannot be copied.", name=name)
        sys.modules[name] = module

    def _take_snapshot(self, module: ModuleType) -> MechanismSnapshot:
        # The pickler looks up the module of each function and class, and must not import it.
        missing = {name: m for name, m in self._originals.items() if name not in sys.modules}
        sys.modules.update(missing)
        try:
            return MechanismSnapshot(module, self._mechanism_snapshot.package)
        finally:
            for name in missing:
                del sys.modules[name]

    def _find_user_modules(self) -> dict[str, ModuleType]:
        package = self._mechanism_snapshot.package
        return {
            name: module
            for name, module in sys.modules.copy().items()
            if name != "__main__" and _is_replaceable(module) and is_user_module(module, package)
        }


def _is_replaceable(module: Any) -> bool:
    """Return whether `module` is Python code, or a namespace package, that has finished loading."""
    if type(module) is not ModuleType or (spec := vars(module).get("__spec__")) is None:
        return False
    if getattr(spec, "_initializing", False):
        return False
    if source := vars(module).get("__file__"):
        return not source.endswith(tuple(EXTENSION_SUFFIXES))
    return spec.origin is None and "__path__" in vars(module)


def _execute_module(name: str, original: ModuleType) -> ModuleType:
    spec = original.__spec__
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    assert spec.loader is not None
    spec.loader.exec_module(module)
    return sys.modules[name]
