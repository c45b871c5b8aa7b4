"""A command replaces only files that dpaudit wrote, checks them first, and loses no output."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from dpaudit.report import pictures
from dpaudit.report.files import writer
from dpaudit.report.files.report_files import list_report_targets

CHECK = (
    "check user:noisy_count --epsilon 0.2 --neighbors add-remove --records floats:0:1 "
    "--runs 2000 --seed 1"
)
SPEC = """\
mechanism = "user.py:noisy_count"
neighbors = { kind = "add-remove", records = "floats:0:1", around = "people.csv" }
claims = [{ epsilon = 5 }]
"""
UNSTAMPED_SPEC = """\
mechanism = "user.py:noisy_count"
claims = [
    { epsilon = 0.2 },
]

[neighbors]
kind = "add-remove"
records = "floats:0:1"

[options]
runs = 2000
seed = 1
"""
STAMP_47D8276 = """
# This spec was written by dpaudit, which replaces it only while it is unedited: e8e83489938c
"""


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture
def interrupted_audit(monkeypatch):
    """Every audit ends immediately, with exit status 130."""

    def raise_interrupt(*arguments, **keywords):
        raise KeyboardInterrupt

    monkeypatch.setattr("dpaudit.auditing.run_audit", raise_interrupt)


@pytest.mark.parametrize(
    "line",
    [
        "scores scores.csv --epsilon 1 --report scores.csv",
        "run a.toml --report people.csv",
        "run a.toml --report user.py",
        "run a.toml --report link.md",
        "run a.toml --report notes",
        "run . --report site",
        f"{CHECK} --report user.py",
        f"{CHECK} --report site/index.md",
        f"{CHECK} --report figure.md",
        f"{CHECK} --save-spec a.toml",
        f"{CHECK} --save-spec new.txt --report new.txt",
    ],
)
def test_user_file_is_rejected_before_the_audit(run_cli, directory, interrupted_audit, line):
    for name in ("site", "notes"):
        (directory / name).mkdir()
    (directory / "a.toml").write_text(SPEC)
    (directory / "people.csv").write_text("value\n0.5\n")
    (directory / "link.md").symlink_to("people.csv")
    (directory / "scores.csv").write_text("member,score\n" + "1,1\n0,0\n" * 50)
    (directory / "site/index.md").write_text("# Audits\n\nOurs are listed here.\n")
    (directory / "notes/a.md").write_text("# Notes\n")
    Image.new("RGB", (792, 385)).save(directory / "figure-delta.png")
    before = read_files(directory)
    invocation = run_cli(line)
    assert (invocation.exit_code, invocation.stdout, read_files(directory)) == (2, "", before)
    assert "Cannot write" in invocation.stderr


def test_generated_files_are_replaced_until_they_are_edited(run_cli, directory):
    line = f"{CHECK} --report r.md --save-spec a.toml"
    (directory / "r-logo.png").write_text("not a name that a picture gets")
    assert run_cli(line).exit_code == 1
    target_names = {path.name for path, _ in list_report_targets(Path("r.md"))}
    assert target_names == {path.name for path in directory.glob("r[-.]*")} - {"r-logo.png"}
    report = directory / "r.md"
    report.write_bytes(report.read_bytes().replace(b"\n", b"\r\n"))
    assert run_cli(f"{line} --seed 77").exit_code == 1 and "`77`" in report.read_text("utf-8")
    assert run_cli(f"{CHECK} --report a.toml").exit_code == 2
    for path in (report, directory / "a.toml"):
        original = path.read_bytes()
        for edited in (original + b"# Mine.\n", original.replace(b"0.2", b"0.3")):
            path.write_bytes(edited)
            assert (run_cli(line).exit_code, path.read_bytes()) == (2, edited)
        path.write_bytes(original)


def test_spec_saved_by_47d8276_is_replaceable(run_cli, directory, interrupted_audit):
    (directory / "a.toml").write_text(UNSTAMPED_SPEC + STAMP_47D8276)
    assert run_cli(f"{CHECK} --seed 77 --save-spec a.toml").exit_code == 130
    assert "seed = 77" in (directory / "a.toml").read_text()


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_result_in_format_1_is_replaceable(tmp_path, newline):
    content = (Path(__file__).parents[1] / "result/format_1.json").read_bytes()
    (tmp_path / "result.json").write_bytes(content.replace(b"\n", newline))
    writer.check_targets((tmp_path / "result.json", writer.RESULT))


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        (f"{CHECK} --save-spec a.toml", "spec"),
        (f"{CHECK} --report old.md", "report"),
        (f"{CHECK} --report figure.md", "picture"),
        ("run . --report .", "index"),
    ],
)
def test_unstamped_file_with_dpaudit_layout_is_rejected(
    run_cli, directory, interrupted_audit, line, kind
):
    (directory / "a.toml").write_text(UNSTAMPED_SPEC)
    (directory / "old.md").write_text("# Audit\n\n## Reproduce\n\n- versions: `dpaudit 0.1.0`\n")
    index = "# Audits\n\nSpecs: 1, of which 0 failed. A bound on δ is at the claimed ε.\n"
    (directory / "index.md").write_text(index, "utf-8")
    Image.new("P", (792, 385)).save(directory / "figure-delta.png", bits=8)
    before = read_files(directory)
    invocation = run_cli(line)
    assert (invocation.exit_code, read_files(directory)) == (2, before)
    assert f"is not an unedited {kind} from dpaudit" in invocation.stderr


def test_unstamped_spec_still_runs(run_cli, directory):
    (directory / "a.toml").write_text(UNSTAMPED_SPEC)
    assert run_cli("run a.toml").exit_code == 1


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize(
    ("line", "report_name"),
    [(f"{CHECK} --json --report r.md", "r.md"), ("run . --runs 400 --report out", "out/index.md")],
)
def test_full_stdout_does_not_lose_the_report(directory, line, report_name):
    (directory / "a.toml").write_text(SPEC.replace(', around = "people.csv"', ""))
    with open("/dev/full", "w") as full_device:
        command = [sys.executable, "-m", "dpaudit", *line.split()]
        invocation = subprocess.run(command, stdout=full_device, stderr=subprocess.PIPE, text=True)
    assert invocation.returncode == 2 and "standard output: No space left" in invocation.stderr
    assert "pure DP" in (directory / report_name).read_text("utf-8")


def test_picture_error_loses_neither_the_json_nor_the_markdown(run_cli, directory, monkeypatch):
    monkeypatch.setattr(pictures, "draw_result", lambda result: 1 / 0)
    invocation = run_cli(f"{CHECK} --json --report r.md")
    assert (invocation.exit_code, json.loads(invocation.stdout)["verdict"]) == (3, "violation")
    assert "Violation found" in (directory / "r.md").read_text("utf-8")
