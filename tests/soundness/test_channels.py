"""An ignored channel, or a value that is not released, must not cause a violation."""

import itertools
import math
import warnings

import numpy as np
import pytest

import dpaudit
from dpaudit import AddRemove, Categories, Floats, Local, Pairs, PureDP
from dpaudit.verify import allocation
from dpaudit.verify.counting import EventCounts

COUNT_RELATION, BIT = AddRemove(Categories([0]), max_size=30), Pairs([(0, 1)])
TENTH = np.float32(0.1)


def run_audit(mechanism, epsilon, relation, **options):
    options = {"runs": 20_000, "seed": 1, "workers": 1, **options}
    return dpaudit.audit(mechanism, PureDP(epsilon), relation, **options)


def draw_noise(rng, shape, epsilon=1.0):
    return np.subtract(*(rng.geometric(1 - math.exp(-epsilon), shape) for _ in range(2)))


def add_in_float32(count, steps):
    return TENTH * count + TENTH * steps.astype(np.float32)


# In exact arithmetic each is a function of count + noise, and so has ε = 1.
ROUNDED = {
    "grid": lambda n, z: 0.1 * n + 0.1 * z,
    "tiny": lambda n, z: 1e-13 * n + 1e-13 * z,
    "offset": lambda n, z: (1e6 + 0.1 * n) + 0.1 * z,
    "cancelled offset": lambda n, z: (1e4 + 0.1 * n) + 0.1 * z - 1e4,
    "clipped": lambda n, z: np.maximum(0.1 * n + 0.1 * z - 0.3, 0),
    "float32": add_in_float32,
    "float32, then double": lambda n, z: float(np.float32(n) / np.float32(10)) + z / 10,
    "float32 far from 0": lambda n, z: float(np.float32(5000 + n) / np.float32(10)) + z / 10,
    "float32 near whole numbers": lambda n, z: 10 * float(TENTH * np.float32(900 + n)) + z,
    "difference": lambda n, z: np.stack([0.1 * n + 0.1 * z, 0.1 * (n + z)], axis=1),
    "sum of zero": lambda n, z: np.stack([0.1 * n + 0.1 * z, -0.1 * (n + z)], axis=1),
    "float32 sum": lambda n, z: np.stack(
        [add_in_float32(n, z), add_in_float32(n, z) + 7 * TENTH], axis=1
    ),
}


def make_rounded_mechanism(name):
    return dpaudit.batched(lambda data, size, rng: ROUNDED[name](len(data), draw_noise(rng, size)))


@pytest.mark.parametrize("name", ROUNDED)
def test_ignored_float_bits_stay_out_of_the_values(name):
    results = [
        run_audit(
            make_rounded_mechanism(name), 1, COUNT_RELATION, ignore="float-bits", stop_early=s
        )
        for s in (False, True)
    ]
    assert all(0.5 < result.epsilon_lower <= 1 for result in results)


@pytest.mark.parametrize("name", ["grid", "clipped", "float32", "difference"])
def test_control_the_float_bits_do_leak(name):
    result = run_audit(make_rounded_mechanism(name), 1, COUNT_RELATION, runs=200_000)
    assert result.violated and result.witness.channel == "float-bits"
    assert result.values_bounds["epsilon"] <= 1


@pytest.mark.parametrize("offset", [2.0**24, 2.0**22 + 0.5])
def test_rounding_that_moves_an_output_by_more_than_its_noise_is_a_value(offset):
    @dpaudit.batched
    def round_coarsely(data, size, rng):
        """Rounds to steps of 8 or 2, so that one record can move the answer that far."""
        return float(np.float32(4 * offset + len(data))) + 0.25 + draw_noise(rng, size)

    assert run_audit(round_coarsely, 1, COUNT_RELATION, ignore="float-bits").witness.violated


def test_ignored_float_bits_stay_out_of_keys():
    def release_as_key(data, rng):
        return {0.1 * len(data) + 0.1 * int(draw_noise(rng, None)): 1}

    assert (
        0.5 < run_audit(release_as_key, 1, COUNT_RELATION, ignore="float-bits").epsilon_lower <= 1
    )


def test_ignored_float_bits_stay_out_of_scores_of_many_columns():
    @dpaudit.batched
    def release_vector(data, size, rng):
        return 0.1 * len(data) + 0.1 * draw_noise(rng, (size, 4), 0.25)

    assert (
        0.5
        < run_audit(
            release_vector, 1, COUNT_RELATION, ignore="float-bits", runs=100_000
        ).epsilon_lower
        <= 1
    )


def list_colliding_keys(bit):
    """These keys collide in a small hash table, so a set of them iterates in insertion order."""
    return [0, 8, 16][:: 1 if bit else -1]


def test_a_set_has_no_order():
    assert list(set(list_colliding_keys(0))) != list(set(list_colliding_keys(1)))
    assert not run_audit(lambda bit: set(list_colliding_keys(bit)), 0, BIT, runs=2000).violated
    assert run_audit(lambda bit: list(set(list_colliding_keys(bit))), 0, BIT, runs=2000).violated


def release_in_data_order(bit, rng):
    # Summed in this order, the values also round differently.
    return {key: 0.1 * (key + 1) + 0.7 * int(rng.integers(2)) for key in list_colliding_keys(bit)}


def test_ignored_order_stays_out_of_the_values():
    assert not run_audit(release_in_data_order, 0, BIT, ignore="order").violated
    assert run_audit(release_in_data_order, 0, BIT, runs=2000).witness.channel == "order"


