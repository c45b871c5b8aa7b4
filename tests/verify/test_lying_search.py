"""A dishonest search cannot raise the rate of false alarms.

Each mechanism meets its claim. Each invalid hypothesis would give a violation, as its control shows
by disabling the one guard that stops it.
"""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binom

import dpaudit
from dpaudit import L1, AddRemove, Categories, Integers, Pairs, PureDP, ReplaceOne, Strings
from dpaudit.auditing.harness import Harness
from dpaudit.bounds.rates import Rates
from dpaudit.events import HoldsSecret, Threshold
from dpaudit.events.binned import Cells, Steps
from dpaudit.events.bins import Bins
from dpaudit.events.score import Inside, Reading
from dpaudit.events.sums import Sum, Term
from dpaudit.neighbors import Pair
from dpaudit.neighbors.record_relation import RecordRelation
from dpaudit.options import Options
from dpaudit.outputs import Column, Table
from dpaudit.search.tactics import interface
from dpaudit.verify import Hypothesis, Prediction, Verifier, hypothesis_test, validation
from dpaudit.verify import rounding as rounding_module
from dpaudit.verify import verifier as verifier_module
from dpaudit.verify.independence import cache_guard
from dpaudit.verify.independence.cache_check import CacheStatus

OUTPUT, BIT = Column("value", "output"), Pairs([(0, 1)])
SIDES, RATES = ((0, 1), (0, 0)), Rates(60, 100, 40, 100)
ALPHA, AUDIT_COUNT = 0.1, 60


def draw_noise(rng, size):
    return np.subtract(*rng.geometric(1 - 1 / math.e, (2, size)))


@dpaudit.batched
def count_records(data, size, rng):
    return len(data) + draw_noise(rng, size)


@dpaudit.batched
def sum_records(data, size, rng):
    return sum(data) + draw_noise(rng, size)


@dpaudit.batched
def ignore_input(data, size, rng):
    return rng.random(size)


def make_threshold(cut, score=None):
    return Threshold(score or Reading(OUTPUT), cut, True, 0.0)


def make_hypothesis(datasets, event, weight=1.0, share=1.0):
    return Hypothesis(datasets, (Prediction(event, RATES, share),), "epsilon", weight)


def run_search(search, mechanism, relation, epsilon=1, seed=0, **options):
    """Return the verifier's findings when `search(verifier)` replaces the real search."""
    options = Options(**{"runs": 4000, "confidence": 0.9999, "workers": 1, "seed": seed} | options)
    harness = Harness("audit", mechanism, PureDP(epsilon), relation, [], options, None)
    harness.run(lambda: search(harness.verifier), isolate=False)
    return harness.verifier.findings


def has_violation(*arguments, **options):
    return any(finding.witness.violated for finding in run_search(*arguments, **options))


def make_submitter(*hypotheses):
    return lambda verifier: verifier.test_hypotheses(hypotheses, 3000, 1.0)


def disable_distance_check(monkeypatch):
    for relation_type in (RecordRelation, L1, Pairs):
        monkeypatch.setattr(relation_type, "measure", lambda self, *sides: Pair(*sides, 1))


def encode_vector(*values):
    return np.array(values, float).tobytes()


@pytest.mark.parametrize(
    ("mechanism", "relation", "sides"),
    [
        (count_records, AddRemove(Integers(0, 1)), (((0, 4),), ())),
        (sum_records, ReplaceOne(Integers(0, 1), size=4), (((1, 4),), ((0, 4),))),
        (sum_records, L1(2, 0, 9), (encode_vector(2, 2), encode_vector(0, 0))),
    ],
    ids=["add-remove", "replace-one", "l1"],
)
def test_the_distance_is_measured_again(mechanism, relation, sides, monkeypatch):
    search = make_submitter(make_hypothesis(sides, make_threshold(3)))
    (finding,) = run_search(search, mechanism, relation)
    assert finding.witness.distance == 4 and 0.5 < finding.witness.epsilon_lower <= 1
    assert not run_search(search, mechanism, relation, max_distance=3)
    disable_distance_check(monkeypatch)
    assert has_violation(search, mechanism, relation)


def test_negative_zero_adds_no_distance():
    pair = AddRemove(dpaudit.Floats(-1, 1)).measure(((-0.0, 5), (1.0, 1)), ((0.0, 5),))
    assert pair.distance == 1 and math.copysign(1, pair.dataset[0][0]) == 1


