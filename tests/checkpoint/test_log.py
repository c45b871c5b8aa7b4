"""A logged audit loses only the runs in flight, and resumes only as the same audit."""

import concurrent.futures
import functools
import importlib
import json
import os
import random
import re
import signal
import subprocess
import sys
import time
import types

import numpy as np
import pandas
import pytest
from click.testing import CliRunner

import dpaudit
from dpaudit import AddRemove, Floats, PureDP
from dpaudit.auditing import run_audit
from dpaudit.checkpoint.call_validation import SAMPLE_CALL_COUNT
from dpaudit.checkpoint.log_file import LOG_FILE_NAME
from dpaudit.cli import main
from dpaudit.cli.running import show_progress_bar
from dpaudit.errors import UsageError
from dpaudit.options import Options

RECORDS, PAIR = AddRemove(Floats(0, 1)), dpaudit.Pairs([([0], [0, 1])])
# The repeated calls, the first call that used a dependency, and their session's warm-up call.
CHECK_CALL_COUNT = SAMPLE_CALL_COUNT + 2


class CountingMechanism:
    """Counts its calls. `interrupt_audit` makes one of them raise KeyboardInterrupt."""

    def __init__(self, function):
        self.function, self.call_count = function, 0

    def __call__(self, data, rng):
        self.call_count += 1
        if getattr(sys, "interrupted_call", None) == self.call_count:
            raise KeyboardInterrupt
        return self.function(data, rng)


def release_count(data, rng, scale=0.5):
    return len(data) + int(rng.geometric(1 - np.exp(-1 / scale)) - rng.geometric(0.86))


def release_mixed_types(data, rng):
    if rng.random() < 0.1:
        raise KeyError(len(data))
    frame = pandas.DataFrame({"n": [len(data) + rng.laplace()], "kind": ["a"]})
    return {(1, -0.0): frame, "rest": [np.float32(random.random()), {2**300}, b"\xff", np.nan]}


def audit_with_log(mechanism, log, neighbors=RECORDS, **options):
    options = {"runs": 300, "seed": 1, "workers": 1} | options
    return dpaudit.audit(mechanism, PureDP(1), neighbors, log=log, **options)


def interrupt_audit(monkeypatch, mechanism, log, call_number, **options):
    with monkeypatch.context() as patch, pytest.raises(dpaudit.AuditInterrupted):
        # A log does not compare the attributes of a standard module.
        patch.setattr(sys, "interrupted_call", call_number, raising=False)
        audit_with_log(mechanism, log, **options)


def read_records(log):
    return [json.loads(line)[1] for line in (log / LOG_FILE_NAME).read_text().splitlines()[1:]]


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (release_count, {}),
        (release_count, {"stop_early": True, "neighbors": PAIR}),
        (release_mixed_types, {"runs": 100}),
    ],
)
def test_an_audit_stopped_at_random_runs_gives_the_same_result(
    tmp_path, monkeypatch, function, options
):
    uninterrupted, resumed = CountingMechanism(function), CountingMechanism(function)
    expected = audit_with_log(uninterrupted, tmp_path / "whole", **options)
    interrupted_calls = sorted(random.Random(0).sample(range(3, uninterrupted.call_count), 3))
    for call_number in interrupted_calls:
        interrupt_audit(monkeypatch, resumed, tmp_path / "broken", call_number, **options)
    assert audit_with_log(resumed, tmp_path / "broken", **options) == expected
    # The call in flight and a warm-up call, or else the unfinished check for a cache.
    assert (
        resumed.call_count - uninterrupted.call_count
        <= (2 + CHECK_CALL_COUNT) * len(interrupted_calls) + 4
    )
    before = resumed.call_count
    assert audit_with_log(resumed, tmp_path / "broken", **options) == expected
    assert 0 < resumed.call_count - before <= CHECK_CALL_COUNT


