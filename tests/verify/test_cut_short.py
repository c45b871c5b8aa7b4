"""A violation from an interim look of an interrupted test is still checked for a cache."""

import pytest

from dpaudit import MechanismError, Pairs, PureDP
from dpaudit.auditing.harness import Harness
from dpaudit.bounds.rates import Rates
from dpaudit.errors import AuditInterrupted
from dpaudit.events import Threshold
from dpaudit.events.score import Reading
from dpaudit.options import Options
from dpaudit.outputs import Column
from dpaudit.verify import Hypothesis, Prediction


def make_caching_mechanism():
    answers = {}
    return lambda bit, rng: answers.setdefault(bit, bit + rng.random())


def release_exactly(bit):
    return bit


def expire_time_limit(budget):
    budget.seconds = 1e-9


def raise_interrupt(budget):
    raise KeyboardInterrupt


def run_until_stopped(mechanism, stop):
    def on_progress(phase, used_runs, total_runs):
        if used_runs > 500:
            stop(harness.budget)

    options = Options(runs=2000, seed=0, workers=1)
    harness = Harness("audit", mechanism, PureDP(1), Pairs([(0, 1)]), [], options, on_progress)
    event = Threshold(Reading(Column("value", "output")), 1, True, 0.0)
    hypothesis = Hypothesis(((0, 1), (0, 0)), (Prediction(event, Rates(9, 9, 0, 9)),), "epsilon")
    return harness.run(
        lambda: harness.verifier.test_hypotheses([hypothesis], 1900, 1.0, True), isolate=False
    )


def test_a_cache_is_found_after_the_time_limit():
    with pytest.raises(MechanismError, match="seems to cache"):
        run_until_stopped(make_caching_mechanism(), expire_time_limit)


def test_missing_noise_is_a_plain_violation_after_the_time_limit():
    result = run_until_stopped(release_exactly, expire_time_limit)
    assert result.violated and result.cut_short == "out of time" and not result.notes


def test_an_interrupted_violation_is_withheld_if_a_cache_may_explain_it():
    with pytest.raises(AuditInterrupted) as exc_info:
        run_until_stopped(make_caching_mechanism(), raise_interrupt)
    assert exc_info.value.result is None


def test_an_interrupted_violation_stands_if_the_outputs_vary():
    with pytest.raises(AuditInterrupted) as exc_info:
        run_until_stopped(lambda bit, rng: 2 * bit + rng.random(), raise_interrupt)
    assert exc_info.value.result.violated
