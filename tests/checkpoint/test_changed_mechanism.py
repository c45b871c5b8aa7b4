"""A log is refused if anything that its calls used has changed."""

import concurrent.futures
import multiprocessing
import random
import shutil
import sys

import pytest

from dpaudit.execution.external.command import Command

needs_lazy_import = pytest.mark.skipif(sys.version_info < (3, 15), reason="new in Python 3.15")

# The noise is unseeded, so that only checksums can detect a change.
MECHANISM = """
import importlib, os, random
{setup}
def mechanism(data):
    {statement}
    return len(data) + random.SystemRandom().gauss(0, {scale})
"""
FILES = {
    "scale.txt": "1.0",
    "settings.py": "SCALE = 1.0\ndef get_scale(data): return 1.0 if len(data) < 99 else 2.0",
    "from_file.py": "SCALE = float(open('scale.txt').read())",
    "indirect.py": "from settings import SCALE",
    "plugins/__init__.py": "",
    "plugins/noise.py": "SCALE = 1.0",
    "site-packages/noise_library.py": "SCALE = 1.0",
}
COUNTER = "import collections, types\nCONFIG = "
COMPUTED_IMPORT = "importlib.import_module('{}'.lower())"


def make_case(
    name, scale, edited_file="script.py", setup="", statement="pass", expected_label=None
):
    source = MECHANISM.format(setup=setup, statement=statement, scale=scale)
    marks = [needs_lazy_import] if "lazy " in setup else []
    return pytest.param(source, edited_file, expected_label or edited_file, id=name, marks=marks)


CASES = [
    make_case("lazy import", "settings.SCALE", "settings.py", "lazy import settings"),
    make_case(
        "lazy from",
        "SCALE",
        "settings.py",
        "lazy from settings import SCALE",
        expected_label="`SCALE`",
    ),
    make_case(
        "lazy submodule", "plugins.noise.SCALE", "plugins/noise.py", "lazy import plugins.noise"
    ),
    make_case("import_module", "importlib.import_module('settings').SCALE", "settings.py"),
    make_case("computed name", COMPUTED_IMPORT.format("SETTINGS") + ".SCALE", "settings.py"),
    make_case(
        "imported before",
        COMPUTED_IMPORT.format("INDIRECT") + ".SCALE",
        "settings.py",
        "import indirect",
    ),
    make_case(
        "library",
        COMPUTED_IMPORT.format("NOISE_LIBRARY") + ".SCALE",
        "site-packages/noise_library.py",
        expected_label="library noise_library",
    ),
    make_case("file", "float(open('SCALE.TXT'.lower()).read())", "scale.txt"),
    make_case(
        "file at import",
        "importlib.import_module('from_file').SCALE",
        "scale.txt",
        expected_label="scale",
    ),
    make_case(
        "file at an earlier import",
        "importlib.import_module('from_file').SCALE",
        "scale.txt",
        "import from_file",
        expected_label="from_file.SCALE",
    ),
    make_case(
        "file read by compiled code",
        "polars.read_csv('scale.txt', has_header=False).item()",
        "scale.txt",
        "import polars",
    ),
    *(
        make_case(
            f"file cached before, maxsize={size}",
            "load()",
            "scale.txt",
            f"import functools\n@functools.lru_cache({size})\n"
            "def load(): return float(open('SCALE.TXT'.lower()).read())\nload()",
            expected_label="`load`",
        )
        for size in (None, 8)
    ),
    *(
        make_case(
            name,
            f"CONFIG{scale}",
            "script.py",
            COUNTER + value,
            f"CONFIG{update}",
            expected_label="`CONFIG`",
        )
        for name, value, scale, update in [
            ("dict", "{'scale': 1.0, 'calls': 0}", "['scale']", "['calls'] += 1"),
            ("growing dict", "{'scale': 1.0}", "['scale']", "[len(CONFIG)] = 0"),
            ("list", "[1.0, 0]", "[0]", "[1] += 1"),
            ("Counter", "collections.Counter(scale=1.0)", "['scale']", "['calls'] += 1"),
            ("nested", "[types.SimpleNamespace(s=1.0, seen=[])]", "[0].s", "[0].seen.append(0)"),
        ]
    ),
]


@pytest.mark.parametrize(("source", "edited_file", "expected_label"), CASES)
def test_a_changed_scale_is_refused(project, monkeypatch, source, edited_file, expected_label):
    project.write_files(source, FILES)
    monkeypatch.syspath_prepend(project.directory / "site-packages")
    expected = project.run_audit()
    project.replace_text(edited_file, "1.0", "0.1")
    project.assert_refused(f"What has changed: .*{expected_label}")
    project.replace_text(edited_file, "0.1", "1.0")
    assert project.run_audit() == expected


def test_an_edit_to_a_branch_that_no_call_took_is_refused(project):
    source = f"""
    import importlib
    def mechanism(data, rng):
        return len(data) + rng.laplace(0, {COMPUTED_IMPORT.format("SETTINGS")}.get_scale(data))
    """
    project.write_files(source, FILES)
    project.run_audit()
    project.replace_text("settings.py", "2.0", "0.0")
    project.assert_refused("settings.py")


def test_a_new_file_that_overrides_a_default_is_refused(project):
    scale = "float(open('new.txt').read()) if os.path.exists('new.txt') else 1"
    project.write_files(MECHANISM.format(setup="", statement="pass", scale=scale))
    project.run_audit()
    (project.directory / "new.txt").write_text("0.1")
    project.assert_refused("cannot be shown.*new.txt")


