import bz2
import gzip
import io
import lzma
import math
import pickle
import sys
import tarfile
import traceback
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dpaudit import Categories, Floats, Integers, Rows, Strings, limits
from dpaudit.errors import UsageError
from dpaudit.tables import read_records, read_scores

CSV = b"member,score\n1,0.5\n0,-1.25\n1,2\n"
MATRIX = np.array([[1, 0.5], [0, -1.25], [1, 2]])
FRAME = pd.DataFrame({"Score": MATRIX[:, 1], "member": [True, False, True]}, index=[7, 3, 4])
PEOPLE = Rows(age=Integers(0, 99), city=Strings())


def capture_bytes(write, *args, **options):
    file = io.BytesIO()
    write(file, *args, **options)
    return file.getvalue()


def make_npy(array):
    return capture_bytes(np.save, array)


def make_parquet(**columns):
    return capture_bytes(lambda file: pq.write_table(pa.table(columns), file))


def make_zip(*names):
    def write_archive(file):
        with zipfile.ZipFile(file, "w") as archive:
            for name in names:
                archive.writestr(name, CSV)

    return capture_bytes(write_archive)


SCORE_FILES = {
    "gzip": gzip.compress(CSV),
    "gzip in parts": gzip.compress(CSV[:20]) + gzip.compress(CSV[20:]),
    "matrix": make_npy(MATRIX),
    "big-endian halves": make_npy(np.asfortranarray(MATRIX.astype(">f2"))),
    "fields": make_npy(FRAME.to_records()),
    "big-endian fields": make_npy(
        np.array(list(map(tuple, MATRIX)), [("member", ">i4"), ("score", "f4")])
    ),
    "texts": make_npy(MATRIX.astype(str)),
    "gzipped matrix": gzip.compress(make_npy(MATRIX)),
    "parquet": capture_bytes(FRAME.to_parquet),
    "nullable parquet": capture_bytes(FRAME.convert_dtypes().to_parquet),
    "parquet with more": make_parquet(
        more=[[1], [], [2]], member=["yes", "no", "1"], score=MATRIX[:, 1]
    ),
    "savetxt": capture_bytes(np.savetxt, MATRIX, header="member,score", delimiter=","),
    "savetxt with spaces": capture_bytes(
        np.savetxt, MATRIX, header="Run 7\nmember score", fmt="%8.3f"
    ),
    "savetxt with tabs": capture_bytes(
        np.savetxt, MATRIX, "%g", "\t", header="member\tscore", comments="#"
    ),
    "comment above the header": b"# member,score\n" + CSV,
    "title like a signature": b"PAR1 study\n" + CSV,
}


@pytest.mark.parametrize("name", SCORE_FILES)
def test_every_format_gives_the_same_scores(write_table, name):
    members, non_members = read_scores(write_table(SCORE_FILES[name]))
    assert (members.tolist(), non_members.tolist()) == ([0.5, 2], [-1.25])


@pytest.mark.parametrize(
    ("content", "domain", "expected"),
    [
        (make_npy([1, 2]), Floats(0, 9), [1.0, 2.0]),
        (make_npy([[1.0], [2.0]]), Integers(0, 9), [1, 2]),
        (make_npy([0.1 + 0.2, math.nan]), Floats(0, 9, nan=True), [0.1 + 0.2, math.nan]),
        (make_npy([2**53 + 1]), Integers(0, 2**60), [2**53 + 1]),
        (make_npy([b"a", b"b"]), Strings(), ["a", "b"]),
        (make_npy([[3, 4]]), Rows(a=Integers(0, 3), b=Floats(4, 5)), [{"a": 3, "b": 4.0}]),
        (
            make_parquet(city=[" Oslo", "", "NA", "e\u0301"]),
            Strings(),
            [" Oslo", "", "NA", "e\u0301"],
        ),
        (make_parquet(n=[2**53 + 1, None]), Categories([2**53 + 1, None]), [2**53 + 1, None]),
        (make_parquet(id=[1, 2], value=[None, 1]), Floats(0, 9, nan=True), [math.nan, 1.0]),
        (make_parquet(plan=["a", None, ""]), Categories(["", "a", None]), ["a", None, ""]),
        (make_parquet(CITY=["Oslo"], age=[7]), PEOPLE, [{"age": 7, "city": "Oslo"}]),
        (capture_bytes(FRAME[["Score"]].to_parquet), Floats(-2, 2), [0.5, -1.25, 2.0]),
        (gzip.compress(b"age,city\n7,Oslo\n"), PEOPLE, [{"age": 7, "city": "Oslo"}]),
        (capture_bytes(np.savetxt, [1, 2], header="value"), Integers(0, 9), [1, 2]),
    ],
    ids=range(14),
)
def test_records_keep_their_values(write_table, content, domain, expected):
    assert repr(read_records(write_table(content), domain)) == repr(expected)


