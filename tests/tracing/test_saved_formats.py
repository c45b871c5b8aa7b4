"""Traces that earlier releases saved still open with all of their fields."""

import json
from pathlib import Path

import pytest

from dpaudit import Trace
from dpaudit.errors import UsageError


def read_fixture(name):
    return (Path(__file__).parent / f"{name}.json").read_text("utf-8")


@pytest.mark.parametrize("name", ["format_1", "format_1_around"])
def test_format_1_keeps_every_field(name):
    saved = json.loads(read_fixture(name))
    trace = Trace.from_json(read_fixture(name))
    assert saved["trace_format_version"] == 1
    new_fields = {"trace_format_version": 2, "synthetic_spent": None}
    assert json.loads(trace.to_json()) == saved | new_fields
    for report in (str(trace), trace.to_markdown()):
        assert f"The steps spend ε = {saved['spent']:g}, more than the claim." in report
        assert "synthetic" not in report
        assert ("your dataset" in report) == (trace.around is not None)


def test_unknown_format_version_is_rejected():
    saved = json.loads(read_fixture("format_1")) | {"trace_format_version": 99}
    with pytest.raises(UsageError, match="trace_format_version"):
        Trace.from_json(json.dumps(saved))
