"""Truncates what the mechanism prints, and suppresses it if it could quote real rows."""

import contextlib
import io
import logging
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

from dpaudit.base.output_suppression import SuppressionLease

_MAX_PRINTED_CHARACTERS = 20_000


class OutputCapture:
    """Sends the mechanism's first prints to standard error. With `is_silent`, it drops them all."""

    def __init__(self, is_mechanism_thread: Callable[[], bool], is_silent: bool) -> None:
        self._is_mechanism_thread = is_mechanism_thread
        self._null_file = open(os.devnull, "w", errors="replace") if is_silent else None  # noqa: SIM115
        self._suppression = SuppressionLease()
        self._remaining_characters, self._is_active = _MAX_PRINTED_CHARACTERS, False
        self._stdout, self._stderr = _StreamProxy(self), _StreamProxy(self)

    @contextlib.contextmanager
    def capture_output(self) -> Iterator[None]:
        streams = sys.stdout, sys.stderr
        # A program without a console has neither.
        originals = (io.StringIO() if stream is None else stream for stream in streams)
        self._stdout.original, self._stderr.original = originals
        self._is_active = True
        try:
            with self._suppression.hold() if self._null_file else contextlib.nullcontext():
                sys.stdout, sys.stderr = self._stdout, self._stderr
                yield
        finally:
            sys.stdout, sys.stderr = streams
            self._is_active = False

    def close(self) -> None:
        self._suppression.close()
        # A first `logging.warning` adds a handler, which would disable `basicConfig`.
        for handler in logging.root.handlers[:]:
            if getattr(handler, "stream", None) is self._stderr:
                logging.root.removeHandler(handler)
        if self._null_file:
            self._null_file.close()

    def is_capturing(self) -> bool:
        return self._is_active and (self._null_file is not None or self._is_mechanism_thread())

    @property
    def target(self) -> Any:
        return self._stderr.original if self._null_file is None else self._null_file

    def write(self, text: str) -> int:
        if self._remaining_characters > 0:
            self.target.write(text[: self._remaining_characters])
            self._remaining_characters -= len(text)
            if self._remaining_characters <= 0:
                self.target.write("\n[dpaudit hides the rest of what the mechanism prints]\n")
        return len(text)


class _StreamProxy:
    """Forwards to the original stream on other threads, and after the capture has ended."""

    def __init__(self, capture: OutputCapture) -> None:
        self._capture = capture
        self.original: Any = None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        stream = self._capture.target if self._capture.is_capturing() else self.original
        return getattr(stream, name)

    def write(self, text: str) -> int:
        return (self._capture if self._capture.is_capturing() else self.original).write(text)

    def writelines(self, lines: list[str]) -> None:
        self.write("".join(lines))