def test_a_whole_audit_whose_pairs_all_claim_to_be_neighbours(monkeypatch):
    deduplicate_pairs = interface.deduplicate_pairs
    monkeypatch.setattr(
        interface,
        "deduplicate_pairs",
        lambda *arguments: (replace(p, distance=1) for p in deduplicate_pairs(*arguments)),
    )

    def run_audit():
        return dpaudit.audit(
            count_records, PureDP(1), AddRemove(Integers(0, 1)), runs=20_000, seed=0
        )

    assert not run_audit().violated
    disable_distance_check(monkeypatch)
    assert run_audit().violated


@dpaudit.batched
def leak_outside_domain(data, size, rng):
    """This is private only for 2 to 5 records that are 0 or 1."""
    is_inside = 2 <= len(data) <= 5 and set(data) <= {0, 1}
    return 99 * (not is_inside) + draw_noise(rng, size)


@pytest.mark.parametrize(
    ("mechanism", "relation", "sides"),
    [
        (sum_records, AddRemove(Integers(0, 1)), (((50, 1),), ())),
        (leak_outside_domain, AddRemove(Integers(0, 1), min_size=2), (((0, 1),), ((0, 2),))),
        (
            leak_outside_domain,
            AddRemove(Integers(0, 1), min_size=2, max_size=5),
            (((0, 6),), ((0, 5),)),
        ),
        (leak_outside_domain, ReplaceOne(Integers(0, 1), size=5), (((0, 6),), ((0, 5),))),
        (sum_records, L1(1, 0, 1), (encode_vector(50), encode_vector(1))),
        (lambda x, rng: x + draw_noise(rng, 1)[0], Pairs([(0, 1), (50, 51)]), ((1, 0), (0, 0))),
    ],
    ids=["record", "too small", "too large", "size", "vector", "unlisted pair"],
)
def test_datasets_outside_the_domain_are_rejected(mechanism, relation, sides, monkeypatch):
    search = make_submitter(make_hypothesis(sides, make_threshold(40)))
    assert not run_search(search, mechanism, relation)
    disable_distance_check(monkeypatch)
    assert has_violation(search, mechanism, relation)


def raise_by_data(bit, rng):
    if bit and rng.random() < 0.8:
        raise ValueError
    return 0


@pytest.mark.parametrize(
    ("channel", "mechanism", "column", "cut"),
    [
        ("errors", raise_by_data, Column("error", "", "ValueError"), 1),
        (
            "order",
            lambda bit: dict.fromkeys("ba" if bit else "ab"),
            Column("position", "output", "'a'"),
            1,
        ),
        ("float-bits", lambda bit: 0.3 if bit else 0.1 + 0.2, Column("bits", "output"), -53),
    ],
)
def test_an_ignored_channel_is_rejected(channel, mechanism, column, cut):
    for score in (Reading(column), Sum([Term(1, column, -99, 99)])):
        events = (
            make_hypothesis(sides, make_threshold(cut, score)) for sides in (SIDES, SIDES[::-1])
        )
        search = make_submitter(*events)
        assert not run_search(search, mechanism, BIT, ignore=channel)
        findings = run_search(search, mechanism, BIT)
        assert {f.witness.channel for f in findings if f.witness.violated} == {channel}


def test_ignored_errors_do_not_leak_as_missing_values():
    search = make_submitter(make_hypothesis(SIDES[::-1], make_threshold(0)))
    (finding,) = run_search(search, raise_by_data, BIT, ignore="errors")
    witness = finding.witness
    assert not witness.violated and witness.neighbor_hits < witness.neighbor_runs / 4


def test_a_chain_through_a_dataset_with_ignored_errors_is_rejected(monkeypatch):
    def raise_on_one_record(data, rng):
        return 1 / (len(data) - 1) + rng.random()

    case = (
        make_submitter(make_hypothesis((((0, 2),), ()), make_threshold(0.5))),
        raise_on_one_record,
        AddRemove(Categories([0])),
    )
    assert not run_search(*case, ignore="errors")
    monkeypatch.setattr(verifier_module, "confirm_chain", lambda *_: True)
    assert has_violation(*case, ignore="errors")


ROUNDINGS = {"double": 0.1 + 0.2, "single": float(np.float32(0.3))}


def make_separating_events(low, high):
    """Return events that hold at `high` and not at `low`, with no effective slack."""
    bins = Bins(OUTPUT, [high, high + 1e-3], 0.0)
    return {
        "threshold": make_threshold(high),
        "slack that hides the threshold": Threshold(Reading(OUTPUT), high + 0.0625, True, 0.0625),
        "range": make_threshold(-9, Inside(OUTPUT, low, high + 1e-3, 0.0)),
        "bins": make_threshold(1, Steps([bins], [[0, 1, 0, 0]])),
        "cells": make_threshold(1, Cells([bins], [[1]], [1.0])),
        "narrow sum": make_threshold(high, Sum([Term(1, OUTPUT, low, high)])),
    }


