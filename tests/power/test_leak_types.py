"""Each type of leak is found with the assertions' defaults, and its fixed version passes."""

import json
import math
from collections import Counter

import numpy as np
import pytest
from dpaudit_mechanisms.suites import means

import dpaudit
from dpaudit import L1, AddRemove, Categories, Floats, Integers, Local, PureDP, Strings

FRACTIONS = AddRemove(Floats(0, 1))


def draw_discrete_laplace(rng, epsilon):
    return int(np.subtract(*rng.geometric(1 - math.exp(-epsilon), 2)))


def release_secret_shares(bit, rng, is_broken):
    mask = int(rng.integers(2))
    return [mask, mask ^ bit ^ int(not is_broken and rng.random() < 0.3)]


def threshold_true_counts(data, rng, is_broken):
    noisy = {key: (data.count(key), data.count(key) + rng.laplace()) for key in "abc"}
    return {
        key: count for key, (true, count) in noisy.items() if (true if is_broken else count) >= 23
    }


def release_uppercase_keys(data, rng, is_broken):
    counts = Counter(data if is_broken else (word for word in data if word == "a"))
    keys = counts if is_broken else ["a"]
    return sorted(key.upper() for key in keys if counts[key] + rng.laplace() > 20)


def release_one_leaking_column(data, rng, is_broken):
    noise = rng.normal(size=300)
    noise[217] = len(data) + rng.laplace(0, 0.4 if is_broken else 1)
    return noise


# Each takes (data, rng, is_broken), and has ε = 1 unless `is_broken` is true.
LEAK_TYPES = {
    "columns that leak only together": (release_secret_shares, Local(Integers(0, 1))),
    "parity": (lambda d, rng, b: len(d) + (1 + b) * draw_discrete_laplace(rng, 0.01), FRACTIONS),
    "one column of many": (release_one_leaking_column, FRACTIONS),
    "a number in text": (
        lambda d, rng, b: json.dumps(len(d) + draw_discrete_laplace(rng, 1 + b)),
        FRACTIONS,
    ),
    "a threshold on the true count": (threshold_true_counts, AddRemove(Categories(list("abc")))),
    "a key in another case": (release_uppercase_keys, AddRemove(Strings())),
    "a jump at some size": (
        lambda d, rng, b: len(d) + rng.laplace() + 10 * b * (len(d) > 173),
        FRACTIONS,
    ),
    "more noise from some size": (
        lambda d, rng, b: len(d) + rng.laplace(0, 4 if b and len(d) >= 37 else 1),
        FRACTIONS,
    ),
    "a jump at some answer": (
        lambda x, rng, b: x[0] + rng.laplace() + 5 * b * (x[0] > 61.3),
        L1(1, -100, 100),
    ),
    "one special value": (
        lambda d, rng, b: len(d) + 3 * b * d.count(65) + rng.laplace(),
        AddRemove(Integers(0, 99)),
    ),
    "noise on one side": (
        lambda d, rng, b: len(d) + (rng.exponential() if b else rng.laplace()),
        FRACTIONS,
    ),
}


@pytest.mark.parametrize("kind", LEAK_TYPES)
def test_leak_is_found_and_its_fix_passes(kind):
    function, relation = LEAK_TYPES[kind]
    options = {"ignore": "float-bits", "seed": 1, "workers": 1}
    result = dpaudit.assert_violates(
        lambda data, rng: function(data, rng, True), PureDP(1), relation, **options
    )
    assert result.smallest_witness.channel == "values"
    if kind == "a key in another case":
        # The search does not find the fixed version's only public key, so its output never varies.
        options["max_excess"] = math.inf
    dpaudit.assert_no_violation(
        lambda data, rng: function(data, rng, False), PureDP(1), relation, runs=10_000, **options
    )


def test_truncated_tails_are_found_between_distant_datasets():
    def run_audits(limit):
        @dpaudit.batched
        def release_count(data, size, rng):
            noise = np.subtract(*rng.geometric(1 - math.exp(-1), (2, size)))
            return len(data) + noise.clip(-limit, limit)

        options = {"runs": 100_000, "confidence": 0.999999, "workers": 1}
        return [
            dpaudit.audit(release_count, PureDP(1), FRACTIONS, seed=s, **options) for s in range(8)
        ]

    assert sum(r.violated and r.witness.distance > 4 for r in run_audits(6)) >= 6
    assert not any(result.violated for result in run_audits(1000))


def audit_case(case, runs, seed_count):
    options = {"confidence": 0.95, "ignore": case.ignore, "stop_early": True, "workers": 1}
    return [
        dpaudit.audit(case.mechanism, case.claim, case.neighbors, runs=runs, seed=seed, **options)
        for seed in range(seed_count)
    ]


@pytest.mark.parametrize("case", means.CASES[:4], ids=lambda case: case.name)
def test_broken_means_are_refuted_in_few_runs(case):
    results = audit_case(case, 20_000, 20)
    assert all(result.violated for result in results)
    assert np.mean([result.runs for result in results]) <= case.max_runs


def test_huge_outputs_do_not_mask_the_small_ones():
    results = audit_case(means.CASES[4], 20_000, 10)
    assert np.mean([result.runs for result in results]) <= 1500


def test_300_runs_give_a_useful_bound():
    def run_audit(scale):
        def release_count(data, rng):
            return len(data) + rng.laplace(0, scale)

        options = {"runs": 300, "confidence": 0.95, "ignore": "float-bits"}
        return [
            dpaudit.audit(release_count, PureDP(0.5), FRACTIONS, seed=s, **options)
            for s in range(9)
        ]

    tight, broken = run_audit(2), run_audit(0.5)
    assert all(result.runs <= 300 for result in (*tight, *broken))
    assert 0.15 <= np.median([result.epsilon_lower for result in tight]) <= 0.5
    assert sum(result.violated for result in broken) >= 7


@pytest.mark.parametrize("seed", range(4))
def test_an_error_on_one_record_is_found_from_few_runs(seed):
    def release_sum(data, rng):
        return sum(round(min(max(value, 0), 1)) for value in data) + draw_discrete_laplace(rng, 0.9)

    def run_audit(nan):
        relation = AddRemove(Floats(-100, 100, nan=nan))
        return dpaudit.audit(release_sum, PureDP(1), relation, runs=10_000, seed=seed)

    assert run_audit(nan=True).witness.channel == "errors" and run_audit(nan=True).violated
    assert not run_audit(nan=False).violated


def test_float_bits_leak_is_found_when_the_values_are_tight():
    def release_sum(data, rng):
        return sum(min(max(value, -5), 5) for value in data) + rng.laplace(0, 5)

    relation = AddRemove(Floats(-10, 10))
    results = [
        dpaudit.audit(release_sum, PureDP(1), relation, runs=20_000, seed=s) for s in range(4)
    ]
    assert sum(r.violated and r.witness.channel == "float-bits" for r in results) >= 3
    assert all(0.5 < result.values_bounds["epsilon"] <= 1 for result in results)
