"""Reading of score files, which have the columns `member` and `score`."""

import math

import numpy as np

from dpaudit import limits
from dpaudit.base.arrays import Array
from dpaudit.tables.columns import Column, normalize_label
from dpaudit.tables.files import FilePath
from dpaudit.tables.reader import read_table


def read_scores(path: FilePath) -> tuple[Array, Array]:
    """Return the scores of members and of non-members, each in file order."""
    columns = {
        "member": Column(_parse_membership, "1, 0, true or false", is_numeric=True),
        "score": Column(_parse_score, "a number", is_numeric=True, is_float=True),
    }
    table = read_table(path, columns, limits.MAX_SCORES)
    is_member, scores = table["member"].astype(bool), np.asarray(table["score"], dtype=float)
    return scores[is_member], scores[~is_member]


def _parse_membership(cell: str) -> bool:
    return bool([0, 1].index(normalize_label(cell)))  # type: ignore[arg-type]


def _parse_score(cell: str) -> float:
    if math.isnan(score := float(cell)):
        raise ValueError
    return score
