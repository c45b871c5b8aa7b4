"""State, scratch files and system noise do not make a log refuse an unchanged mechanism."""

import os
import subprocess
import sys

import pytest

import dpaudit

MECHANISM = """
import collections, functools, itertools, json, logging, os, pathlib, random, sqlite3, subprocess
import tempfile, time, traceback
STATE, HISTORY, COUNTER = {{"calls": 0}}, [], itertools.count()
SCRATCH = tempfile.mkdtemp(dir=os.getcwd())
@functools.cache
def square(size): return size**2
def mechanism(data, rng):
    {statement}
    return len(data) + {noise}
"""
STATEMENTS = {
    "counter": "STATE['calls'] += 1; next(COUNTER); HISTORY.append(time.time()); square(len(data))",
    "own log": "with open('own.txt', 'a') as file: print(time.time(), file=file)",
    "counter file": "path = pathlib.Path('own.txt'); path.write_text(path.read_text() + '.')",
    "temporary file": "with tempfile.NamedTemporaryFile() as file: open(file.name).close()",
    "temporary directory": "pathlib.Path(SCRATCH, 'last.txt').write_text(str(data))",
    "subprocess": "subprocess.run(['sh', '-c', 'echo $$ > own.txt'], env={**os.environ}); "
    "pathlib.Path('own.txt').read_text()",
    "system files": "for name in ('/dev/urandom', '/proc/self/stat'): "
    "os.path.exists(name) and open(name, 'rb').close()",
    "stack trace": "traceback.format_stack()",
    "own variable": "os.environ.setdefault('OWN_VARIABLE', '1'); os.environ['OWN_VARIABLE']",
}
SYSTEM_NOISE = "random.SystemRandom().gauss(0, 9)"


@pytest.mark.parametrize("statement", STATEMENTS.values(), ids=STATEMENTS)
def test_a_side_effect_is_not_a_change(project, monkeypatch, statement):
    monkeypatch.setenv("OWN_VARIABLE", "")
    monkeypatch.delenv("OWN_VARIABLE")
    project.write_files(MECHANISM.format(statement=statement, noise=SYSTEM_NOISE), {"own.txt": "."})
    expected = project.run_audit()
    monkeypatch.setenv("UNRELATED_VARIABLE", "1")
    assert project.run_audit() == expected
    project.replace_text("script.py", '"runs": 60', '"runs": 120')
    assert project.run_audit().budget == 120


@pytest.mark.parametrize(
    "noise",
    [
        f"rng.laplace() + {SYSTEM_NOISE}",
        "rng.integers(9) + random.SystemRandom().randrange(2)",
        "rng.integers(9) + (random.SystemRandom().random() < 0.2)",
    ],
)
def test_seeded_noise_mixed_with_system_noise_resumes(project, noise):
    project.write_files(MECHANISM.format(statement="pass", noise=noise))
    expected = project.run_audit()
    assert [project.run_audit() for _ in range(3)] == [expected] * 3


def test_a_variable_that_changes_no_output_is_accepted_once_every_call_repeats(
    project, monkeypatch
):
    statement = "os.getenv('JOB_ID'); print(end='.', file=open('calls.txt', 'a'), flush=True)"
    project.write_files(MECHANISM.format(statement=statement, noise="rng.laplace()"))
    expected, call_counts = project.run_audit(), []
    monkeypatch.setenv("JOB_ID", "2")
    for _ in range(2):
        os.remove("calls.txt")
        assert project.run_audit() == expected
        call_counts.append(os.path.getsize("calls.txt"))
    assert call_counts[0] >= expected.runs > 4 * call_counts[1]


def test_state_that_only_workers_changed_is_known_as_state(tmp_path):
    def mechanism(data, rng):
        state["calls"] += 1
        return len(data) + rng.laplace()

    state = {"calls": 0}
    question = mechanism, dpaudit.PureDP(1), dpaudit.Pairs([([0], [0, 1])])
    expected = dpaudit.audit(*question, runs=300, seed=1, workers=2, log=tmp_path)
    assert state["calls"] == 0
    dpaudit.audit(*question, runs=300, seed=1, workers=1)
    assert dpaudit.audit(*question, runs=300, seed=1, workers=1, log=tmp_path) == expected


def test_noise_drawn_in_the_order_of_a_set_resumes_under_another_hash_seed(project):
    project.write_files("""
    options = {}
    def mechanism(data, rng):
        return {key: len(data) + rng.laplace(0, 8) for key in set("abcdefgh")}
    """)
    for hash_seed in ("11", "12"):
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        completed = subprocess.run([sys.executable, "script.py"], env=environment)
        assert completed.returncode == 0


def test_runs_may_be_edited_in_a_script_that_builds_an_opaque_value(project):
    project.write_files("""
    class Compiled:
        def __reduce_ex__(self, protocol): raise TypeError
    compiled, scale_of_compiled, budget = Compiled(), 1.0, dict(runs=60)
    options.update(budget)
    def mechanism(data, rng): return rng.laplace() + bool(compiled)
    """)
    project.run_audit()
    project.replace_text("script.py", "runs=60", "runs=120")
    assert project.run_audit().budget == 120
    project.replace_text("script.py", "1.0", "0.1")
    project.assert_refused("script.py")
