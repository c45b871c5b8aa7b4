"""Reports on the results of real audits."""

import dpaudit
from dpaudit.report.document import Document, Entry
from dpaudit.report.files.report_files import write_report


def test_report_with_around_shows_no_real_row(tmp_path):
    rows = ["Alvarez", "Brzezinski", "Chukwu", "Chukwu"]
    neighbors = dpaudit.AddRemove(dpaudit.Strings(), around=rows)
    result = dpaudit.audit(sorted, dpaudit.PureDP(1), neighbors, runs=2000, seed=0, workers=1)
    write_report(Document("Names", entries=[Entry(result)]), tmp_path / "report.md")
    for output in (str(result), (tmp_path / "report.md").read_text(encoding="utf-8")):
        assert "Violation found" in output
        assert "your dataset" in output
        assert not any(row in output for row in rows)


def test_data_dependent_error_is_explained_and_escaped():
    def raise_if_empty(data):
        if not data:
            raise ValueError("\x1b[2J<b>empty</b>")

    neighbors = dpaudit.AddRemove(dpaudit.Integers(0, 1))
    result = dpaudit.audit(raise_if_empty, dpaudit.PureDP(1), neighbors, runs=2000, seed=0)
    assert 'ignore="errors"' in str(result)
    assert "\x1b" not in str(result) + result.to_markdown()
    assert str(dpaudit.Result.from_json(result.to_json())) == str(result)
