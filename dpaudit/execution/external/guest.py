"""Loads the mechanism and answers calls in the interpreter that `python=` names.

interpreter.py is the client. This module and those that it imports must run on Python 3.8 with
nothing installed. They are loaded under another package name, so their imports are relative.
"""

from __future__ import annotations

import collections.abc
import contextlib
import enum
import gc
import importlib
import importlib.util
import inspect
import itertools
import json
import os
import random
import sys
import traceback
import warnings
from typing import Any

from ...base import introspection
from ...serialization.codec import Codec
from ...serialization.type_table import TRANSPORT_TYPES, np
from ..fingerprint.access import AccessTracker

READY_LINE = b"dpaudit's guest is ready\n"
CONTENT_TYPES: Any = (dict, str, bytes, int, float, complex, list, tuple, set, frozenset)
_MAX_WARNINGS = 256


class _LimitExceeded(BaseException):
    """Its argument is "size" or "depth". It is not an Exception, since those are outputs."""


def serve_requests() -> None:
    """Answer each JSON line on standard input. The mechanism's output goes to standard error."""
    requests, replies = open(os.dup(0), "rb"), open(os.dup(1), "wb")  # noqa: SIM115
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    replies.write(READY_LINE)
    replies.flush()
    guest = _Guest()
    for line in requests:
        request, tracker = json.loads(line), AccessTracker()
        handle_request: Any = guest.load_mechanism if "source" in request else guest.call_mechanism
        with tracker if request.pop("is_tracking") else contextlib.nullcontext():
            reply = handle_request(**request)
        reply["accesses"] = list(tracker.accesses)
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
        replies.write(json.dumps(reply).encode() + b"\n")
        replies.flush()


class _Guest:
    def __init__(self) -> None:
        self.default_filters = list(warnings.filters)
        self.numpy: Any = None
        with contextlib.suppress(ImportError):
            self.numpy = importlib.import_module("numpy")

    def load_mechanism(
        self, source: str, name: str, directory: str, module_name: str, limits: list[int]
    ) -> dict[str, Any]:
        self.codec = _ObjectEncoder(*limits).codec
        self.codec.decoders["$rng"] = lambda *seed: np.random.default_rng(seed)
        try:
            target = _import_source(source, directory, module_name)
        except (Exception, SystemExit) as error:
            return {"import": _describe_error(error)}
        for part in name.split("."):
            if not hasattr(target, part):
                names = [n for n, value in vars(target).items() if callable(value) and n[0] != "_"]
                return {"missing": [part, names]}
            target = getattr(target, part)
        if not callable(target):
            return {"uncallable": type(target).__name__}
        self.function = target
        self._reseed_generators()
        try:
            declared = _get_signature(target).parameters.values()
            parameters = [[p.name, int(p.kind), p.default is not p.empty] for p in declared]
        except (TypeError, ValueError):
            parameters = [["data", 0, False]]
        return {"parameters": parameters, "batched": hasattr(target, "__dpaudit_batched__")}

    def call_mechanism(self, arguments: Any, keywords: Any, seed: list[int]) -> dict[str, Any]:
        try:
            arguments, keywords = self.codec.decode([arguments, keywords])
        except Exception as error:
            return {"input": _describe_error(error)}
        random.seed(repr(seed))
        if self.numpy is not None:
            self.numpy.random.seed(seed)
        captured_warnings = self._capture_warnings()
        try:
            reply = {"output": self.codec.encode(self.function(*arguments, **keywords))}
        except _LimitExceeded as error:
            reply = {"limit": error.args[0]}
        except SystemExit:
            reply = {"exit": True}
        except BaseException as error:
            reply = {"error": _describe_error(error)}
        return {"warnings": captured_warnings, **reply}

    def _capture_warnings(self) -> list[Any]:
        """Return a list that receives every warning that the mechanism does not ignore.

        The client applies the user's filters.
        """
        filters: Any = warnings.filters
        added = (f for f in filters if not any(f is default for default in self.default_filters))
        filters[:] = [f if f[0] == "ignore" else ("always", *f[1:]) for f in added]
        warnings.simplefilter("always", append=True)
        captured: list[Any] = []

        def record_warning(message: Any, category: Any, file: str, line: int, *_: Any) -> None:
            if len(captured) < _MAX_WARNINGS:
                builtin = next(cls for cls in category.__mro__ if cls.__module__ == "builtins")
                captured.append([category.__name__, builtin.__name__, str(message), file, line])

        warnings.showwarning = record_warning  # type: ignore[assignment]
        return captured

    def _reseed_generators(self) -> None:
        """A generator that is seeded on import would repeat its noise in every process."""
        bit_generator_type = getattr(getattr(self.numpy, "random", None), "BitGenerator", ())
        for item in gc.get_objects():
            if type(item) is random.Random:
                item.seed()
            elif issubclass(type(item), bit_generator_type):
                item.state = type(item)().state


def _import_source(source: str, directory: str, module_name: str) -> Any:
    if not source.endswith(".py"):
        sys.path.append(directory)
        return importlib.import_module(source)
    sys.path.insert(0, directory)
    spec: Any = importlib.util.spec_from_file_location(module_name, source)
    sys.modules[module_name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[module_name])
    return sys.modules[module_name]