INVALID_FILES = [
    (make_zip("[Content_Types].xml", "xl/workbook.xml"), r"Excel workbook \(.xlsx"),
    (make_zip("scores.csv"), "zip archive"),
    (capture_bytes(np.savez, member=[1], score=[2]), r"\.npz"),
    (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", r"\.xls\)"),
    (gzip.compress(tarfile.TarInfo("scores.csv").tobuf()), "tar archive"),
    (bz2.compress(CSV), "bzip2"),
    (lzma.compress(CSV), "xz"),
    (gzip.compress(gzip.compress(CSV)), "gzipped twice"),
    (pickle.dumps(FRAME), "pickle"),
    (capture_bytes(FRAME.reset_index().to_feather), "Feather"),
    (FRAME.to_json(orient="records").encode(), "JSON"),
    (CSV.decode().encode("utf-16"), "not UTF-8 text"),
    (CSV.decode().encode("utf-16-be"), "not UTF-8 text"),
    (CSV.decode().encode("utf-32"), "not UTF-8 text"),
    (gzip.compress(CSV)[:-5], "gzip file is damaged"),
    (make_npy(MATRIX)[:-5], "npy file is damaged"),
    (make_npy(MATRIX).replace(b"(3, 2), }" + b" " * 14, b"(300000000000000, 2), }"), "damaged"),
    (make_npy(MATRIX) * 2, "data after its first array"),
    (make_npy(MATRIX.T), r"\(ndim=2\) has the wrong shape\D*'member', 'score' in that order"),
    (make_npy(MATRIX[0]), "ndim=1"),
    (make_npy(1.0), "ndim=0"),
    (make_npy(MATRIX[:, ::-1]), "Row 1, column 'member'"),
    (make_npy(MATRIX[:0]), "no rows"),
    (make_npy(MATRIX + 1j), "one number, boolean, date or text"),
    (capture_bytes(FRAME.to_parquet)[:-5], "Parquet file is damaged"),
    (make_parquet(member=[1], loss=[1]), "no column 'score'"),
    (make_parquet(member=[1], Score=[1], SCORE=[2]), "more than one column 'score'"),
    (make_parquet(member=[1], score=[[1, 2]]), "one number, boolean, date or text"),
    (make_parquet(member=[1, 0], score=[1.0, None]), "Row 2, column 'score': the cell is empty"),
    (make_parquet(member=[1, None], score=[1, 2]), "Row 2, column 'member': the cell is empty"),
]


@pytest.mark.parametrize(
    ("content", "message"), INVALID_FILES, ids=[text for _, text in INVALID_FILES]
)
def test_error_names_the_format_or_the_cause(write_table, content, message):
    with pytest.raises(UsageError, match=rf"table\.csv\. .*{message}"):
        read_scores(write_table(content))


def test_objects_are_never_unpickled(write_table, tmp_path):
    class DirectoryCreator:
        def __reduce__(self):
            return (tmp_path / "made").mkdir, ()

    with pytest.raises(UsageError, match="never unpickled"):
        read_records(write_table(make_npy([DirectoryCreator()])), Floats(0, 1))
    assert not (tmp_path / "made").exists()


def test_parquet_without_pyarrow_names_the_package(write_table, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(UsageError, match="pip install pyarrow"):
        read_scores(write_table(SCORE_FILES["parquet"]))


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(b"value\n" + b"a\n" * 6000),
        gzip.compress(make_npy(["a"] * 6000)),
        make_parquet(value=["a" * 12_000]),
        make_parquet(value=[1] * 6000),
    ],
    ids=range(4),
)
def test_size_limit_applies_to_the_uncompressed_table(write_table, monkeypatch, content):
    monkeypatch.setattr(limits, "MAX_TABLE_BYTES", 10_000)
    assert len(content) < limits.MAX_TABLE_BYTES
    with pytest.raises(UsageError, match="at most 10,000 bytes"):
        read_records(write_table(content), Strings())


@pytest.mark.parametrize("content", [make_npy([1, 2, 3]), make_parquet(n=[1, 2, 3])], ids=range(2))
def test_row_limit_applies_to_every_format(write_table, monkeypatch, content):
    monkeypatch.setattr(limits, "MAX_DATASET_RECORDS", 2)
    with pytest.raises(UsageError, match="at most 2 rows"):
        read_records(write_table(content), Floats(0, 9))


@pytest.mark.parametrize(
    "content",
    [
        b"age,city\nMARKED,MARKED\n",
        b"age,city\n1,MARKED\xe9\n",
        b'age,city\n1,"MARKED\n',
        gzip.compress(b"age,city\n100,MARKED\n"),
        make_npy([["100", "MARKED"]]),
        make_npy([[b"1", b"MARKED\xe9"]]),
        make_npy([[1, 2]]).replace(b"descr", b"MARKED"),
        make_parquet(age=["MARKED"], city=["MARKED"]),
        make_parquet(age=[1, 2], city=["MARKED", None]),
    ],
    ids=range(9),
)
def test_no_cell_is_in_an_error_its_chain_or_its_frames(write_table, content):
    with pytest.raises(UsageError) as exc_info:
        read_records(write_table(content), PEOPLE)
    error = exc_info.value
    assert (error.__context__, error.__cause__) == (None, None)
    traceback_with_locals = traceback.TracebackException(
        UsageError, error, error.__traceback__.tb_next, capture_locals=True
    )
    assert "MARKED" not in "".join(traceback_with_locals.format())
