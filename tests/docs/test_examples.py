"""Every example in the manual runs. `make examples` rewrites the outputs that the manual shows."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PAGES_WITH_EXAMPLES = [page for page in PAGES if "```" in page.read_text("utf-8")]


def run_page(page, directory, refresh=False):
    command = [sys.executable, Path(__file__).with_name("run_page.py"), page]
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    environment = {**os.environ, "PATH": path, "PYTHONUTF8": "1"}
    command += ["--refresh"] if refresh else []
    return subprocess.run(
        command, cwd=directory, env=environment, capture_output=True, encoding="utf-8"
    )


@pytest.mark.parametrize("page", PAGES_WITH_EXAMPLES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    if page.name == "other-languages.md" and not shutil.which("node"):
        pytest.skip("Node.js is not installed")
    for name in ("audits", "examples"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("reports"))
    process = run_page(page, tmp_path, refresh="REFRESH_EXAMPLES" in os.environ)
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize(
    ("text", "should_pass"),
    [
        ("```sh\necho Violation found 1.5\n```\n```text\nViolation found 20\n```", True),
        ("```sh\necho Violation found\n```\n```text\nNo violation found\n```", False),
        ("```sh\necho 'Bounds     1'\n```\n```text\nBounds     2\nWitness    3\n```", False),
        ("```sh exit=1\nfalse\ntrue\n```", False),
        ("```python\nassert False\n```", False),
        ("```toml\nunused = 1\n```", False),
    ],
)
def test_only_an_example_with_matching_output_passes(text, should_pass, tmp_path):
    (tmp_path / "page.md").write_text(text)
    assert (run_page("page.md", tmp_path).returncode == 0) == should_pass


def test_refresh_rewrites_the_output(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```python\nprint(2)\n```\n\n```text\nold\n```\n")
    run_page(page, tmp_path, refresh=True)
    assert page.read_text() == "```python\nprint(2)\n```\n\n```text\n2\n```\n"