def _describe_error(error: BaseException) -> list[str]:
    # extract_tb would also read the source files.
    frame, line_number = list(traceback.walk_tb(error.__traceback__))[-1]
    location = f"{os.path.basename(frame.f_code.co_filename)}, line {line_number}"
    return [type(error).__name__, str(error), location]


def _get_signature(function: Any) -> inspect.Signature:
    """Return the signature without evaluating annotations, which may use undefined names."""
    if sys.version_info < (3, 14):
        return inspect.signature(function)
    forward_references = importlib.import_module("annotationlib").Format.FORWARDREF
    return inspect.signature(function, annotation_format=forward_references)


class _ObjectEncoder:
    """Encodes an object whose class the client may lack, so that the client can build a proxy."""

    def __init__(self, max_values: int, max_depth: int) -> None:
        self.codec = Codec(TRANSPORT_TYPES, self._encode_unknown)
        self._max_values, self._max_depth = max_values, max_depth
        self._ancestor_ids: list[int] = []
        self._is_private = False
        """Inside a private attribute, no property is evaluated and no iterator is consumed."""

    def _encode_unknown(self, value: Any) -> Any:
        if isinstance(value, enum.Enum):
            return f"{type(value).__name__}.{value.name or value.value}"
        category = introspection.classify_machinery(value)
        if category is not None:
            return {"$machinery": [category, getattr(value, "__name__", "")]}
        is_cycle = id(value) in self._ancestor_ids
        if is_cycle or len(self._ancestor_ids) > self._max_depth:
            if not self._is_private:
                raise _LimitExceeded("depth")
            return None if is_cycle else {"$opaque": type(value).__name__}
        self._ancestor_ids.append(id(value))
        try:
            return self._encode_object(value)
        finally:
            self._ancestor_ids.pop()

    def _encode_object(self, value: Any) -> Any:
        cls: type = type(value)
        encode = self.codec.encode
        if introspection.is_function(value):
            captured = self._encode_private(introspection.get_captured_values(value))
            return {"$function": [value.__name__, captured]}
        if cls.__name__ == "LazyFrame" and not self._is_private:
            return encode(value.collect())
        if hasattr(value, "tocoo"):
            matrix = value.tocoo()
            return {"$sparse": encode([matrix.data, matrix.row, matrix.col, matrix.shape])}
        content = None if introspection.is_record_type(cls) else self._get_content(value)
        stored, public = introspection.get_stored_attributes(value), {}
        if content is None and not self._is_private:
            skipped_names = ["accountant"] if hasattr(cls, "get_params") else []
            public = introspection.get_public_attributes(value, skipped_names)
        private = self._encode_private(stored, public)
        try:
            state = introspection.get_pickled_state(value) if content is None else {}
            pickled = self._encode_private(state, stored)
        except Exception:
            pickled = None  # Compiled code holds a part of its state.
        markers = [name for name in ("__dataclass_fields__", "get_params") if hasattr(cls, name)]
        visible = encode([cls.__module__, cls.__name__, markers, content, public])
        return {"$object": [*visible, private, pickled]}

    def _get_content(self, value: Any) -> Any:
        """Return `value` as a number, a string or a container, or None if it is none of those."""
        abc = collections.abc
        if isinstance(value, tuple) and hasattr(value, "_asdict"):
            return dict(value._asdict())
        if isinstance(value, (abc.Mapping, abc.ItemsView)):
            return dict(value)
        if isinstance(value, abc.KeysView):
            return dict.fromkeys(value)
        if isinstance(value, BaseException):
            return [type(value).__name__, list(value.args)]
        for cls in CONTENT_TYPES:
            if isinstance(value, cls):
                return str.__str__(value) if cls is str else cls(value)
        if hasattr(value, "as_py"):
            return value.as_py()
        if hasattr(value, "__array__"):
            return value.tolist() if hasattr(value, "tolist") else value.__array__()
        if isinstance(value, abc.Sequence if self._is_private else abc.Iterable):
            items = list(itertools.islice(value, self._max_values + 1))
            if len(items) > self._max_values:
                raise _LimitExceeded("size")
            return set(items) if isinstance(value, abc.Set) else items
        return None

    def _encode_private(self, attributes: dict[str, Any], excluded_names: Any = ()) -> Any:
        """Encode `attributes`, with an opaque value for each one that cannot be encoded."""
        was_private, self._is_private, items = self._is_private, True, []
        try:
            for name in (name for name in attributes if name not in excluded_names):
                item = attributes[name]
                encoded = {"$opaque": type(item).__name__}
                # An accountant holds every call so far, so the snapshot only names it.
                if name.strip("_") != "accountant" or isinstance(
                    item, (int, float, str, type(None))
                ):
                    with contextlib.suppress(Exception, _LimitExceeded):
                        encoded = self.codec.encode(item)
                items.append([name, encoded])
        finally:
            self._is_private = was_private
        return {"$dict": items}
