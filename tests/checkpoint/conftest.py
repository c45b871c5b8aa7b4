import importlib
import os
import runpy
import sys
import textwrap

import pytest

from dpaudit.errors import UsageError

SCRIPT = """
import dpaudit
{source}
question = {{"claim": dpaudit.PureDP(1), "neighbors": dpaudit.Pairs([([0], [0, 1])])}}
defaults = {{"runs": 60, "seed": 1, "workers": 1, "log": "log"}}
result = dpaudit.audit(mechanism, **question | defaults | options)
"""


class Project:
    """A working directory with a script that defines `mechanism` and audits it."""

    def __init__(self, directory):
        self.directory, self.log_path = directory, directory / "log" / "dpaudit-log.jsonl"

    def write_files(self, source, files=None):
        script = SCRIPT.format(source=textwrap.dedent(source))
        for name, text in {"script.py": script, **(files or {})}.items():
            (self.directory / name).parent.mkdir(exist_ok=True)
            (self.directory / name).write_text(textwrap.dedent(text))

    def replace_text(self, name, old, new):
        text = (self.directory / name).read_text()
        assert old in text
        (self.directory / name).write_text(text.replace(old, new))

    def run_audit(self, **options):
        """Run the script with fresh copies of the project's modules, as a new process would."""
        importlib.invalidate_caches()
        try:
            path = str(self.directory / "script.py")
            return runpy.run_path(path, {"options": options}, "__main__")["result"]
        finally:
            for name, module in list(sys.modules.items()):
                if str(self.directory) in str(getattr(module, "__dict__", {}).get("__file__")):
                    del sys.modules[name]

    def assert_refused(self, message, **options):
        """Assert that resuming and extending fail, mention `read_log`, and keep the log intact."""
        content = self.log_path.read_bytes()
        for runs in (60, 500):
            with pytest.raises(UsageError, match=rf"{message}.*dpaudit\.read_log"):
                self.run_audit(runs=runs, **options)
        assert self.log_path.read_bytes() == content


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    # Cached bytecode would hide an edit that keeps a file's size within the same second.
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setitem(os.environ, "PYTHONDONTWRITEBYTECODE", "1")
    return Project(tmp_path)


@pytest.fixture(autouse=True)
def check_child_processes(no_stray_process):
    """Apply `no_stray_process` to every test in this directory."""
