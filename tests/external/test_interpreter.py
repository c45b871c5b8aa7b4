"""`python=`: the inputs and outputs of another interpreter equal those in this process.

OTHER_PYTHON names the interpreter to try, such as a Python 3.8 with NumPy and pandas.
"""

import ast
import contextlib
import datetime
import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pandas
import polars
import pyarrow
import pytest
from click.testing import CliRunner

import dpaudit
from dpaudit.base import introspection
from dpaudit.cli import main
from dpaudit.errors import UsageError
from dpaudit.execution.external import guest
from dpaudit.execution.fingerprint import access
from dpaudit.execution.reference import MechanismReference
from dpaudit.execution.session import Job, Session, Task
from dpaudit.serialization import codec, type_table

OTHER_PYTHON = os.environ.get("OTHER_PYTHON", sys.executable)
PAIR = dpaudit.Pairs([([0], [0, 1])])
VARIED = """
import collections, dataclasses, datetime, decimal, enum, random, types, warnings
import numpy as np, pandas as pd

Point = collections.namedtuple("Point", "x y")
Colour = enum.Enum("Colour", "RED")

@dataclasses.dataclass
class Release:
    total: float
    _raw: list

class Model:
    __slots__ = ("weights", "_rows", "_rng", "_owner")
    def __init__(self):
        self.weights, self._rows, self._rng, self._owner = np.ones(2), [3], random.Random(), self
    @property
    def size(self):
        return 7

class Tagged(float):
    pass

def make_tagged_float():
    value = Tagged(0.5)
    value.exact = 4
    return value

def emit_warnings():
    for _ in range(2):
        warnings.warn("clipped 3", RuntimeWarning)
    warnings.warn("old", DeprecationWarning)
    return 1

def yield_then_raise():
    yield 1
    raise KeyError(2)

def make_frame():
    return pd.DataFrame({
        "kind": pd.Categorical(["b", "a"], ["c", "b", "a"]), "n": pd.array([1, None], "Int64"),
        "x": np.float32([0.1, np.nan]), "any": pd.Series([1, "a"], dtype=object)})

CASES = [
    lambda: [0.1 + 0.2, -0.0, 5e-324, float("nan"), float("-inf"), 2**70, True, None, b"\\xff"],
    lambda: {"b": 1, 2: 1.0, (1, "x"): np.int32(3), "\\ud800": {1, 2}, None: np.float32(0.1)},
    lambda: [np.arange(6, dtype="uint8").reshape(2, 3), np.ma.array([1.0, 2], mask=[0, 1])],
    lambda: [np.array([(1, 2.0)], "i4,f8"), np.array(["a"]), np.array([1, "a"], object)],
    lambda: [Point(1, 2.5), Colour.RED, collections.Counter("abb"), range(3), 1j],
    lambda: [decimal.Decimal("1.5"), datetime.date(2020, 2, 29), datetime.timedelta(1)],
    lambda: Release(1.5, [2]), Model, make_tagged_float, emit_warnings, yield_then_raise,
    make_frame,
    lambda: make_frame().iloc[::-1].set_index(["kind", "x"]),
    lambda: pd.Series([3, 1], [10, 5], name="count"),
    lambda: (lambda secret: lambda: secret)(5),
    lambda: (n / 3 for n in range(3)),
    lambda: 1 / 0,
    lambda: types.SimpleNamespace(accountant=Release(2.5, [1]), _accountant=Release(1.5, [2])),
]

def run_case(number):
    return CASES[number]()

def draw_noise(data, rng):
    return rng.random(), np.random.random(), random.random()

def describe_frame(data):
    types = [data[name].dtype.kind for name in data]
    return [type(data).__name__, *types, *map(repr, data.iloc[:, :2].to_numpy().ravel().tolist())]
"""
PLAIN = """
import os, random, sys, time

def count(data, scale=1.0):
    print("noise on standard output")
    return len(data) + scale * (random.expovariate(1) - random.expovariate(1))

def count_batch(data, size):
    return [len(data) + random.expovariate(4) - random.expovariate(4) for _ in range(size)]
count_batch.__dpaudit_batched__ = True

def needs_rng(data, rng): return 0
def crash_process(data): os._exit(7)
def call_exit(data): sys.exit()
def sleep_forever(data): time.sleep(60)
def raise_error(data): raise KeyError("no such group")
def cache_answers(data, answers={}):
    return answers.setdefault(len(data), len(data) + random.random())
"""


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("foreign")
    (directory / "varied.py").write_text(VARIED)
    (directory / "plain.py").write_text(PLAIN)
    subprocess.run([OTHER_PYTHON, "-m", "venv", "--without-pip", directory / "bare"], check=True)
    return directory


