import math

import pandas as pd
import pytest

from dpaudit import Categories, Floats, Integers, Rows, Strings, limits
from dpaudit.errors import UsageError
from dpaudit.tables import read_records, read_scores

PEOPLE = Rows(age=Integers(0, 99), city=Strings(), income=Floats(0, 1e6))


@pytest.mark.parametrize(
    "content",
    [
        "member,score\n1,0.523\n0,-1.25\n1,2\n",
        "\ufeffMember;SCORE\r\nTRUE;0,523\r\nfalse;-1,25\r\nTrue;2\r\n",
        "member;score\r1;0.523\r0;-1.25\r1;2",
        "score\tmember\n0,523\t1\n−1,25\t0\n2\t1,0\n",
        'member,score\n"1","0,523"\n"0","-1,25"\n"1","2"\n',
        '"Run 7,\nMonday"\nRows,3\n\nmember , score \n\n1, 5.23e-1\n  \n0, -1.25\n1.0, 2\n,\n,\n',
        "sep=;\nmember;score\n1;0,523;\n0;-1,25;\n1;2;\n",
        ",member,score,note\n0,1,0.523,a\n1,0,-1.25\n2,yes,2,c\n",
        "member,score\n1,0.523\n" + "\n" * 5000 + "0,-1.25\n1,2\n",
        "member,score\n１,０．５２３\n0,－1.25\n1,2\n",
    ],
    ids=range(10),
)
def test_csv_variants_give_the_same_scores(write_table, content):
    members, non_members = read_scores(write_table(content))
    assert (members.tolist(), non_members.tolist()) == ([0.523, 2], [-1.25])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "file is empty"),
        ("member,score\n", "no rows below"),
        ("member,loss\n1,2\n", "no column 'score'"),
        ("member,score,score\n1,2,3\n", "Row 1 has the column 'score' twice"),
        ("Title\n\nmember,score\n1,2\n\n2,3\n", "Row 6, column 'member'"),
        ("member,score\n1,2\n0,\n", "Row 3, column 'score': the cell is empty"),
        ("member,score\n1,2\n0\n", "Row 3, column 'score': the cell is empty"),
        ("member,score\n1,2\n0,NaN\n", "Row 3, column 'score': the cell is not a number"),
        ("member,score\n1,True\n0,False\n", "Row 2, column 'score'"),
        ("member,score,note\n1,2,a\n,,b\n", "Row 3, column 'member'"),
        ("member,score\n1,0,5\n0,1,5\n", "Row 2 has more cells"),
        ("Title\nmember,score\n" + "1,2\n" * 200 + "0,1,5\n", "Row 203 has more cells"),
        ('Title\nmember,score\n1,2\n0,"3\n1,4\n', "Row 4 opens a quote"),
        ("0,1.5\nmember,score\n1,2\n", "Row 1 looks like data"),
        ("member;score\n1;1.234\n0;12\n", "Row 2, .* decimals or thousands"),
        ('member,score\n1,0.5\n0,"1,234"\n', "Row 3, .* both points and commas"),
        ("member,score\n1,2\x005\n", "NUL"),
        ("member,score\n1,2\n".encode("utf-16"), "UTF-8"),
        ("é\nmember,score\n1,2\n".encode("latin-1"), "UTF-8"),
    ],
    ids=range(19),
)
def test_invalid_score_file_is_rejected_with_its_row_and_cause(write_table, content, message):
    with pytest.raises(UsageError, match=f"table.csv.*{message}"):
        read_scores(write_table(content))


@pytest.mark.skipif(pd.__version__ < "3", reason="pandas 2 may round the last digit")
def test_scores_are_read_exactly(write_table):
    members, non_members = read_scores(write_table("member,score\n1,0.30000000000000004\n0,-inf\n"))
    assert (members[0], non_members[0]) == (0.1 + 0.2, -math.inf)


def test_rows_are_typed_by_their_domain(write_table):
    content = "People\nIncome;Age;City\n1234,5;34,0; Oslo \n\n2;7;007\n3;8;NA\n"
    records = read_records(write_table(content), PEOPLE)
    assert repr(records) == repr(
        [
            {"age": 34, "city": "Oslo", "income": 1234.5},
            {"age": 7, "city": "007", "income": 2.0},
            {"age": 8, "city": "NA", "income": 3.0},
        ]
    )


