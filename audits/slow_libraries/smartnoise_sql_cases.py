"""A query through smartnoise-sql at ε = 1."""

import pandas as pd
import snsql


def release_count(visits: pd.DataFrame, sample_max_ids: bool) -> int:
    """Count rows. With `sample_max_ids`, keep two per person. Otherwise assume at most two."""
    table = {
        "max_ids": 2,
        "sample_max_ids": sample_max_ids,
        "censor_dims": False,
        "uid": {"type": "int", "private_id": True},
        "page": {"type": "int", "lower": 0, "upper": 9},
    }
    metadata = {"site": {"web": {"visits": table}}}
    reader = snsql.from_df(visits, metadata=metadata, privacy=snsql.Privacy(epsilon=1.0))
    _header, (count,) = reader.execute("SELECT COUNT(*) FROM web.visits")
    return count
