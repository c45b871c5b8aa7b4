"""Calls into PipelineDP."""

from operator import itemgetter

import pipeline_dp


def select_partitions(data: list[str]) -> list[str]:
    """Satisfy (1, 0.01)-DP with one record per person. The library rejects an empty dataset."""
    accountant = pipeline_dp.NaiveBudgetAccountant(total_epsilon=1, total_delta=0.01)
    selected = pipeline_dp.DPEngine(accountant, pipeline_dp.LocalBackend()).select_partitions(
        list(enumerate(data)),
        pipeline_dp.SelectPartitionsParams(max_partitions_contributed=1),
        pipeline_dp.DataExtractors(
            privacy_id_extractor=itemgetter(0), partition_extractor=itemgetter(1)
        ),
    )
    accountant.compute_budgets()
    return sorted(selected)


def release_count(visits: list[dict[str, int]], already_enforced: bool) -> dict[int, float]:
    """Count visits by page at ε = 1, with at most two visits to one page from each person.

    With `already_enforced`, the library assumes that limit instead of enforcing it.
    """
    accountant = pipeline_dp.NaiveBudgetAccountant(total_epsilon=1, total_delta=0)
    counts = pipeline_dp.DPEngine(accountant, pipeline_dp.LocalBackend()).aggregate(
        visits,
        pipeline_dp.AggregateParams(
            metrics=[pipeline_dp.Metrics.COUNT],
            noise_kind=pipeline_dp.NoiseKind.LAPLACE,
            max_partitions_contributed=1,
            max_contributions_per_partition=2,
            contribution_bounds_already_enforced=already_enforced,
        ),
        pipeline_dp.DataExtractors(
            privacy_id_extractor=None if already_enforced else itemgetter("uid"),
            partition_extractor=itemgetter("page"),
            value_extractor=lambda _: 0,
        ),
        public_partitions=[0, 1, 2],
    )
    accountant.compute_budgets()
    return {page: metrics.count for page, metrics in sorted(counts)}
