"""A synthetic data generator with a known true ε, in each supported table format."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from dpaudit import AddRemove, Categories, Floats, Integers, Rows
from dpaudit_mechanisms.arrays import Array

_WORDS = ("ash", "birch", "cedar", "elm", "fir", "oak", "pine", "yew")


@dataclass(frozen=True)
class ChainSynthesizer:
    """An `epsilon`-DP generator that samples rows from noisy marginals of adjacent columns.

    A record is in one cell of each two-way marginal, and the marginals share `epsilon` equally.
    Floats lie in [0, 1], which is split into `value_count` bins. A sampled float is uniform in its
    bin.
    """

    epsilon: float
    column_count: int = 3
    value_count: int = 3
    row_count: int = 100
    cells: Literal["integers", "text", "floats"] = "integers"
    form: Literal["frame", "matrix", "dicts"] = "frame"

    @property
    def column_names(self) -> list[str]:
        return [f"c{index}" for index in range(self.column_count)]

    @property
    def neighbors(self) -> AddRemove:
        domains = {
            "integers": Integers(0, self.value_count - 1),
            "text": Categories(_WORDS[: self.value_count]),
            "floats": Floats(0, 1),
        }
        return AddRemove(Rows(**dict.fromkeys(self.column_names, domains[self.cells])))

    def __call__(self, data: list[dict[str, Any]], rng: np.random.Generator) -> Any:
        cells = [[record[name] for name in self.column_names] for record in data]
        sampled = self.sample_codes(self._encode_cells(cells), rng)
        table = self._decode_cells(sampled, rng)
        if self.form == "matrix":
            return table
        if self.form == "dicts":
            column_names = self.column_names
            return [dict(zip(column_names, row, strict=True)) for row in table.tolist()]
        import pandas as pd

        return pd.DataFrame(table, columns=self.column_names)

    def sample_codes(self, codes: Array, rng: np.random.Generator) -> Array:
        """Map records to synthetic rows. Both are matrices of integers below `value_count`."""
        k, marginal_count = self.value_count, self.column_count - 1
        cell_indices = codes[:, :-1] * k + codes[:, 1:] + k * k * np.arange(marginal_count)
        counts = np.bincount(cell_indices.ravel(), minlength=marginal_count * k * k)
        noise = rng.laplace(0, marginal_count / self.epsilon, (marginal_count, k, k))
        # The floor of 1e-12 makes a row without positive counts uniform.
        marginals = np.maximum(counts.reshape(noise.shape) + noise, 1e-12)
        draws = rng.random((self.column_count, self.row_count))
        sampled = np.empty(draws.shape, np.int64)
        first_column_cdf = np.cumsum(marginals[0].sum(axis=1))
        sampled[0] = np.searchsorted(first_column_cdf[:-1], draws[0] * first_column_cdf[-1])
        for column_index, marginal in enumerate(marginals, 1):
            cumulative = np.cumsum(marginal, axis=1)
            conditional_cdf = (cumulative / cumulative[:, -1:])[sampled[column_index - 1], :-1]
            sampled[column_index] = (conditional_cdf < draws[column_index, :, None]).sum(axis=1)
        return sampled.T

    def _encode_cells(self, cells: list[list[Any]]) -> Array:
        if self.cells == "text":
            cells = [[*map(_WORDS.index, row)] for row in cells]
        table = np.array(cells, float).reshape(-1, self.column_count)
        scale = self.value_count if self.cells == "floats" else 1
        return np.asarray(np.minimum(table * scale, self.value_count - 1), np.int64)

    def _decode_cells(self, codes: Array, rng: np.random.Generator) -> Array:
        if self.cells == "floats":
            return np.asarray((codes + rng.random(codes.shape)) / self.value_count)
        return np.array(_WORDS, object)[codes] if self.cells == "text" else codes
