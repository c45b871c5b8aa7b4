"""Runs a Python mechanism in another interpreter. guest.py is the server in that interpreter."""

import builtins
import inspect
import io
import json
import logging
import random
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from dpaudit import limits
from dpaudit.base import checks
from dpaudit.base.text import escape_text, format_value, truncate_text
from dpaudit.batching import batched
from dpaudit.errors import MechanismError, UsageError
from dpaudit.execution.external import guest
from dpaudit.execution.external.command import EXIT_TIMEOUT, Program
from dpaudit.execution.fingerprint import access
from dpaudit.execution.supervision.processes import ChildProcess, build_worker_environment
from dpaudit.outputs.snapshot.plain import make_depth_error, make_size_error
from dpaudit.serialization.codec import Codec
from dpaudit.serialization.type_table import TRANSPORT_TYPES, LazyModule

# An empty package stands for dpaudit, whose __init__.py needs a newer Python. It has another name,
# so that the mechanism can still import an installed dpaudit.
_BOOTSTRAP_SCRIPT = """
import sys
sys.path[:] = filter(None, sys.path)
if sys.version_info >= (3, 8):
    sys.modules["_dpaudit"] = type(sys)("_dpaudit")
    sys.modules["_dpaudit"].__path__ = [sys.argv.pop()]
    setting, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    from _dpaudit.execution.external.guest import serve_requests
    sys.dont_write_bytecode = setting
    serve_requests()
"""


class GuestError(Exception):
    """An exception of the mechanism in the guest. Each has a subclass with the original's name."""

    def __init__(self, message: str, location: str) -> None:
        super().__init__(message)
        self.location = location


class Interpreter:
    """A proxy for the function `name` in `source`, with its signature and its `batched` mark.

    `source` is a module's name, or the path of a file that is imported as `module_name`.
    `directory` is added to the import path.
    """

    def __init__(
        self, python: str, source: str, name: str, directory: str, module_name: str
    ) -> None:
        self._python, self._program = python, Program(_start_guest(python))
        output_limits = [limits.MAX_OUTPUT_VALUES, limits.MAX_OUTPUT_DEPTH]
        location = {"source": source, "directory": directory, "module_name": module_name}
        file_name = Path(source).name
        try:
            match self._send_request(**location, name=name, limits=output_limits):
                case {"import": [type_name, message, _]}:
                    raise MechanismError(
                        f"Importing {format_value(file_name)} in {escape_text(python)} failed with "
                        + escape_text(truncate_text(f"{type_name}: {message}", 400))
                    )
                case {"missing": [part, functions]}:
                    checks.check_choice(f"function in {escape_text(file_name)}:", part, functions)
                case {"uncallable": type_name}:
                    raise UsageError(
                        f"{format_value(name)} is a {escape_text(type_name)}, not a function."
                    )
                case {"parameters": parameters, "batched": is_batched}:
                    parameters = [_make_parameter(*fields) for fields in parameters]
                    self.__signature__ = inspect.Signature(parameters)
                    if is_batched:
                        batched(self)
        except BaseException:
            self.close(timeout=0)
            raise

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        # The global generator is seeded for this run, so those of the guest are too.
        seed = [random.getrandbits(32) for _ in range(8)]
        reply = self._send_request(
            arguments=_CODEC.encode(arguments), keywords=_CODEC.encode(keywords), seed=seed
        )
        for type_name, base_name, message, file, line in reply.get("warnings", ()):
            category = type(type_name, (getattr(builtins, base_name, Warning),), {})
            warnings.warn_explicit(message, category, file, line)
        match reply:
            case {"error": [type_name, message, location]}:
                raise type(type_name, (GuestError,), {})(message, location)
            case {"exit": _}:
                raise SystemExit
            case {"limit": limit}:
                raise make_size_error() if limit == "size" else make_depth_error()
            case {"input": [type_name, message, _]}:
                # Any other message may quote a row.
                cause = message if type_name == "ModuleNotFoundError" else type_name
                raise MechanismError(
                    f"could not be given its arguments in {escape_text(self._python)} "
                    f"({escape_text(cause)}). `rng` needs NumPy there, and a container its library"
                )
        try:
            return _CODEC.decode(reply["output"])
        except Exception as error:
            cause = str(error) if isinstance(error, ModuleNotFoundError) else type(error).__name__
            raise MechanismError(
                f"returned an output that could not be rebuilt beside dpaudit ({cause}). "
                "Install its library here too, or return plain data"
            ) from None

    def close(self, timeout: float = EXIT_TIMEOUT) -> None:
        self._program.child.terminate_tree(timeout)

    def _send_request(self, **request: Any) -> Any:
        line = json.dumps(request | {"is_tracking": access.is_tracking()}).encode()
        try:
            # The session enforces the timeout.
            reply = json.loads(self._program.exchange_line(line, None))
        except EOFError:
            status = self._program.child.process.returncode
            phase = "while importing the mechanism" if "source" in request else "during a call"
            raise MechanismError(
                f"The interpreter ended with status {status} {phase}: it crashed, or ran out of "
                "memory."
            ) from None
        except BaseException:
            self.close(timeout=0)  # A pending reply would be matched with the next request.
            raise
        for guest_access in reply.pop("accesses"):
            access.record_access(*guest_access)
        return reply