@pytest.fixture
def audit_in_bare_python(directory, monkeypatch):
    """Return a function that audits in an interpreter with no package installed."""
    monkeypatch.chdir(directory)
    monkeypatch.delenv("PYTHONPATH", raising=False)

    def run_audit(name, neighbors=PAIR, **options):
        options = {"runs": 300, "seed": 0, "python": "bare/bin/python", "workers": 1} | options
        return dpaudit.audit(f"plain.py:{name}", dpaudit.PureDP(1), neighbors, **options)

    return run_audit


def open_session(directory, name, relation, python):
    job = Job(MechanismReference(f"varied.py:{name}", {}, directory, python), relation, 0, 60)
    return contextlib.closing(Session(job))


def test_outputs_errors_and_warnings_equal_those_in_this_process(directory):
    numbers = range(18)
    relation = dpaudit.Pairs([(number, number) for number in numbers])

    def iter_results(python):
        with open_session(directory, "run_case", relation, python) as session:
            for number in numbers:
                (result,) = session.run_task(Task(((number, 0),), (2,), "any")).dataset_results
                table = result.content
                columns = {column: values.tobytes() for column, values in table.columns.items()}
                yield number, columns, table.unread, result.first_failure

    for actual, expected in zip(
        list(iter_results(OTHER_PYTHON)), list(iter_results(None)), strict=True
    ):
        assert actual == expected and expected[1]


def test_datasets_that_share_a_stream_share_their_noise(directory):
    with open_session(directory, "draw_noise", PAIR, OTHER_PYTHON) as session:
        tasks = [((0, 0), "a/0"), ((0, 1), "a/0"), ((0, 1), "b/0")]
        tables = [
            session.run_task(Task((dataset,), (3,), stream, uses_paired_seeds=True))
            .dataset_results[0]
            .content
            for dataset, stream in tasks
        ]
    first, same, other = (
        {x for c, values in table.columns.items() if c.kind == "value" for x in values}
        for table in tables
    )
    assert len(first) == 9 and first == same and not first & other


def test_a_frame_arrives_as_a_frame_with_its_types(directory):
    frame = pandas.DataFrame({"n": [1], "name": ["a"], "x": [0.5], "on": [True]})
    frame["day"] = pandas.to_datetime(["2020-02-29"])
    reference = MechanismReference("varied.py:describe_frame", {}, directory, OTHER_PYTHON)
    with contextlib.closing(reference.load_function()) as describe_frame:
        assert describe_frame(frame) == ["DataFrame", "i", "O", "f", "b", "M", "1", "'a'"]
        assert describe_frame(frame[:0]) == ["DataFrame", "i", "O", "f", "b", "M"]


def test_tables_of_every_library_keep_their_types():
    def round_trip(value):
        transport = codec.Codec(type_table.TRANSPORT_TYPES)
        return transport.decode(json.loads(json.dumps(transport.encode(value))))

    days = [datetime.date(2020, 2, 29), None]
    frame = pandas.DataFrame({"day": days, "text": ["a", None], "band": pandas.cut([1, 5], 2)})
    frame["at"] = pandas.to_datetime(days, utc=True)
    frame["flag"] = pandas.array([True, None])
    for expected in (frame, frame[:0], frame[[]], frame.T):
        pandas.testing.assert_frame_equal(round_trip(expected), expected)
    table = polars.DataFrame({"day": days, "n": polars.Series([1, None], dtype=polars.Int8)})
    assert round_trip(table).equals(table) and round_trip(table).schema == table.schema
    assert round_trip(pyarrow.table({"day": days})) == pyarrow.table({"day": days})
    assert round_trip(np.datetime64("2020-02-29")) == np.datetime64("2020-02-29")


