"""Calls into diffprivlib, each at ε = 1.

Its tools and models add every call to a shared accountant, which a fitted model exposes. Each call
here gets a new one, so that no output depends on the calls before it.
"""

from functools import cache
from typing import Any

import numpy as np
from diffprivlib import BudgetAccountant, mechanisms, models, tools


def release_laplace_sum(data: list[float]) -> float:
    """Leak through the low bits when the sum is exactly 0 (IBM/differential-privacy-library#94)."""
    return _make_laplace().randomise(sum(data))


@cache
def _make_laplace() -> mechanisms.Laplace:
    return mechanisms.Laplace(epsilon=1, sensitivity=1)


def fit_logistic_regression(data: list[dict[str, Any]]) -> models.LogisticRegression:
    """Infer the classes from the labels in `data` (IBM/differential-privacy-library#106)."""
    model = models.LogisticRegression(epsilon=1, data_norm=1, accountant=BudgetAccountant())
    return model.fit([[row["x"]] for row in data], [row["label"] for row in data])


def release_rounded_mean(data: list[float]) -> float:
    """Return a mean that is private on floats in [0, 1], but is NaN if any record is NaN."""
    mean = tools.mean(np.array(data), epsilon=1, bounds=(0, 1), accountant=BudgetAccountant())
    return round(float(mean), 3)


def release_integer_sum(data: list[int]) -> int:
    """Overflow 64 bits on 128 records at the upper bound (Casacuberta et al. 2022)."""
    return tools.sum(
        np.array(data), epsilon=1, bounds=(0, 2**56), dtype=int, accountant=BudgetAccountant()
    )


def release_histogram(data: list[float]) -> Any:
    """Calibrate for adding a record. Replacing one changes two counts, so ε is then 2."""
    return tools.histogram(data, epsilon=1, bins=2, range=(0, 1), accountant=BudgetAccountant())


def release_geometric_count(data: list[Any]) -> int:
    """Return a count whose true ε is exactly 1."""
    return _make_geometric().randomise(len(data))


@cache
def _make_geometric() -> mechanisms.Geometric:
    return mechanisms.Geometric(epsilon=1, sensitivity=1)


def select_mode(data: list[int]) -> int:
    """Run the exponential mechanism on the counts of 0, 1 and 2. This meets its claim."""
    counts = [data.count(value) for value in range(3)]
    return mechanisms.Exponential(epsilon=1, sensitivity=1, utility=counts).randomise()


def release_median(data: list[int]) -> float:
    """Raise on a few thousand equal records (IBM/differential-privacy-library#107)."""
    value = tools.median(np.array(data), epsilon=1, bounds=(0, 100), accountant=BudgetAccountant())
    return round(float(value), 3)
