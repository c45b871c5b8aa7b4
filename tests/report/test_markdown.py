"""Markdown reports, read back through an independent parser."""

import decimal
import re
from urllib.parse import unquote

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from msgspec.structs import replace
from PIL import Image
from statsmodels.stats.proportion import proportion_confint

from dpaudit import ApproxDP, GaussianDP, PureDP
from dpaudit.base.text import escape_text
from dpaudit.report import markup, tables
from dpaudit.report.document import Curve, Document, Entry, IndexRow, Sweep
from dpaudit.report.files import index
from dpaudit.report.files.report_files import write_report
from dpaudit.result import Profile

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
UNSAFE_TEXT = "a|b `c` <script>x</script> [d](e) ![f](g) *h* $\\frac{$ 日本 \\| &lt;\n# i"
FRAGMENTS = [*"\\`*_[]()<>|~$&#!-+=.: 1aé\n", "&lt;", "<b>", "1. ", "www.", "http://"]


def render_report(directory, *entries, name="report.md", **details):
    write_report(Document("Title", entries=list(entries), **details), directory / name)
    return (directory / name).read_text(encoding="utf-8")


def list_pictures(output):
    return [unquote(source) for source in re.findall('<img src="([^"]+)"', PARSER.render(output))]


def extract_text(token):
    assert {child.type for child in token.children} <= {"text", "code_inline"}
    return "".join(child.content for child in token.children)


@settings(max_examples=300, derandomize=True, database=None, deadline=None)
@given(st.lists(st.sampled_from(FRAGMENTS), min_size=1, max_size=8).map("".join).filter(str.strip))
def test_escaped_text_round_trips(text):
    expected = escape_text(text).strip()
    opening, paragraph, _ = PARSER.parse(markup.escape_markdown(text))
    assert (opening.type, extract_text(paragraph)) == ("paragraph_open", expected)
    table = PARSER.parse(markup.format_table([["a", "b"], [text, markup.CodeCell(text)]]))
    cells = [extract_text(token).strip() for token in table if token.type == "inline"]
    assert cells == ["a", "b", expected, expected]


@pytest.mark.filterwarnings("error:Glyph")
def test_mechanism_text_is_escaped_everywhere(factory, tmp_path):
    claim = PureDP(0.5)
    counts = {"counts": [600, 400], "neighbor_counts": [300, 700], "in_event": [True, False]}
    profile = Profile(
        quantity=UNSAFE_TEXT, labels=[UNSAFE_TEXT, "$^$"], runs=1000, neighbor_runs=1000, **counts
    )
    witness = factory.make_witness(
        claim, event=UNSAFE_TEXT, dataset=[UNSAFE_TEXT], cause=UNSAFE_TEXT, profile=profile
    )
    result = factory.make_result(
        claim, witness, notes=(UNSAFE_TEXT,), relation=UNSAFE_TEXT, mechanism=UNSAFE_TEXT
    )
    entry = Entry(result, params={UNSAFE_TEXT: UNSAFE_TEXT})
    single_page = render_report(
        tmp_path, entry, description=UNSAFE_TEXT, command=f"```\n{UNSAFE_TEXT}"
    )
    sweep_page = render_report(
        tmp_path, entry, sweep=Sweep(UNSAFE_TEXT, [Curve(UNSAFE_TEXT, [1, 2], [1, 2])], UNSAFE_TEXT)
    )
    assert [len(list_pictures(single_page)), len(list_pictures(sweep_page))] == [4, 2]
    for page in map(PARSER.render, (single_page, sweep_page)):
        assert "&lt;script&gt;" in page
        assert not re.search("<script|<a |<em>", page)
        assert page.count("<h1>") == 1


def test_report_has_its_sections_in_order_and_four_small_pictures(factory, tmp_path):
    entry = Entry(factory.make_laplace_result(PureDP(0.5)), ("violation",), {"epsilon": 1.0})
    output = render_report(
        tmp_path, entry, name="my (first) report.md", command="dpaudit run a.toml"
    )
    parts = [
        "**Violation found, as expected.**",
        "| ε at δ = 0 | 0.5 | 0.927 | 1 | 0.927 |",
        "49.01% to 50.99%",
        "![",
        "could not have shown",
        "dpaudit run a.toml",
        "seed: `7`",
        "numpy",
    ]
    assert sorted(parts, key=output.index) == parts
    assert len(list_pictures(output)) == 4
    for name in list_pictures(output):
        assert (tmp_path / name).stat().st_size < 30_000
        with Image.open(tmp_path / name) as image:
            assert len(image.getcolors()) > 10


