"""The manual's links and make targets exist, and its limits match those in the code."""

import re
from pathlib import Path

import pytest

from dpaudit import limits
from dpaudit.execution.external.command import MAX_REPLY_BYTES
from dpaudit.neighbors.pairs import MAX_PAIRS
from dpaudit.outputs.encoding.column_builder import MAX_COLUMNS
from dpaudit.spec.parser import MAX_AUDITS

ROOT = Path(__file__).parents[2]
DOCS = sorted((ROOT / "docs").glob("*.md"))
parametrize_pages = pytest.mark.parametrize(
    "page", [ROOT / "README.md", *DOCS], ids=lambda page: page.name
)


def read_prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text("utf-8"))


def list_anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", read_prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page",
    [ROOT / "README.md", ROOT / "CHANGELOG.md", *DOCS, *sorted(ROOT.glob("audits/**/*.md"))],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_link_targets_exist(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", read_prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in list_anchors(target), link


@parametrize_pages
def test_documented_make_targets_exist(page):
    targets = re.findall(r"(?m)^([\w-]+):", (ROOT / "Makefile").read_text("utf-8"))
    documented_targets = re.findall(
        r"(?m)(?:^|`)make ([a-z-]+)(?:`|$| +#)", page.read_text("utf-8")
    )
    assert set(documented_targets) <= set(targets)


def test_the_readme_lists_every_page():
    listed_pages = re.findall(r"(?m)^\| \[.*?\]\(docs/(.*?)\)", read_prose(ROOT / "README.md"))
    assert sorted(listed_pages) == [page.name for page in DOCS]


def test_every_limit_is_documented():
    code_limits = [limit for name, limit in vars(limits).items() if name.isupper()]
    code_limits += [MAX_PAIRS, MAX_COLUMNS, MAX_REPLY_BYTES, MAX_AUDITS]
    documented_limits = re.findall(
        r"(?m)^\| .* \| ([\d,]+) \|$", read_prose(ROOT / "docs" / "limits.md")
    )
    documented_limits = [int(limit.replace(",", "")) for limit in documented_limits]
    assert all(documented_limits.count(limit) >= code_limits.count(limit) for limit in code_limits)


@pytest.mark.parametrize("page_name", ["method.md", "code-map.md"])
def test_named_source_files_exist(page_name):
    source_paths = [
        path for name in ("dpaudit", "tests", "benchmarks") for path in (ROOT / name).rglob("*.py")
    ]
    file_names = re.findall(r"`([\w/]+\.py)`", read_prose(ROOT / "docs" / page_name))
    assert file_names
    assert [name for name in file_names if not any(p.match(name) for p in source_paths)] == []
