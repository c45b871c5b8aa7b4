"""Fixtures: a working directory with a user's module, and a runner of the CLI inside it."""

import shlex

import pytest
from click.testing import CliRunner

from dpaudit.cli import main

USER_MODULE = """
import dpaudit

@dpaudit.batched
def noisy_count(data, size, rng, stop=0.5):
    return len(data) + rng.geometric(stop, size) - rng.geometric(stop, size)

def print_and_count(data, rng):
    print("working")
    return noisy_count(data, 1, rng)[0]

def raise_error(data):
    raise RuntimeError("no [red]luck")
"""


@pytest.fixture
def directory(tmp_path, monkeypatch):
    (tmp_path / "user.py").write_text(USER_MODULE)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def run_cli(directory):
    return lambda line: CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