@pytest.mark.parametrize(
    ("content", "domain", "expected"),
    [
        ("value\n1,5\n\n2\n", Floats(0, 9), [1.5, 2.0]),
        ("1.5\n2\n", Floats(0, 9), [1.5, 2.0]),
        ("Title\n\nValue\n1\nn/a\n", Floats(0, 9, nan=True), [1.0, math.nan]),
        ("id,value\n7,9007199254740993\n8,TRUE\n", Integers(0, 2**60), [2**53 + 1, 1]),
        ("value\nParis, TX\n", Strings(), ["Paris, TX"]),
        ("value\nTRUE\n0\n", Categories([False, True]), [True, False]),
        ("a\nA\nB\nnull\n", Categories(["a", "A", "b", None]), ["a", "A", "b", None]),
    ],
)
def test_single_column_gives_plain_values(write_table, content, domain, expected):
    assert repr(read_records(write_table(content), domain)) == repr(expected)


@pytest.mark.parametrize(
    ("content", "domain", "message"),
    [
        ("age,city,income\n4711,Oslo,1\n", PEOPLE, "Row 2, column 'age'"),
        ("age,city,income\n4.711,Oslo,1\n", PEOPLE, "Row 2, column 'age'"),
        ("age,city,income\n1,Oslo,x4711\n", PEOPLE, "Row 2, column 'income'"),
        ("1,4711,1\n", PEOPLE, "no column 'age'"),
        ("value\n4711²\n", Floats(0, 1e9), "Row 2"),
        ("4711\n1\n", Floats(0, 9), "no column 'value'"),
        ("1,4711\n2,3\n", Floats(0, 9), "no column 'value'"),
        ("x4711\nb\n", Strings(), "no column 'value'"),
        ("value\n4711\n\nb\n", Strings(), "Row 3 is empty"),
        ("value\nab\n", Categories(["AB", "Ab"]), "Row 2"),
    ],
)
def test_record_errors_never_quote_a_cell(write_table, content, domain, message):
    path = write_table(content)
    with pytest.raises(UsageError, match=message) as exc_info:
        read_records(path, domain)
    assert "711" not in str(exc_info.value).replace(str(path), "")
    assert exc_info.value.__context__ is None


@pytest.mark.parametrize(
    "first_cell",
    ["$5", "5 kg", "12%", "1O", "USD 5", "<1", "?", "-", "N/A", "#N/A", "unknown", "1.2.3"],
)
@pytest.mark.parametrize("domain", [Floats(0, 9), Integers(0, 9), Categories([6, 7])], ids=repr)
def test_invalid_first_record_is_not_treated_as_a_header(write_table, first_cell, domain):
    with pytest.raises(UsageError, match="no column 'value'"):
        read_records(write_table(f"{first_cell}\n6\n7\n"), domain)


@pytest.mark.parametrize("name", ["value", "Value", "# value"])
def test_single_column_is_named_value(write_table, name):
    assert read_records(write_table(f"{name}\n6\n7\n"), Integers(0, 9)) == [6, 7]


@pytest.mark.parametrize("name", ["valeu", "age", "weight (kg)", "q1", "Größe", "# body weight"])
def test_single_column_with_another_name_is_rejected(write_table, name):
    with pytest.raises(UsageError, match="no column 'value'"):
        read_records(write_table(f"{name}\n6\n7\n"), Integers(0, 9))


@pytest.mark.parametrize("first_cell", ["group", "gruop b", "unrelated"])
def test_unknown_first_category_is_not_treated_as_a_header(write_table, first_cell):
    with pytest.raises(UsageError, match="no column 'value'"):
        read_records(write_table(f"{first_cell}\ngroup a\n"), Categories(["group a", "group b"]))


def test_oversized_and_missing_files_are_rejected(write_table, tmp_path, monkeypatch):
    with pytest.raises(UsageError, match="No such file"):
        read_scores(tmp_path / "absent.csv")
    monkeypatch.setattr(limits, "MAX_DATASET_RECORDS", 2)
    with pytest.raises(UsageError, match="at most 2 rows"):
        read_records(write_table("1\n2\n3\n"), Floats(0, 9))
    monkeypatch.setattr(limits, "MAX_TABLE_BYTES", 5)
    with pytest.raises(UsageError, match="at most 5 bytes"):
        read_records(write_table("1\n2\n3\n"), Floats(0, 9))


def test_path_with_a_null_character_is_rejected():
    with pytest.raises(UsageError, match="null character"):
        read_scores("scores\0.csv")


def test_the_default_header_of_pandas_is_not_read_as_a_record(write_table):
    content = pd.Series([6, 7]).to_csv(index=False)
    with pytest.raises(UsageError, match="first row may be another header") as zero_error:
        read_records(write_table(content), Integers(0, 9))
    with pytest.raises(UsageError) as header_error:
        read_records(write_table("age\n6\n7\n"), Integers(0, 9))
    assert str(zero_error.value) == str(header_error.value)
    assert read_records(write_table("value\n" + content), Integers(0, 9)) == [0, 6, 7]
