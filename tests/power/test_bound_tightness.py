"""The share of the true privacy parameter that an audit's lower bound attains, without hints."""

from functools import partial
from itertools import pairwise

import numpy as np
import pytest
from dpaudit_mechanisms import gaussian, laplace, means, selection, stable_histogram, supermajority

import dpaudit
from dpaudit import L1, ZCDP, AddRemove, ApproxDP, Floats, LInf, PureDP, ReplaceOne, Strings

ANSWER = L1(1, -100, 100)
WORDS = AddRemove(Strings())


def run_audits(mechanism, claim, relation, runs, seed_count=3, **options):
    options = {"confidence": 0.95, "ignore": "float-bits", "workers": 1, **options}
    return [
        dpaudit.audit(mechanism, claim, relation, runs=runs, seed=seed, **options)
        for seed in range(seed_count)
    ]


def compute_median_bound(results, parameter):
    return np.median([result.bounds[parameter] for result in results])


@pytest.mark.parametrize("epsilon", [0.1, 1])
@pytest.mark.parametrize(("runs", "share"), [(10**4, 0.9), (10**6, 0.985)])
def test_laplace_bound_is_nearly_tight(epsilon, runs, share):
    results = run_audits(
        partial(laplace.laplace, epsilon=epsilon), PureDP(epsilon), ANSWER, runs, 7
    )
    assert share <= compute_median_bound(results, "epsilon") / epsilon <= 1


def test_control_direct_neighbours_alone_give_a_looser_bound():
    mechanism = partial(laplace.laplace, epsilon=0.1)
    results = run_audits(mechanism, PureDP(0.1), ANSWER, 10**4, max_distance=1)
    assert compute_median_bound(results, "epsilon") < 0.08
    assert {witness.distance for result in results for witness in result.witnesses} == {1}


def test_float_bits_refute_naive_laplace_but_not_discrete_laplace():
    naive = run_audits(laplace.laplace, PureDP(1), ANSWER, 800_000, confidence=0.9, ignore=())
    assert compute_median_bound(naive, "epsilon") >= 9.5
    assert all(result.witness.channel == "float-bits" for result in naive)
    integers = L1(1, -100, 100, integers=True)
    safe = run_audits(
        laplace.discrete_laplace, PureDP(1), integers, 10**5, confidence=0.9999, ignore=()
    )
    assert not any(result.violated for result in safe)


@pytest.mark.parametrize("delta", [1e-3, 1e-12])
def test_stable_histogram_bounds_are_nearly_tight(delta):
    mechanism = partial(stable_histogram.stable_histogram, delta=delta)
    results = run_audits(mechanism, ApproxDP(1, delta), WORDS, 20_000)
    assert 0.55 <= compute_median_bound(results, "delta") / (delta / 2) <= 1
    # The claim is tight in ε, so each audit may refute it with probability 0.05. At that rate, more
    # than 6 of 40 are refuted with probability 0.003.
    tight = run_audits(mechanism, ApproxDP(1, delta), WORDS, 20_000, seed_count=40)
    assert sum(result.violated for result in tight) <= 6
    assert all(
        result.violated for result in run_audits(mechanism, ApproxDP(0.7, delta), WORDS, 20_000)
    )
    (pure,) = run_audits(mechanism, PureDP(100), WORDS, 20_000, 1)
    ladder = sorted((w.secret_bits, w.epsilon_lower) for w in pure.witnesses if w.secret_bits)
    assert pure.violated and len(ladder) >= 3
    assert all(longer[1] > shorter[1] for shorter, longer in pairwise(ladder))


def test_graded_event_gives_a_tight_zcdp_bound():
    results = run_audits(gaussian.gaussian, ZCDP(0.5), ANSWER, 10**6)
    assert 0.9 <= compute_median_bound(results, "rho") / 0.5 <= 1
    assert all(result.witness.method == "graded" for result in results)


def test_clamped_mean_bound_includes_the_edge_and_the_atom_at_size_8():
    exact = means.clamped_noise_mean_delta(n=8)
    mechanism, relation = partial(means.clamped_noise_mean, n=8), ReplaceOne(Floats(0, 1), size=8)
    results = run_audits(mechanism, ApproxDP(0.5, exact), relation, 10**6)
    # The edge alone is 0.62 of it.
    assert 0.85 <= compute_median_bound(results, "delta") / exact <= 1


def test_supermajority_near_tie_is_found_at_size_21():
    exact = supermajority.exact_delta(n=21)
    mechanism, relation = partial(supermajority.supermajority, n=21), ReplaceOne(Strings(), size=21)
    results = run_audits(mechanism, ApproxDP(1 / 3, exact), relation, 10**5, 1)
    assert 0.85 <= compute_median_bound(results, "delta") / exact <= 1.02


def test_selection_search_finds_pairs_with_one_very_low_score():
    results = run_audits(selection.exponential, PureDP(1), LInf(5, -20, 20), 10**6, 3)
    # No pair that starts from a tie gives more than 0.905 in two steps.
    assert 0.92 <= compute_median_bound(results, "epsilon") <= 1


@pytest.mark.parametrize("limit", [1, 3])
def test_event_learned_on_distant_pairs_refutes_on_close_ones(limit):
    @dpaudit.batched
    def add_noise_per_column(answers, size, rng):
        return answers + rng.laplace(0, 25, (size, 10))

    # Its ε is 0.4, spread over ten columns that differ too little in one step to be learned.
    results = run_audits(
        add_noise_per_column, PureDP(0.1), LInf(10, -20, 20), 200_000, max_distance=limit
    )
    assert all(result.violated for result in results)
    assert all(witness.distance <= limit for result in results for witness in result.witnesses)
