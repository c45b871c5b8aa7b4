"""Reading a corrupt spec or saved result raises only `AuditError`."""

import contextlib
import copy
import datetime
import json
import tomllib

import pytest
from dpaudit_mechanisms.stable_histogram import no_threshold
from hypothesis import given, settings
from hypothesis import strategies as st

import dpaudit
from dpaudit.errors import AuditError
from dpaudit.spec.files import read_spec
from dpaudit.spec.parser import parse_spec

deterministic = settings(derandomize=True, database=None, deadline=None, max_examples=200)
SPEC = """
title = "t"
mechanism = "user.py:count"
params = { k = "$k" }
options = { runs = 100, seconds = 1, seed = 1, ignore = ["order"], workers = 1, timeout = 1 }
claims = [{ epsilon = 1, delta = 0.1, expect = "violation", exact.delta = 1 }, { mu = "$k" }]
sweep = { parameter = "k", values = [1, 2], curves.a = "m:f", curves_label = "a" }
"""
RELATIONS = [
    '{ kind = "add-remove", records = "floats:0:1", around = "a.csv", container = "numpy" }',
    '{ kind = "replace-one", size = 2, records = { kind = "rows", columns.a = "strings:2" } }',
    '{ kind = "l1", length = "$k", low = 0, high = 9, sensitivity = 1, integers = true }',
    '{ kind = "local", records = { kind = "categories", values = [1, "a"] } }',
    '{ kind = "pairs", pairs = [[[0], [0, 1]]] }',
]
WORDS = ["kind", "records", "around", "command", "rows", "columns", "$k", "floats:0:inf", "", "."]
WORDS += ["\0", "a\0.py:f", "x" * 300 + ".py:f", "~a/b.py:f", "$float", "$int", "$array", "$set"]
words = st.sampled_from(WORDS) | st.text(max_size=5)
scalars = words | st.booleans() | st.integers() | st.floats() | st.sampled_from([10**400, -1, 0])


def make_nested_strategy(leaves):
    return st.recursive(
        leaves,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=2),
        max_leaves=4,
    )


toml_values = make_nested_strategy(scalars | st.just(datetime.date(2020, 1, 1)))
json_values = make_nested_strategy(scalars | st.none())


def iter_locations(data):
    for key in data if isinstance(data, dict) else range(min(len(data), 2)):
        yield data, key
        if isinstance(data[key], dict | list):
            yield from iter_locations(data[key])


def corrupt_data(original, draw, values):
    data = copy.deepcopy(original)
    locations = list(iter_locations(data))
    container, key = locations[draw(st.integers(0, len(locations) - 1))]
    action = draw(st.sampled_from(["replace", "replace", "drop", "rename"]))
    if action == "replace":
        container[key] = draw(values)
    elif action == "rename" and isinstance(container, dict):
        container[draw(words)] = container.pop(key)
    else:
        del container[key]
    return data


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("fuzz")
    (directory / "user.py").write_text("def count(data, k): return 0")
    (directory / "a.csv").write_text("value\n0.5\n")
    return directory


@pytest.fixture(scope="module")
def specs(directory):
    valid_specs = [tomllib.loads(f"neighbors = {relation}{SPEC}") for relation in RELATIONS]
    assert all(len(parse_spec(data, directory, title="").cases) == 4 for data in valid_specs)
    return valid_specs


@pytest.fixture(scope="module")
def result_data():
    relation = dpaudit.AddRemove(dpaudit.Strings())
    result = dpaudit.audit(no_threshold, dpaudit.PureDP(1), relation, runs=2000, seed=1, workers=1)
    assert dpaudit.Result.from_json(result.to_json()).witnesses
    return json.loads(result.to_json())


@deterministic
@given(data=st.data())
def test_corrupt_spec_data(directory, specs, data):
    spec = corrupt_data(data.draw(st.sampled_from(specs)), data.draw, toml_values)
    with contextlib.suppress(AuditError):
        assert parse_spec(spec, directory, title="").cases


@deterministic
@given(start=st.integers(0, 400), length=st.integers(0, 3), patch=st.binary(max_size=3))
def test_corrupt_spec_bytes(directory, start, length, patch):
    content = f"neighbors = {RELATIONS[0]}{SPEC}".encode()
    (directory / "spec.toml").write_bytes(content[:start] + patch + content[start + length :])
    with contextlib.suppress(AuditError):
        assert read_spec(directory / "spec.toml").cases


@deterministic
@given(data=st.data())
def test_corrupt_result(result_data, data):
    with contextlib.suppress(AuditError):
        result = dpaudit.Result.from_json(
            json.dumps(corrupt_data(result_data, data.draw, json_values))
        )
        assert isinstance(result.violated, bool)
