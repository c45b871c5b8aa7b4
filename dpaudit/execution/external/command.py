"""A mechanism in any language: a long-lived process that answers one JSON line with another.

docs/other-languages.md describes the protocol. The error messages have no subject, since the
session prefixes them with the dataset and the command's name.
"""

import contextlib
import datetime
import json
import math
import shlex
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dpaudit.base.text import escape_text, format_value, truncate_text
from dpaudit.batching import batched
from dpaudit.errors import MechanismError, UsageError, UsageTypeError
from dpaudit.execution.supervision.processes import ChildProcess
from dpaudit.options import DEFAULT_TIMEOUT

MAX_REPLY_BYTES = 200_000_000
EXIT_TIMEOUT = 1.0


class ProgramError(Exception):
    """An error that the program reported. Like any exception of a mechanism, it is an output."""


class Command:
    """Runs `arguments`, with no shell, in `directory`. A pickled copy starts a new process."""

    def __init__(
        self,
        arguments: Sequence[str],
        params: Mapping[str, Any] | None = None,
        directory: Path = Path(),
        timeout: float = DEFAULT_TIMEOUT,
    ) -> None:
        if not (
            isinstance(arguments, list | tuple)
            and arguments
            and all(isinstance(word, str) and "\0" not in word for word in arguments)
        ):
            raise UsageTypeError(
                'command must be a list of words, such as ["node", "count.js"], '
                f"not {format_value(arguments)}."
            )
        self.arguments, self.params = list(arguments), _to_plain_json(params or {})
        self.directory, self.timeout = directory.absolute(), timeout
        self.__name__ = escape_text(truncate_text(shlex.join(arguments), 100))
        self._program: Program | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.arguments, self.params, self.directory, self.timeout)

    def __repr__(self) -> str:
        return self.__name__

    @batched
    def __call__(self, data: Any, size: int, rng: np.random.Generator) -> list[Any]:
        # Every JSON parser represents an integer of 53 bits exactly.
        seed = int(rng.integers(2**53))
        request = {
            "dataset": _to_plain_json(data),
            "count": size,
            "seed": seed,
            "params": self.params,
        }
        with self._lock:
            try:
                self._program = self._program or Program(self._start_process())
                return self._program.request_outputs(request, self.timeout)
            except ProgramError:
                raise
            except BaseException:
                # A pending reply would be matched with the next request.
                self.close(timeout=0)
                raise

    def close(self, timeout: float = EXIT_TIMEOUT) -> None:
        """Terminate the process and its descendants. A later call starts it again."""
        program, self._program = self._program, None
        if program is not None:
            program.child.terminate_tree(timeout)

    def _start_process(self) -> ChildProcess:
        try:
            return ChildProcess(self.arguments, self.directory)
        except OSError as error:
            raise MechanismError(
                f"cannot be started: {error.strerror}. Its first word must be a program on PATH, "
                "or a path from the spec's folder."
            ) from None


def format_no_reply_message(seconds: float) -> str:
    return (
        f"did not reply within {seconds:g} seconds. It must end each reply with a line break and "
        "flush its output. If it is only slow, raise `timeout`"
    )


class Program:
    """A process that answers one line with another."""

    def __init__(self, child: ChildProcess) -> None:
        self.child, self._request_count = child, 0

    def request_outputs(self, request: dict[str, Any], timeout: float) -> list[Any]:
        self._request_count += 1
        request_line = json.dumps({"id": self._request_count, **request}).encode()
        try:
            line = self.exchange_line(request_line, timeout)
        except EOFError:
            raise MechanismError(
                f"ended with status {self.child.process.returncode} before it had replied. "
                "It must keep answering lines until its input closes."
            ) from None
        return _parse_outputs(line, self._request_count, request["count"])

    def exchange_line(self, request: bytes, timeout: float | None) -> bytes:
        """Write `request` and return the reply. Raises EOFError if the process exits first."""
        child, timed_out = self.child, threading.Event()

        def kill_child() -> None:
            timed_out.set()
            child.kill_tree()

        timer = threading.Timer(timeout or 0, kill_child)
        if timeout:
            timer.start()
        try:
            with contextlib.suppress(OSError):  # A closed pipe is reported as a missing reply.
                child.input.write(request + b"\n")
                child.input.flush()
            line = child.output.readline(MAX_REPLY_BYTES)
        finally:
            timer.cancel()
        if timeout and timed_out.is_set():
            raise MechanismError(f"{format_no_reply_message(timeout)}.")
        if len(line) == MAX_REPLY_BYTES:
            raise MechanismError(f"wrote more than {MAX_REPLY_BYTES:,} bytes in one reply.")
        if not line.endswith(b"\n"):
            child.terminate_tree(EXIT_TIMEOUT)
            raise EOFError
        return line


def _parse_outputs(line: bytes, request_id: int, count: int) -> list[Any]:
    try:
        reply = json.loads(line)
    except ValueError, RecursionError:
        reply = None
    match reply:
        case {"id": reply_id} if reply_id != request_id:
            # Outputs counted for the wrong dataset would make the verdict meaningless.
            raise MechanismError(
                f"answered request {request_id} with the id {format_value(reply_id)}. "
                "It must write exactly one line for each request, with that request's id."
            )
        case {"id": _, "error": str(message)}:
            raise ProgramError(message)
        case {"id": _, "outputs": list(outputs)}:
            if len(outputs) != count:
                raise MechanismError(
                    f"was asked for {count:,} outputs and gave {len(outputs):,}. "
                    "`outputs` must hold exactly `count` of them."
                )
            return outputs
    text = line[:200].decode(errors="replace").rstrip()
    raise MechanismError(
        f"wrote {format_value(text)}, which is not a reply such "
        'as {"id": 1, "outputs": [0.5]}. Anything else that it prints must go to standard error.'
    )


def _to_plain_json(value: Any) -> Any:
    """Return `value` as untagged JSON, which a program in any language can read."""
    match value:
        case float() if not math.isfinite(value):
            return json.dumps(value)  # As a string: JSON has no such number.
        case None | bool() | int() | float() | str():
            return value
        case datetime.date():
            return value.isoformat()
        case np.ndarray():
            return _to_plain_json(value.tolist())
        case list() | tuple():
            return [_to_plain_json(item) for item in value]
        case Mapping():
            return {str(key): _to_plain_json(item) for key, item in value.items()}
    raise UsageError(
        f"A command receives JSON, which cannot hold a {type(value).__name__}. "
        'Use plain values, and container = "list".'
    )