def test_ignored_order_stays_out_of_a_sum_that_cancels():
    def release_zero_sum(bit, rng):
        draws = rng.random(3)
        centred = list(enumerate([*draws, -sum(draws)]))
        return dict(centred if bit else centred[::-1])

    assert not run_audit(release_zero_sum, 0, BIT, ignore=("order", "float-bits")).violated


class Release:
    def __init__(self, value):
        self.value = value

    def __repr__(self):
        return f"Release({LAST_BIT})"


LAST_BIT = []


def test_an_object_is_read_by_neither_repr_nor_id():
    def make_release(bit, rng):
        LAST_BIT[:] = [bit]
        return Release(rng.random())

    assert not run_audit(make_release, 0, BIT, runs=2000).violated
    assert run_audit(lambda bit, rng: repr(make_release(bit, rng)), 0, BIT, runs=2000).violated


def test_addresses_are_removed_from_messages():
    objects = object(), object()

    def make_warning_mechanism(describe):
        def warn_about_object(bit):
            warnings.warn(f"about {describe(objects[bit])}", stacklevel=1)

        return warn_about_object

    assert not run_audit(make_warning_mechanism(repr), 0, BIT, runs=2000).violated
    assert run_audit(make_warning_mechanism(id), 0, BIT, runs=2000).witness.channel == "errors"


@pytest.mark.filterwarnings("default")
def test_a_warning_is_seen_on_every_call_or_not_at_all():
    calls = itertools.count()

    def warn_always(bit):
        warnings.warn("harmless", stacklevel=1)

    def warn_on_first_call(bit):
        if not next(calls):
            warnings.warn("loading", stacklevel=1)

    def warn_by_data(bit):
        if bit:
            warnings.warn("leak", stacklevel=1)

    for private_mechanism in (warn_always, warn_on_first_call):
        assert run_audit(private_mechanism, 0, BIT, runs=2000).witnesses == ()
    witness = run_audit(warn_by_data, 0, BIT, runs=2000).witness
    assert (witness.hits, witness.neighbor_hits) == (witness.runs, 0)


# At this confidence, even one alarm in a few dozen audits is a fault.
HIGH_CONFIDENCE = 0.999999


def has_alarm_from_warnings():
    @dpaudit.batched
    def warn_at_random(bit, size, rng):
        if rng.random() < 0.5:
            warnings.warn("harmless", stacklevel=1)
        return np.zeros(size)

    def warn_by_data(bit):
        if bit:
            warnings.warn("harmless", stacklevel=1)
        return 0.0

    saved = run_audit(warn_by_data, 0, BIT, runs=200)
    options = {"runs": 4000, "confidence": HIGH_CONFIDENCE}
    return any(dpaudit.replay(warn_at_random, saved, seed=s, **options).violated for s in range(48))


def test_a_warning_in_a_batched_call_is_one_observation():
    assert not has_alarm_from_warnings()


def test_control_counting_a_warning_for_each_output_raises_alarms(monkeypatch):
    monkeypatch.setattr(allocation, "_needs_single_calls", lambda *_: False)
    monkeypatch.setattr(EventCounts, "has_drift", False)
    assert has_alarm_from_warnings()


def has_alarm_from_failed_batches():
    @dpaudit.batched
    def raise_in_large_batches(bit, size, rng):
        # Only large calls fail, so the verifier has no reason to switch to single calls.
        if size > 40 and rng.random() < 0.3:
            raise MemoryError
        return np.ones(size)

    saved = run_audit(lambda bit: bit, 0, BIT, runs=200)
    options = {"runs": 50_000, "confidence": HIGH_CONFIDENCE}
    return any(
        dpaudit.replay(raise_in_large_batches, saved, seed=s, **options).violated for s in range(20)
    )


def test_failed_batches_count_against_a_violation():
    assert not has_alarm_from_failed_batches()


def test_control_counting_failed_batches_as_misses_raises_alarms(monkeypatch):
    add_chunk = EventCounts.add_chunk

    def add_chunk_as_misses(total, counts, run_count, unknown_count, failed_count):
        return add_chunk(total, counts, run_count, 0, 0)

    monkeypatch.setattr(EventCounts, "add_chunk", add_chunk_as_misses)
    monkeypatch.setattr(EventCounts, "has_drift", False)
    assert has_alarm_from_failed_batches()


def test_ignoring_errors_does_not_condition_on_success():
    def raise_or_respond(bit, rng):
        if rng.random() < 0.5:
            raise ValueError
        return bit if rng.random() < 0.75 else 1 - bit

    result = run_audit(raise_or_respond, math.log(3), BIT, ignore="errors")
    assert not result.violated and result.epsilon_lower > 0.8
    assert result.witness.hits / result.witness.runs == pytest.approx(0.5 * 0.75, abs=0.04)


@pytest.mark.slow
def test_ignored_errors_stay_out_of_the_values():
    def raise_by_data(bit, rng):
        if rng.random() < (0.3 if bit else 0.36):
            raise ValueError
        return rng.random()

    results = (
        run_audit(raise_by_data, 0, BIT, ignore="errors", runs=5000, seed=s) for s in range(60)
    )
    assert sum(result.violated for result in results) <= 1


def test_ignoring_errors_leaves_out_failing_datasets_and_chains_through_them():
    def raise_by_size(data, rng):
        if len(data) % 3 == 2:
            raise ValueError
        return len(data) // 3 + rng.random()

    assert not run_audit(raise_by_size, 0.1, COUNT_RELATION, ignore="errors").violated
    assert run_audit(raise_by_size, 0.1, COUNT_RELATION).violated


def test_a_leak_on_a_local_nan_is_confirmed():
    def release_nan_flag(value, rng):
        return value != value and rng.random() < 0.5

    assert run_audit(release_nan_flag, 1, Local(Floats(0, 1, nan=True)), runs=5000).violated
