"""Sets up the runner and the verifier for an audit or a replay, and builds its result."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from threadpoolctl import ThreadpoolController

from dpaudit.auditing.assessment import Assessment
from dpaudit.auditing.rounds import (
    AdviceInputs,
    get_advice_inputs,
    get_finished_result,
    merge_earlier_rounds,
    restore_witness_datasets,
)
from dpaudit.checkpoint.call_validation import check_logged_calls
from dpaudit.checkpoint.log import Log
from dpaudit.checkpoint.logged_runner import LoggedRunner
from dpaudit.claims import Claim
from dpaudit.errors import AuditInterrupted
from dpaudit.events.score import join_truncated
from dpaudit.execution.budget import DEFAULT_RUNS, PLANNED_DEADLINE, Budget, TimeBudgetExceeded
from dpaudit.execution.mechanism import get_mechanism_name, resolve_mechanism
from dpaudit.execution.runner import Runner
from dpaudit.execution.sampler import Progress, Sampler
from dpaudit.execution.session import Job
from dpaudit.explain import explain_witness
from dpaudit.neighbors import Pair, Relation
from dpaudit.options import Options, resolve_seed
from dpaudit.outputs import Table
from dpaudit.power.resolution import estimate_runs_to_expose, estimate_runs_to_pass
from dpaudit.result import Inconclusive, Result
from dpaudit.search.hypotheses import Proposal
from dpaudit.search.survey import Survey
from dpaudit.verify import Hypothesis, Verifier
from dpaudit.verify.verifier import compute_round_alpha


class Harness:
    def __init__(
        self,
        source: str,
        mechanism: Any,
        claim: Claim,
        relation: Relation,
        pairs: Sequence[Pair],
        options: Options,
        progress: Progress | None,
    ) -> None:
        mechanism = resolve_mechanism(mechanism, options.python)
        self.source, self.claim, self.relation, self.options = source, claim, relation, options
        self.job = Job(mechanism, relation, resolve_seed(options.seed), options.timeout)
        self.log = log = None if options.log is None else Log(mechanism, claim, relation, options)
        if log:
            self.job = replace(self.job, calling_scripts=log.fingerprint.scripts)
        self._pairs = pairs
        round_number = log.round.number if log else None
        options = log.get_round_options(options) if log else options
        alpha = compute_round_alpha(options, round_number)
        self.budget = Budget(options, _iter_useful_runs(claim, alpha))
        first_datasets = list(dict.fromkeys(d for pair in pairs[:3] for d in pair.sides))
        runner_arguments = self.job, options, first_datasets, self.budget
        self.runner = LoggedRunner(*runner_arguments, log) if log else Runner(*runner_arguments)
        self.sampler = Sampler(self.runner, self.budget, source, progress)
        self.verifier = Verifier(claim, options, self.sampler, round_number)
        self.survey = Survey()
        self.min_listed_pair_runs: int | None = None
        self.inconclusive: Inconclusive | None = None
        self.notes: list[str] = []
        self.cut_short: str | None = None
        self._tables: dict[Hypothesis, Sequence[Table]] = {}
        self._final_hypotheses: list[Hypothesis] = []

    def run(self, run_stages: Callable[[], None], isolate: bool) -> Result:
        """Call `run_stages` and build the result, unless the log already has this round's."""
        with self.log or contextlib.nullcontext():
            if self.log and self.log.is_resumed:
                self._check_log(self.log, isolate)
                if (result := get_finished_result(self.log)) is not None:
                    self.survey.noises, self.budget.seconds_per_run = get_advice_inputs(self.log)
                    return result
            return self._run_stages(run_stages, isolate)

    def _check_log(self, log: Log, isolate: bool) -> None:
        datasets = [dataset for pair in self._pairs for dataset in pair.sides]
        datasets += restore_witness_datasets(log, self.relation)
        try:
            with _get_thread_pools().limit(limits=1, user_api="blas"):
                check_logged_calls(log, self.job, self.options, datasets, isolate)
        except KeyboardInterrupt:
            raise AuditInterrupted(None) from None

    def _run_stages(self, run_stages: Callable[[], None], isolate: bool) -> Result:
        try:
            self.runner.start_execution(isolate)
            # BLAS threads would only spin on the small matrices here, and would round differently.
            with _get_thread_pools().limit(limits=1, user_api="blas"):
                run_stages()
        except TimeBudgetExceeded:
            self.sampler.check_any_success()
        except KeyboardInterrupt:
            self.cut_short = "interrupted"
            result = self._build_result()
            raise AuditInterrupted(result if result.witnesses else None) from None
        finally:
            self.runner.close()
        return self._build_result()

    def register_hypothesis(self, proposal: Proposal) -> Hypothesis:
        """Return the hypothesis of `proposal`, and store its tables for `explain_witness`."""
        self._tables[proposal.hypothesis] = proposal.tables
        return proposal.hypothesis

    def test_proposals(
        self, proposals: list[Proposal], run_count: int, alpha_share: float, is_final: bool = False
    ) -> None:
        """Test `proposals` within the time budget. Only a final test reports non-violations."""
        hypotheses = list(map(self.register_hypothesis, proposals))
        if is_final:
            self._final_hypotheses += hypotheses
        weights = [hypothesis.weight for hypothesis in hypotheses]
        costs = [max(map(self.sampler.estimate_run_seconds, p.pair.sides)) for p in proposals]
        if seconds := sum(weight * cost for weight, cost in zip(weights, costs, strict=True)):
            remaining_seconds = self.budget.get_remaining_seconds(PLANNED_DEADLINE)
            run_count = int(min(run_count, remaining_seconds * sum(weights) / seconds))
        self.verifier.test_hypotheses(hypotheses, run_count, alpha_share, is_final)

    def _build_result(self) -> Result:
        options, relation, verifier = self.options, self.relation, self.verifier
        findings = [
            f
            for f in verifier.findings
            if f.witness.violated or f.hypothesis in self._final_hypotheses
        ]
        is_complete = any(finding.hypothesis in self._final_hypotheses for finding in findings)
        assessment = Assessment(
            verifier, findings, self.survey, is_complete, self.min_listed_pair_runs
        )
        inconclusive = None
        if not verifier.violations:
            expects_effect = self.source == "audit"
            inconclusive = self.inconclusive or assessment.find_inconclusive_reason(expects_effect)
        notes = [*self.runner.notes, *self.notes, *verifier.notes]
        if self.sampler.unread_descriptions and self.job.has_real_rows:
            # Attribute names and row counts of an output may come from the real rows.
            notes.append("Not audited: some parts of the output. Omit `around` to list them.")
        elif self.sampler.unread_descriptions:
            unread = join_truncated(sorted(self.sampler.unread_descriptions), "; ", "parts")
            notes.append(f"Not audited: {unread}.")
        witnesses = [
            explain_witness(f.witness, self._tables.get(f.hypothesis, ()), relation)
            for f in findings
        ]
        result = Result.from_witnesses(
            self.claim,
            witnesses,
            inconclusive=inconclusive,
            resolution=assessment.compute_resolution(),
            runs=self.budget.used_runs,
            budget=self.budget.runs,
            seed=self.job.seed,
            confidence=options.confidence,
            source=self.source,
            mechanism=get_mechanism_name(self.job.mechanism),
            neighbors=relation.to_data(),
            relation=repr(relation),
            around=relation.fingerprint,
            ignore=options.ignore,
            max_distance=options.max_distance,
            stop_early=options.stop_early,
            cut_short=self.cut_short or ("out of time" if self.budget.has_timed_out else None),
            notes=tuple(dict.fromkeys(notes)),
        )
        advice_inputs = AdviceInputs(self.survey.noises, self.budget.seconds_per_run)
        return merge_earlier_rounds(result, self.log, advice_inputs) if self.log else result


def _iter_useful_runs(claim: Claim, alpha: float) -> Iterator[float]:
    """Yield the runs that refute a mechanism with no noise, then those that a pass needs."""
    yield estimate_runs_to_expose(claim, alpha)
    yield min(estimate_runs_to_pass(claim, alpha, None), DEFAULT_RUNS)


@functools.cache
def _get_thread_pools() -> Any:
    return ThreadpoolController()
