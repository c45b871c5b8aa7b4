"""Counts by OpenDP's Polars interface, each at ε = 1."""

from functools import cache

import opendp.prelude as dp
import polars as pl

dp.enable_features("contrib")


def release_count(visits: pl.DataFrame, truncate: bool) -> int:
    """Count rows. With `truncate`, keep two rows per person. Otherwise assume at most two."""
    return _make_measurement(truncate)(visits.lazy()).collect().item()


@cache
def _make_measurement(truncate: bool) -> dp.Measurement:
    """Build the measurement from the schema. It is cached, since calibration takes 0.5 s."""
    context = dp.Context.compositor(
        data=pl.LazyFrame(schema={"uid": pl.Int64, "page": pl.Int64}),
        privacy_unit=(
            dp.unit_of(contributions=1, identifier="uid")
            if truncate
            else dp.unit_of(contributions=2)
        ),
        privacy_loss=dp.loss_of(epsilon=1.0),
        split_evenly_over=1,
    )
    query = context.query().truncate_per_group(2) if truncate else context.query()
    return query.select(dp.len()).resolve()
