"""smartnoise-synth's generators on a table of integers from 0 to `value_count` - 1."""

import pandas as pd
from snsynth import Synthesizer
from snsynth.transform import LabelTransformer, TableTransformer


def synthesize_mwem(table, epsilon, value_count=3, pin_range=False):
    """Run MWEM. With `pin_range`, two public rows fix each column's minimum and maximum."""
    if pin_range:
        public = pd.DataFrame({name: [0, value_count - 1] for name in table.columns})
        table = pd.concat([public, table], ignore_index=True)
    return _fit_and_sample(
        Synthesizer.create("mwem", epsilon=epsilon, iterations=2), table, value_count, 100
    )


def synthesize_mst(table, epsilon, delta, value_count=2):
    return _fit_and_sample(
        Synthesizer.create("mst", epsilon=epsilon, delta=delta), table, value_count, 25
    )


def _fit_and_sample(synthesizer, table, value_count, row_count):
    # Fit the transformer on the public values, so that no label comes from the data.
    transformer = TableTransformer([LabelTransformer(nullable=False) for _ in table.columns])
    transformer.fit(pd.DataFrame({name: range(value_count) for name in table.columns}))
    synthesizer.fit(table, transformer=transformer)
    return synthesizer.sample(row_count)
