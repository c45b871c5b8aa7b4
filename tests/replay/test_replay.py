import json
import math
import warnings

import numpy as np
import pytest

import dpaudit
from dpaudit import (
    L1,
    ZCDP,
    AddRemove,
    ApproxDP,
    Categories,
    Floats,
    Integers,
    Local,
    Pairs,
    PureDP,
    RenyiDP,
    ReplaceOne,
    Result,
    Strings,
    replay,
)
from dpaudit.errors import MechanismError, UsageError

COUNT, BIT = AddRemove(Integers(0, 1)), Pairs([(0, 1)])


def make_mechanism(epsilon, statistic=len):
    @dpaudit.batched
    def mechanism(data, size, rng):
        return statistic(data) + np.subtract(*rng.geometric(1 - math.exp(-epsilon), (2, size)))

    return mechanism


def audit_and_reload(mechanism, claim, relation, **options):
    result = dpaudit.audit(mechanism, claim, relation, **{"runs": 10_000, "seed": 0, **options})
    assert result.violated
    return Result.from_json(result.to_json())


def edit_witness(result, edit):
    data = json.loads(result.to_json())
    data["witnesses"] = data["witnesses"][:1]
    edit(data["witnesses"][0])
    return Result.from_json(json.dumps(data))


@pytest.mark.parametrize(
    ("claim", "relation", "statistic", "options"),
    [
        (PureDP(0.5), COUNT, len, {}),
        (PureDP(0.5), COUNT, len, {"stop_early": True}),
        (ApproxDP(0.5, 0.01), ReplaceOne(Integers(0, 1), size=9, container="numpy"), sum, {}),
        (dpaudit.GaussianDP(0.7), L1(2, 0, 9, integers=True), sum, {}),
        (RenyiDP(2, 0.5), Local(Categories([0, 1])), int, {}),
        (ZCDP(0.125), Pairs([({1}, {1, 2})]), len, {}),
        (PureDP(0.5), AddRemove(Categories([float("nan")])), len, {}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_replay_refutes_a_broken_mechanism_and_not_its_fix(claim, relation, statistic, options):
    result = audit_and_reload(make_mechanism(2, statistic), claim, relation, **options)
    replayed = replay(make_mechanism(2, statistic), result, seed=1)
    assert replayed.violated and (replayed.source, replayed.claim) == ("replay", claim)
    assert not replay(make_mechanism(0.5, statistic), result, seed=1).violated


def test_the_runs_are_fresh_repeatable_and_within_the_budget():
    result = audit_and_reload(make_mechanism(2), PureDP(0.5), COUNT)
    first, second, other = (replay(make_mechanism(2), result, seed=s, runs=3000) for s in (0, 0, 1))
    assert first == second and first.witness.hits != other.witness.hits
    assert first.runs <= 3000 and replay(make_mechanism(2), result, runs=20).runs <= 20
    assert sum(witness.alpha for witness in first.witnesses) <= 1 - first.confidence


def release_frequent_keys(data, rng):
    return sorted(key for key in set(data) if data.count(key) + rng.laplace() > 8)


def get_secrets(result):
    return {witness.event.secret for witness in result.witnesses if witness.method == "secret"}


def test_replay_draws_a_new_secret():
    result = audit_and_reload(release_frequent_keys, PureDP(5), AddRemove(Strings()))
    old_secrets = get_secrets(result)
    replayed = replay(release_frequent_keys, result, seed=result.seed, runs=2000)
    assert (
        replayed.violated
        and old_secrets
        and get_secrets(replayed)
        and not old_secrets & get_secrets(replayed)
    )
    # A constant is private, even one that lists the earlier secrets.
    assert not replay(
        lambda data: sorted(old_secrets), result, seed=result.seed, runs=2000
    ).violated


@pytest.mark.parametrize("claim", [ZCDP(200), RenyiDP(2, 2000)], ids=repr)
def test_a_long_secret_that_is_no_longer_released_is_no_violation(claim):
    result = audit_and_reload(lambda value: value, claim, Local(Strings()), runs=2000)
    assert not replay(lambda value: "", result, seed=0, runs=500).violated


def test_around_needs_the_same_dataset():
    rows = [0.25, 0.5, 0.75, 0.125]
    result = audit_and_reload(make_mechanism(2), PureDP(0.5), AddRemove(Floats(0, 1), around=rows))
    assert replay(make_mechanism(2), result, around=np.array(rows), seed=1).violated
    assert not replay(make_mechanism(0.5), result, around=rows, seed=1).violated
    with pytest.raises(UsageError, match="Give it as `around`"):
        replay(make_mechanism(2), result)
    with pytest.raises(UsageError, match="same records in the same order"):
        replay(make_mechanism(2), result, around=rows[::-1])
    with pytest.raises(UsageError, match="does not open"):
        edited = edit_witness(result, lambda w: w["event"].update(content="00" * 1024))
        replay(make_mechanism(2), edited, around=rows)
    with pytest.raises(UsageError, match="leave `around` out"):
        replay(
            make_mechanism(2), audit_and_reload(make_mechanism(2), PureDP(0.5), COUNT), around=rows
        )


def test_ignored_errors_do_not_refute_the_claim():
    result = audit_and_reload(lambda bit: bit, PureDP(1), BIT, ignore="errors", runs=500)

    def raise_on_neighbor(bit):
        if bit == result.witness.neighbor:
            raise ValueError("not supported")
        return bit

    with pytest.raises(MechanismError, match="ignores errors"):
        replay(raise_on_neighbor, result, seed=0)
    assert replay(lambda bit: bit, result, seed=0).violated


def test_ignored_errors_between_distant_datasets_do_not_refute_the_claim():
    result = audit_and_reload(make_mechanism(2), PureDP(0.5), COUNT, ignore="errors")
    distant = edit_witness(result, lambda w: w.update(dataset=[0] * 6, neighbor=[]))
    with pytest.raises(MechanismError, match="ignores errors"):
        replay(lambda data: 1 / (len(data) - 3), distant, seed=0)


def test_an_edited_distance_is_measured_again():
    result = audit_and_reload(make_mechanism(2), PureDP(0.5), COUNT)
    edited = edit_witness(result, lambda w: w.update(dataset=[0] * 9, neighbor=[], distance=1))
    replayed = replay(make_mechanism(0.5), edited, seed=0)
    assert replayed.witness.distance == 9 and not replayed.violated


def test_an_edited_channel_is_derived_from_the_event_again():
    def make_warning_mechanism(probabilities):
        @dpaudit.batched
        def mechanism(bit, size, rng):
            if rng.random() < probabilities[bit]:
                warnings.warn("now and then", stacklevel=1)
            return np.zeros(size)

        return mechanism

    result = audit_and_reload(make_warning_mechanism((0, 1)), PureDP(0), BIT, runs=2000)
    edited = edit_witness(result, lambda w: w.update(channel="values"))
    replays = [
        replay(make_warning_mechanism((0.5, 0.5)), edited, seed=seed, runs=2000)
        for seed in range(8)
    ]
    assert all(not r.violated and r.witness.channel == "errors" for r in replays)


@pytest.mark.parametrize(
    ("relation", "sides", "message"),
    [
        (COUNT, ([2], []), "is outside"),
        (COUNT, ([0, 1], [1, 1, 0]), "not joined"),
        (COUNT, ([1], [1]), "not joined"),
        (COUNT, (5, []), "is damaged"),
        (AddRemove(Integers(0, 1), min_size=1), ([1], []), "not joined"),
        (AddRemove(Integers(0, 1), max_size=2), ([1, 1, 1], [1, 1]), "not joined"),
        (ReplaceOne(Integers(0, 1), size=2), ([1], [0]), "not joined"),
        (L1(1, 0, 9, integers=True), ([0.5], [0]), "is outside"),
        (L1(1, 0, 9, integers=True), ([10], [9]), "is outside"),
        (Pairs([([0], [1])]), ([0], [9]), "not one of the listed pairs"),
    ],
)
def test_edited_datasets_outside_the_relation_are_refused(relation, sides, message):
    result = audit_and_reload(make_mechanism(3, sum), PureDP(0.5), relation, runs=2000)
    edited = edit_witness(result, lambda w: w.update(dataset=sides[0], neighbor=sides[1]))
    with pytest.raises(UsageError, match=f"Witness 1 .*{message}"):
        replay(make_mechanism(0.5, sum), edited)


PLAIN = {
    "kind": "threshold",
    "score": {"kind": "reading", "column": ["value", "output", ""]},
    "cut": 1,
    "above": True,
    "slack": 0,
}
GRADED = {
    "kind": "graded",
    "plain": PLAIN,
    "edges": [0.5, 1.5],
    "ratios": [0.2, 0.5, 1, 0],
    "order": 2,
    "spreads": [0.3, 0.3],
}
SECRET = {
    "kind": "secret",
    "secret": 0,
    "most": 9,
    "variant": 0,
    "bits": 130,
    "way": 0,
    "copies": 1,
}
BINS = {"column": ["value", "output", ""], "edges": [1], "slack": 0}


@pytest.fixture(scope="module")
def renyi_result():
    return audit_and_reload(
        make_mechanism(3), RenyiDP(2, 0.5), COUNT, ignore="float-bits", runs=2000
    )


@pytest.mark.parametrize("event", [PLAIN, GRADED, SECRET])
def test_control_a_well_formed_event_is_measured(renyi_result, event):
    replayed = replay(
        make_mechanism(0.5), edit_witness(renyi_result, lambda w: w.update(event=event)), seed=0
    )
    assert replayed.witness.runs and not replayed.violated


@pytest.mark.parametrize(
    "event",
    [
        GRADED | {"edges": [1.5, 0.5]},
        GRADED | {"edges": [{"$float": "nan"}, 0.5]},
        GRADED | {"ratios": [0.2, 1]},
        GRADED | {"ratios": [-1, 0.5, 1, 0]},
        GRADED | {"order": 9},
        GRADED | {"plain": PLAIN | {"slack": {"$float": "inf"}}},
        SECRET | {"most": 0},
        SECRET | {"variant": 7},
        SECRET | {"bits": 10**12},
        PLAIN | {"score": {"kind": "reading", "column": ["bits", "output", ""]}},
        PLAIN | {"score": {"kind": "steps", "bins": [BINS], "weights": [[1]]}},
        {"kind": "statement", "text": "anything"},
    ],
)
def test_an_edited_event_that_breaks_a_proof_is_refused(renyi_result, event):
    with pytest.raises(UsageError, match="Witness 1"):
        replay(make_mechanism(0.5), edit_witness(renyi_result, lambda w: w.update(event=event)))


def test_replay_requires_a_result_with_a_witness():
    with pytest.raises(UsageError, match="has no witness"):
        replay(len, dpaudit.audit(lambda bit: 0, PureDP(1), BIT, runs=100))
    with pytest.raises(TypeError, match="from_json"):
        replay(len, "result.json")
