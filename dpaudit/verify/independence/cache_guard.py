"""Withholds each violation that cached answers could explain, until a check rules them out."""

import math
from collections.abc import Iterable, Sequence

from dpaudit.claims import Claim
from dpaudit.events import HoldsSecret
from dpaudit.execution.sampler import Sampler
from dpaudit.neighbors import Pair
from dpaudit.options import Options
from dpaudit.power.resolution import ExperimentDesign
from dpaudit.result import Inconclusive
from dpaudit.verify.hypothesis import Finding
from dpaudit.verify.independence.cache_check import (
    CacheStatus,
    CopyCounts,
    check_for_cache,
    get_available_runs,
)
from dpaudit.verify.independence.constancy import ConstancyTracker
from dpaudit.verify.validation import ValidatedHypothesis

_MAX_CHECKS_PER_TEST = 3
# A reserve beyond the minimum takes at most this share of a test's runs.
_OPTIONAL_RESERVE_SHARE = 0.125
_RULED_OUT = CacheStatus.RULED_OUT, CacheStatus.RULED_OUT_EXCEPT_LIBRARIES
_SHARED_LIBRARIES_NOTE = (
    "A dataset always gave the same output, and so did fresh copies of the mechanism. They share "
    "its libraries and open files: if one of those caches answers, empty it on each call."
)
_WITHHELD_REASON = (
    "Outputs that never varied would refute the claim, but a correct mechanism that caches its "
    "answers gives such outputs too."
)


