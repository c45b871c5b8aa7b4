"""A worker back end needs only the abstract method of `Pool`."""

from concurrent.futures import Future

import dpaudit
from dpaudit.execution.workers.pool import Pool


class InlinePool(Pool):
    def _submit_call(self, function, *arguments):
        future = Future()
        future.set_result(function(*arguments))
        return future


def test_a_minimal_back_end_gives_the_same_result(monkeypatch):
    def release_count(data, rng):
        return len(data) + rng.laplace()

    pools = []

    def make_pool(job, executor, local_worker_count):
        pools.append(InlinePool(job, local_worker_count))
        return pools[-1]

    monkeypatch.setattr("dpaudit.execution.runner.make_pool", make_pool)
    arguments = release_count, dpaudit.PureDP(0.3), dpaudit.Pairs([([], [1])])
    result = dpaudit.audit(*arguments, runs=1000, seed=0, workers=2)
    assert len(pools) == 1 and result.violated
    assert result == dpaudit.audit(*arguments, runs=1000, seed=0, workers=1)