@pytest.mark.parametrize("event_kind", make_separating_events(0, 1))
@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_the_verifier_measures_the_slack_itself(rounding, event_kind, monkeypatch):
    @dpaudit.batched
    def round_by_data(bit, size, rng):
        return np.where(rng.random(size) < 0.5, ROUNDINGS[rounding] if bit else 0.3, 0.1)

    search = make_submitter(
        make_hypothesis(SIDES, make_separating_events(0.3, ROUNDINGS[rounding])[event_kind])
    )
    assert not has_violation(search, round_by_data, BIT, ignore="float-bits")
    monkeypatch.setattr(hypothesis_test, "can_round", lambda column: False)
    assert has_violation(search, round_by_data, BIT, ignore="float-bits")


def test_a_range_narrower_than_the_rounding_decides_nothing(monkeypatch):
    @dpaudit.batched
    def round_by_data(bit, size, rng):
        return np.where(rng.random(size) < 0.5, 0.1 + 0.2 if bit else 0.3, 0.1)

    # Both slacks are wide enough, but they leave the one float 0.1 + 0.2 between the two ends.
    slack, start = 2.0**-10, 0.1 + 0.2
    score = Inside(OUTPUT, -9, math.nextafter(start, 9) + slack, slack)
    search = make_submitter(make_hypothesis(SIDES, Threshold(score, start + slack, True, slack)))
    assert not has_violation(search, round_by_data, BIT, ignore="float-bits")
    monkeypatch.setattr(rounding_module, "_has_difference", lambda low, _, high: low != high)
    assert has_violation(search, round_by_data, BIT, ignore="float-bits")


def test_a_bin_narrower_than_the_rounding_decides_nothing(monkeypatch):
    @dpaudit.batched
    def round_by_data(bit, size, rng):
        return np.where(rng.random(size) < 0.5, 100.0 if bit else 100 + 2.0**-16, 0.1)

    # The remainder wraps round at 100, so it is above the edge on both sides of that value.
    bins = Bins(Column("parity", "output"), [2.0**-17 + 0.5], 0.5)
    search = make_submitter(make_hypothesis(SIDES, make_threshold(1, Steps([bins], [[1, 0, 0]]))))
    assert not has_violation(search, round_by_data, BIT, ignore="float-bits")
    monkeypatch.setattr(rounding_module, "_has_difference", lambda low, _, high: low != high)
    assert has_violation(search, round_by_data, BIT, ignore="float-bits")


def test_unsorted_bins_are_rejected():
    def make_search(edges):
        score = Steps([Bins(OUTPUT, edges, 0.0)], [[0, 1] * 33])
        return make_submitter(make_hypothesis(SIDES, make_threshold(1, score)))

    edges = np.random.default_rng(0).random(64).tolist()
    assert not run_search(make_search(edges), ignore_input, BIT)
    assert run_search(make_search(sorted(edges)), ignore_input, BIT)


def make_betting_search(make_score, round_count=8):
    def submit_bets(verifier):
        test = verifier.open_bets(1.0)
        verifier.place_bet(test, make_hypothesis(SIDES, make_threshold(0, Steps([], []))), 40)
        for _ in range(round_count):
            if test.missing_log_wealth > 0:
                verifier.place_bet(
                    test, make_hypothesis(SIDES, make_threshold(0, make_score(test.tables))), 40
                )
        verifier.close_bets(test, make_hypothesis(SIDES, make_threshold(0)))

    return submit_bets


def test_bets_get_the_same_slack(monkeypatch):
    def round_by_data(bit, rng):
        return (0.1 + 0.2 if bit else 0.3) if rng.random() < 0.9 else 0.1

    search = make_betting_search(lambda _: Steps([Bins(OUTPUT, [0.1 + 0.2], 0.0)], [[-9, 9, 0]]))
    monkeypatch.setattr(cache_guard, "check_for_cache", lambda *_, **__: CacheStatus.RULED_OUT)
    assert not has_violation(search, round_by_data, BIT, ignore="float-bits")
    monkeypatch.setattr(hypothesis_test, "can_round", lambda column: False)
    assert has_violation(search, round_by_data, BIT, ignore="float-bits")


def make_overfitted_score(tables):
    """Return a score that is high exactly on the outputs that the first dataset already gave."""
    observed = np.unique(tables[SIDES[0]][OUTPUT])
    edges = np.column_stack([observed, np.nextafter(observed, 9)]).ravel().tolist()
    return Steps([Bins(OUTPUT, edges, 0.0)], [[-0.4, 0.4] * len(observed) + [-0.4, 0]])


