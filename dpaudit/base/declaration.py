"""Frozen descriptions (claims, relations, record domains) and their form as plain data."""

import sys
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from dpaudit.base.checks import check_choice
from dpaudit.base.signatures import get_signature
from dpaudit.base.text import format_number, format_value
from dpaudit.errors import UsageError, UsageTypeError

_CLASSES_BY_KIND: dict[str, type[Declared]] = {}
_POSITIONAL_NAMES = {"records", "low", "high", "values", "pairs"}


class Declared:
    """A subclass that names a `kind` can be written in specs and saved in results."""

    kind: ClassVar[str]

    def __init_subclass__(cls, kind: str | None = None) -> None:
        if kind is not None:
            cls.kind = kind
            _CLASSES_BY_KIND[kind] = cls

    @classmethod
    def list_kinds(cls) -> dict[str, type[Self]]:
        """Return the subclasses of `cls` by their `kind`."""
        # Under `-X lazy_imports=all`, a class is defined only once its exported name is read.
        for base in cls.__mro__:
            if base.__module__.startswith("dpaudit."):
                package = sys.modules[base.__module__.rpartition(".")[0]]
                for name in getattr(package, "__all__", ()):
                    getattr(package, name)
        return {
            kind: subclass
            for kind, subclass in _CLASSES_BY_KIND.items()
            if issubclass(subclass, cls)
        }

    @classmethod
    def from_data(cls, data: Any) -> Self:
        """Invert `to_data`. Raise `UsageError` if `data` fails the constructor's checks."""
        kinds = cls.list_kinds()
        if not isinstance(data, Mapping) or "kind" not in data:
            expected = f"a table whose `kind` is one of {', '.join(kinds)}"
            raise UsageTypeError(f"Expected {expected}, not {format_value(data)}.")
        subclass = kinds[check_choice("kind", data["kind"], kinds)]
        return subclass.from_arguments({key: data[key] for key in data if key != "kind"})

    @classmethod
    def from_arguments(cls, arguments: dict[str, Any]) -> Self:
        """Call the constructor. Raise `UsageError` for an unknown or missing key of `arguments`."""
        parameters = get_signature(cls).parameters
        for name in arguments:
            check_choice(f"{cls.kind} key", name, parameters)
        for name, parameter in parameters.items():
            if parameter.default is parameter.empty and name not in arguments:
                raise UsageError(f"{cls.kind} needs `{name}`.")
        return cls(**arguments)

    def arguments(self) -> dict[str, Any]:
        """Return the constructor's arguments, except those that equal their defaults."""
        parameters = get_signature(type(self)).parameters
        return {
            name: getattr(self, name)
            for name, parameter in parameters.items()
            if parameter.default is parameter.empty or getattr(self, name) != parameter.default
        }

    def to_data(self) -> dict[str, Any]:
        """Return `kind` and the constructor's arguments as plain data."""
        arguments = {
            name: value.to_data() if isinstance(value, Declared) else value
            for name, value in self.arguments().items()
        }
        return {"kind": self.kind, **arguments}

    def __repr__(self) -> str:
        parameters = get_signature(type(self)).parameters
        parts, is_positional = [], True
        for name, value in self.arguments().items():
            # A column of `Rows` is not a parameter, whatever its name.
            is_positional = is_positional and name in _POSITIONAL_NAMES and name in parameters
            text = format_number(value) if isinstance(value, float) else format_value(value, 300)
            parts.append(text if is_positional else f"{name}={text}")
        return f"{type(self).__name__}({', '.join(parts)})"

    def _set_fields(self, **fields: Any) -> None:
        """Store checked arguments on a frozen dataclass."""
        self.__dict__.update(fields)
