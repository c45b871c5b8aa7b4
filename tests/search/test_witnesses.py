"""Witnesses are small and simple, match their descriptions, and name the likely cause."""

import numpy as np
import pytest

import dpaudit
from dpaudit import L1, AddRemove, Floats, Integers, Pairs, PureDP, ReplaceOne
from dpaudit.events.bins import Bins
from dpaudit.events.score import Inside
from dpaudit.events.sums import Sum, Term
from dpaudit.learners.rounding import find_shortest_between
from dpaudit.outputs import Column

FRACTIONS = AddRemove(Floats(0, 1))


def run_audit(mechanism, relation=FRACTIONS, epsilon=1, **options):
    options = {"runs": 30_000, "seed": 1, "ignore": "float-bits", "workers": 1, **options}
    return dpaudit.audit(mechanism, PureDP(epsilon), relation, **options)


def test_violation_is_shrunk_to_small_direct_neighbours():
    result = run_audit(lambda data, rng: len(data) + rng.laplace(0, 2), epsilon=0.1, runs=100_000)
    smallest = result.smallest_witness
    assert smallest.distance == 1
    assert sorted([len(smallest.dataset), len(smallest.neighbor)]) == [0, 1]


@pytest.mark.parametrize("seed", range(6))
def test_shrunk_witness_keeps_a_simple_event(seed):
    @dpaudit.batched
    def release_count(data, size, rng):
        return len(data) + rng.geometric(0.5, size) - rng.geometric(0.5, size)

    result = run_audit(release_count, epsilon=0.5, runs=10**6, seed=seed)
    assert result.smallest_witness.distance == 1
    assert str(result.smallest_witness.event).split()[:2] in (["output", "≥"], ["output", "≤"])


def test_event_description_matches_the_counted_event():
    witness = run_audit(lambda x, rng: x[0] + rng.laplace(0, 0.3), L1(1, -5, 5)).smallest_witness
    name, sign, cut = str(witness.event).split()
    assert name == "output"
    rng = np.random.default_rng(0)
    for dataset, hits, runs in (
        (witness.dataset, witness.hits, witness.runs),
        (witness.neighbor, witness.neighbor_hits, witness.neighbor_runs),
    ):
        outputs = dataset[0] + rng.laplace(0, 0.3, 10**6)
        rate = np.mean(outputs >= float(cut) if sign == "≥" else outputs <= float(cut))
        assert hits == pytest.approx(rate * runs, abs=5 * np.sqrt(rate * runs) + 1)


@pytest.mark.parametrize("sentinel", [-1000.0, 1000.0])
def test_sentinel_does_not_hide_the_adjacent_tail(sentinel):
    def add_one_sided_noise(x, rng):
        answer = x[0] - np.sign(sentinel) * rng.exponential()
        return answer if rng.random() < 0.5 else sentinel

    result = run_audit(add_one_sided_noise, Pairs([([0.0], [1.0])]))
    witness = result.witness
    limits = [float(limit) for limit in str(witness.event).split()[::4]]
    assert isinstance(witness.event.score, Inside) and sentinel in limits
    assert witness.neighbor_hits == 0 and result.violated
    assert dpaudit.Result.from_json(result.to_json()) == result


@pytest.mark.parametrize("ignore", ["float-bits", ()])
def test_sentinel_with_two_roundings_leaks_only_float_bits(ignore):
    def release_rounded_sentinel(x, rng):
        return np.nextafter(-1000.0, -1000 - x[0]) if rng.random() < 0.5 else rng.normal()

    result = run_audit(release_rounded_sentinel, Pairs([([0.0], [1.0])]), epsilon=0, ignore=ignore)
    assert result.violated == (not ignore) and result.values_bounds["epsilon"] == 0


