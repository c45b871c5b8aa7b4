"""Unit tests of the search engine, successive halving, effect sizes and estimates."""

import math
import random
from random import Random

import numpy as np
import pytest

import dpaudit
from dpaudit import AddRemove, Floats, Integers, Pairs, PureDP
from dpaudit.auditing.harness import Harness
from dpaudit.neighbors import Pair
from dpaudit.options import Options
from dpaudit.outputs import Column, Table
from dpaudit.search.effect import hash_paired_runs, measure_effect
from dpaudit.search.engine import Search
from dpaudit.search.estimation.estimate import Goal, estimate_pair
from dpaudit.search.estimation.forecast import Forecast
from dpaudit.search.halving import Candidate, plan_rungs, rank_candidates
from dpaudit.search.samples import Samples
from dpaudit.search.tactics import generate_initial_pairs

CLAIM, FRACTIONS, OUTPUT = PureDP(1), AddRemove(Floats(0, 1)), Column("value", "output")
FORECAST, MAIN_GOAL = Forecast(CLAIM, 100_000, 0.01), Goal("values", "epsilon")
EMPTY, ONE = (), ((1.0, 1),)


def call_with_samples(callback, mechanism, relation=FRACTIONS):
    options, results = Options(runs=100_000, seed=0, workers=1, ignore="float-bits"), []
    harness = Harness("audit", mechanism, CLAIM, relation, [], options, None)
    harness.run(lambda: results.append(callback(Samples(harness.sampler, options, 4096))), False)
    return results[0]


def run_search(mechanism, relation=FRACTIONS, runs=10_000):
    def run_rounds(samples):
        rng = Random(0)
        pairs = generate_initial_pairs(samples.generator, CLAIM, 4096, rng)
        search = Search(samples, CLAIM, pairs, 4096, rng)
        list(search.run_rounds(runs, FORECAST))
        return search, samples.sampler.budget.used_runs

    return call_with_samples(run_rounds, mechanism, relation)


def count_with_extra_draws(data, rng):
    noise = rng.laplace()
    rng.random(len(data))
    return len(data) + noise


@pytest.mark.parametrize(
    ("mechanism", "is_paired"),
    [
        (lambda data, rng: len(data) + rng.laplace(), True),
        (dpaudit.batched(lambda data, size, rng: len(data) + rng.laplace(size=size)), True),
        (count_with_extra_draws, True),
        (lambda data: count_with_extra_draws(data, np.random), True),
        (lambda data: len(data) + [random.random() for _ in range(len(data) + 1)][0], True),  # noqa: RUF015
        (lambda data: len(data) + np.random.default_rng().laplace(), False),
    ],
    ids=["rng", "batched", "variable draw count", "NumPy's globals", "random", "system entropy"],
)
def test_paired_runs_give_the_exact_shift(mechanism, is_paired):
    def compare_sides(samples):
        samples.draw_runs([pair := Pair(ONE, EMPTY, 1)], 100)
        first, second = (table[OUTPUT] for table in samples.get_tables(pair))
        return samples.is_repeatable(pair), np.allclose(first - second, 1), len(set(first))

    assert call_with_samples(compare_sides, mechanism) == (is_paired, is_paired, 100)


def make_tables(*sides):
    return [Table(len(side), {OUTPUT: np.array(side, float)}) for side in sides]


NOISE = np.random.default_rng(0).laplace(0, 2, 2000)


def test_effect_is_in_noise_units_and_split_by_component():
    def measure_samples(first, second):
        return measure_effect(make_tables(first, second), ["values"], None)

    assert measure_samples(NOISE + 6, NOISE) == pytest.approx((3, 0, 0), abs=0.15)
    assert measure_samples(2 * NOISE, NOISE).spread == pytest.approx(2 / 3, abs=0.05)
    assert measure_samples(NOISE * np.nan, NOISE) == (0, 0, 1)
    assert measure_samples(NOISE[:1000], NOISE[1000:]) == pytest.approx((0, 0, 0), abs=0.03)


def test_translated_pairs_share_a_fingerprint():
    def hash_samples(first, second):
        return hash_paired_runs(make_tables(first[:18], second[:18]), ["values"])

    reference = hash_samples(NOISE + 1, NOISE)
    assert reference[1] and reference == hash_samples(NOISE + 100, NOISE + 101)
    assert (
        reference != hash_samples(NOISE + 2, NOISE)
        and not hash_samples(np.abs(NOISE + 1), np.abs(NOISE))[1]
    )


