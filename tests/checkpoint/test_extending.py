"""More runs extend a logged audit, and the confidence covers every round."""

import functools
import json

import numpy as np
import pytest

import dpaudit
from dpaudit import PureDP
from dpaudit.auditing.harness import Harness
from dpaudit.bounds.rates import Rates
from dpaudit.checkpoint.call_validation import SAMPLE_CALL_COUNT
from dpaudit.checkpoint.log_file import LOG_FILE_NAME
from dpaudit.checkpoint.logged_runner import LoggedRunner
from dpaudit.events import Threshold
from dpaudit.events.score import Reading
from dpaudit.options import Options
from dpaudit.outputs import Column
from dpaudit.verify import Hypothesis, Prediction, verifier

BIT = dpaudit.Pairs([(0, 1)])


def make_randomized_response(epsilon):
    @dpaudit.batched
    def mechanism(bit, size, rng):
        return (rng.random(size) < 1 / (1 + np.exp(epsilon))) ^ bool(bit)

    return mechanism


def group_calls_by_round(log):
    rounds = []
    for line in (log / LOG_FILE_NAME).read_text().splitlines()[1:]:
        kind, *fields = json.loads(line)[1]
        if kind == "round":
            rounds.append([])
        elif kind == "call":
            rounds[-1].append(fields[0])
    return rounds


def test_the_rounds_share_alpha():
    shares = [verifier.compute_round_alpha(Options(confidence=0.9), n) for n in range(1, 5_000)]
    assert 0.0999 < sum(shares) < 0.1


def test_an_extension_finds_a_violation_and_later_rounds_keep_it(tmp_path):
    def run_audit(runs):
        options = {"runs": runs, "seed": 0, "log": tmp_path, "max_excess": np.inf}
        return dpaudit.audit(make_randomized_response(1.2), PureDP(1), BIT, **options)

    assert run_audit(300).verdict == "no-violation"
    violation = run_audit(30_000)
    assert violation.violated and 29_000 < violation.runs <= violation.budget == 30_000
    assert violation == run_audit(30_000)
    later = run_audit(30_100)
    assert later.violated and later.epsilon_lower == violation.epsilon_lower < 1.2
    assert later.resolution == violation.resolution and "round 3" in later.notes[-1]
    assert run_audit(30_000) == violation
    with pytest.raises(dpaudit.AuditError, match="last given runs=30100"):
        run_audit(300)  # Its pass would hide the violation.
    assert dpaudit.replay(make_randomized_response(1.2), later, seed=0).violated


@pytest.mark.parametrize("is_seeded", [True, False])
def test_earlier_runs_are_reused_by_the_search_and_never_by_a_bound(tmp_path, is_seeded):
    def mechanism(data, rng):
        calls.append(data)
        return data + (rng if is_seeded else private_rng).normal()

    calls, private_rng = [], np.random.default_rng(0)
    options = {"seed": 0, "workers": 1, "log": tmp_path}
    dpaudit.audit(mechanism, PureDP(3), BIT, runs=400, **options)
    first_call_count = len(calls)
    result = dpaudit.audit(mechanism, PureDP(3), BIT, runs=800, **options)
    # The check of the log repeats a few calls, which are not runs of the audit.
    assert len(calls) - SAMPLE_CALL_COUNT - 3 <= result.runs <= 800
    before, after = group_calls_by_round(tmp_path)
    assert not {call[0] for call in before if call[3] is None} & {call[0] for call in after}
    new_call_count = sum("round 2" in call[0] for call in after)
    latest = min(result.witnesses, key=lambda witness: witness.alpha)
    assert latest.runs + latest.neighbor_runs <= new_call_count <= len(calls) - first_call_count
    # With the first round's runs to learn from, more of the new ones are left to confirm.
    assert new_call_count > sum("round 1" in call[0] for call in before)


def test_each_round_draws_new_secrets(tmp_path):
    def run_audit(runs):
        records = dpaudit.AddRemove(dpaudit.Strings())
        claim = dpaudit.ApproxDP(1, 1e-6)
        dpaudit.audit(list, claim, records, runs=runs, seed=0, workers=1, log=tmp_path)

    def record_secret(*arguments):
        planted = original(*arguments)
        secrets.append(planted.event.secret)
        return planted

    secrets, original = [], dpaudit.verify.validation.plant_secret
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dpaudit.verify.validation.plant_secret", record_secret)
        run_audit(200)
        first = set(secrets)
        secrets.clear()
        run_audit(400)
    assert first and secrets and not first & set(secrets)


@dpaudit.batched
def release_noise(bit, size, rng):
    outputs = rng.random((size, 200)).astype(np.float32)
    OUTPUTS_BY_BIT[bit].append(outputs)
    return outputs


OUTPUTS_BY_BIT = {0: [], 1: []}


def is_falsely_refuted(log, seed):
    """Run six rounds, each of which tests the column with the largest effect in earlier ones."""
    for outputs in OUTPUTS_BY_BIT.values():
        outputs.clear()
    for number in range(1, 7):
        rates = [
            np.mean(np.vstack([np.zeros(200), *OUTPUTS_BY_BIT[bit]]) > 0.5, axis=0)
            for bit in (0, 1)
        ]
        column = Column("value", f"output[{np.argmax(rates[1] - rates[0])}]")
        prediction = Prediction(Threshold(Reading(column), 0.5, True, 0.0), Rates(60, 99, 40, 99))
        hypothesis = Hypothesis(((0, 1), (0, 0)), (prediction,), "epsilon")
        options = Options(runs=200 * number, seed=seed, confidence=0.5, workers=1, log=log)
        harness = Harness("audit", release_noise, PureDP(0), BIT, [], options, None)
        steps = functools.partial(harness.verifier.test_hypotheses, [hypothesis], 128, 1.0)
        if harness.run(steps, isolate=False).violated:
            return True
    return False


@pytest.mark.slow
@pytest.mark.parametrize("fault", [None, "alpha is not reserved", "runs are reused"])
def test_five_extensions_keep_false_alarms_within_the_stated_rate(tmp_path, monkeypatch, fault):
    monkeypatch.setattr("os.fsync", lambda _: None)  # Hundreds of logs would wait for the disk.
    if fault == "alpha is not reserved":
        monkeypatch.setattr(
            verifier, "compute_round_alpha", lambda options, _: 1 - options.confidence
        )
    elif fault:
        monkeypatch.setattr(
            LoggedRunner, "stream_prefix", property(lambda _: "", lambda *_: None), False
        )
    false_alarm_count = sum(is_falsely_refuted(tmp_path / str(seed), seed) for seed in range(30))
    # At the stated rate of 1/2, more than 19 has a probability of 5%, and the bounds have slack.
    assert (false_alarm_count > 19) == bool(fault)