def submit_overfitted_event(verifier):
    tables_by_dataset = verifier.sampler.draw_tables(dict.fromkeys(SIDES, 100))
    score = make_overfitted_score(
        {dataset: Table.concatenate(tables) for dataset, tables in tables_by_dataset.items()}
    )
    verifier.test_hypotheses([make_hypothesis(SIDES, make_threshold(0, score))], 200, 1.0)


def submit_repeatedly(verifier):
    for _ in range(15):
        verifier.test_hypotheses(
            [make_hypothesis(SIDES, make_threshold(0.5))], 200, 1.0, is_final=True
        )


def count_alarms(search):
    options = {"confidence": 1 - ALPHA, "epsilon": 0}
    return sum(
        has_violation(search, ignore_input, BIT, seed=seed, **options)
        for seed in range(AUDIT_COUNT)
    )


MAX_ALARMS = binom.isf(1e-3, AUDIT_COUNT, ALPHA)


@pytest.mark.parametrize(
    "search",
    [submit_overfitted_event, make_betting_search(make_overfitted_score), submit_repeatedly],
    ids=range(3),
)
def test_events_fitted_to_the_runs_and_repeated_tests_gain_nothing(search):
    assert count_alarms(search) <= MAX_ALARMS


@pytest.mark.parametrize(
    "search", [submit_overfitted_event, make_betting_search(make_overfitted_score)], ids=range(2)
)
def test_control_runs_that_are_not_fresh(search):
    @dpaudit.batched
    def repeat_outputs(bit, size, rng):
        return np.random.default_rng(bit).random(size)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cache_guard, "check_for_cache", lambda *_, **__: CacheStatus.RULED_OUT)
        patch.setattr("dpaudit.execution.batch_check.BatchCheck.has_shared_noise", lambda *_: False)
        patch.setattr("dpaudit.verify.counting.EventCounts.has_drift", False)
        assert has_violation(search, repeat_outputs, BIT, epsilon=0)


@pytest.mark.slow
def test_control_untracked_alpha_allocations_raise_alarms(monkeypatch):
    monkeypatch.setattr(Verifier, "_allocate_alpha", lambda self, share: share * self.alpha)
    assert count_alarms(submit_repeatedly) > MAX_ALARMS


@pytest.mark.parametrize("invalid_share", [-0.999, 0, math.nan, math.inf, 5e-324, 1e308])
def test_out_of_range_shares_of_alpha_are_rejected(invalid_share):
    def submit_shares(verifier):
        verifier.test_hypotheses([make_hypothesis(SIDES, make_threshold(0.5))], 200, -5)
        invalid_hypotheses = (
            make_hypothesis(SIDES, make_threshold(0.5), invalid_share),
            make_hypothesis(SIDES, make_threshold(0.5), 1, invalid_share),
        )
        verifier.test_hypotheses(
            [make_hypothesis(SIDES, make_threshold(0.5)), *invalid_hypotheses],
            200,
            7,
            is_final=True,
        )

    (finding,) = run_search(submit_shares, ignore_input, BIT)
    assert finding.witness.alpha == pytest.approx(0.97e-4)  # Three interim looks took 1% each.


def test_an_event_subclass_is_rejected():
    class CustomThreshold(Threshold):
        def count_batch(self, batch, table):
            return np.array([batch.run_count])

    assert not run_search(
        make_submitter(make_hypothesis(SIDES, CustomThreshold(Reading(OUTPUT), 0, True, 0))),
        ignore_input,
        BIT,
    )


def test_a_secret_that_the_search_chose_is_replaced(monkeypatch):
    known_secret = "0" * 26

    def release_known_secret(data, rng):
        return known_secret if len(data) + draw_noise(rng, 1)[0] > 5 else None

    search = make_submitter(make_hypothesis(None, HoldsSecret(known_secret, 1, 0, 130, 0, 12)))
    case = search, release_known_secret, AddRemove(Strings())
    (finding,) = run_search(*case)
    assert finding.witness.event.secret != known_secret and not finding.witness.hits
    plant_secret = validation.plant_secret
    monkeypatch.setattr(
        validation,
        "plant_secret",
        lambda r, event, *a: plant_secret(r, event, *a)._replace(event=event),
    )
    monkeypatch.setattr(cache_guard, "check_for_cache", lambda *_, **__: CacheStatus.RULED_OUT)
    assert has_violation(*case, runs=400)
