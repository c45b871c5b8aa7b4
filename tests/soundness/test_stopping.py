"""All tests of an audit share one alpha, and a stopped test reports only planned looks."""

import itertools
import math

import numpy as np
import pytest

import dpaudit
from dpaudit import AddRemove, ApproxDP, Floats, Pairs, PureDP, Strings
from dpaudit.bounds.bets import Bet, compute_log_payoff
from dpaudit.bounds.region import compute_joint_region
from dpaudit.errors import AuditInterrupted
from dpaudit.execution.budget import Budget
from dpaudit.verify import Verifier, fixed_test

BIT = Pairs([(0, 1)])


def randomize_response(bit, rng):
    return bit if rng.random() < math.e / (1 + math.e) else 1 - bit


def count_with_laplace(data, rng):
    return len(data) + rng.laplace()


def release_rarely(data, rng):
    return data[:1] if rng.random() < 0.05 else []


@pytest.fixture
def sum_spent_alpha(monkeypatch):
    """A function that runs an audit, and sums the alpha of each sequential test and each look."""
    alphas = {}
    compute_comparison_bounds, open_bets = fixed_test.compute_comparison_bounds, Verifier.open_bets

    def record_bounds(comparison, first, second, alpha, claim):
        alphas[comparison, first.run_count, second.run_count] = alpha
        return compute_comparison_bounds(comparison, first, second, alpha, claim)

    def record_bets(verifier, alpha_share):
        if test := open_bets(verifier, alpha_share):
            alphas[test] = test.alpha
        return test

    monkeypatch.setattr(fixed_test, "compute_comparison_bounds", record_bounds)
    monkeypatch.setattr(Verifier, "open_bets", record_bets)

    def run_and_sum(*case, **options):
        alphas.clear()
        dpaudit.audit(*case, runs=6000, confidence=0.9, workers=1, **options)
        return sum(alphas.values())

    return run_and_sum


@pytest.mark.parametrize("stop_early", [False, True])
@pytest.mark.parametrize(
    "case",
    [
        (randomize_response, PureDP(1), BIT),
        (randomize_response, PureDP(0.8), BIT),
        (count_with_laplace, PureDP(0.6), AddRemove(Floats(0, 1))),
        (count_with_laplace, dpaudit.ZCDP(0.2), AddRemove(Floats(0, 1))),
        (release_rarely, PureDP(3), AddRemove(Strings())),
        (release_rarely, ApproxDP(0, 0.05), AddRemove(Strings())),
    ],
    ids=lambda case: f"{case[0].__name__}-{case[1]!r}",
)
def test_bets_looks_final_tests_and_shrinking_share_one_alpha(sum_spent_alpha, case, stop_early):
    for seed in range(2):
        assert 0 < sum_spent_alpha(*case, seed=seed, stop_early=stop_early) <= 0.1 + 1e-12


def test_control_untracked_allocations_overspend_alpha(sum_spent_alpha, monkeypatch):
    monkeypatch.setattr(Verifier, "_allocate_alpha", lambda self, share: share * self.alpha)
    assert (
        sum_spent_alpha(randomize_response, PureDP(1), BIT, seed=0, stop_early=True) > 0.1 + 1e-12
    )


def draw_coin_flips():
    """Return flips that are independent of the dataset: 100 trials of 60 rounds on two sides."""
    return np.random.default_rng(0).integers(2, size=(100, 60, 2, 20))


def test_bets_are_valid_under_optimal_stopping():
    def compute_max_log_wealth(trial):
        bets = (Bet(1, *(0.45 + 0.1 * flips), (0.45, 0.55)) for flips in trial)
        return np.cumsum([compute_log_payoff(PureDP(0), bet) for bet in bets]).max()

    assert sum(compute_max_log_wealth(trial) >= -math.log(0.1) for trial in draw_coin_flips()) <= 19


def test_control_a_fixed_size_bound_is_invalid_under_optimal_stopping(monkeypatch):
    monkeypatch.setattr("dpaudit.bounds.region._MAX_STEPS", 64)

    def is_ever_refuted(trial):
        regions = (
            compute_joint_region(hits, 20 * round_number, other_hits, 20 * round_number, 0.1, 0.707)
            for round_number, (hits, other_hits) in enumerate(
                trial.sum(axis=2).cumsum(axis=0), start=1
            )
        )
        return any(region.compute_bound(PureDP(0), "epsilon", 1) > 0 for region in regions)

    assert sum(map(is_ever_refuted, draw_coin_flips())) > 19


def test_a_verdict_from_bets_has_no_fixed_size_bound():
    result = dpaudit.audit(lambda bit: bit, PureDP(0.5), BIT, runs=5000, seed=0, stop_early=True)
    (bets,) = (witness for witness in result.witnesses if witness.method == "bets")
    assert bets.violated and bets.region() is None and result.runs < 500


def list_witness_counts(result):
    return [(w.hits, w.runs, w.neighbor_hits, w.neighbor_runs, w.alpha) for w in result.witnesses]


def interrupt_at_call(call_index):
    calls = itertools.count()

    def raise_or_respond(bit, rng):
        if next(calls) == call_index:
            raise KeyboardInterrupt
        return randomize_response(bit, rng)

    with pytest.raises(AuditInterrupted) as exc_info:
        dpaudit.audit(raise_or_respond, PureDP(1), BIT, runs=20_000, seed=0, workers=1)
    return exc_info.value.result


def test_ctrl_c_gives_the_last_planned_look_wherever_it_falls():
    assert interrupt_at_call(50) is None
    early, late = interrupt_at_call(18_000), interrupt_at_call(19_500)
    assert early.cut_short == "interrupted" and early.runs < late.runs
    assert list_witness_counts(early) == list_witness_counts(late) != []
    assert early.witness.alpha < 0.1 * (1 - early.confidence)


def test_a_deadline_gives_the_last_planned_look_wherever_it_falls(monkeypatch):
    def time_out_at_run(run_count):
        monkeypatch.setattr(
            Budget,
            "get_remaining_seconds",
            lambda self, _=1: 1e9 if self.used_runs < run_count else -1,
        )
        return dpaudit.audit(randomize_response, PureDP(1), BIT, runs=20_000, seed=0, workers=1)

    early, late = time_out_at_run(18_000), time_out_at_run(19_300)
    assert early.cut_short == "out of time" and early.runs < late.runs
    assert list_witness_counts(early) == list_witness_counts(late) != []
