"""Runs can become dependent in many ways. None may cause a false violation."""

import contextlib
import copy
import functools
import itertools
import multiprocessing
import os
import pickle
import random
import secrets
import sqlite3
import threading
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

import dpaudit
from dpaudit import Pairs, PureDP
from dpaudit.auditing import run_audit
from dpaudit.execution.session import Job, Session, Task
from dpaudit.execution.workers.backends.executor_pool import ExecutorPool
from dpaudit.execution.workers.backends.local_pool import LocalPool
from dpaudit.execution.workers.probe import find_independence_problem, run_probe
from dpaudit.options import Options

PAIR = Pairs([([], [1])])
EMPTY, ONE = (0, 0), (0, 1)
GENERATORS = [np.random.default_rng, np.random.RandomState, random.Random]
module_generator = None


def audit_mechanism(mechanism, epsilon, **options):
    options = {"runs": 4000, "seed": 3, "ignore": "float-bits", **options}
    return dpaudit.audit(mechanism, PureDP(epsilon), PAIR, **options)


def assert_epsilon_is_one(mechanism, **options):
    """Assert that epsilon=1 is not refuted and that the control, epsilon=0.3, is."""
    assert not audit_mechanism(mechanism, 1, **options).violated
    assert audit_mechanism(mechanism, 0.3, **options).violated


def probe_mechanism(mechanism, seconds=600):
    return run_probe(Session(Job(mechanism, PAIR, 0, 60)), [EMPTY, ONE], 8, seconds)


class GeneratorHolder:
    def __init__(self, generator):
        self.generator = generator

    def __call__(self, data):
        return self.generator.random()


@pytest.mark.parametrize("make_generator", GENERATORS)
@pytest.mark.parametrize("location", ["closure", "module", "attribute", "bound method"])
def test_the_probe_finds_a_private_generator(make_generator, location, monkeypatch):
    generator, draw = make_generator(0), make_generator(0).random
    monkeypatch.setitem(globals(), "module_generator", make_generator(0))
    mechanism = {
        "closure": lambda data: generator.random(),
        "module": lambda data: module_generator.random(),
        "attribute": GeneratorHolder(make_generator(0)),
        "bound method": lambda data: draw(),
    }[location]
    assert "generator of its own" in find_independence_problem([probe_mechanism(mechanism)])


def test_the_probe_finds_a_generator_that_is_only_spawned_from():
    parent = np.random.default_rng(0)
    assert probe_mechanism(lambda data: parent.spawn(1)[0].random()).has_private_generator


@pytest.mark.parametrize(
    "mechanism",
    [
        lambda data, rng: rng.random(),
        lambda data: np.random.rand() + random.random(),
        lambda data: secrets.randbits(50),
        lambda data: np.random.default_rng().random(),
    ],
)
def test_the_probe_accepts_generators_that_workers_cannot_repeat(mechanism):
    assert (
        find_independence_problem([probe_mechanism(mechanism), probe_mechanism(mechanism)]) is None
    )


def test_a_probe_truncated_by_its_deadline_is_still_compared():
    def make_counter_seeded_mechanism():
        seeds = itertools.count()
        return lambda data: np.random.default_rng(next(seeds)).random()

    truncated, complete = (
        probe_mechanism(make_counter_seeded_mechanism(), seconds=0),
        probe_mechanism(make_counter_seeded_mechanism()),
    )
    assert (len(truncated.run_pairs), len(complete.run_pairs)) == (3, 8)
    assert "same outputs" in find_independence_problem([truncated, complete])


def test_a_closure_over_a_generator_falls_back_to_one_process():
    private_rng = np.random.default_rng(0)

    def release_count(data):
        return len(data) + private_rng.laplace()

    result = audit_mechanism(release_count, 1, workers=2)
    assert not result.violated and result.epsilon_lower > 0.3
    assert "generator of its own" in result.notes[0]


