"""Time and memory benchmarks: audits against a bare loop, and each feature at two sizes.

python benchmarks/speed.py [overhead] [around] [workers] [memory] [features] [front-ends]
"""

import subprocess
import sys
import tempfile
import time
import timeit
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import (
    FIRST_SEED,
    measure_cpu_seconds,
    print_table,
    record_datasets,
    replay_calls,
    run_bare_loop,
)
from dpaudit_mechanisms.stable_histogram import stable_histogram

import dpaudit
from dpaudit import L1, AddRemove, ApproxDP, Floats, Integers, PureDP, ReplaceOne, Rows, Strings

ONE_QUERY, ADD_REMOVE = L1(1, -100, 100), AddRemove(Floats(0, 1))
audit = partial(dpaudit.audit, seed=FIRST_SEED, ignore="float-bits", workers=1)


@dpaudit.batched
def release_answers(data, size, rng, width=None):
    return data[0] + rng.laplace(size=size if width is None else (size, width)) * (width or 1)


def release_count(data, rng, scale=1.0):
    return len(data) + rng.laplace(0, scale)


def release_value(value, rng, scale):
    return value + rng.laplace(0, scale)


def release_wrapped_count(data, rng, wrap):
    return wrap(release_count(data, rng))


def release_slow_count(data, rng, seconds):
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass
    return release_count(data, rng)


def release_keyed_counts(data, rng, keys):
    return {
        f"key {key}": release_count(data, rng, 3.0) for key in rng.integers(keys, size=3).tolist()
    }


@dataclass
class Summary:
    size: float
    label: str


def measure_min_seconds(function, repeat_count):
    return min(measure_cpu_seconds(function) for _ in range(repeat_count))


def format_timings(first, second, precision=2):
    return f"{first:.{precision}f}", f"{second:.{precision}f}", f"{second / first:.2f}"


def measure_overhead():
    histogram = stable_histogram, ApproxDP(1, 1e-9), AddRemove(Strings())
    slow_count = partial(release_slow_count, seconds=50e-6)
    for name, mechanism, claim, relation, data, runs in (
        ("batched scalar", release_answers, PureDP(1), ONE_QUERY, np.zeros(1), 10**8),
        ("plain function returning a float", release_count, PureDP(1), ADD_REMOVE, [0.0], 10**6),
        ("plain function returning a dict", *histogram, None, 10**6),
        ("a 50 µs call", slow_count, PureDP(1), ADD_REMOVE, [0.0], 10**5),
    ):
        run_audit = partial(audit, claim=claim, neighbors=relation, runs=runs)
        if data is None:  # Call time depends on the dataset, so the bare loop repeats the calls.
            datasets = record_datasets(run_audit, mechanism)
            bare_seconds = measure_min_seconds(partial(replay_calls, mechanism, datasets), 2)
            del datasets
        else:
            bare_seconds = measure_min_seconds(partial(run_bare_loop, mechanism, data, runs), 3)
        audit_seconds = measure_min_seconds(partial(run_audit, mechanism), 2)
        yield name, f"{runs:,}", *format_timings(bare_seconds, audit_seconds)