def test_a_batched_mechanism_resumes(tmp_path):
    @dpaudit.batched
    def mechanism(data, size, rng):
        sizes.append(size)
        return {"count": len(data) + rng.laplace(size=size)}

    sizes = []
    expected = audit_with_log(mechanism, tmp_path, PAIR, runs=20_000)
    lines = (tmp_path / LOG_FILE_NAME).read_bytes().splitlines(keepends=True)
    (tmp_path / LOG_FILE_NAME).write_bytes(b"".join(lines[:-12]))
    calls = len(sizes)
    assert audit_with_log(mechanism, tmp_path, PAIR, runs=20_000) == expected
    assert CHECK_CALL_COUNT < len(sizes) - calls < 12 + CHECK_CALL_COUNT and max(sizes) > 100


SCRIPT = """
import os, signal, sys, dpaudit

def mechanism(data, rng):
    with open("calls", "a") as calls:
        print(end=".", file=calls, flush=True)
        if calls.tell() == int(sys.argv[1]):
            os.kill(int(sys.argv[2]), signal.SIGKILL)
    return {name: len(data) + rng.laplace() for name in "ab"}

sys.argv.append(str(os.getpid()))
records = dpaudit.AddRemove(dpaudit.Categories(["x", "y"]))
result = dpaudit.audit(mechanism, dpaudit.PureDP(1), records, runs=300, workers=%d, log="log")
print(result.to_json())
"""


@pytest.mark.parametrize("workers", [1, 2])
def test_sigkill_loses_only_the_pending_runs(tmp_path, workers):
    def run_script(kill_at):
        environment = os.environ | {"PYTHONHASHSEED": str(kill_at)}
        command = [sys.executable, "script.py", str(kill_at)]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True)

    (tmp_path / "script.py").write_text(SCRIPT % workers)
    assert run_script(170).returncode == -signal.SIGKILL
    logged_count = sum(record[0] == "call" for record in read_records(tmp_path / "log"))
    resumed = dpaudit.Result.from_json(run_script(0).stdout)
    total_count = sum(record[0] == "call" for record in read_records(tmp_path / "log"))
    probe_count = 0 if workers == 1 else 6
    assert 170 - probe_count - 2 * workers - 1 <= logged_count < total_count
    assert (
        len((tmp_path / "calls").read_text())
        <= total_count + probe_count + 4 * workers + 6 + CHECK_CALL_COUNT
    )

    def mechanism(data, rng):
        return {name: len(data) + rng.laplace() for name in "ab"}

    neighbors = AddRemove(dpaudit.Categories(["x", "y"]))
    assert audit_with_log(mechanism, tmp_path / "whole", neighbors, seed=resumed.seed) == resumed


def test_an_audit_resumes_with_a_longer_timeout(tmp_path):
    def mechanism(data, rng):
        calls.append(1)
        time.sleep(30 if len(calls) == 80 else 0)
        return release_count(data, rng)

    calls = []
    with pytest.raises(dpaudit.MechanismError, match="did not return"):
        audit_with_log(mechanism, tmp_path / "a", PAIR, timeout=1)
    assert audit_with_log(mechanism, tmp_path / "a", PAIR) == audit_with_log(
        mechanism, tmp_path / "b", PAIR
    )


def test_a_call_is_logged_while_an_earlier_one_is_pending(tmp_path):
    class FailingExecutor(concurrent.futures.Executor):
        """Fails the first call of the confirmation, while later calls finish."""

        def submit(self, function, *arguments):
            future = concurrent.futures.Future()
            if isinstance(tasks := arguments[-1], list):
                streams.extend(task.stream for task in tasks)
            if sum("round 1" in stream for stream in streams) == 1:
                future.set_exception(OSError())
            else:
                future.set_result(function(*arguments))
            return future

    streams = []
    with pytest.raises(dpaudit.MechanismError, match="OSError"):
        audit_with_log(
            release_count, tmp_path, PAIR, runs=600, workers=None, executor=FailingExecutor()
        )
    assert sum(record[0] == "call" for record in read_records(tmp_path)) == len(streams) - 1
    assert sum("round 1" in stream for stream in streams) > 1


