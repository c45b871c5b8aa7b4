"""Helpers for the benchmarks: arguments, seeded audits, timing and Markdown tables."""

import argparse
import itertools
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

import dpaudit
from dpaudit.assertions import DEFAULT_OPTIONS
from dpaudit.batching import is_batched

FIRST_SEED = 1000  # The constants of the search and of `audit_scores` were tuned on lower seeds.
ASSERTION_SETTINGS = DEFAULT_OPTIONS


def parse_arguments(description: str, seeds: int, runs: float | None = None) -> argparse.Namespace:
    """Parse the command line, with `seeds` and `runs` as the defaults of those flags."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("rows", nargs="*", help="only rows whose names contain one of these")
    parser.add_argument("--seeds", type=int, default=seeds)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--runs", type=lambda text: int(float(text)), default=runs and int(runs))
    parser.add_argument("--max-distance", type=int)
    options = parser.parse_args()
    options.seeds = range(options.first_seed, options.first_seed + options.seeds)
    return options


def is_selected(name: str, options: argparse.Namespace) -> bool:
    return not options.rows or any(substring in name for substring in options.rows)


def select_cases(cases: Iterable, options: argparse.Namespace) -> list:
    return [case for case in cases if is_selected(case.name, options)]


def select_spec_paths(options: argparse.Namespace) -> list[Path]:
    paths = sorted(Path(__file__).parents[1].glob("audits/*.toml"))
    return [path for path in paths if is_selected(path.stem, options)]


def audit_seeds(case, options, mechanism=None, **settings) -> list[dpaudit.Result]:
    """Audit `mechanism`, or else `case.mechanism`, in this process once for each seed."""
    defaults = {"runs": options.runs, "max_distance": options.max_distance, "ignore": case.ignore}
    return [
        dpaudit.audit(
            mechanism or case.mechanism,
            case.claim,
            case.neighbors,
            seed=seed,
            workers=1,
            **defaults | settings,
        )
        for seed in options.seeds
    ]


def measure_cpu_seconds(function: Callable[[], object]) -> float:
    start_time = time.process_time()
    function()
    return time.process_time() - start_time


def run_bare_loop(mechanism, data, run_count: int, batch_size: int = 2**16) -> None:
    """Draw `run_count` outputs of `mechanism` and discard them."""
    rng = np.random.default_rng(0)
    if is_batched(mechanism):
        for start in range(0, run_count, batch_size):
            mechanism(data, min(batch_size, run_count - start), rng)
    else:
        for _ in itertools.repeat(None, run_count):
            mechanism(data, rng)


def record_datasets(run_audit: Callable, mechanism) -> list:
    """Return the dataset of every call that `run_audit` makes to the unbatched `mechanism`."""
    datasets = []
    run_audit(lambda data, rng: mechanism(datasets.append(data) or data, rng))
    return datasets


def replay_calls(mechanism, datasets: Iterable) -> None:
    """Call `mechanism` once on each of `datasets` and discard the outputs."""
    rng = np.random.default_rng(0)
    for data in datasets:
        mechanism(data, rng)


def format_violation_count(results: Sequence[dpaudit.Result]) -> str:
    return f"{sum(result.violated for result in results)} of {len(results)}"


def format_median_runs(results: Sequence[dpaudit.Result]) -> str:
    return f"{np.median([result.runs for result in results]):,.0f}"


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*cells: str) -> None:
    print_row(*cells)
    print_row(*["---"] * len(cells))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print_header(*header)
    for row in rows:
        print_row(*row)
    print()
