"""Audit options and their validation, shared by Python calls, flags and specs."""

import os
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dpaudit import limits
from dpaudit.base import checks
from dpaudit.base.text import format_value
from dpaudit.errors import UsageError, UsageTypeError

VALUES, FLOAT_BITS, ORDER, ERRORS = "values", "float-bits", "order", "errors"
SIDE_CHANNELS = (FLOAT_BITS, ORDER, ERRORS)
DEFAULT_CONFIDENCE = 0.999
DEFAULT_TRACE_RUNS = 2000
TRACE_OPTIONS = ("runs", "seconds", "seed", "ignore")
DEFAULT_TIMEOUT = 60.0
MIN_RUNS = 20
# The search compares datasets that are at most this many neighbouring steps apart.
MAX_SEARCH_DISTANCE = 4096


@dataclass(frozen=True, kw_only=True)
class Options:
    """Validated options of an audit. `dpaudit.audit` documents each field."""

    runs: int | None = None
    seconds: float | None = None
    confidence: float = DEFAULT_CONFIDENCE
    seed: int | None = None
    ignore: tuple[str, ...] = ()
    max_distance: int | None = None
    max_excess: float | None = None
    stop_early: bool = False
    workers: int | None = None
    executor: Any = None
    timeout: float = DEFAULT_TIMEOUT
    python: str | None = None
    log: str | None = None
    verbose: bool = False

    def __post_init__(self) -> None:
        validated: dict[str, Any] = {
            "confidence": check_confidence(self.confidence),
            "ignore": check_ignore(self.ignore),
            "stop_early": checks.check_boolean("stop_early", self.stop_early),
            "verbose": checks.check_boolean("verbose", self.verbose),
            "timeout": checks.check_float("timeout", self.timeout, above=0, below=1e6),
        }
        for name, low, high in (
            ("runs", MIN_RUNS, limits.MAX_RUNS),
            ("seed", 0, 2**128),
            ("max_distance", 1, None),
            ("workers", 1, 1024),
        ):
            if (value := getattr(self, name)) is not None:
                validated[name] = checks.check_integer(name, value, minimum=low, maximum=high)
        if self.seconds is not None:
            validated["seconds"] = checks.check_float("seconds", self.seconds, above=0)
        if self.max_excess is not None:
            validated["max_excess"] = checks.check_float(
                "max_excess", self.max_excess, above=0, allow_infinite=True
            )
        validated |= resolve_path_options(Path(), vars(self))
        if self.executor is not None:
            if not hasattr(self.executor, "submit"):
                raise UsageTypeError(
                    "executor must be a concurrent.futures.Executor or a Dask Client, "
                    f"not {format_value(self.executor)}."
                )
            if self.workers is not None:
                raise UsageError(f"Give workers={self.workers} or executor, not both.")
        self.__dict__.update(validated)


def resolve_path_options(directory: Path, options: Mapping[str, Any]) -> dict[str, str]:
    """Resolve `python` and `log` against `directory`. A bare `python` is left for PATH lookup."""
    paths = {}
    for name in ("python", "log"):
        if (value := options.get(name)) is None:
            continue
        path = os.fspath(value) if isinstance(value, os.PathLike) else value
        if not isinstance(path, str) or not path or "\0" in path:
            raise UsageTypeError(f"{name} must be a path, not {format_value(value)}.")
        is_on_path = name == "python" and not os.path.dirname(path)
        # Symlinks are not resolved, because a virtual environment's interpreter is a symlink.
        paths[name] = path if is_on_path else str((directory / os.path.expanduser(path)).absolute())
    return paths


def check_confidence(confidence: Any) -> float:
    return checks.check_float("confidence", confidence, minimum=0.5, below=1)


def check_ignore(ignore: Any) -> tuple[str, ...]:
    """Validate None, one channel name or several, and return them in `SIDE_CHANNELS` order."""
    is_collection = isinstance(ignore, Iterable) and not isinstance(ignore, str)
    names = ignore if is_collection else [] if ignore is None else [ignore]
    ignored = {checks.check_choice("channel to ignore", name, SIDE_CHANNELS) for name in names}
    return tuple(channel for channel in SIDE_CHANNELS if channel in ignored)


def resolve_seed(seed: Any) -> int:
    """Validate `seed`. For None, return 53 random bits, which every JSON reader keeps exactly."""
    return secrets.randbits(53) if seed is None else checks.check_integer("seed", seed, minimum=0)
