"""The loop that calls the mechanism, on one dataset or on two in a random order."""

import contextlib
import functools
import gc
import hashlib
import random
import signal
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from dpaudit import limits
from dpaudit.base.text import remove_addresses
from dpaudit.errors import AuditError, MechanismError
from dpaudit.execution.external.interpreter import GuestError
from dpaudit.execution.mechanism import Mechanism, is_output_exception
from dpaudit.execution.random_state import (
    RNG_COPIED_FLAG,
    list_global_generators,
    make_generator,
    seed_globals,
    serialize_states,
)
from dpaudit.outputs.batch import Batch, Incident
from dpaudit.outputs.snapshot.cells import convert_batch_column
from dpaudit.outputs.snapshot.copier import snapshot_output
from dpaudit.outputs.snapshot.plain import NUMBER_TYPES, SCALAR_TYPES, make_size_error
from dpaudit.serialization.datasets import get_frame_library

_MAX_MESSAGE_LENGTH = 2_000
_MAX_INDIVIDUALLY_SEEDED_CALLS, _CALLS_PER_SEED = 128, 16
_MAX_WARNINGS_PER_CALL = 16


@dataclass(slots=True)
class DatasetRunSpec:
    """The inputs and results of one dataset's runs in a task."""

    make_dataset: Callable[[], Any]
    seed: bytes
    run_count: int
    outputs: Any = field(default_factory=list)
    incidents: list[Incident] = field(default_factory=list)
    rng: np.random.Generator = field(init=False)

    def __post_init__(self) -> None:
        self.rng = make_generator(self.seed)

    def reseed_generators(self) -> None:
        """Move `rng` and the global generators to streams that no earlier call can have copied."""
        seeds = hashlib.sha512(self.seed).digest()
        self.seed, self.rng = seeds[:32], make_generator(seeds[:32])
        seed_globals(seeds[32:])

    def track_generator_use(self) -> Callable[[], bool]:
        """Return a predicate that is true once `rng` or a global generator has been used."""
        rng = self.rng
        generators = [*list_global_generators(), rng.bit_generator, rng.bit_generator.seed_seq]
        initial_states = serialize_states(generators)
        # `rng` is replaced when the mechanism may have drawn from a copy of it.
        return lambda: initial_states != serialize_states(generators) or self.rng is not rng


