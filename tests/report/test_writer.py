"""Files are written atomically."""

import os

import pytest

from dpaudit import AuditError
from dpaudit.report.files.writer import REPORT, check_targets, write_file


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_failed_write_keeps_the_old_file_and_leaves_no_temporary_file(
    tmp_path, monkeypatch, failure
):
    def raise_failure(_):
        raise failure

    path = tmp_path / "report.md"
    write_file(path, REPORT, "old ε")
    monkeypatch.setattr(os, "fsync", raise_failure)
    with pytest.raises(AuditError if isinstance(failure, OSError) else KeyboardInterrupt):
        write_file(path, REPORT, "new")
    assert path.read_text(encoding="utf-8").startswith("old ε")
    assert list(tmp_path.iterdir()) == [path]


def test_symlink_and_permissions_are_preserved(tmp_path):
    path, link = tmp_path / "report.md", tmp_path / "link.md"
    path.touch(mode=0o600)
    link.symlink_to(path)
    write_file(link, REPORT, b"new")
    assert link.is_symlink()
    assert (path.read_bytes()[:3], path.stat().st_mode & 0o777) == (b"new", 0o600)


def test_check_targets_writes_nothing(tmp_path):
    check_targets((tmp_path / "report.md", REPORT))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("missing/report.md", "directory does not exist"),
        (".", "name of a file"),
        ("pipe", "name of a file"),
        ("x" * 300, "Cannot write"),
    ],
    ids=["missing directory", "directory", "pipe", "long name"],
)
def test_unwritable_path_is_rejected_with_the_cause(tmp_path, name, cause):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(AuditError, match=cause):
        check_targets((tmp_path / name, REPORT))
