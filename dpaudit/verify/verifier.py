"""Tests hypotheses on fresh samples and allocates `alpha` among them, for audits and replays."""

import contextlib
from collections.abc import Iterable, Iterator

from dpaudit.claims import Claim
from dpaudit.claims.epsilon_delta import EpsilonDelta
from dpaudit.execution.budget import TimeBudgetExceeded
from dpaudit.execution.sampler import Sampler
from dpaudit.options import Options
from dpaudit.result import Inconclusive
from dpaudit.verify.fixed_test import FixedTest
from dpaudit.verify.hypothesis import Finding, Hypothesis
from dpaudit.verify.hypothesis_test import HypothesisTest
from dpaudit.verify.independence.cache_guard import CacheGuard
from dpaudit.verify.sequential_test import SequentialTest
from dpaudit.verify.validation import (
    HypothesisRejectedError,
    ValidatedHypothesis,
    confirm_chain,
    validate_hypothesis,
)

_DRIFT_NOTE = (
    "The mechanism's outputs changed over time or between workers. Both datasets were run in "
    "turns, so the bounds describe its average, and a leak may have been missed."
)
_VOID_SECRET_NOTE = (
    "The secret record showed up in a run without it, so that test was void. The mechanism seems "
    "to remember data from earlier calls."
)


def compute_round_alpha(options: Options, round_number: int | None) -> float:
    """Return a round's alpha. A log has no last round, so rounds get 1/2, 1/6, 1/12, … of it."""
    divisor = 1 if round_number is None else round_number * (round_number + 1)
    return (1 - options.confidence) / divisor


class Verifier:
    """All bounds in `findings` hold together with probability `options.confidence`.

    This is true for any number and choice of hypotheses, because each test's alpha is allocated
    before its runs are drawn. A hypothesis that fails validation is skipped.
    """

    def __init__(
        self, claim: Claim, options: Options, sampler: Sampler, round_number: int | None = None
    ) -> None:
        self.claim, self.options, self.sampler = claim, options, sampler
        self.alpha = compute_round_alpha(options, round_number)
        self.remaining_alpha_share = 1.0
        self._tests: list[HypothesisTest] = []
        self._cache_guard = CacheGuard(claim, options, sampler)

    @property
    def findings(self) -> list[Finding]:
        """All findings except the violations that a cache may explain: see `cache_inconclusive`."""
        return [f for f in self._all_findings if not self._cache_guard.is_withheld(f)]

    @property
    def cache_inconclusive(self) -> Inconclusive | None:
        """The reason why the audit is not a pass, if `findings` omits a violation."""
        return self._cache_guard.explain_withheld(self._all_findings)

    @property
    def _all_findings(self) -> list[Finding]:
        return [finding for test in self._tests for finding in test.findings]

    @property
    def violations(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.witness.violated]

    @property
    def notes(self) -> list[str]:
        secrets = (f.witness for f in self.findings if f.witness.method == "secret")
        conditions = {
            _DRIFT_NOTE: any(
                isinstance(test, FixedTest) and test.has_drifted for test in self._tests
            ),
            _VOID_SECRET_NOTE: any(witness.log_chance == 0 for witness in secrets),
        }
        return [note for note, applies in conditions.items() if applies] + self._cache_guard.notes

    def test_hypotheses(
        self,
        hypotheses: Iterable[Hypothesis],
        max_runs: int,
        alpha_share: float,
        is_final: bool = False,
    ) -> None:
        """Run a fixed-size test with `alpha_share` of alpha, capped at the remaining share.

        Unless `is_final`, the test stops once the observed rates are within the claim.
        """
        if alpha := self._allocate_alpha(alpha_share):
            test = FixedTest(
                self.claim, self.options, self.sampler, alpha, self._cache_guard, not is_final
            )
            self._tests.append(test)
            with self._enter_confirmation():
                test.run_hypotheses(self._validate_hypotheses(hypotheses), max_runs)

    def open_bets(self, alpha_share: float) -> SequentialTest | None:
        """Start a sequential test for `place_bet`. Return None unless the claim is (ε, δ)."""
        if not isinstance(self.claim, EpsilonDelta) or not (
            alpha := self._allocate_alpha(alpha_share)
        ):
            return None
        test = SequentialTest(self.claim, self.options, self.sampler, alpha, self._cache_guard)
        self._tests.append(test)
        return test

    def place_bet(self, test: SequentialTest, hypothesis: Hypothesis, max_runs: int) -> bool:
        """Run one round of `test`, and return whether `hypothesis` was valid."""
        if validated := self._validate_hypotheses([hypothesis]):
            test.run_round(validated[0], max_runs)
        return bool(validated)

    def close_bets(self, test: SequentialTest, illustration: Hypothesis) -> None:
        with self._enter_confirmation():
            for validated in self._validate_hypotheses([illustration]):
                test.finalize_findings(validated)

    def _allocate_alpha(self, alpha_share: float) -> float:
        alpha_share = min(alpha_share, self.remaining_alpha_share) if alpha_share > 0 else 0.0
        self.remaining_alpha_share -= alpha_share
        return alpha_share * self.alpha

    def _validate_hypotheses(self, hypotheses: Iterable[Hypothesis]) -> list[ValidatedHypothesis]:
        accepted = []
        for hypothesis in hypotheses:
            try:
                validated = validate_hypothesis(hypothesis, self.claim, self.options, self.sampler)
            except HypothesisRejectedError:
                continue
            if confirm_chain(validated.pair, self.options, self.sampler):
                accepted.append(validated)
        return accepted

    @contextlib.contextmanager
    def _enter_confirmation(self) -> Iterator[None]:
        """Set the phase to "confirm", and check the violations for cached answers on exit."""
        self.sampler.phase = "confirm"
        try:
            yield
        except TimeBudgetExceeded:
            # An interim look may already show a violation.
            self._check_for_cache()
            raise
        self._check_for_cache()
        self.sampler.phase = "search"

    def _check_for_cache(self) -> None:
        self._cache_guard.check_violations(f for f in self._all_findings if f.witness.violated)
