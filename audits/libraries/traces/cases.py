"""Calls into unmodified libraries, each at ε = 1."""

from operator import itemgetter
from typing import Any

import numpy as np


def fit_linear_regression(data: list[dict[str, float]], low: float) -> Any:
    """Scale the squared term's noise by `low` alone (IBM/differential-privacy-library#105)."""
    from diffprivlib import BudgetAccountant, models

    model = models.LinearRegression(
        epsilon=1,
        bounds_X=(low, 1),
        bounds_y=(low, 1),
        fit_intercept=False,
        accountant=BudgetAccountant(),
    )
    return model.fit([[row["x"]] for row in data], [row["y"] for row in data]).coef_


def release_mean(data: list[float]) -> float:
    from diffprivlib import BudgetAccountant, tools

    return tools.mean(np.array(data), epsilon=1, bounds=(0, 1), accountant=BudgetAccountant())


def release_count(data: list[int]) -> int:
    from diffprivlib import BudgetAccountant, tools

    return tools.count_nonzero(np.array(data), epsilon=1, accountant=BudgetAccountant())


def release_count_and_sum(data: list[float]) -> dict[str, float]:
    """Run PipelineDP with one record per person. The library rejects an empty dataset."""
    import pipeline_dp

    accountant = pipeline_dp.NaiveBudgetAccountant(total_epsilon=1, total_delta=0)
    result = pipeline_dp.DPEngine(accountant, pipeline_dp.LocalBackend()).aggregate(
        list(enumerate(data)),
        pipeline_dp.AggregateParams(
            metrics=[pipeline_dp.Metrics.COUNT, pipeline_dp.Metrics.SUM],
            max_partitions_contributed=1,
            max_contributions_per_partition=1,
            min_value=0,
            max_value=1,
        ),
        pipeline_dp.DataExtractors(
            privacy_id_extractor=itemgetter(0),
            partition_extractor=lambda row: "all",
            value_extractor=itemgetter(1),
        ),
        public_partitions=["all"],
    )
    accountant.compute_budgets()
    ((_, metrics),) = result
    return metrics._asdict()
