"""Exit status 4, alone and combined with other statuses."""

import json

import msgspec
import pytest

from dpaudit import Result
from dpaudit.result import Inconclusive

SPEC = """\
mechanism = "user.py:noisy_count"
neighbors = { kind = "add-remove", records = "floats:0:1" }
options = { runs = 2000, seed = 1 }
"""
TRUE_CLAIM, FALSE_CLAIM, INCONCLUSIVE_CLAIM = (
    f"[[claims]]\nepsilon = {epsilon}\n" for epsilon in (2, 0.1, 3)
)


@pytest.fixture(autouse=True)
def inconclusive_at_epsilon_3(monkeypatch):
    from_witnesses = Result.from_witnesses

    def build_result(claim, *arguments, **details):
        inconclusive = Inconclusive("no-effect", "Nothing varied.", "Return it.")
        result = from_witnesses(claim, *arguments, **details)
        return msgspec.structs.replace(
            result, inconclusive=inconclusive if claim.epsilon == 3 else None
        )

    monkeypatch.setattr(Result, "from_witnesses", build_result)


def test_check_replay_and_scores_exit_4(run_cli, directory):
    flags = "--epsilon 3 --neighbors add-remove --records floats:0:1 --runs 2000 --seed 1"
    first = run_cli(f"check user.py:noisy_count {flags} --json")
    assert (first.exit_code, json.loads(first.stdout)["verdict"]) == (4, "inconclusive")
    (directory / "saved.json").write_text(first.stdout)
    (directory / "scores.csv").write_text("member,score\n" + "1,1\n0,0\n1,0\n0,1\n" * 50)
    for line in (
        "replay saved.json user.py:noisy_count --runs 2000",
        "scores scores.csv --epsilon 3",
    ):
        invocation = run_cli(f"{line} --seed 1")
        assert invocation.exit_code == 4 and invocation.stdout.startswith(
            "Inconclusive. Nothing varied."
        )


@pytest.mark.parametrize(
    ("claims", "status"),
    [
        (INCONCLUSIVE_CLAIM + TRUE_CLAIM, 4),
        (INCONCLUSIVE_CLAIM + FALSE_CLAIM, 1),
        (INCONCLUSIVE_CLAIM + 'expect = "violation"', 4),
        (INCONCLUSIVE_CLAIM + 'expect = "inconclusive"', 0),
        (TRUE_CLAIM + 'expect = "inconclusive"', 1),
    ],
)
def test_spec_can_expect_inconclusive_and_violation_takes_precedence(
    run_cli, directory, claims, status
):
    (directory / "a.toml").write_text(SPEC + claims)
    assert run_cli("run a.toml").exit_code == status


def test_bad_spec_takes_precedence_over_inconclusive(run_cli, directory):
    (directory / "a.toml").write_text(SPEC + INCONCLUSIVE_CLAIM)
    (directory / "b.toml").write_text("title =")
    invocation = run_cli("run .")
    assert invocation.exit_code == 2 and invocation.stdout.endswith(
        "a.toml  INCONCLUSIVE\nb.toml  BAD SPEC\n"
    )
