"""Full audits of mechanisms that meet their claims exactly.

The confidence is low, so that a few dozen audits of each can distinguish a fault from noise.
"""

import itertools
import math
from collections import Counter

import numpy as np
import pytest
from dpaudit_mechanisms.suites.tunable import TUNABLE_MECHANISMS
from scipy.special import expit
from scipy.stats import binom

import dpaudit
from dpaudit import L1, ZCDP, AddRemove, ApproxDP, GaussianDP, Integers, Pairs, PureDP, RenyiDP
from dpaudit.auditing.harness import Harness
from dpaudit.bounds.rates import Rates
from dpaudit.events import Threshold
from dpaudit.events.binned import Steps
from dpaudit.events.bins import Bins
from dpaudit.options import Options
from dpaudit.outputs import Column
from dpaudit.verify import Hypothesis, Prediction, Verifier, sequential_test

ALPHA, AUDIT_COUNT, RUN_COUNT = 0.2, 10, 2000
BIT, COUNT, LINE = Pairs([(0, 1)]), AddRemove(Integers(0, 1)), L1(1, 0, 20)


@dpaudit.batched
def randomize_response(bit, size, rng):
    return np.where(rng.random(size) < 1 / (1 + math.e), 1 - bit, bit)


@dpaudit.batched
def randomize_or_leak(bit, size, rng):
    return np.where(rng.random(size) < 0.1, 2 + bit, randomize_response(bit, size, rng))


@dpaudit.batched
def count_with_geometric(data, size, rng):
    return len(data) + np.subtract(*rng.geometric(1 - math.exp(-0.5), (2, size)))


@dpaudit.batched
def count_with_uniform(data, size, rng):
    """This is exactly (0, 0.05)-DP at every distance."""
    return len(data) + rng.integers(20, size=size)


@dpaudit.batched
def ignore_input(data, size, rng):
    return rng.random((size, 12))


@dpaudit.batched
def add_gaussian(answers, size, rng):
    return answers[0] + rng.normal(0, 2, size)


CASES = {
    "pure": (randomize_response, PureDP(1), BIT),
    "pure at a distance": (count_with_geometric, PureDP(0.5), COUNT),
    "with δ": (randomize_or_leak, ApproxDP(1, 0.1), BIT),
    "δ at a distance": (count_with_uniform, ApproxDP(0, 0.05), COUNT),
    "ignores its input": (ignore_input, PureDP(0), BIT),
    "Gaussian DP": (add_gaussian, GaussianDP(0.5), LINE),
    "Rényi": (add_gaussian, RenyiDP(2, 0.25), Pairs([([0], [1])])),
    "zCDP": (add_gaussian, ZCDP(0.125), LINE),
}


def run_audits(case, stop_early):
    options = {"runs": RUN_COUNT, "confidence": 1 - ALPHA, "ignore": "float-bits", "workers": 1}
    return [
        dpaudit.audit(*CASES[case], seed=seed, stop_early=stop_early, **options)
        for seed in range(AUDIT_COUNT)
    ]


def compute_alarm_limit(audit_count):
    """Return the count that a valid auditor's false alarms exceed with probability under 0.001."""
    return binom.isf(1e-3, audit_count, ALPHA)


