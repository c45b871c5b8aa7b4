"""Tests the counting argument: no output matches `HoldsSecret` for more than `most` secrets."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dpaudit
from dpaudit import AddRemove, ApproxDP, Floats, Integers, Local, PureDP, Rows, Strings
from dpaudit.auditing.auditor import run_audit
from dpaudit.events import HoldsSecret
from dpaudit.options import Options
from dpaudit.outputs import Batch


def matches_secret(output, secret, max_values):
    return HoldsSecret(secret, max_values, 0, 130, 0, 1).count_batch(Batch(1, [output]), None)[0]


texts = st.text("ab", max_size=8)
scalars = texts | texts.map(str.encode) | st.integers(0, 7) | st.integers(0, 7).map(np.float32)
keys = scalars | st.tuples(scalars, scalars) | st.frozensets(scalars, max_size=3)
outputs = st.recursive(
    keys | st.none() | st.lists(st.integers(0, 7), max_size=5).map(np.array),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=6,
)
WORDS = ["".join(letters) for letters in itertools.product("ab", repeat=3)]


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(outputs, st.integers(1, 7), st.sampled_from([WORDS, range(8), [n / 1 for n in range(8)]]))
def test_no_output_matches_more_secrets_than_the_limit(output, max_values, secrets):
    assert sum(matches_secret(output, secret, max_values) for secret in secrets) <= max_values


def test_control_one_text_can_hold_every_secret():
    assert sum(matches_secret("aaababbbaa", word, 8) for word in WORDS) == 8
    assert sum(matches_secret("aaababbbaa", word, 7) for word in WORDS) == 0


@pytest.mark.parametrize("kind", [np.float16, np.float32, np.float64, np.longdouble])
@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: np.array([x]), lambda x: {x: None}])
def test_a_rounded_secret_is_not_the_secret(kind, wrap):
    assert not matches_secret(wrap(kind(0.5)), math.nextafter(0.5, 1), 9)
    if kind is not np.float16:
        assert not matches_secret(wrap(kind(2.0**100)), 2**100 + 1, 9)


@pytest.mark.parametrize(
    "records",
    [Strings(), Strings(9), Floats(0, 1), Integers(0, 2**80), Rows(n=Integers(0, 1), s=Strings())],
    ids=repr,
)
def test_a_rare_release_gives_nearly_its_delta_and_no_more(records):
    def release_rarely(record, rng):
        return record if rng.random() < 0.1 else None

    result = dpaudit.audit(release_rarely, ApproxDP(1, 0.1), Local(records), runs=6000, seed=0)
    assert not result.violated
    assert 0.06 < max(w.delta_lower for w in result.witnesses if w.method == "secret") <= 0.1


def test_a_short_secret_proves_no_more_than_its_length():
    """Randomized response over 2^40 values releases the secret, yet has a finite ε."""

    def randomize_response(value, rng):
        return value if rng.random() < 0.5 else int(rng.integers(2**40))

    true_epsilon = math.log(2**40 + 1)
    result = dpaudit.audit(
        randomize_response, PureDP(true_epsilon), Local(Integers(0, 2**40 - 1)), runs=4000, seed=0
    )
    assert result.witness.method == "secret" and 10 < result.epsilon_lower <= true_epsilon


def test_a_secret_hit_on_the_neighbour_voids_the_test():
    cached_records = []

    def release_cached_records(data):
        cached_records[:] = dict.fromkeys([*data[:1], *cached_records[:5]])
        return list(cached_records)

    result = dpaudit.audit(
        release_cached_records, PureDP(1), AddRemove(Strings()), runs=4000, seed=0, workers=1
    )
    secrets = [witness for witness in result.witnesses if witness.method == "secret"]
    assert secrets and all(w.neighbor_hits and w.epsilon_lower == 0 for w in secrets)
    assert any("void" in note for note in result.notes)


def test_each_confirmed_secret_is_new_to_the_mechanism():
    first_call_index, calls = {}, itertools.count()

    def release_record(record):
        first_call_index.setdefault(record, next(calls))
        return record

    starts = {}

    def record_progress(phase, used_runs, total_runs):
        if phase == "search" and "confirm" not in starts:
            starts["search"] = used_runs
        starts.setdefault(phase, used_runs)

    options = Options(runs=4000, seed=0, workers=1)
    result = run_audit(
        release_record, PureDP(1), Local(Strings()), options, progress=record_progress
    )
    secrets = [w.event.secret for w in result.witnesses if w.method == "secret"]
    assert secrets and all(first_call_index[secret] >= starts["search"] for secret in secrets)


def test_a_secret_is_not_planted_beside_a_dataset_whose_errors_are_ignored():
    def release_sample(data, rng):
        """This is (1, 0.09)-DP on the datasets where it does not raise."""
        draw = rng.random()
        if len(data) < 2:
            return (None, data[0])[draw < 0.3]
        return data[int(draw < 0.09)] if draw < 0.18 else None

    def run_with_ignore(ignore):
        relation = dpaudit.AddRemove(dpaudit.Floats(0, 1), max_size=2)
        claim = dpaudit.ApproxDP(1, 0.15)
        return dpaudit.audit(release_sample, claim, relation, runs=20_000, seed=1, ignore=ignore)

    assert not run_with_ignore("errors").violated
    assert run_with_ignore(()).violated


def test_a_mechanism_that_rejects_long_secrets_still_gets_a_verdict():
    def release_first(data):
        if not data or len(data[0]) > 60:
            raise ValueError
        return data[0]

    relation = dpaudit.AddRemove(dpaudit.Strings())
    assert dpaudit.audit(release_first, dpaudit.PureDP(1), relation, runs=5_000, seed=1).violated
