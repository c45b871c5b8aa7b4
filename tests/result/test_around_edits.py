"""With `around`, nothing that the search selected by its effect on real rows is shown."""

import json
from collections import Counter

import pytest

import dpaudit
from dpaudit import AddRemove, Floats, Integers, PureDP, ReplaceOne, Result, Rows


def run_audit(mechanism, relation, run_count=2000, **options):
    return dpaudit.audit(
        mechanism, PureDP(1), relation, runs=run_count, seed=0, workers=1, **options
    )


def list_visible_edits(result):
    sides = (side for w in result.witnesses for side in (w.dataset, w.neighbor))
    return [edit for side in sides for edit in side["edits"]]


def has_duplicate(ages):
    return len(set(ages)) < len(ages) and Counter(ages)[max(ages[:3], default=0)] > 1


def test_a_duplicate_of_a_real_record_is_sealed_and_replays():
    ages = [31, 45, 77]
    result = run_audit(has_duplicate, AddRemove(Integers(0, 120), around=ages, min_size=3), 20_000)
    assert result.violated
    assert 77 not in [record for edit in list_visible_edits(result) for record in edit["insert"]]
    assert "[77]" not in str(result) + result.to_markdown() and "sealed edit" in str(result)
    saved = Result.from_json(result.to_json())
    assert dpaudit.replay(has_duplicate, saved, around=ages, runs=400, seed=1).violated


def test_a_replacement_does_not_reveal_the_replaced_value():
    result = run_audit(sum, ReplaceOne(Integers(0, 1), size=3, around=[0, 1, 1]), 400)
    assert result.violated and not list_visible_edits(result)


@pytest.mark.parametrize("max_size", [None, 5], ids=["addition", "removal"])
def test_a_persons_id_and_row_count_are_sealed(max_size):
    rows = [{"uid": uid} for uid in (0, 1, 1, 1, 2)]
    relation = AddRemove(Rows(uid=Integers(0, 99)), person="uid", around=rows, max_size=max_size)
    result = run_audit(len, relation, 400)
    assert result.violated and not list_visible_edits(result)
    assert dpaudit.replay(len, result, around=rows, runs=400, seed=1).violated


def test_a_secrets_limit_does_not_depend_on_the_outputs_width():
    def pad_last(values):
        return [*values[-1:], *[0.0] * int(values[0])]

    limits = []
    for first in (31.0, 77.0):
        result = run_audit(pad_last, AddRemove(Floats(0, 120), around=[first], min_size=1))
        events = [witness["event"] for witness in json.loads(result.to_json())["witnesses"]]
        limits.append({event["most"] for event in events if "most" in event})
    assert limits[0] and limits[0] == limits[1]


def test_a_note_names_no_attribute_of_the_output():
    class Output:
        def __init__(self, ages):
            self.size = len(ages)
            setattr(self, f"_age_{max(ages, default=0)}", lambda: None)

    result = run_audit(Output, AddRemove(Integers(0, 120), around=[77]), 400)
    assert "Not audited" in str(result) and "age_77" not in result.to_json()


def test_an_error_does_not_show_the_edit():
    def exit_on_duplicate(ages):
        if has_duplicate(ages):
            raise SystemExit
        return 0

    with pytest.raises(dpaudit.MechanismError, match=r"sys\.exit") as exc_info:
        run_audit(exit_on_duplicate, AddRemove(Integers(0, 120), around=[31, 45, 77]), 20_000)
    assert "insert" not in str(exc_info.value) and "77" not in str(exc_info.value)


def test_verbose_output_is_not_suppressed(capfd):
    run_audit(len, AddRemove(Integers(0, 120), around=[77]), 400, verbose=True)
    assert "best predicted bound" in capfd.readouterr().err