class CallLoop:
    def __init__(self, mechanism: Mechanism, specs: list[DatasetRunSpec], seed: bytes) -> None:
        self.mechanism, self.specs, self._order_seed = mechanism, specs, seed
        self.current_spec = specs[0]
        self._runs_per_call = 1
        self._schedule: list[DatasetRunSpec] = []
        self._alarm_handler_code = _get_alarm_handler_code()

    def cancel_calls(self) -> None:
        """Cancel every call after the current one."""
        self._schedule.clear()

    def count_completed_calls(self) -> int:
        return sum(len(spec.outputs) for spec in self.specs)

    @contextlib.contextmanager
    def capture_warnings(self, is_mechanism_thread: Callable[[], bool]) -> Iterator[None]:
        """Record warnings as outputs, except those of other threads and the garbage collector."""
        show_warning, is_collecting = warnings.showwarning, False

        def on_collection(phase: str, _: Any) -> None:
            nonlocal is_collecting
            is_collecting = phase == "start"

        def on_warning(message: Any, *location: Any, **keywords: Any) -> None:
            if is_collecting or not is_mechanism_thread():
                show_warning(message, *location, **keywords)
            elif len(self.current_spec.outputs) < self.current_spec.run_count:
                self._record_warning(message)

        warnings.showwarning = on_warning
        gc.callbacks.append(on_collection)
        try:
            yield
        finally:
            gc.callbacks.remove(on_collection)
            warnings.showwarning = show_warning

    def run_calls(self, uses_single_calls: bool, uses_paired_seeds: bool) -> list[Batch]:
        """With `uses_single_calls`, request one output per call from a batched mechanism."""
        if self.mechanism.is_batched and not uses_single_calls:
            self._run_batched_calls()
        else:
            self._run_single_calls(uses_paired_seeds)
        return [Batch(spec.run_count, spec.outputs, spec.incidents) for spec in self.specs]

    def _run_batched_calls(self) -> None:
        for spec in self._make_schedule([1] * len(self.specs)):
            self.current_spec, self._runs_per_call = spec, spec.run_count
            try:
                outputs = self.mechanism.call(spec.make_dataset(), spec.run_count, rng=spec.rng)
                spec.outputs = convert_batch_outputs(outputs, spec.run_count)
            except BaseException as error:
                self._record_error(error)

    def _run_single_calls(self, uses_paired_seeds: bool) -> None:
        call = self._draw_single_output if self.mechanism.is_batched else self.mechanism.call
        takes_rng = self.mechanism.is_batched or self.mechanism.takes_rng
        function, numeric, copied_flag = self.mechanism.function, NUMBER_TYPES, RNG_COPIED_FLAG
        copied_flag.clear()
        schedule = self._make_schedule([spec.run_count for spec in self.specs])
        for spec in _iter_with_paired_seeds(schedule) if uses_paired_seeds else schedule:
            self.current_spec, make_data = spec, spec.make_dataset
            try:
                output = call(make_data(), rng=spec.rng) if takes_rng else function(make_data())
                # Copy now: a later call could mutate `output`, and a generator has yet to run.
                spec.outputs.append(output if type(output) in numeric else snapshot_output(output))
            except BaseException as error:
                self._record_error(error)
            if copied_flag:
                spec.reseed_generators()
                copied_flag.clear()

    def _make_schedule(self, call_counts: list[int]) -> list[DatasetRunSpec]:
        if len(self.specs) == 1:
            self._schedule = [self.specs[0]] * call_counts[0]
        else:
            # A random order keeps a mechanism that drifts or cycles from favouring one side.
            indices = np.repeat(np.arange(len(call_counts)), call_counts)
            indices = make_generator(self._order_seed).permutation(indices)
            self._schedule = np.array(self.specs, object)[indices].tolist()
        return self._schedule

    def _draw_single_output(self, data: Any, rng: np.random.Generator) -> Any:
        outputs = convert_batch_outputs(self.mechanism.call(data, 1, rng=rng), 1)
        if isinstance(outputs, dict):
            return {key: column[0] for key, column in outputs.items()}
        return outputs[0]

    def _record_error(self, error: BaseException) -> None:
        frames = list(traceback.walk_tb(error.__traceback__))
        is_alarm = any(frame.f_code is self._alarm_handler_code for frame, _ in frames)
        # An AuditError that passed through the mechanism is an output, and may quote a row.
        is_internal = isinstance(error, AuditError) and all(
            frame.f_globals.get("__name__", "").startswith("dpaudit.") for frame, _ in frames
        )
        if is_internal or is_alarm or not is_output_exception(error):
            raise error
        location = error.location if isinstance(error, GuestError) else ""
        if not location and not self.current_spec.incidents:
            frame, line = frames[-1]
            location = f"{Path(frame.f_code.co_filename).name}, line {line}"
        self._record_incident("error", error, location)
        self.current_spec.outputs += [None] * self._runs_per_call

    def _record_warning(self, message: Any) -> None:
        recent = self.current_spec.incidents[-_MAX_WARNINGS_PER_CALL:]
        run_index = len(self.current_spec.outputs)
        if len(recent) < _MAX_WARNINGS_PER_CALL or recent[0].runs.start < run_index:
            self._record_incident("warning", message, "")

    def _record_incident(self, kind: Any, exception: BaseException, location: str) -> None:
        start = len(self.current_spec.outputs)
        message = remove_addresses(str(exception)[:_MAX_MESSAGE_LENGTH])
        run_indices = range(start, start + self._runs_per_call)
        incident = Incident(kind, run_indices, type(exception).__name__, message, location)
        self.current_spec.incidents.append(incident)


