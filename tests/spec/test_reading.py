"""Parsing of specs, and the error messages for invalid ones."""

import datetime
import math
import tomllib
from pathlib import Path

import pytest

import dpaudit
from dpaudit import limits
from dpaudit.errors import UsageError
from dpaudit.spec import formulas
from dpaudit.spec.files import read_spec, serialize_spec

ROOT = Path(__file__).parents[2]
SIMPLE_SPEC = """\
title = "Zählen"
mechanism = "user.py:count"

[neighbors]
kind = "add-remove"
records = "floats:0:1"

[options]
runs = 1e4

[[claims]]
epsilon = 1
"""
SWEEP_SPEC = """\
mechanism = "user.py:count"
params = { n = "$n", scale = 2, unused = "$other" }
neighbors = { kind = "replace-one", records = "strings", size = "$n" }
claims = [{ epsilon = "$n", exact.epsilon = "formulas.py:ratio" }, { mu = 1, exact.mu = inf }]
sweep = { parameter = "n", values = [2, 5], curves.ratio = "formulas.py:ratio" }
"""


@pytest.fixture
def load_spec(tmp_path):
    (tmp_path / "user.py").write_text("raise SystemExit('reading a spec must not import this')")
    (tmp_path / "formulas.py").write_text("def ratio(n, scale): print('noise'); return n / scale")

    def write_and_read(content, **overrides):
        path = tmp_path / "spec.toml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_spec(path, overrides)

    return write_and_read


@pytest.mark.parametrize(
    "content",
    [SIMPLE_SPEC, "\ufeff" + SIMPLE_SPEC, SIMPLE_SPEC.replace("\n", "\r\n"), SIMPLE_SPEC.rstrip()],
)
def test_spec_matches_the_python_api_with_any_bom_or_line_ending(load_spec, content):
    spec = load_spec(content)
    (case,) = spec.cases
    assert (spec.title, spec.options.runs) == ("Zählen", 10_000)
    assert case.claim == dpaudit.PureDP(1)
    assert case.neighbors == dpaudit.AddRemove(dpaudit.Floats(0, 1))
    assert case.expected == "no-violation"


@pytest.mark.parametrize(
    ("parameters", "claim"),
    [
        ("epsilon = 0\ndelta = 0.1", dpaudit.ApproxDP(0, 0.1)),
        ("epsilon = 1\norder = 2", dpaudit.RenyiDP(2, 1)),
        ("mu = 2", dpaudit.GaussianDP(2)),
        ("rho = 2", dpaudit.ZCDP(2)),
        ('kind = "zcdp"\nrho = 2', dpaudit.ZCDP(2)),
    ],
)
def test_parameter_names_select_the_claim_kind(load_spec, parameters, claim):
    _, second = load_spec(f'{SIMPLE_SPEC}[[claims]]\n{parameters}\nexpect = "violation"').cases
    assert (second.claim, second.expected) == (claim, "violation")


def test_rows_container_and_around_table_are_parsed(load_spec, tmp_path):
    (tmp_path / "people.csv").write_text("age,pay\n30,1.5\n41,inf\n")
    rows = """around = "people.csv"
per_person = 3
container = "pandas"
records.kind = "rows"
records.columns.age = "integers:0:99"
records.columns.pay = { kind = "floats", low = 0, high = inf, nan = true }"""
    (case,) = load_spec(SIMPLE_SPEC.replace('records = "floats:0:1"', rows)).cases
    assert case.neighbors == dpaudit.AddRemove(
        dpaudit.Rows(age=dpaudit.Integers(0, 99), pay=dpaudit.Floats(0, math.inf, nan=True)),
        per_person=3,
        container="pandas",
        around=[{"age": 30, "pay": 1.5}, {"age": 41, "pay": math.inf}],
    )


def test_flag_replaces_both_runs_and_seconds(load_spec):
    options = load_spec(SIMPLE_SPEC, seconds=2, seed=0).options
    assert (options.runs, options.seconds, options.seed) == (None, 2, 0)


def test_sweep_is_substituted_in_params_relation_claim_and_formulas(load_spec, capsys):
    spec = load_spec(SWEEP_SPEC)
    assert [case.neighbors.size for case in spec.cases] == [2, 2, 5, 5]
    assert spec.cases[2].claim == dpaudit.PureDP(5)
    assert spec.cases[2].params == {"n": 5, "scale": 2, "unused": "$other"}
    exact = [formulas.compute_exact_answers(spec, case) for case in spec.cases[1:3]]
    assert exact == [{"mu": math.inf}, {"epsilon": 2.5}]
    assert (spec.sweep.grid, formulas.compute_curves(spec.sweep, spec.directory)) == (
        [2, 3, 4, 5],
        {"ratio": [1, 1.5, 2, 2.5]},
    )
    assert capsys.readouterr().out == ""


