"""Checks that runs in different processes do not repeat each other's noise."""

import hashlib
import itertools
import os
import socket
import time
from collections.abc import Sequence
from typing import NamedTuple

from dpaudit.base.settings import use_auditor_settings
from dpaudit.execution.random_state import (
    find_private_generators,
    serialize_states,
    use_seeded_globals,
)
from dpaudit.execution.session import Session, Task, read_batch
from dpaudit.execution.supervision.processes import is_forked
from dpaudit.neighbors import Dataset

_MIN_RUNS = 3


class ProbeRun(NamedTuple):
    """The digest of one seeded run's output."""

    digest: bytes
    uses_seeds: bool
    error_name: str | None


class Probe(NamedTuple):
    """Seeded runs in one process, each made twice with the same seeds."""

    process_name: str
    run_pairs: list[tuple[ProbeRun, ProbeRun]]
    has_private_generator: bool
    is_forked: bool

    @property
    def is_repeatable(self) -> bool:
        uses_seeds = any(first.uses_seeds for first, _ in self.run_pairs)
        return uses_seeds and all(first == second for first, second in self.run_pairs)

    @property
    def error_name(self) -> str | None:
        """The name of the first exception if every run failed, and otherwise None."""
        error_names = [run.error_name for pair in self.run_pairs for run in pair]
        return error_names[0] if all(error_names) else None

    def has_same_runs(self, other: Probe) -> bool:
        return all(a == b for a, b in zip(self.run_pairs, other.run_pairs, strict=False))


def get_process_name() -> str:
    return f"{socket.gethostname()}/{os.getpid()}"


def run_probe(
    session: Session, datasets: Sequence[Dataset], run_count: int, seconds: float
) -> Probe:
    """Make `run_count` pairs of runs, or fewer if they take longer than `seconds`."""
    session.run_warm_up_call(datasets[0])
    generators = find_private_generators().values()
    initial_states, deadline = serialize_states(generators), time.monotonic() + seconds
    run_pairs = []
    for index in range(run_count):
        if index >= _MIN_RUNS and time.monotonic() > deadline:
            break
        task = Task((datasets[index % len(datasets)],), (1,), f"probe/{index}")
        run_pairs.append((_make_probe_run(session, task), _make_probe_run(session, task)))
    has_private_generator = initial_states != serialize_states(generators)
    return Probe(get_process_name(), run_pairs, has_private_generator, is_forked())


def find_independence_problem(probes: Sequence[Probe]) -> str | None:
    if any(probe.has_private_generator for probe in probes):
        return (
            "it draws from a random generator of its own, and copies of that would repeat its "
            "noise. Give it a parameter `rng` and draw from that"
        )
    if any(probe.is_forked and not probe.is_repeatable for probe in probes):
        return (
            "the executor forks, and forked processes repeat some libraries' noise. Use "
            '`workers`, or give it mp_context=multiprocessing.get_context("spawn")'
        )
    unseeded_probes = [probe for probe in probes if not probe.is_repeatable]
    if any(a.has_same_runs(b) for a, b in itertools.combinations(unseeded_probes, 2)):
        return "separate processes gave the same outputs, so their runs may not be independent"
    return None


def _make_probe_run(session: Session, task: Task) -> ProbeRun:
    (spec,) = session.make_run_specs(task)
    with use_seeded_globals(hashlib.sha256(task.stream.encode()).digest()):
        has_drawn = spec.track_generator_use()
        (batch,) = session.call_mechanism(task, [spec])
        uses_seeds = has_drawn()
    with use_auditor_settings():
        result = read_batch(session.job, task, task.datasets[0], batch)
    digest = hashlib.sha256()
    for column, values in sorted(result.content.columns.items()):
        digest.update(repr(column).encode() + values.tobytes())
    incident = result.first_failure
    return ProbeRun(digest.digest(), uses_seeds, incident.type_name if incident else None)
