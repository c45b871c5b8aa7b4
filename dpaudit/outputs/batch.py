"""The outputs, exceptions and warnings of some runs on one dataset."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from dpaudit.outputs.column import Column, Kind
from dpaudit.outputs.encoding.encoder import Encoder
from dpaudit.outputs.snapshot.copier import estimate_output_size, flatten_output, snapshot_output
from dpaudit.outputs.table import FAILED, Table
from dpaudit.outputs.tokens import abbreviate_token

_ROOT_PATH = "output"
_MAX_INCIDENT_COLUMNS = 64


class Incident(NamedTuple):
    """An exception or a warning, and the indices of the runs that raised it."""

    kind: Kind
    runs: range
    type_name: str
    message: str
    location: str = ""


@dataclass
class Batch:
    run_count: int
    outputs: Any
    """Plain data: a list with None for each failed run, an array, or a dict of arrays or lists."""
    incidents: list[Incident] = field(default_factory=list)

    @property
    def failures(self) -> list[Incident]:
        return [incident for incident in self.incidents if incident.kind == "error"]

    def to_table(self, requested_columns: Collection[Column] | None = None) -> Table:
        """Encode `requested_columns`, or if it is None, the columns that a search should examine.

        A run's value in a column depends on that run's output alone.
        """
        is_search = requested_columns is None
        requested = [*(requested_columns or ()), FAILED]
        encoder = Encoder(self.run_count, None if is_search else requested)
        for column, runs in self._group_incidents(is_search).items():
            encoder.set_column(column, np.array(runs), True)
        with np.errstate(all="ignore"):
            if (is_failed := encoder.columns.get(FAILED)) is not None:
                run_indices = np.flatnonzero(~is_failed)
                outputs = [self.outputs[run] for run in run_indices.tolist()]
                encoder.encode_with_types(outputs, run_indices, _ROOT_PATH)
            elif not isinstance(self.outputs, Mapping):
                encoder.encode_with_types(self.outputs, None, _ROOT_PATH)
            elif _needs_dict_per_run(self.outputs, requested):
                outputs = [*map(self._get_output, range(self.run_count))]
                encoder.encode_values(outputs, None, _ROOT_PATH)
            else:
                encoder.encode_fields(self.outputs, _ROOT_PATH)
            row_stores = encoder.encode_row_counts()
        columns = encoder.columns
        if is_search and encoder.may_have_gaps:
            complete_columns = self.to_table(columns).columns
            columns = {column: complete_columns[column] for column in columns}
        return Table(self.run_count, columns, frozenset(encoder.unread), row_stores=row_stores)

    def iter_outputs(self) -> Iterable[Any]:
        """Yield the output of each run as lists, dicts, sets, arrays and scalars."""
        return map(flatten_output, map(self._get_output, range(self.run_count)))

    def estimate_output_size(self) -> int:
        """Return the largest size among the first, middle and last outputs."""
        runs = {0, self.run_count // 2, self.run_count - 1}
        return max(estimate_output_size(self._get_output(run)) for run in runs)

    def _get_output(self, run: int) -> Any:
        if isinstance(self.outputs, Mapping):
            return {key: _get_run_value(values, run) for key, values in self.outputs.items()}
        return _get_run_value(self.outputs, run)

    def _group_incidents(self, is_search: bool) -> dict[Column, list[int]]:
        """Return the run indices for each error or warning column."""
        groups: dict[Column, list[int]] = defaultdict(list)
        for kind, runs, type_name, message, _ in self.incidents:
            groups[FAILED if kind == "error" else Column(kind, "", "any warning")] += runs
            groups[Column(kind, "", type_name)] += runs
            message_column = Column(kind, "", abbreviate_token(f"{type_name}({message!r})"))
            if not is_search or message_column in groups or len(groups) < _MAX_INCIDENT_COLUMNS:
                groups[message_column] += runs
        return groups


def _get_run_value(values: Any, run: int) -> Any:
    return values[run] if isinstance(values, list) else snapshot_output(values[run])


def _needs_dict_per_run(keys: Iterable[Any], columns: Iterable[Column]) -> bool:
    """Return whether `keys` may share a token, or `columns` read the dict's sum or sorted keys."""
    return not {str, int}.issuperset(map(type, keys)) or any(
        column == Column("sum", _ROOT_PATH) or column.path.startswith(f"{_ROOT_PATH}.")
        for column in columns
    )
