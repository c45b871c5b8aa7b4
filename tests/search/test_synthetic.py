"""Generators of synthetic tables are refuted from few runs, for every table format."""

import json
import math
from dataclasses import replace

import pandas as pd
import pytest
from dpaudit_mechanisms.suites.synthetic import ChainSynthesizer

import dpaudit
from dpaudit import AddRemove, Categories, Integers, Pairs, PureDP, ReplaceOne, Rows


def run_audit(mechanism, relation, runs=400, epsilon=1, **options):
    options |= {"runs": runs, "seed": 1, "confidence": 0.95, "workers": 1}
    return dpaudit.audit(mechanism, PureDP(epsilon), relation, **options)


@pytest.mark.parametrize(
    ("cells", "form"), [("text", "frame"), ("integers", "matrix"), ("floats", "dicts")]
)
def test_generator_above_its_epsilon_is_refuted_and_the_correct_one_is_not(cells, form):
    chain = ChainSynthesizer(10, column_count=4, row_count=40, cells=cells, form=form)
    result = run_audit(chain, chain.neighbors)
    assert 1.5 < result.bounds["epsilon"] <= 10 and "the number of rows of output" in str(result)
    assert dpaudit.Result.from_json(result.to_json()) == result
    assert dpaudit.replay(chain, result, runs=400, seed=2, confidence=0.95).violated
    control = run_audit(replace(chain, epsilon=1), chain.neighbors, max_excess=math.inf)
    assert control.verdict == "no-violation"


def test_outlier_is_found_after_columns_are_renamed_and_rescaled():
    chain = ChainSynthesizer(20, form="matrix")

    def release_renamed_table(data, rng):
        return pd.DataFrame(chain(data, rng) * 1000.5 - 7, columns=[*"xyz"])

    assert (
        run_audit(release_renamed_table, ReplaceOne(chain.neighbors.records, size=5)).bounds[
            "epsilon"
        ]
        > 1.5
    )


def test_leak_in_the_correlation_of_two_columns_is_found():
    def release_table(data, rng):
        first = rng.integers(2, size=500)
        return pd.DataFrame({"a": first, "b": first ^ (rng.random(500) < 0.4 + 0.1 * sum(data))})

    assert run_audit(release_table, Pairs([([0], [1])])).violated
    assert not run_audit(release_table, Pairs([([0], [0, 0])])).violated


def test_matched_row_of_an_around_dataset_is_not_in_the_report():
    names = ["Ann", "Bo", "Zelda"]
    real_rows = [{"name": "Zelda", "age": 71}, {"name": "Ann", "age": 3}]

    def resample_rows(data, rng):
        return pd.DataFrame([data[i] for i in rng.integers(len(data), size=50)])

    records = Rows(name=Categories(names), age=Integers(0, 99))
    result = run_audit(resample_rows, AddRemove(records, around=real_rows, min_size=1))
    assert result.violated
    for witness in result.witnesses:
        assert not any(value in str(witness.event) for value in (*names, "71"))
    events = json.dumps([entry["event"] for entry in json.loads(result.to_json())["witnesses"]])
    assert not any(name in events for name in names)
