"""Dependency versions and wheel contents that pyproject.toml declares."""

import tomllib
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder
from packaging.requirements import Requirement
from packaging.version import Version

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]


def read_versions(lines):
    requirements = [Requirement(line) for line in lines if line and not line.startswith("#")]
    return {r.name: Version(clause.version) for r in requirements for clause in r.specifier}


@pytest.mark.parametrize(
    ("name", "directory"),
    [("scikit-learn", "libraries"), ("scipy", "libraries"), ("pandas", "slow_libraries")],
)
def test_old_minimum_version_is_pinned_in_the_environment_that_needs_it(name, directory):
    requirements = (ROOT / "audits" / directory / "requirements.txt").read_text("utf-8")
    pinned_version = read_versions(requirements.splitlines())[name]
    assert read_versions(PROJECT["dependencies"])[name] == pinned_version


def test_wheel_contains_the_code_and_the_reference_audits(tmp_path):
    (path,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(path) as wheel:
        names = {name for name in wheel.namelist() if ".dist-info/" not in name}
    specs = {f"dpaudit_mechanisms/audits/{spec.name}" for spec in ROOT.glob("audits/*.toml")}
    assert "dpaudit_mechanisms/audits/laplace.toml" in specs
    assert {name for name in names if name.startswith("dpaudit_mechanisms/audits/")} == specs
    assert {"dpaudit/py.typed", "dpaudit_mechanisms/laplace.py"} <= names
    assert {name.partition("/")[0] for name in names} == {"dpaudit", "dpaudit_mechanisms"}