def make_start_error(python: str, cause: str | None) -> UsageError:
    return UsageError(
        f"python = {format_value(python, 300)} cannot be started: {cause}. Give the path of a "
        "Python interpreter, 3.8 or later, such as other-env/bin/python."
    )


def _start_guest(python: str) -> ChildProcess:
    try:
        arguments = [python, "-c", _BOOTSTRAP_SCRIPT, str(Path(__file__).parents[2])]
        child = ChildProcess(arguments, None, build_worker_environment())
    except OSError as error:
        raise make_start_error(python, error.strerror) from None
    # Python's start-up may print before READY_LINE.
    if not any(line.endswith(guest.READY_LINE) for line in child.output):
        child.terminate_tree()
        raise make_start_error(python, "it ended at once")
    return child


def _make_parameter(name: str, kind: Any, has_default: bool) -> inspect.Parameter:
    return inspect.Parameter(name, kind, default=None if has_default else inspect.Parameter.empty)


def _encode_generator(value: Any) -> Any:
    if not isinstance(value, np.random.Generator):
        raise UsageError(
            f"A {type(value).__name__} cannot be sent to another interpreter. Use numbers, text, "
            "dates, lists, dicts, arrays and frames."
        )
    return {"$rng": value.integers(2**32, size=8).tolist()}


def _build_object(module_name: str, class_name: str, markers: list[str], *state: Any) -> Any:
    """Return a proxy whose snapshot equals that of the guest's object."""
    content, public, private, pickled = state
    if content is not None and not (private and type(content) in guest.CONTENT_TYPES):
        return content
    members: dict[str, Any] = dict.fromkeys(markers, lambda _: {}) | {"__module__": module_name}
    if "__dataclass_fields__" in markers:
        members["__dataclass_fields__"] = tuple(public)
    if pickled is None:
        members["__reduce_ex__"] = None
    elif pickled:
        members["__getstate__"] = lambda _: pickled
    bases = () if content is None else (type(content),)
    proxy = type(class_name, bases, members)(*[content] * len(bases))
    vars(proxy).update(private | public)
    return proxy


def _build_function(name: str, captured_values: dict[str, Any]) -> Any:
    def proxy() -> None: ...

    proxy.__name__ = name
    vars(proxy).update(captured_values)
    return proxy


def _build_machinery(category: str, name: str) -> Any:
    examples = {"module": io, "file": io.BytesIO(), "logger": logging.root}
    return type(name, (), {}) if category == "class" else examples.get(category, random.Random(0))


_sparse = LazyModule("scipy.sparse")
_CODEC = Codec(TRANSPORT_TYPES, _encode_generator)
_CODEC.decoders |= {
    "$object": _build_object,
    "$opaque": lambda class_name: type(class_name, (), {"__reduce_ex__": None})(),
    "$function": _build_function,
    "$machinery": _build_machinery,
    "$sparse": lambda values, rows, cols, shape: _sparse.coo_array((values, (rows, cols)), shape),
}