def test_an_interpreter_with_nothing_installed_is_audited_repeatably(
    audit_in_bare_python, tmp_path, capfd
):
    result = audit_in_bare_python("count_batch", runs=2_000)
    assert result.violated and result.mechanism == "plain.py:count_batch"
    assert dpaudit.replay("plain.py:count_batch", result, seed=0, python="bare/bin/python").violated
    assert audit_in_bare_python("count", ignore="float-bits") == audit_in_bare_python(
        "count", ignore="float-bits", workers=2
    )
    assert not capfd.readouterr().out


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("needs_rng", {}, "No module named 'numpy'.*`rng` needs NumPy there"),
        ("crash_process", {}, "ended with status 7 during a call"),
        ("call_exit", {}, "called sys.exit"),
        ("sleep_forever", {"timeout": 0.2}, "did not return within 0.2 seconds"),
        ("raise_error", {}, r"raised KeyError: 'no such group' \(plain.py, line 16\)"),
        ("cache_answers", {"runs": 600}, "seems to cache"),
        ("cuont", {}, "Did you mean 'count'"),
        ("os", {}, "is a module, not a function"),
        ("count", {"python": "bare/bin/none"}, "cannot be started: No such file"),
        ("count", {"python": "true"}, "cannot be started: it ended at once"),
        ("count", {"python": 3.8}, "python must be a path"),
        ("count", {"neighbors": dpaudit.Pairs([(Exception(), 1)])}, "cannot be sent"),
    ],
)
def test_each_failure_has_a_specific_message(audit_in_bare_python, name, options, message):
    with pytest.raises(dpaudit.AuditError, match=message):
        audit_in_bare_python(name, **options)


def test_a_function_cannot_be_sent():
    with pytest.raises(UsageError, match="name the mechanism as"):
        dpaudit.audit(len, dpaudit.PureDP(1), PAIR, python=OTHER_PYTHON)


def test_the_guest_prints_nothing_during_an_around_audit(audit_in_bare_python, capfd):
    audit_in_bare_python("count", dpaudit.AddRemove(dpaudit.Floats(0, 1), around=[0.5]), runs=20)
    assert capfd.readouterr() == ("", "")
    audit_in_bare_python("count", runs=20)
    assert "noise on standard output" in capfd.readouterr().err


def test_flags_and_specs_name_the_interpreter_and_the_log(
    audit_in_bare_python, tmp_path, monkeypatch
):
    def run_cli(*arguments):
        return CliRunner().invoke(main, [*map(str, arguments), "--json"], catch_exceptions=False)

    spec, log = tmp_path / "count.toml", Path(os.path.relpath(tmp_path / "log"))
    flags = "--param scale=0.1 --epsilon 1 --neighbors pairs --pair [0] [0,1] --runs 600"
    path_flags = "--python", "bare/bin/python", "--log", log, "--save-spec", spec
    checked = run_cli("check", "plain.py:count", *flags.split(), *path_flags)
    monkeypatch.chdir("/")
    # No seed was given, so only the log can make them equal.
    first, second = (json.loads(result.stdout) for result in (checked, run_cli("run", spec)))
    assert first["violated"] and first["witnesses"] == second["witnesses"]
    spec.write_text(spec.read_text().replace("0.1", "0.2"))
    assert "the parameter scale" in run_cli("run", spec).stderr


def test_the_guest_reports_no_file_of_its_standard_library(directory):
    """This process would classify the standard library of another Python as user code."""
    tracker = access.AccessTracker()
    with tracker:
        MechanismReference(
            "varied.py:run_case", {}, directory, OTHER_PYTHON
        ).load_function().close()
    paths = {name for kind, name, _, _ in tracker.accesses if kind == access.EXECUTE}
    assert str(directory / "varied.py") in paths
    assert not any(Path(path).name == "_strptime.py" for path in paths)


def test_the_guest_modules_have_python_3_8_syntax_and_do_not_import_dpaudit():
    package_directory = Path(dpaudit.__file__).parent
    settings = tomllib.loads((package_directory.parent / "pyproject.toml").read_text())
    for module in (access, codec, guest, introspection, type_table):
        path = Path(module.__file__)
        patterns = settings["tool"]["ruff"]["per-file-target-version"]
        assert any(path.stem in pattern for pattern in patterns)
        for source_path in (path, path.with_name("__init__.py")):
            tree = ast.parse(source_path.read_text(), feature_version=(3, 8))
            imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
            assert not any((node.module or "").startswith("dpaudit") for node in imports)
