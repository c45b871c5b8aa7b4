"""Peak memory depends on the chunk size, not on the run count."""

import tracemalloc

import numpy as np

import dpaudit
from dpaudit.events import Threshold
from dpaudit.events.score import Reading
from dpaudit.execution.budget import Budget
from dpaudit.execution.runner import Runner
from dpaudit.execution.sampler import Sampler
from dpaudit.execution.session import Job
from dpaudit.options import Options
from dpaudit.outputs import Column

DATASETS = (0, 0), (0, 1)
EVENT = Threshold(Reading(Column("value", "output")), 0.5, True, 0.0)


def measure_peak_megabytes(mechanism, run_counts):
    options = Options(runs=10**9, workers=1)
    budget = Budget(options)
    runner = Runner(Job(mechanism, dpaudit.Pairs([(0, 1)]), 0, 60), options, DATASETS, budget)
    runner.start_execution(isolate=False)
    sampler = Sampler(runner, budget, "test", None)
    sampler.draw_tables(dict.fromkeys(DATASETS, 2))
    tracemalloc.start()
    try:
        results = sampler.count_events(DATASETS, run_counts, (EVENT,))
        assert sum(sum(task.run_counts) for task, _ in results) == sum(run_counts)
        return tracemalloc.get_traced_memory()[1] / 2**20
    finally:
        tracemalloc.stop()


def test_memory_is_bounded_for_many_runs():
    uniform = dpaudit.batched(lambda data, size, rng: rng.random(size))
    assert measure_peak_megabytes(uniform, (10**7, 10**7)) < 8


def test_memory_is_bounded_for_large_arrays():
    assert measure_peak_megabytes(lambda data: np.zeros(500_000), (20, 20)) < 64


def test_memory_is_bounded_for_long_byte_strings():
    assert measure_peak_megabytes(lambda data: bytes(1_000_000), (100, 100)) < 64
