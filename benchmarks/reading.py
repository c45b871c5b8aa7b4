"""The ratio of an audit's CPU time to that of its mechanism calls alone, for large outputs.

python benchmarks/reading.py [rows...] [--seeds N]
"""

from functools import partial

import numpy as np
from common import (
    is_selected,
    measure_cpu_seconds,
    parse_arguments,
    print_table,
    record_datasets,
    replay_calls,
)
from dpaudit_mechanisms.suites.synthetic import ChainSynthesizer

import dpaudit
from dpaudit import AddRemove, Floats, PureDP

ADD_REMOVE = AddRemove(Floats(0, 1))
KEYS = [f"key {key}" for key in range(1000)]
WORDS = np.array([f"word{number}" for number in range(500)], object)


def release_vector(data, rng, width):
    noisy = rng.laplace(size=width)
    noisy[0] += len(data)
    return noisy


def release_fixed_keys(data, rng):
    return dict(zip(KEYS, release_vector(data, rng, len(KEYS)).tolist(), strict=True))


def release_varying_keys(data, rng):
    """Return the roughly 100 of 200 keys whose noisy count is positive."""
    noisy = release_vector(data, rng, 200).tolist()
    return {key: count for key, count in zip(KEYS, noisy, strict=False) if count > 0}


def release_three_floats(data, rng):
    count, total = len(data) + rng.laplace(0, 2), sum(data, 0.0) + rng.laplace(0, 2)
    return {"count": count, "sum": total, "mean": total / max(count, 1.0)}


def release_text(data, rng):
    words = " ".join(WORDS[rng.integers(len(WORDS), size=1300)].tolist())
    return f"count {len(data) + rng.laplace():.2f} {words}"[:10_000]


def _iter_cases():
    """Yield (output description, mechanism, relation, runs)."""
    for row_count, column_count, cells in (
        (2000, 3, "integers"),
        (2000, 10, "integers"),
        (1000, 10, "text"),
        (1000, 10, "floats"),
    ):
        chain = ChainSynthesizer(1, column_count, 4, row_count, cells)
        yield f"a frame of {row_count:,} × {column_count} {cells}", chain, chain.neighbors, 2_000
    for width in (1000, 10_000):
        yield f"{width:,} floats", partial(release_vector, width=width), ADD_REMOVE, 10_000
    yield "a histogram of 1,000 fixed keys", release_fixed_keys, ADD_REMOVE, 10_000
    yield "a histogram of 100 varying keys", release_varying_keys, ADD_REMOVE, 100_000
    yield "a dict of three floats", release_three_floats, ADD_REMOVE, 10**6
    yield "10,000 characters of text", release_text, ADD_REMOVE, 10_000


def time_audit(mechanism, relation, runs, seed):
    """Return the CPU seconds of the audit, those of its calls alone, and the call count."""
    settings = {"runs": runs, "seed": seed, "workers": 1, "ignore": "float-bits"}
    audit = partial(dpaudit.audit, claim=PureDP(1), neighbors=relation, **settings)
    # Call time depends on the dataset, so a first audit records them. It also warms up imports.
    datasets = record_datasets(audit, mechanism)
    bare_seconds = measure_cpu_seconds(partial(replay_calls, mechanism, datasets))
    call_count = len(datasets)
    datasets.clear()
    return measure_cpu_seconds(partial(audit, mechanism)), bare_seconds, call_count


def iter_rows(options):
    for name, mechanism, relation, runs in _iter_cases():
        if is_selected(name, options):
            runs = options.runs or runs
            timings = [time_audit(mechanism, relation, runs, seed) for seed in options.seeds]
            audit_seconds, bare_seconds, call_counts = np.transpose(timings)
            ratios = audit_seconds / bare_seconds
            call_ms = np.median(1000 * bare_seconds / call_counts)
            added_ms = np.median(1000 * (audit_seconds - bare_seconds) / call_counts)
            ratio = f"{np.median(ratios):.1f} ({ratios.max():.1f})"
            yield name, f"{runs:,}", f"{call_ms:.2g}", f"{added_ms:.2g}", ratio


if __name__ == "__main__":
    header = ["output", "runs", "a call, ms", "added, ms", "ratio (worst seed)"]
    print_table(header, iter_rows(parse_arguments(__doc__, seeds=3)))