def test_a_time_budget_is_read_from_the_log(tmp_path, monkeypatch):
    mechanism, options = (
        CountingMechanism(release_count),
        {"runs": None, "seconds": 0.5, "neighbors": PAIR},
    )
    first = audit_with_log(mechanism, tmp_path, **options)
    lines = (tmp_path / LOG_FILE_NAME).read_bytes().splitlines(keepends=True)
    # Without its result, the round takes its steps again.
    (tmp_path / LOG_FILE_NAME).write_bytes(
        b"".join(line for line in lines if b'["result",' not in line)
    )
    calls = mechanism.call_count
    clock = types.SimpleNamespace(monotonic=functools.partial(next, iter(range(0, 10**9, 99))))
    monkeypatch.setattr("dpaudit.checkpoint.logged_runner.time", clock)
    monkeypatch.setattr("dpaudit.execution.budget.time", clock)
    assert audit_with_log(mechanism, tmp_path, **options) == first
    assert mechanism.call_count - calls <= CHECK_CALL_COUNT


def test_a_torn_last_write_is_dropped_and_other_damage_is_refused(tmp_path):
    expected, content = (
        audit_with_log(release_count, tmp_path, PAIR),
        (tmp_path / LOG_FILE_NAME).read_bytes(),
    )
    for size in (10, 200, len(content) // 3, len(content) // 2, len(content) - 1):
        (tmp_path / LOG_FILE_NAME).write_bytes(content[:size] + b"\0" * (size > 200))
        assert audit_with_log(release_count, tmp_path, PAIR) == expected
    damaged = content.replace(b'"call"', b'"cell"', 1)
    (tmp_path / LOG_FILE_NAME).write_bytes(damaged)
    with pytest.raises(UsageError, match="damaged at byte"):
        audit_with_log(release_count, tmp_path, PAIR)
    assert (tmp_path / LOG_FILE_NAME).read_bytes() == damaged


def test_a_changed_search_returns_a_finished_round_and_extends_an_unfinished_one(
    tmp_path, monkeypatch
):
    expected = audit_with_log(release_count, tmp_path / "finished")
    interrupt_audit(monkeypatch, CountingMechanism(release_count), tmp_path / "unfinished", 250)
    monkeypatch.setattr("dpaudit.auditing.auditor.Random", lambda seed: random.Random(2))
    assert audit_with_log(release_count, tmp_path / "finished") == expected
    with pytest.raises(UsageError, match="another path"):
        audit_with_log(CountingMechanism(release_count), tmp_path / "unfinished")
    assert (
        audit_with_log(CountingMechanism(release_count), tmp_path / "unfinished", runs=400).runs
        > 300
    )


def test_the_log_is_private_and_overwrites_no_other_file(tmp_path):
    audit_with_log(release_count, tmp_path / "new", AddRemove(Floats(0, 1), around=[0.5]), runs=40)
    assert [
        p.stat().st_mode & 0o077 for p in (tmp_path / "new", tmp_path / "new" / LOG_FILE_NAME)
    ] == [0, 0]
    (tmp_path / LOG_FILE_NAME).write_text("mine")
    (tmp_path / "linked").mkdir()
    (tmp_path / "linked" / LOG_FILE_NAME).symlink_to(tmp_path / "target")
    for log, cause in [
        ("", "did not write"),
        (LOG_FILE_NAME, "is a file"),
        ("linked", "cannot be written"),
    ]:
        with pytest.raises(UsageError, match=cause):
            audit_with_log(release_count, tmp_path / log)
    assert (tmp_path / LOG_FILE_NAME).read_text() == "mine" and not (tmp_path / "target").exists()


def test_two_audits_cannot_share_a_log(tmp_path):
    def mechanism(data):
        try:
            audit_with_log(release_count, tmp_path)
        except UsageError as error:
            messages.add(str(error))
        raise KeyboardInterrupt

    messages = set()
    with pytest.raises(KeyboardInterrupt):
        audit_with_log(mechanism, tmp_path)
    assert "in use by another audit" in messages.pop()
    assert audit_with_log(release_count, tmp_path, runs=40).runs


def test_windows_locks_a_byte_past_the_end(tmp_path, monkeypatch):
    def record_locking(descriptor, mode, size):
        lock_calls.append((mode, os.lseek(descriptor, 0, os.SEEK_CUR) > 10**9))

    lock_calls, msvcrt = (
        [],
        types.SimpleNamespace(locking=record_locking, LK_NBLCK="lock", LK_UNLCK="free"),
    )
    monkeypatch.setitem(sys.modules, "msvcrt", msvcrt)
    monkeypatch.setattr("dpaudit.checkpoint.log_file.is_windows", lambda: True)
    audit_with_log(release_count, tmp_path, runs=40)
    assert lock_calls == [("lock", True), ("free", True)]


def make_closure(scale):
    return lambda data, rng: len(data) + rng.laplace(scale=scale[0])


class LaplaceMechanism:
    def __init__(self, scale):
        self.scale, self.call_count = scale, 0

    def release(self, data, rng):
        self.call_count += 1
        return len(data) + rng.laplace(scale=self.scale)


@pytest.mark.parametrize(
    "make_mechanism",
    [
        lambda n: functools.partial(release_count, scale=n),
        lambda n: make_closure(np.array([n])),
        lambda n: make_closure(pandas.Series([n])),
        lambda n: LaplaceMechanism(n).release,
        lambda n: [0, lambda data: 1, lambda data: 2][n],
    ],
)
def test_another_mechanism_is_refused(tmp_path, make_mechanism):
    expected = audit_with_log(make_mechanism(1), tmp_path, PAIR, runs=40)
    content = (tmp_path / LOG_FILE_NAME).read_bytes()
    with pytest.raises(UsageError, match="belongs to another audit"):
        audit_with_log(make_mechanism(2), tmp_path, PAIR, runs=40)
    assert (tmp_path / LOG_FILE_NAME).read_bytes() == content
    assert (
        audit_with_log(make_mechanism(1), tmp_path, PAIR, runs=40, seed=None, timeout=5) == expected
    )


def test_another_claim_relation_or_option_is_refused(tmp_path, monkeypatch):
    same = {"claim": PureDP(1), "neighbors": PAIR, "runs": 40, "seed": 1, "log": tmp_path}
    dpaudit.audit(release_count, **same)
    for change, message in [
        ({"claim": PureDP(2)}, "the claim"),
        ({"neighbors": dpaudit.Pairs([([0], [0, 2])])}, "the relation"),
        ({"seed": 2}, "seed"),
        ({"confidence": 0.9}, "confidence"),
        ({"ignore": "order"}, "ignore"),
        ({"max_distance": 1}, "max_distance"),
        ({"stop_early": True}, "stop_early"),
        ({"runs": 30}, "last given runs=40"),
        ({"runs": None, "seconds": 9}, "last given runs=40"),
    ]:
        with pytest.raises(UsageError, match=message):
            dpaudit.audit(release_count, **same | change)
    monkeypatch.setattr("platform.python_version_tuple", lambda: ("3", "99", "0"))
    with pytest.raises(UsageError, match=r"Python's version.*dpaudit\.read_log"):
        dpaudit.audit(release_count, **same)


def test_the_log_names_no_module_or_version_of_dpaudit(tmp_path):
    def mechanism(data, rng):
        return pandas.DataFrame({"count": [len(data) + rng.laplace(scale=1 / claim.epsilon)]})

    claim = PureDP(1)
    audit_with_log(mechanism, tmp_path, AddRemove(Floats(0, 1), around=[0.5]), runs=40)
    text = json.dumps([record for record in read_records(tmp_path) if record[0] != "result"])
    assert '"Frame"' in text and '"Own"' in text
    assert not re.search(r"dpaudit[.']|library dpaudit", text)


@pytest.mark.parametrize("edited", ["release_x.py", "parts_x/noise.py", "site-packages/lib_x.py"])
def test_changed_code_is_refused(tmp_path, monkeypatch, edited):
    files = {
        "release_x.py": "def f(data, rng):\n  from parts_x import late\n  return late.g(rng)",
        "parts_x/__init__.py": "",
        "parts_x/late.py": "from .noise import g",
        "parts_x/noise.py": "import lib_x\ndef g(rng): return rng.laplace()",
        "site-packages/lib_x.py": "",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    try:
        mechanism = importlib.import_module("release_x").f
        expected = audit_with_log(mechanism, tmp_path / "log", PAIR, runs=40)
        assert audit_with_log(mechanism, tmp_path / "log", PAIR, runs=40) == expected
        (tmp_path / edited).write_text(files[edited] + "\nchanged = 1")
        with pytest.raises(UsageError, match=edited.removeprefix("site-packages/")[:-3]):
            audit_with_log(mechanism, tmp_path / "log", PAIR, runs=40)
    finally:
        for name in ("release_x", "parts_x", "parts_x.late", "parts_x.noise", "lib_x"):
            sys.modules.pop(name, None)


def test_a_generator_that_the_script_seeds_does_not_repeat_its_noise(tmp_path, monkeypatch):
    def make_seeded_mechanism():
        private_rng = np.random.default_rng(0)
        return CountingMechanism(lambda data, rng: private_rng.random())

    interrupt_audit(monkeypatch, make_seeded_mechanism(), tmp_path, 100, neighbors=PAIR)
    audit_with_log(make_seeded_mechanism(), tmp_path, PAIR)
    outputs = [json.dumps(record[-1]) for record in read_records(tmp_path) if record[0] == "call"]
    assert len(set(outputs)) == len(outputs) > 200


def test_each_audit_in_a_directory_of_specs_has_a_separate_log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Run in this process, which is faster.
    monkeypatch.setattr("dpaudit.execution.runner.Runner._start_single_worker", lambda _: None)
    spec = 'mechanism = "builtins:len"\nneighbors = { kind = "pairs", pairs = [[[], [1]]] }\n'
    (tmp_path / "one.toml").write_text(spec + "claims = [{ epsilon = 1 }]")
    (tmp_path / "two.toml").write_text(spec + "claims = [{ epsilon = 1 }, { epsilon = 2 }]")
    arguments = ["run", ".", "--runs", "200", "--log", "log", "--json"]
    first, second = (CliRunner().invoke(main, arguments).stdout for _ in range(2))
    assert len(json.loads(first)) == 3 and first == second
    directories = {
        path.parent.relative_to(tmp_path).as_posix() for path in tmp_path.rglob(LOG_FILE_NAME)
    }
    assert directories == {"log/one", "log/two/1", "log/two/2"}


def test_the_remaining_time_is_estimated_from_new_runs_only(tmp_path, monkeypatch, capsys):
    mechanism, reports = CountingMechanism(release_count), []
    interrupt_audit(monkeypatch, mechanism, tmp_path, 150, neighbors=PAIR)
    options = Options(runs=300, seed=1, workers=1, log=tmp_path)
    run_audit(mechanism, PureDP(1), PAIR, options, progress=lambda *report: reports.append(report))
    assert reports[0][1] > 100
    monkeypatch.setattr("rich.console.Console.is_terminal", True)
    monkeypatch.setenv("TERM", "xterm")
    now = [0]
    monkeypatch.setattr("rich.console.monotonic", lambda: now[0])
    with show_progress_bar("slow") as progress:
        for run_count in (150, 160, 170):
            now[0] += 600
            progress("confirm", run_count, 300)
    assert "2:10:00 left" in re.sub(r"\x1b\[[\d;]*m", "", capsys.readouterr().err)