@pytest.mark.parametrize("other", [NOISE, NOISE[::-1]], ids=["paired", "independent"])
def test_estimate_limits_contain_the_true_bound(other):
    estimate = estimate_pair(Pair(1, 0, 1), make_tables(NOISE + 2, other), ["values"], FORECAST)[
        MAIN_GOAL
    ]
    assert 0.7 < estimate.low < 1 < estimate.high + 0.05 < 1.6


def test_control_equal_distributions_get_no_lower_limit():
    estimate = estimate_pair(
        Pair(1, 0, 1), make_tables(NOISE[:1000], NOISE[1000:]), ["values"], FORECAST
    )
    assert estimate[MAIN_GOAL].low == 0


@pytest.mark.parametrize("runs", [30, 1_000, 350_000])
def test_rungs_increase_and_the_last_fits_the_budget(runs):
    rungs = plan_rungs(runs, 6)
    assert rungs == sorted(set(rungs)) and rungs[0] == 6 and 2 * rungs[-1] <= runs


def test_ranking_interleaves_lower_limit_upper_limit_and_effect():
    def make_candidate(name, low=0.0, high=0.0, effect=0.0):
        estimate = type("Estimate", (), {"low": low, "high": high})
        return Candidate(Pair(name, 0, 1), name, effect=effect, estimates={MAIN_GOAL: estimate})

    candidates = [
        make_candidate("no effect"),
        make_candidate("second low", 0.4, 0.5),
        make_candidate("best high", 0.0, 3.0),
        make_candidate("best low", 0.5, 0.6),
        make_candidate("best effect", effect=9),
    ]
    assert [c.tactic for c in rank_candidates(candidates, CLAIM)] == [
        "best low",
        "best high",
        "best effect",
        "second low",
        "no effect",
    ]


def test_search_keeps_its_budget_and_ranks_the_largest_effect_first():
    def release_weighted_count(data, rng):
        return sum(3 if age == 71 else 1 for age in data) + rng.laplace(0, 3)

    search, used_runs = run_search(release_weighted_count, AddRemove(Integers(0, 99)))
    best = search.candidates[0]
    assert used_runs <= 11_000 and best.run_count >= 400
    assert best.estimates[MAIN_GOAL].high == pytest.approx(1, abs=0.5)
    assert 71 in dict(best.pair.dataset) | dict(best.pair.neighbor)
    assert (
        search.tactic_statistics["bulk"].run_count > 0
        and search.tactic_statistics["bulk"].pair_count > 0
    )


@pytest.mark.parametrize("seed", range(3))
def test_one_violating_pair_among_300_listed_pairs_is_found(seed):
    def leak_on_one_pair(data, rng):
        return data[0] * (2 if data[1] == 171 else 1) + rng.laplace()

    pairs = Pairs([((0, number), (1, number)) for number in range(300)])
    result = dpaudit.audit(
        leak_on_one_pair, CLAIM, pairs, runs=20_000, seed=seed, ignore="float-bits"
    )
    assert result.violated and result.witness.dataset[1] == 171


def test_listed_pairs_with_few_runs_coarsen_the_resolution():
    def compute_resolution(pair_count):
        private_rng = Random(0)

        def randomize_response(data):
            return data[0] if private_rng.random() < math.e / (1 + math.e) else 1 - data[0]

        pairs = Pairs([((0, number), (1, number)) for number in range(pair_count)])
        return dpaudit.audit(
            randomize_response, PureDP(1.5), pairs, runs=20_000, seed=0, workers=1
        ).resolution

    assert compute_resolution(300).epsilon > 5 * compute_resolution(1).epsilon


def test_verbose_prints_the_cost_of_each_tactic(capsys):
    options = {"runs": 5000, "seed": 0, "verbose": True}
    dpaudit.audit(lambda d, rng: len(d) + rng.laplace(), CLAIM, FRACTIONS, **options)
    lines = capsys.readouterr().err.splitlines()
    assert {"initial", "bulk", "paths"} <= {line.split()[0] for line in lines}