def measure_around():
    """Time audits with `around`, including validating, hashing and converting the rows."""
    size, rng = 10**6, np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "uid": rng.integers(size // 5, size=size),
            "pay": rng.random(size),
            "plan": rng.choice(["a", "b", "c"], size),
        }
    )
    rows = Rows(uid=Integers(0, size), pay=Floats(0, 1), plan=dpaudit.Categories(["a", "b", "c"]))
    floats, dicts = frame["pay"].tolist(), frame.to_dict("records")
    as_frame = partial(AddRemove, rows, around=frame, container="pandas")
    for name, relation, copy, runs in (
        ("a frame", as_frame, frame.copy, 10_000),
        ("a frame, by person", partial(as_frame, person="uid"), frame.copy, 10_000),
        ("a list of floats", partial(AddRemove, Floats(0, 1), around=floats), floats.copy, 2_000),
        (
            "a list of dicts",
            partial(AddRemove, rows, around=dicts),
            lambda: [*map(dict.copy, dicts)],
            200,
        ),
    ):
        start_time = time.process_time()
        result = audit(partial(release_count, scale=1e5), PureDP(1), relation(), runs=runs)
        audit_seconds = time.process_time() - start_time
        copy_seconds = 10 * timeit.timeit(copy, "gc.enable()", time.process_time, result.runs // 10)
        yield name, f"{result.runs:,}", *format_timings(copy_seconds, audit_seconds, precision=1)


def measure_workers():
    def measure_wall_seconds(worker_count):
        start_time = time.perf_counter()
        audit(mechanism, PureDP(1), ADD_REMOVE, runs=30_000, workers=worker_count)
        return time.perf_counter() - start_time

    mechanism = partial(release_slow_count, seconds=1e-3)
    serial, parallel = measure_wall_seconds(1), measure_wall_seconds(2)
    yield "a 1 ms call, 30,000 runs", f"{serial:.1f}", f"{parallel:.1f}", f"{serial / parallel:.2f}"


def run_python(*arguments, directory=None):
    """Run a Python subprocess, and return its wall time in seconds and its standard output."""
    start_time = time.perf_counter()
    command = [sys.executable, *arguments]
    process = subprocess.run(
        command, cwd=directory or Path(__file__).parent, capture_output=True, check=True
    )
    return time.perf_counter() - start_time, process.stdout.decode()


def measure_memory():
    for name, width, runs in (("a scalar", None, 10**9), ("1,000 floats", 1000, 10**6)):
        code = f"audit(partial(release_answers, width={width}), PureDP(1), ONE_QUERY, runs={runs})"
        # Linux only. `ru_maxrss` would include this process's own peak.
        peak = "print(Path('/proc/self/status').read_text().split('VmHWM:')[1].split()[0])"
        seconds, kilobytes = run_python("-c", f"from speed import *; {code}; {peak}")
        megabytes = int(kilobytes) / 1024
        yield f"{runs:,} batched runs of {name}", f"{seconds:.0f}", f"{megabytes:.0f}"


def _iter_feature_cases(scale):
    """Yield (feature, dimension multiplied by `scale`, mechanism, claim, relation, runs)."""
    runs, size, pure = 20_000 * scale, 100 * scale, PureDP(1)
    claims = [
        pure,
        ApproxDP(1, 1e-6),
        dpaudit.GaussianDP(1.3),
        dpaudit.RenyiDP(2, 1),
        dpaudit.ZCDP(1),
    ]
    for claim in claims:
        yield type(claim).__name__, "runs", release_count, claim, ADD_REMOVE, runs
    yield "a violation, shrunk", "runs", partial(release_count, scale=0.5), pure, ADD_REMOVE, runs
    people = Rows(age=Integers(0, 99), income=Floats(0, 1e5))
    base_rows = [{"age": index % 100, "income": 1.0 * index} for index in range(10 * size)]
    for name, relation in {
        "ReplaceOne": ReplaceOne(Floats(0, 1), size=size),
        "L1": L1(size, -10, 10),
        "LInf": dpaudit.LInf(size, -10, 10),
        "Pairs": dpaudit.Pairs([([0] * size, [0] * (size + 1))]),
        "around": AddRemove(people, around=base_rows, container="numpy"),
        **{
            f"Rows as {container}": ReplaceOne(people, size=size, container=container)
            for container in ("list", "numpy", "pandas", "polars")
        },
    }.items():
        yield name, "records", release_count, pure, relation, 20_000
    local = dpaudit.Local(Integers(0, 10 * scale))
    yield "Local", "values", partial(release_value, scale=10 * scale), pure, local, 20_000
    yield "array output", "width", partial(release_answers, width=size), pure, ONE_QUERY, 20_000
    yield "dict output", "keys", partial(release_keyed_counts, keys=size), pure, ADD_REMOVE, 20_000
    for name, wrap in {
        "list": lambda value: [value] * (1 + (value > 0)),
        "text": lambda value: f"count: {value:.2f}",
        "set": lambda value: {round(value), "total"},
        "dataclass": lambda value: Summary(value, "total"),
        "frame": lambda value: pd.DataFrame({"count": [value]}),
    }.items():
        output_runs = runs // 10 if name == "frame" else runs
        mechanism = partial(release_wrapped_count, wrap=wrap)
        yield f"{name} output", "runs", mechanism, pure, ADD_REMOVE, output_runs


def measure_features():
    # This audit warms up the imports, which `front-ends` times.
    audit(partial(release_answers, width=2), PureDP(1), ONE_QUERY, runs=100_000)
    for cases in zip(_iter_feature_cases(1), _iter_feature_cases(10), strict=True):
        base, scaled = (
            measure_cpu_seconds(partial(audit, *case[2:5], runs=case[5])) for case in cases
        )
        yield *cases[0][:2], f"{base:.2f}", f"{scaled:.2f}", f"{scaled / base:.1f}"


def measure_front_ends():
    call = "(count, dpaudit.PureDP(1), dpaudit.AddRemove(dpaudit.Floats(0, 1)), ignore='float-bits'"
    source = "import dpaudit\ndef count(data, rng):\n    return len(data) + rng.laplace()\n"
    check = "-m dpaudit check test_it.py:count --epsilon 1 --neighbors add-remove"
    check += " --records floats:0:1 --ignore float-bits --seed 1 --workers 1 --runs"
    with tempfile.TemporaryDirectory() as directory:
        timings = {}
        for runs in (100_000, 1_000_000):
            test = f"def test_count():\n    dpaudit.assert_no_violation{call}, runs={runs})\n"
            Path(directory, "test_it.py").write_text(source + test)
            for name, arguments in {
                "Python": ["-c", f"{source}print(dpaudit.audit{call}, runs={runs}))"],
                "`dpaudit check`": [*check.split(), str(runs)],
                "`dpaudit check --report`": [*check.split(), str(runs), "--report", "report.md"],
                "pytest": ["-m", "pytest", "-q", "test_it.py"],
                "`dpaudit --help`": ["-m", "dpaudit", "--help"],
            }.items():
                min_seconds = min(run_python(*arguments, directory=directory)[0] for _ in range(2))
                timings.setdefault(name, []).append(f"{min_seconds:.2f}")
    return ((name, *seconds) for name, seconds in timings.items())


PARTS = {
    "overhead": (measure_overhead, ["work", "runs", "bare loop, s", "audit, s", "ratio"]),
    "around": (measure_around, ["a million rows", "runs", "copies, s", "audit, s", "ratio"]),
    "workers": (measure_workers, ["work", "one worker, s", "two, s", "speed-up"]),
    "memory": (measure_memory, ["work", "s", "peak MB"]),
    "features": (measure_features, ["feature", "ten times the", "usual, s", "larger, s", "growth"]),
    "front-ends": (measure_front_ends, ["whole process, wall s", "100,000 runs", "1,000,000 runs"]),
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        measure, header = PARTS[part]
        print_table(header, measure())
