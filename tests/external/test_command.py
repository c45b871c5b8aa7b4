"""Mechanisms in another process: the protocol and its errors."""

import math
import os
import pickle
import shutil
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from dpaudit.batching import is_batched
from dpaudit.errors import AuditError, MechanismError, UsageError
from dpaudit.execution.external import command
from dpaudit.execution.external.command import Command, ProgramError

EXAMPLE = Path(__file__).parents[2] / "examples" / "javascript"
needs_node = pytest.mark.skipif(not shutil.which("node"), reason="Node.js is not installed")
SERVER = """
import json, os, subprocess, sys, time
open("pid", "w").write(str(os.getpid()))
def reply(**fields):
    print(json.dumps({"id": request["id"], **fields}), flush=True)
for line in sys.stdin:
    request = json.loads(line)
    count = request["count"]
    """


@pytest.fixture
def make_command(tmp_path):
    """Return a factory of commands that run the given statement for each request."""
    commands = []

    def create_command(statement, **keywords):
        (tmp_path / "server.py").write_text(SERVER + statement)
        commands.append(
            Command([sys.executable, "-S", "server.py"], directory=tmp_path, **keywords)
        )
        return commands[-1]

    yield create_command
    for program in commands:
        program.close()


def call_command(program, data=(), size=1, seed=0):
    return program(data, size, np.random.default_rng(seed))


def wait_for_exit(pid):
    for _ in range(500):
        try:
            os.kill(pid, 0)
        except ProcessLookupError:
            return True
        # An orphan is listed as a zombie until it is reaped.
        status = Path(f"/proc/{pid}/status")
        if status.exists() and "zombie" in status.read_text():
            return True
        time.sleep(0.01)
    return False


def test_a_request_holds_the_dataset_count_seed_and_params(make_command):
    echo = make_command("reply(outputs=[request] * count)", params={"epsilon": 0.5})
    first, second = call_command(echo, [{"x": math.nan}, {"x": -math.inf}, {"x": "é\n"}], 2)
    assert first == second
    assert first["dataset"] == [{"x": "NaN"}, {"x": "-Infinity"}, {"x": "é\n"}]
    assert (first["count"], first["params"]) == (2, {"epsilon": 0.5})
    assert call_command(echo, np.array([1.5]))[0]["dataset"] == [1.5]
    assert call_command(echo)[0]["seed"] == first["seed"] != call_command(echo, seed=1)[0]["seed"]
    assert is_batched(echo)


def test_one_process_serves_every_call_and_a_pickled_copy_starts_another(make_command):
    program = make_command("reply(outputs=[os.getpid()])")
    (pid,) = call_command(program)
    assert call_command(program) == [pid]
    copy = pickle.loads(pickle.dumps(program))
    (copy_pid,) = call_command(copy)
    assert copy_pid != pid
    del copy
    assert wait_for_exit(copy_pid)
    program.close()
    assert wait_for_exit(pid)
    assert call_command(program) != [pid]


def test_close_terminates_the_child_processes_too(make_command):
    program = make_command("reply(outputs=[subprocess.Popen(['sleep', '100']).pid])")
    (child_pid,) = call_command(program)
    program.close()
    assert wait_for_exit(child_pid)


def test_a_reported_error_is_an_output_and_the_process_keeps_running(make_command):
    program = make_command(
        "reply(outputs=[request['id']]) if request['dataset'] else reply(error='empty')"
    )
    with pytest.raises(ProgramError, match="empty") as caught:
        call_command(program, [])
    assert not isinstance(caught.value, AuditError)
    assert call_command(program, [1]) == [2]


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("print('starting \\x1b[2J', flush=True)", r"'starting \\x1b\[2J', which is not a reply"),
        ("print([1], flush=True)", "not a reply"),
        ("print('[' * 900, flush=True)", "not a reply"),
        ("reply(outputs=3)", "not a reply"),
        ("os.write(1, b'\\xff\\n')", "not a reply"),
        ("reply(outputs=[])", "asked for 1 outputs and gave 0"),
        ("reply(outputs=[1, 2])", "asked for 1 outputs and gave 2"),
        ("reply(outputs=[1]); reply(outputs=[1])", "answered request 2 with the id 1"),
        ("sys.exit(7)", "ended with status 7"),
        ("print('{\"id\":', end=''); sys.exit()", "ended with status 0"),
        ("while True: os.write(1, b'x' * 999)", "more than 10,000 bytes"),
    ],
)
def test_a_protocol_error_is_reported_and_terminates_the_process(
    make_command, tmp_path, monkeypatch, statement, message
):
    monkeypatch.setattr(command, "MAX_REPLY_BYTES", 10_000)
    program = make_command(statement)
    with pytest.raises(MechanismError, match=message):
        for _ in range(2):
            call_command(program)
    assert wait_for_exit(int((tmp_path / "pid").read_text()))


def test_a_program_that_never_reads_times_out_even_if_the_request_fills_the_pipe():
    program = Command([sys.executable, "-c", "import time; time.sleep(100)"], timeout=0.2)
    with pytest.raises(MechanismError, match=r"did not reply within 0\.2 seconds"):
        call_command(program, [0.5] * 100_000)


def test_an_interrupted_call_leaves_no_process(make_command, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    program = make_command("reply(outputs=[os.getpid()])")
    (pid,) = call_command(program)
    monkeypatch.setattr(command, "_parse_outputs", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        call_command(program)
    assert wait_for_exit(pid)


def test_no_shell_reads_the_arguments(tmp_path):
    with pytest.raises(MechanismError, match="cannot be started"):
        call_command(Command(["true; touch marker"], directory=tmp_path))
    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize("arguments", ["node count.js", [], ["node", 1], ["a\0"]])
def test_a_command_must_be_a_list_of_strings(arguments):
    with pytest.raises(UsageError, match="list of words"):
        Command(arguments)


def test_a_dataset_that_json_cannot_hold_is_refused():
    with pytest.raises(UsageError, match="cannot hold a bytes"):
        call_command(Command(["true"]), [b"x"])


@needs_node
def test_the_javascript_example_draws_seeded_discrete_laplace_noise():
    program = Command(["node", "count.js"], {"epsilon": 1}, EXAMPLE)
    outputs = call_command(program, [0.5] * 3, 20_000)
    assert (
        outputs
        == call_command(program, [0.5] * 3, 20_000)
        != call_command(program, [0.5] * 3, 20_000, seed=1)
    )
    program.close()
    assert outputs.count(3) / 20_000 == pytest.approx(math.tanh(1 / 2), abs=0.015)
