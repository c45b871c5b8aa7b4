"""With `around`, nothing that dpaudit shows may quote the dataset, whatever the mechanism does."""

import re
import traceback
import warnings

import pandas as pd
import pytest

import dpaudit
from dpaudit import AddRemove, Floats, Integers, Pairs, PureDP, ReplaceOne, Rows, Strings
from dpaudit.events import Sealed, Threshold
from dpaudit.events.sums import Sum, Term
from dpaudit.explain.sealing import seal_event
from dpaudit.outputs import Column
from dpaudit.report.text import render_failure

PEOPLE = [
    {"name": "Quillfeather", "pay": 73_519_846.25, "code": 918_273_645},
    {"name": "Vandersloot", "pay": 64_208_137.5, "code": 564_738_291},
    {"name": "Okonkwo-Byrd", "pay": 58_364_712.75, "code": 837_465_192},
]
# The markers are prefixes, so that a rounded cut also matches.
MARKERS = ["Quillf", "Vanders", "Okonk", "735198", "642081", "583647", "918273", "564738", "837465"]
PERSON = Rows(name=Strings(), pay=Floats(0, 1e8), code=Integers(0, 10**9))


def decode_hex(match):
    return bytes.fromhex(match[0]).decode("latin-1")


def find_markers(*texts):
    # A ciphertext is searched as bytes, since its hexadecimal digits can match a marker by chance.
    text = re.sub(r"\b(?:[0-9a-f]{2}){32,}\b", decode_hex, " ".join(texts))
    normalized = text.replace(",", "").replace(".", "").lower()
    return [marker for marker in MARKERS if marker.lower() in normalized]


def render_all_formats(result):
    reports = str(result), result.to_markdown(), render_failure(result)
    return *reports, result.to_json(), repr(result), repr(result.witnesses)


def raise_with_row(rows):
    if rows != PEOPLE:
        raise KeyError(rows[1:2])


def warn_with_row(rows):
    warnings.warn(f"last is {rows[-1:]}", stacklevel=1)


MECHANISMS = {
    "rows": lambda rows: rows,
    "value": lambda rows: max((row["pay"] for row in rows), default=0),
    "noisy value": lambda rows, rng: sum(row["pay"] for row in rows[-1:]) + rng.laplace(),
    "keys": lambda rows: {row["name"]: {row["code"]: 1} for row in rows},
    "one key": lambda rows: {rows[-1]["name"] if rows else "": 1},
    "order": lambda rows: dict.fromkeys(row["name"] for row in [*rows[1:], *PEOPLE][:9]),
    "set": lambda rows: {row["code"] for row in rows},
    "text": lambda rows: ", ".join(f"{row['name']} earns {row['pay']}" for row in rows),
    "frame": pd.DataFrame,
    "error": raise_with_row,
    "warning": warn_with_row,
}


def test_markers_are_found_in_text_and_in_unencrypted_hex():
    assert find_markers("pay = 73,519,846") == ["735198"]
    assert find_markers(repr(PEOPLE[0]).encode().hex()) == ["Quillf", "735198", "918273"]


@pytest.mark.parametrize("name", MECHANISMS)
@pytest.mark.parametrize(
    ("relation", "stop_early"),
    [(AddRemove(PERSON, around=PEOPLE), False), (ReplaceOne(PERSON, size=3, around=PEOPLE), True)],
    ids=["add-remove", "replace-one"],
)
def test_results_and_their_replays_quote_no_row(name, relation, stop_early):
    mechanism = MECHANISMS[name]
    result = dpaudit.audit(
        mechanism, PureDP(0.2), relation, runs=800, seed=0, stop_early=stop_early
    )
    replayed = dpaudit.replay(mechanism, result, around=PEOPLE, runs=300, seed=1)
    assert result.violated and replayed.violated
    assert not find_markers(
        *render_all_formats(result), *render_all_formats(replayed), repr(relation)
    )
    assert all(witness.profile is None for witness in result.witnesses)


@pytest.mark.parametrize("name", ["value", "one key"])
def test_control_without_sealing_the_event_quotes_the_dataset(name, monkeypatch):
    monkeypatch.setattr(AddRemove, "sealing_key", None)
    relation = AddRemove(PERSON, around=PEOPLE, max_size=3)
    assert find_markers(
        *render_all_formats(
            dpaudit.audit(MECHANISMS[name], PureDP(0.2), relation, runs=800, seed=0)
        )
    )


def raise_with_all_rows(rows):
    raise ValueError(f"bad rows: {rows}")


class Unreadable:
    def __init__(self, rows):
        self._rows = rows

    def __iter__(self):
        raise RuntimeError(self._rows)


def exit_with_rows(rows):
    raise SystemExit(str(rows))


def audit_around(mechanism, rows=PEOPLE, domain=PERSON):
    dpaudit.audit(mechanism, PureDP(1), AddRemove(domain, around=rows), runs=200, seed=0)


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: audit_around(raise_with_all_rows),
        lambda: audit_around(Unreadable),
        lambda: audit_around(exit_with_rows),
        lambda: audit_around(lambda rows: {row["name"]: len for row in rows}),
        lambda: audit_around(dpaudit.batched(lambda rows, size, rng: str(rows))),
        lambda: audit_around(len, domain=Rows(pay=Floats(0, 1))),
        lambda: audit_around(len, domain=Rows(name=Strings(3))),
        lambda: audit_around(len, domain=Floats(0, 1)),
        lambda: audit_around(len, rows=PEOPLE[0]),
    ],
)
def test_errors_quote_no_row(attempt):
    with pytest.raises(dpaudit.AuditError) as exc_info:
        attempt()
    assert not find_markers(*traceback.format_exception(exc_info.value))


def test_control_an_error_does_quote_other_datasets():
    with pytest.raises(dpaudit.MechanismError) as exc_info:
        dpaudit.audit(raise_with_all_rows, PureDP(1), Pairs([(PEOPLE, [])]), runs=200, seed=0)
    assert find_markers(str(exc_info.value))


def test_a_sealed_event_opens_only_with_its_key_and_hides_its_length():
    short, long = (Sealed.encrypt("outline", text, b"key") for text in (b"a", b"Quillfeather" * 9))
    assert long.decrypt(b"key").rstrip() == b"Quillfeather" * 9
    assert len(short.content) == len(long.content) and b"Quill".hex() not in long.content
    # The shared padding would show if the two had one keystream.
    assert short.content[-64:] != long.content[-64:]
    with pytest.raises(dpaudit.AuditError, match="does not open"):
        long.decrypt(b"another key")


def test_an_outline_names_no_attribute_and_no_number_of_columns():
    def get_outline(*paths):
        terms = [Term(1.0, Column("value", path), 0.0, 1.0) for path in paths]
        event = Threshold(Sum(terms), 0.5, True, 0.0)
        return str(seal_event(event, event, b"key"))

    assert not find_markers(get_outline("output._Quillfeather"))
    assert get_outline("output[0]", "output[1]") == get_outline(*(f"output[{n}]" for n in range(7)))
