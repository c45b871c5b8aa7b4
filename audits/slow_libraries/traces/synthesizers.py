"""smartnoise-synth on three columns of three public values, at (1, 0.01)."""

from typing import Any

import pandas as pd
from snsynth.transform import LabelTransformer, TableTransformer

VALUES = [0, 1, 2]


def synthesize_table(data: pd.DataFrame, method: str, **settings: Any) -> pd.DataFrame:
    if method == "mst":
        from snsynth.mst import MSTSynthesizer as Synthesizer
    else:
        from snsynth.aim import AIMSynthesizer as Synthesizer

    transformer = TableTransformer([LabelTransformer(nullable=False) for _ in data.columns])
    transformer.fit(pd.DataFrame(dict.fromkeys(data.columns, VALUES)))
    synthesizer = Synthesizer(epsilon=1.0, delta=0.01, **settings)
    synthesizer.fit(data, transformer=transformer)
    return synthesizer.sample(25)
