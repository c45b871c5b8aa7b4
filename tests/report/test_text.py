"""Plain-text rendering of results."""

import io
import subprocess
import sys

import numpy as np
import pytest
from msgspec.structs import replace

from dpaudit import ZCDP, ApproxDP, GaussianDP, PureDP, RenyiDP
from dpaudit.report import text
from dpaudit.report.document import Document, Entry, Sweep

CLAIM = PureDP(0.5)


def normalize_whitespace(output):
    return " ".join(str(output).split())


def test_violation_shows_the_verdict_first_then_a_checkable_witness(factory):
    result = factory.make_simple_result(CLAIM, cause="The noise is too small.")
    lines = str(result).splitlines()
    assert lines[0] == "Violation found (95% confidence)."
    assert len(lines) <= 20
    assert max(map(len, lines)) <= 100
    for fragment in (
        "output ≥ 1",
        "5,000 of 10,000 (50%) on [1.0]",
        "1,839 of 10,000 (18.39%) on []",
    ):
        assert fragment in normalize_whitespace(result)
    assert "The noise is too small." in normalize_whitespace(result)


def test_pass_is_never_called_private_and_states_detection_limits(factory):
    result = factory.make_simple_result(PureDP(1))
    assert str(result).startswith("No violation found")
    assert "private" not in (str(result) + result.to_markdown()).lower()
    assert f"ε below {result.resolution.epsilon:.2g}" in normalize_whitespace(result)
    assert f"δ below {result.resolution.delta:.2g}" in normalize_whitespace(result)


def test_insufficient_runs_are_reported(factory):
    output = normalize_whitespace(factory.make_result(PureDP(30), runs=20))
    assert "too few" in output
    assert "inf" not in output


def test_bounds_round_down_but_never_to_the_refuted_claim(factory):
    bound = factory.make_simple_result(CLAIM).epsilon_lower
    claimed = float(f"{bound:.12f}"[:6])
    printed_bound = float(
        str(factory.make_simple_result(PureDP(claimed))).split("ε ≥ ")[1].split()[0]
    )
    assert claimed < printed_bound <= bound


def test_high_confidence_is_not_rounded_to_100_percent(factory):
    assert "99.9999999% confidence" in str(factory.make_result(CLAIM, confidence=1 - 1e-9))


@pytest.mark.parametrize(("claim", "symbol"), [(GaussianDP(0.5), "μ"), (ZCDP(0.01), "ρ")])
def test_other_parameters_are_never_shown_as_epsilon(factory, claim, symbol):
    result = factory.make_simple_result(claim)
    for output in (str(result), result.to_markdown()):
        assert f"{symbol} ≥" in output
        assert "ε" not in output


def test_renyi_bound_names_its_order(factory):
    assert "at Rényi order 2" in str(factory.make_simple_result(RenyiDP(2, 0.1)))


def test_smallest_witness_precedes_the_strongest_and_is_alone_in_a_failure(factory):
    small = factory.make_witness(CLAIM, 4000, 2000, "the small event")
    strong = factory.make_witness(CLAIM, 5000, 200, "the far event", distance=3, dataset=[1.0] * 3)
    result = factory.make_result(CLAIM, small, strong)
    assert result.witness is strong
    output = normalize_whitespace(result)
    assert output.index("the small event") < output.index("the far event")
    assert "3 neighbouring steps apart" in output
    assert "one-step ε" in output
    assert "the small event" in text.render_failure(result)
    assert "the far event" not in text.render_failure(result)


@pytest.mark.parametrize(("epsilon", "values_pass"), [(1, True), (0.5, False)])
def test_float_bits_note_depends_on_whether_the_values_pass(factory, epsilon, values_pass):
    output = normalize_whitespace(factory.make_float_bits_result(epsilon))
    assert ("the mathematics is fine" in output) == values_pass
    assert "The values alone give ε ≥ 0.927" in output
    assert 'ignore="float-bits"' in output


def test_secrets_of_several_lengths_explain_that_no_pure_epsilon_holds(factory):
    output = normalize_whitespace(factory.make_secret_result(PureDP(1)))
    assert output.index("7.622") < output.index("31.82") < output.rindex("128.6")
    assert "no finite ε" in output


@pytest.mark.parametrize(
    ("claim", "lengths"),
    [(PureDP(1), [256]), (PureDP(1), [256, 256]), (ApproxDP(1, 1e-12), [256, 1024])],
)
def test_one_secret_length_or_a_positive_delta_omits_the_explanation(factory, claim, lengths):
    result = factory.make_secret_result(claim, lengths)
    assert result.violated
    assert "no finite ε" not in normalize_whitespace(result)


