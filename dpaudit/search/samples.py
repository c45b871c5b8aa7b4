"""The search's runs, stored by dataset. The i-th run of every dataset gets the same seeds."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import numpy as np

from dpaudit.execution.budget import SEARCH_DEADLINE
from dpaudit.execution.sampler import Sampler
from dpaudit.neighbors import Dataset, Pair
from dpaudit.options import SIDE_CHANNELS, VALUES, Options
from dpaudit.outputs import Table
from dpaudit.search.generators import create_generator
from dpaudit.verify.validation import confirm_chain

# A batched mechanism that fails is called once for each run, which is slow.
_MAX_SINGLE_CALL_RUNS = 4_000
# A dataset that is this many times slower than planned gets only this share of a time limit.
_SLOW_FACTOR, _SLOW_TIME_SHARE = 3, 1 / 50
# Sizes are timed in steps of at most this factor, since a call's cost can be superlinear.
_SIZE_FACTOR = 4


class Samples:
    def __init__(self, sampler: Sampler, options: Options, max_distance: int) -> None:
        self.options, self.max_distance = options, max_distance
        self.sampler, self.relation = sampler, sampler.relation
        self.generator = create_generator(self.relation)
        self.channels = [VALUES, *(name for name in SIDE_CHANNELS if name not in options.ignore)]
        self.min_slow_size: int | None = None
        """The size of the smallest dataset that was denied runs because of its cost."""
        self._paired_run_counts: Counter[Dataset] = Counter()
        self._tables: dict[Dataset, Table] = {}

    def count_runs(self, pair: Pair) -> int:
        return min(self._tables[d].run_count if d in self._tables else 0 for d in pair.sides)

    def get_tables(self, pair: Pair, max_runs: int | None = None) -> list[Table]:
        """Return the runs on the pair's two datasets, truncated to equal run counts."""
        count = min(self.count_runs(pair), max_runs or self.count_runs(pair))
        tables = (self._tables[dataset] for dataset in pair.sides)
        return [t if t.run_count == count else t.slice_runs(0, count) for t in tables]

    def get_successful_tables(self, pair: Pair) -> list[Table]:
        return drop_failed_runs(self.get_tables(pair)) if self.count_runs(pair) else []

    def count_missing_runs(self, datasets: Iterable[Dataset], run_count: int) -> int:
        """Return the runs needed to take each of `datasets` to `run_count` runs."""
        return sum(self._count_shortfall(dataset, run_count) for dataset in set(datasets))

    def draw_runs(self, pairs: Iterable[Pair], run_count: int) -> None:
        """Take each dataset of `pairs` to `run_count` runs, within the run and time budgets."""
        requests, remaining = {}, self.sampler.budget.remaining_runs
        for dataset in dict.fromkeys(dataset for pair in pairs for dataset in pair.sides):
            if count := min(self._count_shortfall(dataset, run_count), remaining):
                requests[dataset], remaining = count, remaining - count
        # Small datasets run first, since their timings predict the cost of the large ones.
        sizes = {dataset: self.relation.record_count(dataset) for dataset in requests}
        max_size = 1
        while sizes:
            max_size = max(_SIZE_FACTOR * max_size, min(sizes.values()))
            run_ranges = {}
            for dataset in [dataset for dataset, size in sizes.items() if size <= max_size]:
                if count := self._limit_by_time(dataset, requests[dataset], sizes.pop(dataset)):
                    start = self._paired_run_counts[dataset]
                    run_ranges[dataset] = range(start, start + count)
            for dataset, tables in self.sampler.draw_paired_tables(run_ranges).items():
                self.add_tables(dataset, tables)
                self._paired_run_counts[dataset] = run_ranges[dataset].stop

    def add_tables(self, dataset: Dataset, tables: Sequence[Table]) -> None:
        parts = [self._tables[dataset], *tables] if dataset in self._tables else tables
        self._tables[dataset] = parts[0] if len(parts) == 1 else Table.concatenate(parts)

    def trim_memory(self, active_pairs: Collection[Pair], max_values: int) -> None:
        """If more than `max_values` values are stored, keep only the runs of `active_pairs`."""
        if sum(table.run_count * table.width for table in self._tables.values()) > max_values:
            for dataset in self._tables.keys() - {d for pair in active_pairs for d in pair.sides}:
                del self._tables[dataset], self._paired_run_counts[dataset]

    def is_repeatable(self, pair: Pair) -> bool:
        """Repeat two runs, and return whether the same seeds gave the same outputs."""
        original = self._tables[pair.dataset].slice_runs(0, 2)
        if self.sampler.budget.remaining_runs < 2 * original.run_count:
            return False
        repeat = self.sampler.draw_paired_tables({pair.dataset: range(2)})[pair.dataset][0]
        columns = [*original.columns, *repeat.columns]
        return np.array_equal(
            original.to_matrix(columns), repeat.to_matrix(columns), equal_nan=True
        )

    def confirm_chain(self, pair: Pair) -> bool:
        return confirm_chain(pair, self.options, self.sampler)

    def _count_shortfall(self, dataset: Dataset, run_count: int) -> int:
        if self.sampler.needs_single_calls(dataset):
            run_count = min(run_count, _MAX_SINGLE_CALL_RUNS)
        stored_count = self._tables[dataset].run_count if dataset in self._tables else 0
        return max(run_count - stored_count, 0)

    def _limit_by_time(self, dataset: Dataset, run_count: int, size: int) -> int:
        """Return how many of `run_count` runs on `dataset` the time limit allows."""
        sampler, budget = self.sampler, self.sampler.budget
        if budget.seconds is None or not (run_seconds := sampler.estimate_run_seconds(dataset)):
            return run_count
        if budget.get_remaining_seconds(SEARCH_DEADLINE) < run_count * run_seconds:
            return 0
        planned_seconds = budget.seconds / budget.runs if budget.is_frozen else 0
        if run_seconds <= _SLOW_FACTOR * max(sampler.costs.min_seconds_per_run, planned_seconds):
            return run_count
        quota = int(_SLOW_TIME_SHARE * budget.seconds / run_seconds)
        max_runs = max(quota - self._paired_run_counts[dataset], 0)
        if max_runs < run_count:
            self.min_slow_size = min(size, self.min_slow_size or size)
        return min(run_count, max_runs)


def drop_failed_runs(tables: Sequence[Table]) -> list[Table]:
    """Return equally many successful runs per side, or an empty list if a side has under 2."""
    if all(table.failure_mask is None for table in tables):
        return list(tables) if min(table.run_count for table in tables) >= 2 else []
    indices = [
        np.arange(t.run_count) if t.failure_mask is None else np.flatnonzero(~t.failure_mask)
        for t in tables
    ]
    if (run_count := min(map(len, indices))) < 2:
        return []
    successful = (t.take_runs(runs[:run_count]) for t, runs in zip(tables, indices, strict=True))
    return [
        replace(table, columns={c: v for c, v in table.columns.items() if c.kind != "error"})
        for table in successful
    ]
