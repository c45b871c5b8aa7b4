"""The public interface of `trace`: results, reports, assertions, commands and cleanup."""

import json
import math
import random
import sys
import threading

import numpy as np
import pytest
from click.testing import CliRunner

import dpaudit
from dpaudit import AddRemove, Floats, PureDP, ReplaceOne
from dpaudit.cli import main
from dpaudit.errors import MechanismError, UsageError

ADD_REMOVE = AddRemove(Floats(0, 1))
SOURCE = """
def release(data, rng, scale=1):
    size = len(data) + rng.laplace(0, 2)
    return size, sum(data) + rng.laplace(0, scale)
"""
FLAGS = ["--epsilon=1", "--neighbors=add-remove", "--records=floats:0:1", "--runs=60", "--seed=1"]


def release_size_and_total(data, rng):
    size = len(data) + rng.laplace(0, 2)
    total = sum(data) + rng.laplace(0, 1)
    return size, total


def run_trace(mechanism, neighbors=ADD_REMOVE, **options):
    return dpaudit.trace(mechanism, PureDP(1), neighbors, **{"runs": 120, "seed": 1} | options)


def test_costliest_step_comes_first_and_the_pair_is_shrunk():
    trace = run_trace(release_size_and_total)
    line = release_size_and_total.__code__.co_firstlineno
    steps = [
        (step.file, step.line, step.calls, step.noise, step.scale, step.moved, step.spent)
        for step in trace.steps
    ]
    assert steps == [
        (__file__, line + 2, 1, "Laplace", 1, 1, 1),
        (__file__, line + 1, 1, "Laplace", 2, 1, 0.5),
    ]
    assert (trace.verdict, trace.spent) == ("overspent", 1.5)
    assert (trace.dataset, trace.neighbor) == ([1.0], [])
    assert trace.runs <= 120
    for text in (str(trace), trace.to_markdown()):
        assert "total = sum(data) + rng.laplace(0, 1)" in text
    assert not hasattr(trace, "violated")


def test_trace_is_reproducible_and_serializable_and_its_pair_can_be_audited():
    trace = run_trace(release_size_and_total)
    assert trace == run_trace(release_size_and_total) == dpaudit.Trace.from_json(trace.to_json())
    with pytest.raises(TypeError, match="neither true nor false"):
        bool(trace)
    options = {"runs": 20_000, "seed": 1, "ignore": "float-bits", "workers": 1}
    assert dpaudit.audit(release_size_and_total, trace.claim, trace.pair, **options).violated


def test_code_without_source_is_traced():
    namespace = {}
    exec(SOURCE, namespace)
    assert run_trace(namespace["release"]).spent == 1.5
    exec("def leak(data):\n    size = len(data)\n    return size, None", namespace)
    assert run_trace(namespace["leak"]).findings[0].line == 2


@pytest.mark.parametrize("error", [KeyboardInterrupt, SystemExit, None])
def test_every_patch_is_reverted(error):
    calls = []

    def release_output(data):
        calls.append(data)
        if error and len(calls) > 5:
            raise error
        return len(data) + np.random.laplace() + random.random()

    def snapshot_state():
        generators = random.getstate(), np.random.get_state()[1].tolist()
        return (
            id(release_output.__code__),
            id(release_size_and_total.__code__),
            generators,
            sys.getprofile(),
        )

    initial_state = snapshot_state()
    if error is None:
        run_trace(release_output)
    else:
        with pytest.raises(error if error is KeyboardInterrupt else MechanismError):
            run_trace(release_output)
    assert snapshot_state() == initial_state
    assert run_trace(release_size_and_total).verdict == "overspent"


def test_noise_from_another_thread_is_reported_as_not_understood():
    def release_output(data, rng):
        noise = []
        thread = threading.Thread(target=lambda: noise.append(rng.laplace()))
        thread.start()
        thread.join()
        return len(data) + noise[0]

    assert run_trace(release_output).findings[0].kind == "not-understood"


def test_trace_without_evidence_does_not_pass():
    assert run_trace(lambda data, rng: rng.laplace()).findings[0].kind == "no-effect"
    many_pairs = dpaudit.Pairs([([0] * size, [0] * (size + 1)) for size in range(50)])
    trace = run_trace(lambda data, rng: len(data) + rng.laplace(), many_pairs, runs=40)
    assert trace.findings[0].kind == "too-few-runs"
    with pytest.raises(MechanismError, match=r"raised on every dataset.*KeyError"):
        run_trace(lambda data: {}["key"])


