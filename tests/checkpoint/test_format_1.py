"""The logs in format_1/ were written by release 47d8276 on Python 3.15. Never regenerate them.

To add one, run this file with that release and WRITE_FORMAT_1_LOGS=1.
"""

import gzip
import json
import math
import os
import sys
from pathlib import Path

import pandas  # noqa: F401
import pytest
from msgspec import structs

import dpaudit
from dpaudit.auditing import rounds

FIXTURE_DIRECTORY = Path(__file__).parent / "format_1"
needs_python_3_15 = pytest.mark.skipif(
    sys.version_info[:2] != (3, 15), reason="a log resumes only on the Python that wrote it"
)

MECHANISM = """
import importlib, os, random
{setup}
def mechanism(data, rng):
    {statement}
    return {output}
"""
SEEDED, SYSTEM = "len(data) + rng.laplace(0, {})", "random.SystemRandom().gauss(len(data), {})"
FILES = {"scale.txt": "1.0", "settings.py": "SCALE = 1.0 if True else 2.0"}
COUNTER = "CONFIG = {'scale': 1.0, 'calls': 0}", "CONFIG['calls'] += 1"
# By name: the set-up, the mechanism's first statement, its scale, and the file with that scale.
SCALES = {
    "lazy_import": ("lazy import settings", "pass", "settings.SCALE", "settings.py"),
    "import_module": ("", "pass", "importlib.import_module('settings').SCALE", "settings.py"),
    "file": ("", "pass", "float(open('scale.txt').read())", "scale.txt"),
    "counter": (*COUNTER, "CONFIG['scale']", "script.py"),
}
SOURCES = {
    f"{name}_{noise_name}": MECHANISM.format(
        setup=setup, statement=statement, output=noise.format(scale)
    )
    for name, (setup, statement, scale, _) in SCALES.items()
    for noise_name, noise in [("seeded", SEEDED), ("system", SYSTEM)]
} | {
    "zcdp_objects": """
    import dataclasses
    CLAIM = dpaudit.ZCDP(0.5)
    options.update(claim=CLAIM, neighbors=dpaudit.AddRemove(dpaudit.Integers(0, 9)))
    @dataclasses.dataclass
    class Release:
        count: float
        _scale: float
    def mechanism(data, rng):
        return Release(len(data) + rng.normal(0, 1.0 / CLAIM.rho), 1.0)
    """,
    # Through sys.modules, so that the log has no checksum of one release of pandas.
    "frame": """
    import sys
    def mechanism(data, rng):
        pandas = sys.modules["pandas"]
        index = pandas.to_datetime(["2020-01-01"])
        return pandas.DataFrame({"count": [len(data) + rng.laplace()], "kind": ["a"]}, index)
    """,
    "around_batched": """
    options.update(neighbors=dpaudit.AddRemove(dpaudit.Floats(0, 1), around=[0.5, 0.25]))
    @dpaudit.batched
    def mechanism(data, size, rng):
        return {"sum": sum(data) + rng.laplace(0, 1.0, size)}
    """,
}
UNVERIFIABLE = ["lazy_import_system", "import_module_system", "file_system"]


def install_fixture(project, name):
    """Write the project and its log, and return the results that the log stores."""
    project.write_files(SOURCES[name], FILES)
    fixture = FIXTURE_DIRECTORY / f"{name}.jsonl.gz"
    if "WRITE_FORMAT_1_LOGS" in os.environ and not fixture.exists():
        for runs in (30, 60):
            project.run_audit(runs=runs)
        fixture.write_bytes(gzip.compress(project.log_path.read_bytes(), mtime=0))
    content = gzip.decompress(fixture.read_bytes())
    assert content.startswith(b'"A log of dpaudit, format 1.')
    project.log_path.parent.mkdir(exist_ok=True)
    project.log_path.write_bytes(content)
    records = [json.loads(line)[1] for line in content.splitlines()[1:]]
    stored = [record[1]["result"] for record in records if record[0] == "result"]
    return [dpaudit.Result.from_json(json.dumps(result)) for result in stored]


@pytest.mark.parametrize("name", SOURCES)
def test_finished_results_are_read_without_the_mechanism(project, name):
    expected = install_fixture(project, name)
    os.remove("script.py")
    assert rounds.read_log("log") == expected
    assert [result.budget for result in expected] == [30, 60]


@needs_python_3_15
@pytest.mark.parametrize("name", [name for name in SOURCES if name not in UNVERIFIABLE])
def test_an_unchanged_mechanism_gets_its_results_and_extends_them(project, name):
    first, second = install_fixture(project, name)

    def run_audit(runs):
        return structs.replace(project.run_audit(runs=runs, max_excess=math.inf), max_excess=None)

    assert run_audit(60) == second
    assert project.log_path.read_bytes().startswith(b'"A log of dpaudit, format 3.')
    assert run_audit(30) == first
    extended = run_audit(200)
    assert second.runs < extended.runs <= extended.budget == 200
    assert any("round 3" in note for note in extended.notes)
    expected = [first, second, structs.replace(extended, max_excess=math.inf)]
    assert rounds.read_log("log", max_excess=math.inf) == expected


@needs_python_3_15
@pytest.mark.parametrize("noise_name", ["seeded", "system"])
@pytest.mark.parametrize("name", SCALES)
def test_a_changed_scale_is_refused_even_if_the_log_is_newer(project, name, noise_name):
    expected = install_fixture(project, f"{name}_{noise_name}")
    project.replace_text(SCALES[name][-1], "1.0", "0.1")
    os.utime(project.log_path)
    project.assert_refused("cannot be shown")
    assert rounds.read_log("log") == expected


@needs_python_3_15
@pytest.mark.parametrize("name", UNVERIFIABLE)
def test_an_unrecorded_file_with_system_noise_cannot_be_shown_to_be_unchanged(project, name):
    install_fixture(project, name)
    project.assert_refused("cannot be shown.*(settings.py|scale.txt)")


@needs_python_3_15
def test_an_unrecorded_file_that_is_newer_than_the_log_is_refused(project):
    install_fixture(project, "lazy_import_seeded")
    project.replace_text("settings.py", "2.0", "0.0")
    os.utime(project.log_path, (0, 0))
    project.assert_refused("settings.py.*newer than the log")


@needs_python_3_15
def test_a_migrated_log_has_the_checksums_of_what_its_calls_use(project):
    install_fixture(project, "file_seeded")
    project.run_audit()
    project.replace_text("scale.txt", "1.0", "1.00")
    project.assert_refused("What has changed: the file scale.txt")