def _iter_with_paired_seeds(schedule: list[DatasetRunSpec]) -> Iterator[DatasetRunSpec]:
    """Reseed between calls, so that a call that draws more cannot shift the later calls' noise.

    Reseeding costs as much as a fast call, so a long schedule does it every _CALLS_PER_SEED calls.
    """
    seed, uses_globals = schedule[0].seed, False
    period = 1 if len(schedule) <= _MAX_INDIVIDUALLY_SEEDED_CALLS else _CALLS_PER_SEED
    for index, spec in enumerate(schedule):
        if index and not index % period:
            uses_globals = uses_globals or (index == period and _has_used_global_generators())
            call_seed, spec.rng.bit_generator.state = _derive_call_seed(seed, index)
            if uses_globals:
                seed_globals(call_seed)
        yield spec


def _has_used_global_generators() -> bool:
    """Return whether a global generator has left position 624, where seeding puts it."""
    positions = random.getstate()[1][-1], np.random.get_state()[2]
    return positions != (624, 624)


@functools.lru_cache(4096)
def _derive_call_seed(seed: bytes, index: int) -> tuple[bytes, dict[str, Any]]:
    digest = hashlib.sha256(seed + index.to_bytes(8)).digest()
    state = {"state": int.from_bytes(digest[:16]), "inc": int.from_bytes(digest[16:]) | 1}
    return digest, {"bit_generator": "PCG64", "state": state, "has_uint32": 0, "uinteger": 0}


def _get_alarm_handler_code() -> Any:
    """Return the code that handles the user's active timer. Its exceptions are not outputs."""
    if hasattr(signal, "getitimer") and signal.getitimer(signal.ITIMER_REAL)[0]:
        handler = signal.getsignal(signal.SIGALRM)
        return getattr(getattr(handler, "func", handler), "__code__", None)
    return None


def convert_batch_outputs(outputs: Any, size: int) -> Any:
    """Validate `outputs` and copy them as plain data, since the next call may reuse a buffer."""
    if get_frame_library(outputs) and hasattr(outputs, "columns"):
        outputs = {name: outputs[name] for name in outputs.columns}
    if isinstance(outputs, Mapping) and outputs:
        columns = [_convert_batch_array(column, size) for column in outputs.values()]
        keys = snapshot_output(dict.fromkeys(outputs))
        if type(keys) is dict:
            return dict(zip(keys, columns, strict=True))
        # The keys have extras, such as nanoseconds, which only a whole output can hold.
        rows = zip(*columns, strict=True)
        return [snapshot_output(dict(zip(outputs, row, strict=True))) for row in rows]
    return _convert_batch_array(outputs, size)


def _convert_batch_array(outputs: Any, size: int) -> Any:
    if isinstance(outputs, list | tuple | np.ma.MaskedArray):
        outputs = outputs.tolist() if isinstance(outputs, np.ndarray) else list(outputs)
    elif hasattr(outputs, "__array__"):
        outputs = convert_batch_column(outputs)
    is_sequence = isinstance(outputs, list) or (isinstance(outputs, np.ndarray) and outputs.ndim)
    if not is_sequence or len(outputs) != size:
        actual = f"{len(outputs):,}" if is_sequence else f"a single {type(outputs).__name__}"
        raise MechanismError(
            f"is marked as batched, but was asked for {size:,} outputs and returned {actual}. "
            "Return an array with `size` as its first axis, a dict of such arrays, or a list"
        )
    if isinstance(outputs, np.ndarray):
        if outputs.size > size * limits.MAX_OUTPUT_VALUES:
            raise make_size_error()
        if outputs.dtype.kind in "biuf" and outputs.itemsize <= 8:
            return outputs.copy()
        outputs = outputs.tolist()
    if SCALAR_TYPES.issuperset(map(type, outputs)):
        return outputs
    return list(map(snapshot_output, outputs))