def test_a_repeated_stream_without_a_generator_falls_back_to_one_process():
    seeds = itertools.count()
    result = audit_mechanism(
        lambda data: len(data) + np.random.default_rng(next(seeds)).laplace(), 1, workers=2
    )
    assert not result.violated and result.epsilon_lower > 0.3
    assert "separate processes gave the same outputs" in result.notes[0]


def test_workers_share_a_hash_seed_but_not_a_generator_that_the_probe_missed(monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    private_rng = np.random.default_rng(0)

    def release_process_state(data, rng):
        return [private_rng.random(), os.getpid(), hash("a") % 2**40] if data else rng.random()

    pool, outputs = LocalPool(Job(release_process_state, PAIR, 0, 60), 2), []
    try:
        assert find_independence_problem(pool.run_probes([EMPTY], 4, 600)) is None
        while len({pid for _, pid, _ in outputs}) < 2:
            for result in pool.run_tasks([Task((ONE,), (50,), "")] * 8):
                columns = result.dataset_results[0].content.columns
                outputs += zip(*(v for c, v in columns.items() if c.kind == "value"), strict=True)
    finally:
        pool.close()
    draws, _, hashes = zip(*outputs, strict=True)
    assert len(set(draws)) == len(draws)
    assert len(set(hashes)) == 1


def test_a_process_that_starts_after_the_probe_is_an_error(monkeypatch):
    monkeypatch.setattr(ExecutorPool, "max_probe_rounds", 2)
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as first, ProcessPoolExecutor(1, spawn) as second:
        pool = ExecutorPool(Job(lambda data: secrets.randbits(9), PAIR, 0, 60), first)
        assert len(pool.run_probes([EMPTY], 2, 600)) == pool.worker_count == 1
        assert list(pool.run_tasks([Task((ONE,), (1,), "")]))
        pool.executor = second
        with pytest.raises(dpaudit.AuditError, match="started too late"):
            list(pool.run_tasks([Task((ONE,), (1,), "")]))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forking_executor_is_used_only_if_all_noise_is_seeded():
    def release_with_system_entropy(data):
        return len(data) + np.random.default_rng().laplace()

    with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as executor:
        assert (
            "the executor forks"
            in audit_mechanism(release_with_system_entropy, 1, executor=executor).notes[0]
        )
        assert not audit_mechanism(
            lambda data, rng: len(data) + rng.laplace(), 1, executor=executor
        ).notes


def test_a_library_may_reseed_the_global_generators():
    def reseed_globals_and_release(data, rng):
        np.random.seed(0)
        random.seed(0)
        return len(data) + rng.laplace()

    assert_epsilon_is_one(reseed_globals_and_release)


def assert_confirmation_uses_new_noise(mechanism, draws):
    """Assert that the search reuses noise and that confirmation does not, and return the result."""
    draws_by_phase = {"search": [], "confirm": []}

    def record_progress(phase, *_):
        draws_by_phase[phase] += draws
        draws.clear()

    options = Options(runs=4000, seed=3, ignore="float-bits")
    result = run_audit(mechanism, PureDP(1), PAIR, options, progress=record_progress)
    search_draws, confirmation_draws = draws_by_phase.values()
    assert len(set(confirmation_draws) - set(search_draws)) == len(confirmation_draws) > 1000
    assert len(set(search_draws)) < len(search_draws)
    return result


def test_global_generators_are_seeded_for_each_chunk_and_restored():
    draws = []

    def release_count(data):
        draws.extend([np.random.laplace(), random.random()])
        return len(data) + draws[-2]

    np.random.seed(5)
    random.seed(5)
    result = assert_confirmation_uses_new_noise(release_count, draws)
    assert not result.violated and result.epsilon_lower > 0.3
    assert np.random.rand() == np.random.RandomState(5).rand()
    assert random.random() == random.Random(5).random()


def test_only_the_search_uses_a_stream_twice():
    def release_count(data, rng):
        draws.append(rng.laplace())
        return len(data) + draws[-1]

    draws = []
    assert_confirmation_uses_new_noise(release_count, draws)


def draw_from_clone(rng):
    from sklearn import base, dummy

    estimator = dummy.DummyClassifier(random_state=np.random.RandomState(rng.bit_generator))
    return [base.clone(estimator).random_state.random()]


def draw_in_forked_child(rng):
    read_descriptor, write_descriptor = os.pipe()
    if not (child := os.fork()):
        os.write(write_descriptor, np.array([rng.random(), np.random.rand()]).tobytes())
        os._exit(0)
    os.waitpid(child, 0)
    os.close(write_descriptor)
    with open(read_descriptor, "rb") as pipe:
        return np.frombuffer(pipe.read()).tolist()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(
    "draw",
    [
        draw_from_clone,
        draw_in_forked_child,
        lambda rng: [pickle.loads(pickle.dumps(rng)).random()],
        lambda rng: [rng.random(), *copy.deepcopy(rng).random(3)],
        pytest.param(
            lambda rng: [copy.deepcopy(rng).spawn(1)[0].random()],
            marks=pytest.mark.skipif(np.__version__ < "2", reason="such a copy spawns unseeded"),
        ),
        lambda rng: [np.random.default_rng(rng.bit_generator.jumped()).random()],
        lambda rng: [np.random.default_rng(rng.bit_generator.seed_seq).random()],
        lambda rng: copy.deepcopy(rng).random(9).tolist() if rng.random() < 0.3 else [],
    ],
)
def test_a_copy_of_rng_repeats_no_other_call(draw):
    def collect_draws():
        draws = []
        job = Job(lambda data, rng: draws.extend(draw(rng)), PAIR, 0, 60)
        with contextlib.closing(Session(job)) as session:
            session.run_task(Task((EMPTY, ONE), (15, 15), ""))
        return draws

    draws = collect_draws()
    assert len(set(draws)) == len(draws) > 30 and draws == collect_draws()


def test_a_copied_rng_is_no_leak_but_two_copies_in_one_call_are():
    def release_count(data, rng):
        return len(data) + copy.deepcopy(rng).laplace()

    assert not any(
        audit_mechanism(release_count, 1, seed=n, runs=2000, stop_early=True).violated
        for n in range(8)
    )
    assert audit_mechanism(release_count, 0.3).violated
    assert audit_mechanism(
        lambda data, rng: release_count(data, rng) - release_count([], rng), 2, runs=500
    ).violated


def run_on_thread(work):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(work).result()


@pytest.mark.parametrize("location", ["thread", "executor", "windows"])
def test_every_call_is_on_one_thread(location, request):
    threads = set()

    def release_count(data, rng):
        threads.add(threading.current_thread())
        return len(data) + rng.laplace()

    if location == "executor":
        # The mechanism is sent by value, so it reports its thread as an output.
        def get_thread_token(data):
            local = vars(threading.current_thread())
            return local.setdefault("first", secrets.randbits(40))

        with ThreadPoolExecutor(3) as executor:
            pool = ExecutorPool(Job(get_thread_token, PAIR, 0, 60), executor)
            results = list(pool.run_tasks([Task((ONE,), (1,), "")] * 12))
            pool.close()
        threads = {str(result.dataset_results[0].content) for result in results}
    elif location == "thread":
        run_on_thread(lambda: audit_mechanism(release_count, 1, runs=500))
    else:
        request.getfixturevalue("simulated_windows")
        audit_mechanism(release_count, 1, runs=500)
        assert threads == {threading.main_thread()}
    assert len(threads) == 1


def test_a_connection_of_the_callers_thread_works():
    def audit_with_connection():
        connection = sqlite3.connect(":memory:")

        def release_count(data, rng):
            return connection.execute("SELECT ?", [len(data)]).fetchone()[0] + rng.laplace()

        assert_epsilon_is_one(release_count)
        connection.close()

    run_on_thread(audit_with_connection)


def test_constant_noise_is_refuted_and_reported_as_the_cause():
    result = audit_mechanism(
        lambda data: len(data) + np.random.default_rng(0).laplace(), 1, workers=2
    )
    assert result.violated
    assert "same" in result.witness.cause


@pytest.mark.parametrize("container", ["list", "numpy", "pandas"])
def test_a_mechanism_may_mutate_its_input(container):
    def overwrite_input(data, rng):
        total = float(np.sum(np.asarray(data)))
        data[:] = [100.0] * len(data)
        return total + rng.laplace()

    relation = dpaudit.ReplaceOne(dpaudit.Floats(0, 1), size=1, container=container)
    result = dpaudit.audit(
        overwrite_input, PureDP(1), relation, runs=3000, seed=3, ignore="float-bits"
    )
    assert not result.violated and result.epsilon_lower > 0.2


@pytest.mark.parametrize(
    "offset", [lambda call: call / 300, lambda call: 50 * (call % 2), lambda call: call // 40 % 2]
)
def test_drift_and_cycles_favour_neither_side(offset):
    def make_drifting_mechanism(leak):
        call_counter = itertools.count()
        return lambda data, rng: [offset(next(call_counter)) + rng.random(), leak * len(data)]

    assert not audit_mechanism(make_drifting_mechanism(leak=0), 0).violated
    assert audit_mechanism(make_drifting_mechanism(leak=1), 0).violated


def test_a_warning_that_a_library_shows_once_is_no_leak():
    emitted = []

    def release_count(data, rng, should_warn=lambda data: not emitted):
        if should_warn(data):
            emitted.append(1)
            warnings.warn("deprecated", stacklevel=1)
        return rng.random()

    assert not audit_mechanism(release_count, 0).violated
    assert not audit_mechanism(
        lambda data, rng: release_count(data, rng, lambda data: True), 0
    ).violated
    assert (
        audit_mechanism(lambda data, rng: release_count(data, rng, bool), 0).witness.channel
        == "errors"
    )


@pytest.mark.parametrize("buffer_count", [1, 3])
@pytest.mark.parametrize("wrap", [lambda b: b, lambda b: {"a": [b[:1]]}], ids=["bare", "nested"])
def test_a_reused_output_buffer_is_copied(buffer_count, wrap):
    list_buffers = itertools.cycle(np.zeros((buffer_count, 2)).tolist())
    array_buffers = itertools.cycle([np.zeros(2) for _ in range(buffer_count)])

    def release_count(data, rng):
        parts = next(list_buffers), next(array_buffers)
        parts[0][0] = parts[1][0] = len(data) + rng.laplace()
        return parts[0], wrap(parts[1])

    assert_epsilon_is_one(release_count)


def test_a_buffer_for_each_dataset_is_copied():
    buffers = {0: {}, 1: {}}

    def release_count(data, rng):
        buffers[len(data)]["n"] = len(data) + rng.laplace()
        return buffers[len(data)]

    assert_epsilon_is_one(release_count)


@pytest.mark.parametrize("as_lists", [False, True])
def test_a_reused_batch_buffer_is_copied(as_lists):
    array, lists = np.zeros(4000), [[0.0] for _ in range(4000)]

    @dpaudit.batched
    def release_counts(data, size, rng):
        array[:size] = len(data) + rng.laplace(size=size)
        for row, value in zip(lists, array[:size].tolist(), strict=False):
            row[0] = value
        return lists[:size] if as_lists else array[:size]

    assert_epsilon_is_one(release_counts)
    with ThreadPoolExecutor(2) as threads:
        assert audit_mechanism(release_counts, 1, executor=threads) == audit_mechanism(
            release_counts, 1
        )


def test_noise_that_a_batch_shares_is_an_error_and_a_constant_is_not():
    def release_counts(data, size, rng, get_draw_count):
        return {
            "count": np.full(size, len(data) + rng.laplace(size=get_draw_count(size))),
            "size": [0] * size,
        }

    def make_batched_mechanism(get_draw_count):
        return dpaudit.batched(functools.partial(release_counts, get_draw_count=get_draw_count))

    for seed in range(5):
        with pytest.raises(dpaudit.MechanismError, match="shares noise"):
            audit_mechanism(make_batched_mechanism(lambda size: 1), 1, seed=seed)
    assert_epsilon_is_one(make_batched_mechanism(lambda size: size))