def test_formula_error_names_the_formula(load_spec):
    spec = load_spec(SWEEP_SPEC.replace("scale = 2", "scale = 0"))
    with pytest.raises(UsageError, match=r"formulas\.py:ratio' failed on .* ZeroDivisionError"):
        formulas.compute_exact_answers(spec, spec.cases[0])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[neighbors]", "[neighbours]", "Did you mean 'neighbors'"),
        ("[[claims]]", "[[claim]]", "Did you mean 'claims'"),
        ("[[claims]]", "[claims]", r"as in \[\[claims\]\]"),
        ("epsilon", "epsilom", "Did you mean 'epsilon'"),
        ("epsilon = 1", "delta = 0.1", "delta is not a claim. Give one of: epsilon;"),
        ("epsilon = 1", "epsilon = -1", "epsilon must be at least 0"),
        ("epsilon = 1", 'epsilon = 1\nexpect = "violated"', "Did you mean 'violation'"),
        ("epsilon = 1", "epsilon = 1\nexact.mu = 1", "Choose from: epsilon, delta"),
        ("runs", "run", "Did you mean 'runs'"),
        ("title", "seed = 1\ntitle", r"`seed` belongs under \[options\]"),
        ("records =", "record =", "Did you mean 'records'"),
        ("add-remove", "add_remove", "Did you mean 'add-remove'"),
        ("add-remove", "replace-one", "needs `size`"),
        ("title", 'command = ["a"]\ntitle', "either mechanism"),
        ("runs = 1e4", "runs = 1,000", "not valid TOML.*line 9"),
        ("[options]", '[sweep]\nparameter = "k"\nvalues = [1]\n[options]', "Nothing uses"),
        ("records =", 'around = "\\u0000"\nrecords =', "null character"),
        ('"add-remove"', "0x" + "f" * 5000, "not valid TOML"),
        ("1e4", "[" * 5000 + "]" * 5000, "nested too deeply"),
        ("title", "#" * limits.MAX_SPEC_BYTES + "\ntitle", "at most 1,000,000 bytes"),
    ],
    ids=lambda text: text[:20],
)
def test_error_names_the_file_the_cause_and_the_fix(load_spec, old, new, message):
    with pytest.raises(UsageError, match=rf"spec\.toml: .*{message}"):
        load_spec(SIMPLE_SPEC.replace(old, new))


def test_sweep_error_names_the_value_and_the_claim(load_spec):
    with pytest.raises(UsageError, match="At 'n' = 2: Claim 2: mu must be at least 0"):
        load_spec(SWEEP_SPEC.replace("{ mu = 1", "{ mu = -1"))


def test_too_many_audits_and_other_encodings_are_rejected(load_spec):
    with pytest.raises(UsageError, match="at most 1,000 audits"):
        load_spec(SWEEP_SPEC.replace("[2, 5]", str(list(range(1, 502)))))
    with pytest.raises(UsageError, match="not UTF-8"):
        load_spec(SIMPLE_SPEC.encode("utf-16"))


def test_serialized_spec_round_trips():
    edge_values = ['"\\\n\x7f\x00é😀', -math.inf, 1e-300, True, {}, datetime.date(2020, 1, 2)]
    data = {
        "mechanism": "a:b",
        "params": {"a b": edge_values, "": {"x.y": 1}},
        "claims": [{"mu": 1}] * 2,
    }
    assert tomllib.loads(serialize_spec(data)) == data
    with pytest.raises(UsageError, match=r"cannot store.*NoneType"):
        serialize_spec({"params": {"bound": None}})


def test_every_shipped_spec_parses_and_expects_what_its_exact_answers_imply():
    paths = [*ROOT.glob("audits/**/*.toml"), *ROOT.glob("examples/**/*.toml")]
    assert len(paths) > 40
    for path in paths:
        spec = read_spec(path)
        for case in spec.cases:
            if exact := formulas.compute_exact_answers(spec, case):
                rounded = {name: value * (1 - 1e-9) for name, value in exact.items()}
                assert case.claim.is_refuted_by(rounded) == (
                    case.expected == ("overspent" if spec.is_trace else "violation")
                ), path.name