def test_edits_of_the_around_dataset_are_described(factory):
    edits = [
        {"at": 0, "remove": 0, "insert": [2.5]},
        {"at": 4, "remove": 1, "insert": [9.0]},
        {"at": 7, "remove": 2, "insert": []},
    ]
    sides = {"dataset": {"around": "f1", "edits": edits}, "neighbor": {"around": "f1", "edits": []}}
    output = normalize_whitespace(
        factory.make_result(CLAIM, factory.make_witness(CLAIM, **sides), around="f1")
    )
    assert "[2.5] inserted at index 0" in output
    assert "the record at index 4 replaced by [9.0]" in output
    assert "the 2 records from index 7 removed" in output
    assert "your dataset, unchanged" in output


def test_truncated_datasets_show_where_they_differ(factory):
    neighbor = np.arange(500.0)
    dataset = np.where(neighbor == 250, -1, neighbor)
    output = str(factory.make_simple_result(CLAIM, dataset=dataset, neighbor=neighbor))
    assert "at index 250: [-1.0] against [250.0]" in output
    assert len(output.splitlines()) <= 20


def test_guesses_have_no_neighbour_counts(factory):
    witness = factory.make_witness(
        CLAIM, 900, runs=1000, dataset="with the record", neighbor="without"
    )
    guesses = replace(witness, method="guesses", neighbor_hits=0, neighbor_runs=0)
    result = factory.make_result(CLAIM, guesses, source="scores")
    for output in (normalize_whitespace(result), result.to_markdown()):
        assert "900 of 1,000 guesses were right (90%)" in output
        assert "0 of 0" not in output


def test_control_characters_are_escaped(factory):
    unsafe_text = "a\x1b[2J\r\n\x07\u202e\ud800" + "z" * 10_000
    witness = factory.make_witness(
        CLAIM, event=unsafe_text, dataset=[unsafe_text], cause=unsafe_text
    )
    result = factory.make_result(CLAIM, witness, notes=(unsafe_text,), relation=unsafe_text)
    output = text.render_document(
        Document(unsafe_text, entries=[Entry(result, params={unsafe_text: unsafe_text})])
    )
    assert output.replace("\n", "").isprintable()
    assert "\\x1b[2J" in output
    assert len(output) < 4000


def test_sweep_is_a_table_and_only_unexpected_verdicts_are_shown_in_full(factory):
    entries = [
        Entry(
            factory.make_simple_result(PureDP(epsilon), event=f"event {n}"),
            ("no-violation",),
            {"epsilon": 1.0},
            {"n": n},
        )
        for n, epsilon in ((10, 1), (20, 0.5))
    ]
    output = normalize_whitespace(
        text.render_document(Document("Sweep", entries=entries, sweep=Sweep("n")))
    )
    assert "10 pure DP with ε = 1 ε ≥ 0.927 ε = 1 no violation found, as expected" in output
    assert "violation found, NOT as expected" in output
    assert "event 20" in output
    assert "event 10" not in output


def test_text_and_markdown_import_no_slow_library():
    program = (
        "import sys, dpaudit.report.text, dpaudit.report.files.report_files;"
        "print([m for m in ('matplotlib', 'statsmodels', 'scipy.stats') if m in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"


def test_witness_for_the_delta_bound_is_shown(factory):
    claim = ApproxDP(1, 1e-9)
    secret = factory.make_secret_result(claim, [256]).witness
    result = factory.make_result(claim, factory.make_witness(claim, 5100), secret)
    assert result.witness is not secret
    assert "Best for δ the output holds the secret record" in normalize_whitespace(result)


@pytest.mark.parametrize("padding", range(22, 38, 3))
def test_long_event_is_not_wrapped_inside_a_comparison(factory, padding):
    event = " ".join(["a"] * padding + ["and output = 12345"])
    text = str(factory.make_simple_result(PureDP(0.5), event=event))
    assert "output = 12345" in text and "(gives ε ≥ 0.9" in text
    assert max(map(len, text.splitlines())) <= 88


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_result_prints_in_an_encoding_without_its_symbols(factory, monkeypatch, encoding):
    stream = io.TextIOWrapper(io.BytesIO(), encoding)
    monkeypatch.setattr(sys, "stdout", stream)
    print(factory.make_simple_result(CLAIM, event="output ≥ 1 in 日本"), flush=True)
    assert b"output >= 1 in \\u65e5\\u672c (gives " in stream.buffer.getvalue()
