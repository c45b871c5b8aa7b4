"""Tests the Dask back end against a real scheduler and two worker processes on loopback."""

import contextlib
import functools
import itertools
import os
import subprocess
import sys

import numpy as np
import pytest

import dpaudit
from dpaudit import AddRemove, Floats, Pairs, PureDP
from dpaudit.auditing.auditor import run_audit
from dpaudit.execution.reference import MechanismReference
from dpaudit.execution.session import Job, Task
from dpaudit.execution.workers.backends.dask_pool import DaskPool
from dpaudit.options import Options

distributed = pytest.importorskip("distributed")

RECORDS, PAIR = AddRemove(Floats(0, 1)), Pairs([([], [7])])


class LoopbackCluster:
    def __init__(self, directory, stack):
        self.directory, self.stack, self.workers = directory, stack, []
        self._hash_seeds = itertools.count(1)
        self._start_process("scheduler", "--port", "0", "--dashboard-address", "127.0.0.1:0")
        self.start_workers()
        self.client = stack.enter_context(
            distributed.Client(
                scheduler_file=directory / "address", timeout=60, set_as_default=False
            )
        )

    def start_workers(self):
        self.workers = [worker for worker in self.workers if worker.poll() is None]
        while len(self.workers) < 2:
            self.workers.append(
                self._start_process(
                    "worker", "--no-nanny", "--nthreads", "2", "--dashboard-address", "127.0.0.1:0"
                )
            )

    def _start_process(self, *arguments):
        common_flags = ["--host", "127.0.0.1", "--scheduler-file", "address", "--no-dashboard"]
        process = subprocess.Popen(
            [sys.executable, "-m", "dask", *arguments, *common_flags],
            cwd=self.directory,
            env={
                **os.environ,
                "PYTHONHASHSEED": str(next(self._hash_seeds)),
                "DASK_TEMPORARY_DIRECTORY": str(self.directory),
            },
            stderr=subprocess.DEVNULL,
        )
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        return process


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield LoopbackCluster(tmp_path_factory.mktemp("dask"), stack)


@pytest.fixture
def client(cluster):
    cluster.start_workers()
    cluster.client.wait_for_workers(2, timeout=60)
    return cluster.client


@pytest.fixture(autouse=True)
def no_stray_process(client):
    """Disable the check: the cluster's processes outlive each test, and end with the module."""


def release_count(data, rng, record_call=lambda: None):
    record_call()
    return len(data) + rng.laplace()


def audit_mechanism(mechanism, progress=None, neighbors=RECORDS, epsilon=0.5, **options):
    merged_options = Options(**{"runs": 2000, "seed": 7, **options})
    return run_audit(mechanism, PureDP(epsilon), neighbors, merged_options, progress=progress)


def test_a_cluster_gives_the_same_result_for_the_same_seed(client, call_log):
    result = audit_mechanism(
        functools.partial(release_count, record_call=call_log.make_recorder()), executor=client
    )
    assert result.violated and result == audit_mechanism(release_count)
    assert len(set(call_log.read_pids()) - {os.getpid()}) == 2
    assert len(call_log.read_pids()) <= 2000


def test_a_log_that_a_cluster_wrote_is_resumed_without_one(client, call_log, tmp_path):
    mechanism = functools.partial(release_count, record_call=call_log.make_recorder())
    options = {"neighbors": PAIR, "runs": 300, "log": tmp_path / "log"}
    result = audit_mechanism(mechanism, executor=client, **options)
    assert audit_mechanism(mechanism, workers=1, **options) == result
    assert call_log.read_pids().count(os.getpid()) <= 20  # Only the calls that check the mechanism.


def test_a_mechanism_from_a_file_runs_on_the_cluster(client, tmp_path):
    (tmp_path / "source.py").write_text(
        "def count(data, rng):\n    return len(data) + rng.laplace()"
    )
    result = audit_mechanism(
        MechanismReference("source.py:count", {}, tmp_path), neighbors=PAIR, executor=client
    )
    assert result.witnesses == audit_mechanism(release_count, neighbors=PAIR).witnesses


def test_equal_tasks_are_not_answered_from_a_cache(client):
    pool = DaskPool(Job(lambda data: np.random.default_rng().random(), PAIR, 0, 60), client)
    results = pool.run_tasks([Task(((0, 0),), (1,), "same")] * 4)
    assert len({str(result.dataset_results[0].content) for result in results}) == 4
    control = [client.submit(os.urandom, 8) for _ in range(4)]
    assert len(set(client.gather(control))) == 1


def test_a_clients_executor_is_probed_in_both_workers(client):
    seeds = itertools.count()

    def release_with_counter_seed(data):
        return len(data) + np.random.default_rng(next(seeds)).laplace()

    result = audit_mechanism(
        release_with_counter_seed, neighbors=PAIR, executor=client.get_executor()
    )
    assert "separate processes gave the same outputs" in result.notes[0]


def test_workers_with_different_hash_seeds_favour_neither_side(client):
    assert len(set(client.run(lambda: hash("a")).values())) == 2

    def release_set_order(data, rng, leak=0):
        return [*set("abcdefgh"), rng.random() + leak * len(data)]

    result = audit_mechanism(release_set_order, neighbors=PAIR, epsilon=0, executor=client)
    assert not result.violated and not any("one process" in text for text in result.notes)
    assert audit_mechanism(
        functools.partial(release_set_order, leak=0.5), neighbors=PAIR, executor=client
    ).violated


def test_a_private_generator_falls_back_to_one_process(client):
    private_rng = np.random.default_rng(0)
    result = audit_mechanism(lambda data: len(data) + private_rng.laplace(), executor=client)
    assert "generator of its own" in result.notes[0]


def test_a_timeout_is_an_error_and_the_cluster_stays_usable(client):
    def spin_on_data(data, rng):
        while data:
            pass
        return rng.random()

    with pytest.raises(
        dpaudit.MechanismError, match=r"\[7\], spin_on_data did not return within 0.3"
    ):
        audit_mechanism(spin_on_data, neighbors=PAIR, executor=client, timeout=0.3)
    assert audit_mechanism(release_count, neighbors=PAIR, epsilon=0.1, executor=client).violated


def test_a_worker_killed_during_the_audit_does_not_change_the_result(client, cluster):
    def kill_first_worker(phase, used_runs, total_runs):
        if phase == "confirm":
            cluster.workers[0].kill()

    assert audit_mechanism(release_count, kill_first_worker, executor=client) == audit_mechanism(
        release_count
    )
    assert cluster.workers[0].wait() != 0 and len(client.nthreads()) == 1


def test_a_blocked_worker_is_an_error_and_an_empty_cluster_falls_back(client, cluster, wait_until):
    def block_in_c(data, rng):
        return sum(itertools.repeat(0)) if data else rng.random()

    with pytest.raises(
        dpaudit.MechanismError, match=r"block_in_c gave no result.*stopped answering"
    ):
        audit_mechanism(block_in_c, neighbors=PAIR, executor=client, timeout=0.1)
    for worker in cluster.workers:
        worker.kill()
    wait_until(lambda: not client.nthreads())
    assert "the cluster has no workers" in audit_mechanism(release_count, executor=client).notes[0]
