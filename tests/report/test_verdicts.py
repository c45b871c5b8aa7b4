"""Pass strength and inconclusive verdicts, in every report format."""

import math
import re

import pytest
from msgspec.structs import replace

from dpaudit import ZCDP, ApproxDP, GaussianDP, PureDP, RenyiDP
from dpaudit.report import markdown, text
from dpaudit.report.document import Document, Entry, IndexRow, Sweep
from dpaudit.report.files import index

EXPECT_PASS = ("no-violation",)


@pytest.mark.parametrize(
    ("claim", "excess", "expected_text"),
    [
        (PureDP(1), 0.35, "ε up to about 1.7"),
        (PureDP(1), 0.301, "ε up to about 1.7"),
        (ApproxDP(1, 1e-9), 0.0036, "ε up to about 1.008"),
        (PureDP(1), 61, "ε up to about 130"),
        (GaussianDP(1), 0.25, "μ up to about 1.5"),
        (ZCDP(2), 1, "ρ up to about 4"),
        (RenyiDP(2, 3), 0.05, "ε up to about 3.1"),
    ],
)
def test_first_line_states_the_pass_strength(factory, claim, excess, expected_text):
    result = factory.make_measured_result(claim, excess)
    sentence = f"A true {expected_text} could have passed, if every call adds Gaussian noise."
    assert str(result).splitlines()[0] == f"No violation found. {sentence}"
    assert result.to_markdown().startswith(f"**No violation found.** {sentence}")
    for output in (" ".join(str(result).split()), result.to_markdown()):
        assert "95% confidence" in output
        assert "excess in ε" not in output and "log-odds" not in output


def test_pass_strength_is_a_tight_upper_bound(factory):
    result = factory.make_measured_result(PureDP(1.5))
    for excess in (1.37**power for power in range(-60, 30)):
        resolution = replace(result.resolution, epsilon=excess)
        printed_value = re.search(r"about (\S+)", str(replace(result, resolution=resolution)))[1]
        assert 1.5 + 2 * excess <= float(printed_value) <= 1.5 + 2.6 * excess


def test_pass_strength_is_omitted_unless_measured(factory):
    unknown = str(factory.make_measured_result(PureDP(1), math.inf))
    assert "cannot tell how large a true ε" in unknown.splitlines()[0] and "inf" not in unknown
    best_case = factory.make_simple_result(PureDP(1))
    assert "could have passed" not in str(best_case) + best_case.to_markdown()
    assert "passed" not in str(factory.make_measured_result(PureDP(0.5))).splitlines()[0]


def test_inconclusive_result_starts_with_the_reason_and_advice(factory):
    result = factory.make_inconclusive_result(PureDP(1))
    opening = "Inconclusive. The runs were too few.\nNext       Give runs=500.\n"
    assert str(result).startswith(opening) and text.render_failure(result).startswith(opening)
    assert result.to_markdown().startswith("**Inconclusive.** The runs were too few. Give runs=500")
    for output in (str(result), result.to_markdown()):
        assert not re.search("(?i)no violation found|could have passed|could not have", output)


def test_saved_reason_is_escaped(factory):
    unsafe_text = "<script>\x1b[2J\n# a"
    result = factory.make_inconclusive_result(PureDP(1), unsafe_text, unsafe_text)
    sweep_document = Document("", entries=[Entry(result)], sweep=Sweep("n"))
    assert "\x1b" not in str(result)
    for page in (
        result.to_markdown(),
        markdown.render_document(sweep_document, lambda name, _: name),
    ):
        assert not re.search(r"(?<!\\)<script|\x1b|\n# a", page)


def test_sweep_and_index_never_count_an_inconclusive_audit_as_a_pass(factory):
    results = factory.make_measured_result(PureDP(1)), factory.make_inconclusive_result(PureDP(2))
    entries = [Entry(result, EXPECT_PASS, params={"n": n}) for n, result in enumerate(results)]
    document = Document("Sweep", entries=entries, sweep=Sweep("n"))
    page = markdown.render_document(document, lambda name, _: name)
    opening = page.split("|")[0]
    assert "**Inconclusive in 1 of 2 audits.**" in opening and "Give runs=500." in opening
    assert "orange band was inconclusive" in page
    index_page = index.render_index([IndexRow("a", document)])
    assert "0 were refuted and 1 inconclusive" in index_page
    for output in (page, index_page, text.render_document(document)):
        assert "inconclusive, NOT as expected" in output and "ε up to 1.7" in output
        assert "up to 2.7" not in output
    assert "Give runs=500." in text.render_document(document)
