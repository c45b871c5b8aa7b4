"""Loading of a mechanism that is named as file.py:function."""

import sys

from dpaudit.execution.reference import MechanismReference


def test_a_relative_directory_is_resolved_when_the_reference_is_created(tmp_path, monkeypatch):
    (tmp_path / "source.py").write_text("count = len")
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.chdir(tmp_path)
    reference = MechanismReference("source.py:count")
    monkeypatch.chdir(tmp_path.parent)
    assert reference.load_function() is len