def test_notebook_markdown_has_no_picture_links(factory):
    output = factory.make_laplace_result(GaussianDP(1))._repr_markdown_()
    assert output.startswith("**No violation found.**")
    assert not list_pictures(output)


@pytest.mark.parametrize("hits", [0, 1, 377, 1000])
def test_intervals_are_exact_and_rounded_outwards(hits):
    low, high = (
        float(end[:-1]) / 100 for end in tables.format_interval(hits, 1000, 0.99).split(" to ")
    )
    exact = proportion_confint(hits, 1000, alpha=0.01, method="beta")
    assert low <= exact[0] < exact[1] <= high
    assert (low, high) == pytest.approx(exact, rel=2e-3)


def test_sequential_test_counts_have_no_interval(factory):
    claim = PureDP(0.5)
    bets = replace(factory.make_witness(claim), method="bets")
    assert "interval" not in factory.make_result(claim, bets).to_markdown()
    assert "interval" in factory.make_simple_result(claim).to_markdown()


def test_only_applicable_pictures_are_drawn(factory, tmp_path):
    results = [
        factory.make_secret_result(ApproxDP(1, 1e-9), [256]),
        # Its bound on δ underflows, so that picture would show no violation.
        factory.make_secret_result(PureDP(100)),
        factory.make_result(PureDP(1)),
    ]
    output = render_report(tmp_path, *map(Entry, results))
    assert list_pictures(output) == ["report-1-delta.png", "report-2-secret.png"]


def test_sweep_plots_each_claim_and_reports_crossovers(factory, tmp_path):
    entries = [
        Entry(factory.make_simple_result(claim), params={"k": k})
        for k in (1, 100)
        for claim in (ApproxDP(1, 1e-9), GaussianDP(1))
    ]
    grid = range(1, 101)
    curves = [
        Curve("basic", grid, [2**0.5 * k for k in grid]),
        Curve("advanced", grid, [9.105 * k**0.5 for k in grid]),
        Curve("Gaussian", grid, [6.515 * k**0.5 for k in grid]),
    ]
    output = render_report(tmp_path, *entries, sweep=Sweep("k", curves, "noise"))
    assert len(set(list_pictures(output))) == 3
    assert "“Gaussian” falls below “basic” from k = 22." in output
    assert "“advanced” falls below “basic” from k = 42." in output
    assert output.count("falls below") == 2


def test_index_has_a_row_for_each_spec_including_failed_ones(factory):
    entries = [
        Entry(factory.make_simple_result(PureDP(1)), ("no-violation",), {"epsilon": 1.0}),
        Entry(factory.make_simple_result(PureDP(0.5)), ("no-violation",)),
    ]
    rows = [
        IndexRow("good", Document("", entries=entries), "a b.md"),
        IndexRow("bad", error=UNSAFE_TEXT),
    ]
    output = index.render_index(rows)
    good, bad = (line for line in output.splitlines() if "good" in line or "bad" in line)
    for fragment in (
        "[good](a%20b.md)",
        "ε ≥ 0.927",
        "ε = 1",
        "found, as expected",
        "NOT as expected",
    ):
        assert fragment in good
    assert "FAILED" in bad
    assert "<script" not in PARSER.render(output)


def test_user_numeric_settings_do_not_change_reports(factory, tmp_path):
    result = replace(factory.make_laplace_result(GaussianDP(0.5)), confidence=0.999999)
    expected = str(result), result.to_markdown(), render_report(tmp_path, Entry(result))
    with np.errstate(all="raise"), decimal.localcontext(prec=2, traps=[decimal.Inexact]):
        assert (
            str(result),
            result.to_markdown(),
            render_report(tmp_path, Entry(result)),
        ) == expected