class CacheGuard:
    """A cached answer is one random draw, which a test would count once for each run."""

    def __init__(self, claim: Claim, options: Options, sampler: Sampler) -> None:
        self.constancy = ConstancyTracker()
        self._claim, self._sampler, self._alpha = claim, sampler, 1 - options.confidence
        self._statuses: dict[object, CacheStatus] = {}
        self._is_ruled_out = False

    @property
    def notes(self) -> list[str]:
        shares_libraries = CacheStatus.RULED_OUT_EXCEPT_LIBRARIES in self._statuses.values()
        return [_SHARED_LIBRARIES_NOTE] if shares_libraries else []

    def is_withheld(self, finding: Finding) -> bool:
        """Return whether `finding` is a violation that a cache may still explain."""
        witness, sides = finding.witness, finding.pair.sides
        if self._is_ruled_out or not witness.violated:
            return False
        columns = list(witness.event.list_columns())
        if witness.method == "secret":
            # Its bound uses no run on the neighbour, and a cache gives all hits or none.
            return witness.hits == witness.runs
        if self.constancy.has_separating_constant(sides, columns):
            return True
        constant_sides = {s for s in sides if not self.constancy.has_variation(s, columns)}
        if witness.hits == witness.runs and not witness.neighbor_hits:
            return bool(constant_sides)
        # The event varied, so a dataset is suspect only if its whole output is constant.
        return not constant_sides <= self._sampler.varying_datasets

    def compute_reserve(
        self, hypotheses: Sequence[ValidatedHypothesis], run_count: int, alpha: float
    ) -> int:
        """Return the runs to reserve for the check, out of a test's `run_count` at level `alpha`.

        It is 0 unless outputs look constant, so a noisy mechanism loses no power.
        """
        reserve = 0
        for hypothesis in hypotheses:
            pair, dataset_count = hypothesis.pair, self._count_constant_datasets(hypothesis)
            if self._is_ruled_out or not dataset_count:
                continue
            counts = self._compute_copy_counts(pair)
            max_optional = _OPTIONAL_RESERVE_SHARE * run_count
            optional_runs = int(min(counts.get_target_runs(dataset_count), max_optional))
            if dataset_count == 2 and 5 * counts.get_min_runs(dataset_count) > run_count:
                counts = self._compute_copy_counts(self._get_adjacent_pair(pair) or pair)
            check_runs = max(counts.get_min_runs(dataset_count), optional_runs)
            design = ExperimentDesign(max(run_count - check_runs, 2), alpha, (pair.distance,))
            is_secret = isinstance(hypothesis.predictions[0].event, HoldsSecret)
            if check_runs < run_count if is_secret else design.can_detect_event(self._claim, 1.0):
                reserve = max(reserve, check_runs)
        return reserve

    def check_violations(self, violations: Iterable[Finding]) -> None:
        """Check the pairs of `violations` until a cache is ruled out, or raise MechanismError."""
        pairs = {
            finding.pair.key: finding.pair
            for finding in violations
            if self._statuses.get(finding.pair.key) is not CacheStatus.NO_COPY
        }
        for pair in list(pairs.values())[:_MAX_CHECKS_PER_TEST]:
            if self._is_ruled_out:
                return
            self._statuses[pair.key] = status = self._check_pair(pair)
            self._is_ruled_out = status in _RULED_OUT

    def explain_withheld(self, findings: Iterable[Finding]) -> Inconclusive | None:
        """Return why the audit is inconclusive, if one of `findings` is withheld."""
        if not (pairs := [finding.pair for finding in findings if self.is_withheld(finding)]):
            return None
        statuses = {self._statuses.get(pair.key) for pair in pairs}
        if CacheStatus.NO_COPY in statuses:
            return Inconclusive(
                "possible-cache",
                f"{_WITHHELD_REASON} No independent copy of the mechanism could be made to tell "
                "them apart.",
                "Create objects that cannot be pickled, such as connections, inside the call, or "
                "run the mechanism through `python=`, which starts a new process for each copy.",
            )
        if CacheStatus.TOO_FEW_RUNS not in statuses:
            return Inconclusive(
                "possible-cache",
                f"{_WITHHELD_REASON} The audit was interrupted before it had checked for a cache.",
                "Run the audit to its end.",
            )
        counts = self._compute_copy_counts(self._get_adjacent_pair(pairs[0]) or pairs[0])
        check_runs = counts.get_target_runs(2)
        runs = max(2 * self._sampler.budget.runs, 2 * check_runs / _OPTIONAL_RESERVE_SHARE)
        return Inconclusive(
            "too-few-runs",
            f"{_WITHHELD_REASON} Too few runs were left to tell them apart.",
            f"Pass runs={100 * math.ceil(runs / 100)}.",
        )

    def _check_pair(self, pair: Pair) -> CacheStatus:
        """If too few runs remain, first check an adjacent pair, which needs fewer copies."""
        sampler, counts = self._sampler, self._compute_copy_counts(pair)
        is_constant = sampler.varying_datasets.isdisjoint(pair.sides)
        lacks_runs = get_available_runs(sampler) < counts.get_min_runs(2)
        if is_constant and lacks_runs and (adjacent := self._get_adjacent_pair(pair)):
            adjacent_counts = self._compute_copy_counts(adjacent)
            status = check_for_cache(
                sampler, adjacent.sides, adjacent_counts, requires_separation=True
            )
            if status is not CacheStatus.NOT_SEPARATED:
                return status
        return check_for_cache(sampler, pair.sides, counts)

    def _get_adjacent_pair(self, pair: Pair) -> Pair | None:
        return self._sampler.relation.stretch(pair, 0, 1) if pair.distance > 1 else None

    def _count_constant_datasets(self, hypothesis: ValidatedHypothesis) -> int:
        """Return the number of datasets on which the check is expected to need copies."""
        all_rates = [prediction.rates for prediction in hypothesis.predictions]
        if any(0 < hits == runs and not other_hits for hits, runs, other_hits, _ in all_rates):
            return 2
        if isinstance(hypothesis.predictions[0].event, HoldsSecret):
            # The datasets of a secret have not been run yet.
            return int(any(rates[0] for rates in all_rates))
        return sum(side not in self._sampler.varying_datasets for side in hypothesis.pair.sides)

    def _compute_copy_counts(self, pair: Pair) -> CopyCounts:
        epsilon = pair.distance * self._claim.claimed.get("epsilon", 1.0)
        return CopyCounts.from_epsilon(epsilon, self._alpha)
