"""Functions that encode lists of outputs and compare the columns."""

import numpy as np
import pandas as pd
from hypothesis import HealthCheck, settings

from dpaudit.outputs import Batch
from dpaudit.outputs.batch import Incident
from dpaudit.outputs.snapshot.copier import snapshot_output

deterministic_settings = settings(
    max_examples=120, derandomize=True, database=None, deadline=None,
    suppress_health_check=list(HealthCheck),
)  # fmt: skip


class Failure(str):
    """Represents a run that raises an exception with this message, or warns if it is "warns"."""


def make_batch(outputs):
    batch = Batch(len(outputs), [])
    for run, output in enumerate(outputs):
        kind = type(output) is Failure and ("warning" if output == "warns" else "error")
        batch.outputs.append(None if kind == "error" else snapshot_output(output))
        if kind:
            batch.incidents.append(Incident(kind, range(run, run + 1), "Failure", str(output)))
    return batch


def encode_outputs(outputs, requested_columns=None):
    return make_batch(outputs).to_table(requested_columns)


def are_arrays_equal(first, second):
    return np.array_equal(first, second, equal_nan=True)


def find_differing_channels(first, second):
    """Return the channels of the columns in which the outputs `first` and `second` differ."""
    # Each output is repeated, since a search drops values that occur only once.
    tables = encode_outputs([first, first]), encode_outputs([second, second])
    return {
        column.channel
        for column in {*tables[0].columns, *tables[1].columns}
        if not are_arrays_equal(tables[0][column], tables[1][column])
    }


def to_matrix(rows, names):
    cells = [[cell if isinstance(cell, int | float) else 7 for cell in row] for row in rows]
    return np.array(cells).reshape(-1, len(names))


TABLE_BUILDERS = {
    "pandas": lambda rows, names: pd.DataFrame(rows, columns=names),
    "matrix": to_matrix,
    "dicts": lambda rows, names: [dict(zip(names, row, strict=True)) for row in rows],
    "tuples": lambda rows, names: [*map(tuple, rows)],
}