def test_a_declared_sampler_is_understood():
    def sample_by_inverse_cdf(value, scale):
        u = random.random() - 0.5
        return value - scale * math.copysign(1, u) * math.log(1 - 2 * abs(u))

    declared = dpaudit.sampler("laplace", value="value", scale="scale")(sample_by_inverse_cdf)
    assert run_trace(lambda data: sample_by_inverse_cdf(len(data), 0.5)).verdict == "inconclusive"
    trace = run_trace(lambda data: declared(len(data), scale=0.5))
    assert (trace.verdict, trace.spent) == ("overspent", 2)
    assert "declared(len(data)" in trace.steps[0].source
    with pytest.raises(UsageError, match="parameter of the sampler"):
        dpaudit.sampler("laplace", scale="b")(sample_by_inverse_cdf)


@pytest.mark.parametrize("channel", ["order", "errors"])
def test_channel_can_be_ignored(channel):
    def release_output(data, rng):
        if channel == "errors" and len(data) == 1:
            raise ValueError
        noisy = {"size": len(data) + rng.laplace(), "unit": "people"}
        return dict(reversed(noisy.items())) if channel == "order" and data else noisy

    assert run_trace(release_output, runs=200).verdict == "overspent"
    assert run_trace(release_output, ignore=channel).verdict == "no-violation"


@pytest.mark.parametrize(
    "mechanism",
    [
        lambda data, rng: sum(data) + rng.laplace(0, 0.1),
        lambda data, rng: {row: 1 for row in data},  # noqa: C420
        lambda data, rng: sum(data) + rng.laplace(0, max(data)),
        lambda data, rng: print(data) or {}[min(data)],
    ],
)
def test_real_rows_are_not_reported(mechanism, capsys):
    trace = run_trace(mechanism, ReplaceOne(Floats(0, 1), size=3, around=[0.731942] * 3), runs=200)
    all_output = str(trace) + trace.to_markdown() + trace.to_json() + "".join(capsys.readouterr())
    assert trace.verdict == "overspent"
    assert "7319" not in all_output
    assert "2680" not in all_output
    with pytest.raises(UsageError, match="real rows"):
        trace.pair  # noqa: B018


def test_trace_command_and_its_saved_spec_write_reports(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "code.py").write_text(SOURCE)

    def invoke_cli(*arguments):
        return CliRunner().invoke(main, arguments)

    result = invoke_cli(
        "trace", "code.py:release", *FLAGS, "--report=out.md", "--save-spec=out.toml"
    )
    assert result.exit_code == 1
    assert "code.py:4" in result.output
    assert "(out-budget.png)" in (tmp_path / "out.md").read_text("utf-8")
    assert (tmp_path / "out-budget.png").exists()
    assert invoke_cli("trace", "code.py:release", *FLAGS, "--param=scale=2").exit_code == 0
    assert json.loads(invoke_cli("run", "out.toml", "--json").output)["spent"] == 1.5
    assert invoke_cli("run", ".", "--report=all").exit_code == 1
    assert "1 overspent" in (tmp_path / "all" / "index.md").read_text("utf-8")
    spec = (tmp_path / "out.toml").read_text()
    (tmp_path / "out.toml").write_text(spec.replace("seed = 1", "workers = 1"))
    assert "`workers` is for audits" in invoke_cli("run", "out.toml").output


def test_the_plugin_reports_a_trace(pytester):
    pytester.makepyfile(
        f"import dpaudit\n{SOURCE}\ndef test_it():\n    dpaudit.assert_within_budget(release, "
        "dpaudit.PureDP(1), dpaudit.AddRemove(dpaudit.Floats(0, 1)), runs=60)\n"
    )
    result = pytester.runpytest_subprocess("--dpaudit-report=reports")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*Overspent.*", "*overspent (UNEXPECTED)*spends 1.5*"])
    (saved,) = (pytester.path / "reports").glob("*.json")
    assert dpaudit.Trace.from_json(saved.read_text()).spent == 1.5