@pytest.mark.parametrize("stop_early", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_false_alarms_stay_within_the_confidence(stop_early):
    alarm_counts = {}
    for case, (_, claim, _) in CASES.items():
        results = run_audits(case, stop_early)
        alarm_counts[case] = sum(result.violated for result in results)
        assert all(result.runs <= RUN_COUNT for result in results)
        # An auditor that saw nothing would pass too, so the bounds must come near the truth.
        name = "delta" if case == "δ at a distance" else claim.headline
        assert np.median([r.bounds[name] for r in results]) >= 0.3 * claim.claimed[name], case
    assert max(alarm_counts.values()) <= compute_alarm_limit(AUDIT_COUNT), alarm_counts
    assert sum(alarm_counts.values()) <= compute_alarm_limit(AUDIT_COUNT * len(CASES)), alarm_counts


def count_verdicts(tunables, seeds):
    """Audit at a budget where every tactic runs, with each call form and each `stop_early`."""
    verdicts = Counter()
    for tunable, seed in itertools.product(tunables, seeds):
        make_mechanism = tunable.make_unbatched if seed % 4 == 0 else tunable.make_batched
        mechanism = make_mechanism(tunable.claim.claimed[tunable.claim.headline])
        options = {"runs": 20_000, "confidence": 1 - ALPHA, "ignore": tunable.ignore, "workers": 1}
        case = mechanism, tunable.claim, tunable.neighbors
        verdicts[dpaudit.audit(*case, seed=seed, stop_early=seed % 8 < 4, **options).verdict] += 1
    return verdicts


# These are tight on the events that an audit tests. Two of them ignore no channel.
TIGHT_DIALS = [TUNABLE_MECHANISMS[index] for index in (0, 1, 2, 5, 7)]


@pytest.mark.slow
def test_violations_and_inconclusive_verdicts_together_stay_within_the_confidence():
    verdicts = count_verdicts(TIGHT_DIALS, range(16))
    # This is stricter than `compute_alarm_limit`: twice ALPHA would pass about once in 600 tries.
    assert verdicts.total() - verdicts["no-violation"] <= 1.2 * ALPHA * verdicts.total()


@pytest.mark.slow
def test_control_a_verifier_that_overspends_raises_too_many(monkeypatch):
    allocate_alpha = Verifier._allocate_alpha
    monkeypatch.setattr(
        Verifier, "_allocate_alpha", lambda self, share: 0.9 * bool(allocate_alpha(self, share))
    )
    verdicts = count_verdicts(TIGHT_DIALS[1:3], range(8))
    assert verdicts["violation"] > 1.2 * ALPHA * verdicts.total()


def test_audits_that_bet_on_many_keys_refute_only_a_false_claim():
    def select_keys(counts, rng):
        """This is exactly 2-DP."""
        noise = np.subtract(*rng.geometric(1 - math.exp(-2), (2, len(counts))))
        return set(np.flatnonzero(counts + noise >= 10).tolist())

    pair = Pairs([(np.array([9] + [50] * 70), np.array([10] + [50] * 70))])
    options = {"runs": 2000, "stop_early": True, "workers": 1}
    results = (dpaudit.audit(select_keys, PureDP(2), pair, seed=s, **options) for s in range(5))
    assert not any(result.violated for result in results)
    assert dpaudit.audit(select_keys, PureDP(1), pair, seed=9, **options).violated


def release_key_among_rare_keys(bit, rng):
    """This is exactly 2-DP: key 0 is a randomized response, and the other keys are noise."""
    keys = set(rng.integers(1, 10**9, 70).tolist())
    return keys | {0} if rng.random() < expit(2 if bit else -2) else keys


def is_refuted_by_bets_on_the_key(epsilon):
    """Bet on key 0 in rounds of two runs per side."""
    column, sides = Column("has", "output", "0"), ((0, 1), (0, 0))
    has_key = Steps([Bins(column, [0.5], 0.0)], [[0, 0.45, 0]])
    options = Options(runs=2000, seed=0, workers=1)
    harness = Harness("audit", release_key_among_rare_keys, PureDP(epsilon), BIT, [], options, None)

    def make_hypothesis(score):
        prediction = Prediction(Threshold(score, 0.1, True, 0.0), Rates(0, 0, 0, 0))
        return Hypothesis(sides, (prediction,), "epsilon")

    def run_bets():
        test = harness.verifier.open_bets(1.0)
        for score in (Steps([], []), *[has_key] * 150):
            if test.missing_log_wealth > 0:
                assert harness.verifier.place_bet(test, make_hypothesis(score), 4)
        harness.verifier.close_bets(test, make_hypothesis(has_key))

    return harness.run(run_bets, isolate=False).violated


def test_a_bet_reads_each_run_alone_among_many_rare_keys():
    assert not is_refuted_by_bets_on_the_key(epsilon=2)
    assert is_refuted_by_bets_on_the_key(epsilon=0.5)


def test_control_a_bet_on_the_table_of_the_search_refutes_a_true_claim(monkeypatch):
    """That table omits a key that occurs once, which squares both rates and so doubles ε."""
    count_batch = sequential_test._Scorer.count_batch

    def count_on_search_table(scorer, batch, table):
        return count_batch(scorer, batch, batch.to_table())

    monkeypatch.setattr(sequential_test._Scorer, "count_batch", count_on_search_table)
    assert is_refuted_by_bets_on_the_key(epsilon=2)
