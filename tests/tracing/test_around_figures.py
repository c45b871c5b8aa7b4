"""With `around`, real rows determine a trace's verdict and finding, but none of its numbers."""

import math

import pytest
from click.testing import CliRunner

import dpaudit
from dpaudit import AddRemove, Integers, PureDP, ReplaceOne, Rows
from dpaudit.cli import main
from dpaudit.report.pictures import draw_trace

AGES = Integers(0, 120)
# One record differs, which also moves the maximum to another index.
DATASETS = [31, 45, 77, 52], [31, 45, 38, 52]
RELATIONS = {
    "add-remove": lambda ages: AddRemove(AGES, around=ages),
    "replace-one": lambda ages: ReplaceOne(AGES, size=4, around=ages),
}


def release_count(ages, rng):
    return len(ages) + rng.laplace(0, 2)


def release_weighted_count(ages, rng):
    """Spend ε = 1.25 on a record that completes the ages 31, 45 and 52, and 0.5 otherwise."""
    return len(ages) + 1.5 * ({31, 45, 52} <= set(ages)) + rng.laplace(0, 2)


MECHANISMS = {
    "maximum": lambda ages, rng: max(ages) + rng.laplace(),
    "within budget": lambda ages, rng: max(ages, default=0) + rng.laplace(0, 240),
    "scale": lambda ages, rng: sum(ages) + rng.laplace(0, 1 + max(ages, default=0)),
    "call count": lambda ages, rng: [rng.laplace(len(ages)) for _ in range(max(ages) // 8)],
    "keys": lambda ages, rng: dict.fromkeys(ages, 1),
    "unknown noise": lambda ages, rng: sum(ages) + rng.standard_cauchy(),
}


def run_trace(mechanism, relation, runs=300):
    return dpaudit.trace(mechanism, PureDP(1), relation, runs=runs, seed=1)


def render_without_fingerprint(trace):
    texts = trace.to_json(), str(trace), trace.to_markdown(), repr(trace)
    return [text.replace(trace.around, "") for text in texts]


@pytest.mark.parametrize(
    "relation", ["add-remove", pytest.param("replace-one", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("name", MECHANISMS)
def test_datasets_with_the_same_verdict_give_the_same_trace(name, relation):
    first, second = (run_trace(MECHANISMS[name], RELATIONS[relation](ages)) for ages in DATASETS)
    assert first.around != second.around
    assert render_without_fingerprint(first) == render_without_fingerprint(second)
    assert dpaudit.Trace.from_json(first.to_json()) == first


def test_reported_numbers_come_from_the_record_domain():
    first, second = (
        run_trace(MECHANISMS["maximum"], AddRemove(AGES, around=ages)) for ages in DATASETS
    )
    assert (first.verdict, first.spent, first.steps[0].moved) == ("overspent", 120, 120)
    assert "ε = 120 on synthetic pairs" in str(first)
    assert draw_trace(first).png == draw_trace(second).png


def test_person_id_and_row_count_are_not_reported():
    def count_rows(rows, rng):
        return len(rows) + rng.laplace()

    domain = Rows(uid=Integers(0, 99), page=Integers(0, 9))
    traces = [
        run_trace(count_rows, AddRemove(domain, person="uid", per_person=9, around=rows), 100)
        for rows in ([{"uid": uid, "page": 1} for uid in ids] for ids in ([0, 0, 1], [0, 1, 2]))
    ]
    assert render_without_fingerprint(traces[0]) == render_without_fingerprint(traces[1])


def test_an_overspend_that_needs_the_real_rows_is_reported_without_its_size():
    trace = run_trace(release_weighted_count, AddRemove(AGES, around=DATASETS[0]))
    assert (trace.verdict, trace.findings[0].kind) == ("overspent", "budget")
    assert "rng.laplace" in trace.findings[0].source
    assert trace.synthetic_spent == 0.5 and 1 < trace.spent < 1.00001
    assert "Near your dataset, the steps spend more than the claim." in str(trace)


def test_a_pass_reports_synthetic_pairs_that_exceed_the_claim():
    def release_mean(ages, rng):
        return sum(ages) / len(ages) + rng.laplace(0, 10)

    trace = run_trace(release_mean, AddRemove(AGES, around=DATASETS[0] * 10))
    assert (trace.verdict, trace.spent) == ("no-violation", 1)
    assert trace.synthetic_spent > 1
    assert "The synthetic figure exceeds the claim" in trace.to_markdown()


@pytest.mark.parametrize(
    ("noise_scale", "verdict", "spent"), [(2, "no-violation", 1), (0, "overspent", math.inf)]
)
def test_a_mechanism_that_rejects_synthetic_data_still_gets_a_verdict(noise_scale, verdict, spent):
    def release_strictly(ages, rng):
        if not {31, 45, 52} <= set(ages):
            raise ValueError
        return len(ages) + (rng.laplace(0, noise_scale) if noise_scale else 0)

    trace = run_trace(release_strictly, AddRemove(AGES, around=DATASETS[0] * 2))
    assert (trace.verdict, trace.spent, trace.steps) == (verdict, spent, ())
    assert trace.synthetic_spent is None
    assert "no synthetic pair could be traced" in trace.to_markdown()
    assert dpaudit.Trace.from_json(trace.to_json()) == trace


@pytest.mark.parametrize("runs", [20, 200])
def test_real_and_synthetic_traces_share_one_budget(runs):
    calls = []

    def record_call(ages, rng):
        calls.append(None)
        return release_count(ages, rng)

    trace = run_trace(record_call, AddRemove(AGES, around=DATASETS[0]), runs)
    assert trace.runs < len(calls) <= trace.budget == runs


def test_the_command_prints_the_same_for_both_datasets(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "oldest.py").write_text("def release(ages, rng): return max(ages) + rng.laplace()")
    flags = "--epsilon 1 --neighbors add-remove --records integers:0:120 --runs 200 --seed 1"
    outputs = []
    for ages in DATASETS:
        (tmp_path / "ages.csv").write_text("\n".join(["value", *map(str, ages)]))
        invocation = CliRunner().invoke(main, f"trace oldest.py:release {flags} --around ages.csv")
        assert invocation.exit_code == 1
        outputs.append(invocation.output.replace(AddRemove(AGES, around=ages).fingerprint, ""))
    assert outputs[0] == outputs[1]
