"""A damaged log is refused with the cause, and its finished results can still be read."""

import json
import zlib

import pytest

from dpaudit.auditing import rounds
from dpaudit.errors import UsageError


def write_records(path, format_line, records):
    texts = (json.dumps(record).encode() for record in records)
    path.write_bytes(format_line + b"".join(b'["%08x",%s]\n' % (zlib.crc32(t), t) for t in texts))


def remove_records(*prefix):
    return lambda records: [record for record in records if record[: len(prefix)] != list(prefix)]


def replace_records(kind, replace):
    return lambda records: [replace(r) if r[0] == kind else r for r in records]


DAMAGE = {
    "no `audit` record": remove_records("audit"),
    "no `round` record": remove_records("round"),
    "no `round` record before the first": remove_records("round", 1),
    "of round 2 follows the `round` record of round 1|follows its round's": remove_records(
        "round", 2
    ),
    "no `audit` record before the first `round`": lambda r: [r[1], r[0], *r[2:]],
    "second `audit` record": lambda records: [*records, records[0]],
    "number=1, but 3 was expected": lambda records: [*records, records[1]],
    "`audit` record has the wrong shape": replace_records("audit", lambda _: ["audit", {}]),
    "`round` record has the wrong shape": replace_records("round", lambda record: record[:-1]),
    "runs=0": replace_records("round", lambda record: [*record[:2], 0, None, 0]),
    "`call` record has the wrong shape": replace_records("call", lambda record: record[:-1]),
    "outputs of a `call` record": replace_records("call", lambda record: [*record[:-1], ["x"]]),
    "not a list": replace_records("step", lambda _: 7),
}


@pytest.mark.parametrize(("cause", "damage"), DAMAGE.items(), ids=DAMAGE)
def test_the_error_names_the_damage(project, cause, damage):
    project.write_files("def mechanism(data, rng): return len(data) + rng.laplace()")
    expected = [project.run_audit(runs=runs) for runs in (30, 60)]
    format_line, *lines = project.log_path.read_bytes().splitlines(keepends=True)
    write_records(project.log_path, format_line, damage([json.loads(line)[1] for line in lines]))
    project.assert_refused(f"is damaged at byte .*({cause})")
    assert rounds.read_log("log") == expected


def test_a_refusal_does_not_truncate_a_torn_last_line(project):
    project.write_files("def mechanism(data, rng): return len(data) + rng.laplace(0, 1.0)")
    project.run_audit()
    project.log_path.write_bytes(project.log_path.read_bytes()[:-9])
    project.replace_text("script.py", "1.0", "0.1")
    project.assert_refused("What has changed")


def test_several_corrupt_last_lines_are_not_treated_as_a_torn_write(project):
    project.write_files("def mechanism(data, rng): return len(data) + rng.laplace()")
    project.run_audit()
    format_line, content = project.log_path.read_bytes().split(b"\n", 1)
    project.log_path.write_bytes(format_line + b"\n" + content.replace(b"\n", b",\n"))
    project.assert_refused("does not match its checksum")


@pytest.mark.parametrize(
    "resave",
    [lambda data: data.replace(b"\n", b"\r\n"), bytes.rstrip, lambda data: data + b"\n \n"],
    ids=["crlf", "no final newline", "blank lines"],
)
def test_line_endings_do_not_matter(project, resave):
    project.write_files("def mechanism(data, rng): return len(data) + rng.laplace()")
    first = project.run_audit(runs=30)
    project.log_path.write_bytes(resave(project.log_path.read_bytes()))
    assert rounds.read_log("log") == [first]
    second = project.run_audit(runs=60)
    assert rounds.read_log("log") == [first, second]
    assert project.run_audit(runs=60) == second


def test_an_edited_result_is_not_silently_omitted(project):
    project.write_files("def mechanism(data, rng): return len(data) + rng.laplace()")
    project.run_audit()
    content = project.log_path.read_bytes()
    project.log_path.write_bytes(content.replace(b'"violated":false', b'"violated":true'))
    with pytest.raises(UsageError, match=r"a result on line \d+ that does not match"):
        rounds.read_log("log")
    project.log_path.write_bytes(content[:-9])
    assert rounds.read_log("log") == []


def test_a_newer_format_and_a_missing_log_are_reported(project):
    with pytest.raises(UsageError, match="has no readable file"):
        rounds.read_log("log")
    project.write_files("def mechanism(data, rng): return 0")
    project.log_path.parent.mkdir()
    project.log_path.write_text('"A log of dpaudit, format 4. It may hold outputs."\n')
    with pytest.raises(UsageError, match="has format 4"):
        project.run_audit()