@pytest.mark.parametrize(
    ("mechanism", "relation", "phrase"),
    [
        (lambda d: len(d) + np.random.default_rng(0).laplace(), FRACTIONS, "same noise"),
        (lambda d, rng: sum(d) + rng.laplace(), AddRemove(Floats(0, 1, nan=True)), "NaN"),
        (
            lambda d, rng: {key: rng.laplace() for key in sorted(set(d))},
            AddRemove(Integers(0, 3)),
            "key or label",
        ),
        (
            lambda d, rng: rng.laplace(size=len(set(d))),
            ReplaceOne(Integers(0, 3), size=4),
            "shape",
        ),
        (lambda x, rng: x + rng.laplace(0, 50), L1(2, 0, 10), "more than once"),
        (lambda d, rng: len(d) + rng.laplace(0, 0.5), FRACTIONS, "sensitivity"),
        (
            lambda d, rng: [rng.laplace(), 6 * d.count(3) + rng.laplace()],
            AddRemove(Integers(0, 9)),
            "Adding 3 moves output[1] by 6, and the noise there has scale",
        ),
        (
            lambda d, rng: rng.laplace(0, 1 / (1 + 3 * len(d))),
            FRACTIONS,
            "on the other, so it seems to depend on the number of records",
        ),
        (lambda d, rng: {"n": rng.laplace()} if d else {"error": 1}, FRACTIONS, "an error"),
        (lambda d, rng: sum(0.0 for _ in d), FRACTIONS, "type of a number"),
    ],
)
def test_the_likely_cause_is_named(mechanism, relation, phrase):
    assert phrase in run_audit(mechanism, relation).smallest_witness.cause


def test_long_sum_is_printed_with_its_largest_terms():
    terms = [Term(1 + (i == 700), Column("value", f"output[{i}]"), 0, 1) for i in range(2000)]
    assert str(Sum(terms)).startswith("2·output[700] + output[0] + output[1] + output[2] and 1,996")


def test_constant_mechanism_is_inconclusive():
    result = run_audit(lambda data: None)
    assert result.verdict == "inconclusive"
    assert "returns what it releases" in result.inconclusive.advice


def test_untried_listed_pairs_are_noted():
    pairs = Pairs([([number], [number + 1]) for number in range(500)])
    small, large = (
        run_audit(lambda d, rng: d[0] + rng.laplace(), pairs, runs=n) for n in (300, 10**6)
    )
    assert "too small to try" in " ".join(small.notes)
    assert not large.notes


@pytest.mark.parametrize("stop_early", [False, True])
@pytest.mark.parametrize("runs", [20, 21, 33, 70, 150, 1_000, 6_100])
@pytest.mark.parametrize("scale", [0.01, 1])
def test_the_budget_is_never_exceeded(runs, stop_early, scale, tmp_path):
    log = tmp_path / "calls"

    def release_count(data, rng):
        with open(log, "ab") as file:  # Fresh copies of the mechanism write here too.
            file.write(b".")
        return [len(data) + rng.laplace(0, scale), *data[:1] * (scale < 1)]

    result = run_audit(release_count, runs=runs, stop_early=stop_early, ignore=())
    assert log.stat().st_size == result.runs <= runs == result.budget


@pytest.mark.parametrize(
    ("near", "far", "expected"), [(4.0, 3.0, 4.0), (0.318309, 0.0, 0.3), (1.23456, 1.2345, 1.23456)]
)
def test_cut_has_few_digits(near, far, expected):
    assert find_shortest_between(near, far) == expected


def test_bins_are_described_as_ranges_and_exact_values():
    bins = Bins(Column("value", "output"), [0.0, 2e-9, 1.0], 1e-9)
    values = np.array([-1, 1e-17, 0.5, 1 - 1e-16, np.nan])
    assert bins.assign_bins(values).tolist() == [0, 1, 2, 3, 4]
    assert bins.describe_bins([1, 3]) == ["output = 0", "1 ≤ output"]
    assert bins.describe_bins([0, 1]) == ["output ≤ 0"]
    assert bins.describe_bins([2, 4]) == ["0 < output < 1", "output is not a number"]


def test_witness_stays_within_max_distance_despite_rounding():
    def compare_to_threshold(x, rng):
        return bool(x[0] * 1000 - 5e8 + rng.logistic() > 0)

    relation = L1(1, 0, 1e6, sensitivity=0.001)
    result = run_audit(compare_to_threshold, relation, max_distance=1, runs=100_000)
    assert result.epsilon_lower > 0.5
    assert {witness.distance for witness in result.witnesses} == {1}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("stop_early", [False, True])
@pytest.mark.parametrize("extreme", [np.inf, -1.7e308, np.nan])
def test_extreme_outputs_cause_no_warning_in_the_auditor(extreme, stop_early):
    def release_extreme_value(bit, rng):
        return extreme if rng.random() < 0.1 + 0.6 * bit else -extreme if bit else 0.0

    relation = dpaudit.Local(Integers(0, 1))
    assert run_audit(release_extreme_value, relation, runs=3_000, stop_early=stop_early).violated