@pytest.mark.parametrize(
    "noise",
    [
        "rng.laplace(0, float(os.getenv('SCALE', 1)))",
        "random.SystemRandom().gauss(0, float(dict(os.environ).get('SCALE', 1)))",
        "rng.laplace(0, (1, float(os.getenv('SCALE', 1)))[rng.random() < 0.05])",
    ],
    ids=["seeded", "system noise", "rare branch"],
)
def test_a_changed_environment_variable_is_refused(project, monkeypatch, noise):
    project.write_files(f"import os, random\ndef mechanism(data, rng): return len(data) + {noise}")
    expected = project.run_audit(runs=200)
    with monkeypatch.context() as patch:
        patch.setenv("SCALE", "0.1")
        with pytest.raises(ValueError, match="environment variable SCALE"):
            project.run_audit(runs=200)
    assert project.run_audit(runs=200) == expected


def test_a_change_that_no_checksum_covers_is_found_by_repeating_calls(project, monkeypatch):
    project.write_files(
        "import random\ndef mechanism(data, rng): return rng.laplace(0, random.BPF)"
    )
    project.run_audit()
    monkeypatch.setattr(random, "BPF", 0.1)
    with pytest.raises(ValueError, match="the output of a logged call"):
        project.run_audit()


LOADED = """
import importlib, random
SCALE = float(open("SCALE.TXT".lower()).read())
def release(data):
    factor = importlib.import_module("SETTINGS".lower()).SCALE
    return len(data) + random.SystemRandom().gauss(0, SCALE * factor)
"""


@pytest.mark.parametrize("location", ["workers", "threads", "processes", "python"])
def test_dependencies_are_recorded_where_the_mechanism_runs(project, location):
    source = "import loaded\ndef mechanism(data): return loaded.release(data)"
    options = {"runs": 300, "workers": 2}
    if location == "python":
        source, options = "mechanism = 'loaded.py:release'", {"python": sys.executable}
    project.write_files(source, FILES | {"loaded.py": LOADED})
    executors = {
        "threads": lambda: concurrent.futures.ThreadPoolExecutor(1),
        "processes": lambda: concurrent.futures.ProcessPoolExecutor(
            1, multiprocessing.get_context("spawn")
        ),
    }
    with executors.get(location, executors["threads"])() as executor:
        if location in executors:
            executor.submit(int).result()
            options |= {"workers": None, "executor": executor}
        expected = project.run_audit(**options)
        assert not any("one process" in note for note in expected.notes)
        for edited_file, expected_label in [
            ("settings.py", "settings.py"),
            ("scale.txt", "(?i:scale)"),
        ]:
            project.replace_text(edited_file, "1.0", "0.1")
            with pytest.raises(ValueError, match=f"What has changed: .*{expected_label}"):
                project.run_audit(**options)
            project.replace_text(edited_file, "0.1", "1.0")
        assert project.run_audit(**options) == expected


PROGRAM = """
import json, os, random, sys, settings
for line in sys.stdin:
    request = json.loads(line)
    print(file=open("calls.txt", "a"), flush=True)
    scale = settings.SCALE * float(open("scale.txt").read()) * float(os.getenv("FACTOR", 1))
    outputs = [random.gauss(len(request["dataset"]), scale) for _ in range(request["count"])]
    print(json.dumps({"id": request["id"], "outputs": outputs}), flush=True)
"""


def test_what_the_source_of_a_command_names_is_compared(project, monkeypatch):
    files = FILES | {"program.py": PROGRAM, "calls.txt": "from an earlier audit"}
    project.write_files("mechanism = options.pop('command')", files)
    command = Command([sys.executable, "program.py"])
    expected = project.run_audit(command=command)
    for edited_file in ("settings.py", "scale.txt"):
        project.replace_text(edited_file, "1.0", "0.1")
        project.assert_refused(edited_file, command=command)
        project.replace_text(edited_file, "0.1", "1.0")
    assert project.run_audit(command=command) == expected
    monkeypatch.setenv("FACTOR", "0.1")
    project.assert_refused("environment variable FACTOR", command=command)


def test_an_edited_copy_of_the_project_is_refused(project, monkeypatch):
    scale = "float(open('SCALE.TXT'.lower()).read())"
    project.write_files(MECHANISM.format(setup="", statement="pass", scale=scale), FILES)
    expected = project.run_audit()
    (project.directory / "copy").mkdir()
    shutil.move("scale.txt", "copy")
    monkeypatch.chdir("copy")
    assert project.run_audit(log="../log") == expected
    project.replace_text("copy/scale.txt", "1.0", "0.1")
    project.assert_refused("scale.txt", log="../log")


def test_a_listed_dataset_that_is_also_a_global_is_compared(project):
    project.write_files(
        """
        import os

        class Person:
            def __init__(self, age): self.age = age
            def __deepcopy__(self, memo): return self
            def is_special(self): return self in (ALICE, BOB)

        ALICE, BOB = Person(1), Person(90)
        options["neighbors"] = dpaudit.Pairs([([Person(3)], [Person(3), ALICE])])
        def mechanism(data): return len(data) + os.urandom(1)[0]
        """
    )
    assert project.run_audit() == project.run_audit()
    project.replace_text("script.py", "= Person(1)", "= Person(2)")
    project.assert_refused("What has changed: the listed pairs")
