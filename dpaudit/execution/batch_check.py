"""Detects a batched mechanism that draws its noise once for the whole batch."""

import math

from dpaudit.neighbors import Dataset
from dpaudit.outputs import Column, Table

# Independent runs fill two batches with two different constants with probability below 2·4⁻²⁴.
_MIN_RUNS = 24
_MAX_COLUMNS = 64


class BatchCheck:
    def __init__(self) -> None:
        self._constants: dict[tuple[Dataset, Column], float] = {}

    def has_shared_noise(self, dataset: Dataset, batch: Table) -> bool:
        """Return whether a column is constant in `batch` but had another constant before."""
        if batch.run_count < _MIN_RUNS:
            return False
        value_columns = [column for column in batch.columns if column.kind == "value"]
        for column in value_columns[:_MAX_COLUMNS]:
            values = batch.columns[column]
            if values[0] == values[-1] and (values == values[0]).all():
                previous = self._constants.setdefault((dataset, column), float(values[0]))
                # Rounding may depend on a batch's size.
                if not math.isclose(previous, values[0], rel_tol=1e-5, abs_tol=1e-9):
                    return True
        return False
