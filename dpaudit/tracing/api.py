"""`dpaudit.trace`."""

import contextlib
import math
import platform
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from dpaudit.base import checks
from dpaudit.base.output_suppression import suppress_process_output
from dpaudit.base.redaction import redact_errors
from dpaudit.base.settings import use_auditor_settings
from dpaudit.claims import Claim
from dpaudit.errors import UsageError
from dpaudit.execution.external.command import Command
from dpaudit.execution.mechanism import check_callable
from dpaudit.neighbors import Relation
from dpaudit.options import DEFAULT_TRACE_RUNS, ERRORS, Options, resolve_seed
from dpaudit.tracing import composition
from dpaudit.tracing.comparison import Comparison
from dpaudit.tracing.disclosure import make_public_trace
from dpaudit.tracing.findings import Finding
from dpaudit.tracing.result import Trace, TraceVerdict
from dpaudit.tracing.search import Search, shrunk
from dpaudit.tracing.session import OutOfCalls, Session
from dpaudit.tracing.steps import steps_of
from dpaudit.tracing.tracer import Tracer
from dpaudit.version import __version__

_MOST_FINDINGS = 3
# With `around`, the share of the budget for the synthetic pairs that give the figures.
_SYNTHETIC_SHARE = 0.25


@redact_errors
def trace(
    mechanism: Callable[..., Any],
    claim: Claim,
    neighbors: Relation,
    runs: float | None = DEFAULT_TRACE_RUNS,
    seed: int | None = None,
    ignore: str | Iterable[str] = (),
    *,
    seconds: float | None = None,
) -> Trace:
    """Follow the mechanism's own noise, and add up what it spends on the worst pair found.

    Args:
        mechanism: as for `audit`. It is not edited, and runs in this process.
        claim: the guarantee that the steps should add up to, such as `PureDP(1.0)`.
        neighbors: the datasets that it must not tell apart, such as `AddRemove(Floats(0, 1))`.
        runs: the most calls of the mechanism. A pair takes two.
        seed: repeats a trace; a fresh one is drawn and recorded if None.
        ignore: channels to waive: "order", "errors". The low bits of floats are never judged.
        seconds: a time budget, for slow mechanisms.
    """
    given: dict[str, Any] = {"runs": runs, "seed": seed, "ignore": ignore, "seconds": seconds}
    return run_trace(mechanism, claim, neighbors, Options(**given))


def run_trace(
    mechanism: Any,
    claim: Claim,
    neighbors: Relation,
    options: Options,
    progress: Callable[[str, int, int], None] | None = None,
) -> Trace:
    if isinstance(mechanism, Command):
        raise UsageError("A trace needs Python code to follow. Use `audit` for a command.")
    check_callable(mechanism)
    checks.check_instance("claim", claim, Claim, "PureDP(1.0)")
    checks.check_instance("neighbors", neighbors, Relation, "AddRemove(Floats(0, 1))")
    composition.check_claim(claim)
    seed, runs = resolve_seed(options.seed), options.runs or DEFAULT_TRACE_RUNS
    options = replace(options, seed=seed, runs=runs)

    def trace_relation(relation: Relation, ignore: tuple[str, ...], share: float) -> Trace:
        """Traces `relation` with this `share` of the calls and of the time budget."""
        seconds = options.seconds and options.seconds * share
        session = Session(
            mechanism, relation, replace(options, ignore=ignore, seconds=seconds), progress
        )
        session.runs = int(runs * share)
        tracer = Tracer(session, claim)
        with session.patched(), np.errstate(all="ignore"):
            Search(tracer).run()
            found, findings = _conclusion(tracer)
            return _trace(tracer, found, findings, seed)

    with use_auditor_settings():
        if neighbors.fingerprint is None:
            return trace_relation(neighbors, options.ignore, 1)
        with suppress_process_output():
            # Synthetic pairs go first, so that no state of the mechanism carries real rows into
            # the figures. A mechanism written for realistic data may fail on some or all of them.
            synthetic = None
            if (relation := neighbors.drop_real_rows()) is not None:
                with contextlib.suppress(Exception, SystemExit):
                    ignore = tuple(dict.fromkeys([*options.ignore, ERRORS]))
                    synthetic = trace_relation(relation, ignore, _SYNTHETIC_SHARE)
            private = trace_relation(neighbors, options.ignore, 1 - _SYNTHETIC_SHARE)
            return make_public_trace(private, synthetic, runs)


def _conclusion(tracer: Tracer) -> tuple[Comparison, list[Finding]]:
    """The pair to show, and what was found, the decisive finding first."""
    worst, doubts = tracer.worst, list(tracer.doubts)
    if tracer.overspend:
        finding, found = tracer.overspend
        if not found.is_consistent:
            return (found if finding.kind == "seed" else shrunk(tracer, found)), [finding]
        plainest = shrunk(tracer, worst if worst and worst.spent > found.spent else found)
        try:
            if plainest is not found and (again := tracer.judge_overspend(plainest)).is_overspend:
                finding, found = again, plainest
        except OutOfCalls:
            found = plainest if plainest.moved_sites == found.moved_sites else found
        # A choice among intervals of the data overspends on paper, and then blurs its pick.
        is_blurred = found.selections and any(d.kind == "not-understood" for d in doubts)
        if not (is_blurred and found.is_consistent and not tracer.session.unstable):
            return found, [finding]
    last = tracer.unjudged
    if last and worst and last.is_consistent and not (last.is_over or tracer.has_unchecked_noise):
        last = None
    if (last or (worst and worst.is_over)) and not doubts:
        reason = "The budget ran out before a pair could be checked."
        return last or worst, [Finding("too-few-runs", reason)]  # type: ignore[return-value]
    if worst is None and not doubts:
        if tracer.failure is not None:
            raise tracer.session.failure(tracer.failure)
        raise UsageError(
            "The budget ran out before one pair was traced. Raise `runs` or `seconds`."
        )
    if worst is None:
        return tracer.doubts[doubts[0]], doubts
    if not doubts and tracer.untried:
        doubts = [
            Finding("too-few-runs", f"{tracer.untried:,} of the listed pairs were not tried.")
        ]
    if not doubts and not tracer.session.moved:
        doubts = [Finding("no-effect", "No pair moved any noise step, or changed the output.")]
    return shrunk(tracer, worst), doubts


def _trace(tracer: Tracer, found: Comparison, findings: list[Finding], seed: int) -> Trace:
    session, relation = tracer.session, tracer.session.relation
    verdict: TraceVerdict = "no-violation"
    if findings:
        verdict = "overspent" if findings[0].is_overspend else "inconclusive"
    steps = sorted(steps_of(found), key=lambda step: -step.spent)
    if verdict == "overspent":
        steps.sort(key=lambda step: (step.file, step.line) != (findings[0].file, findings[0].line))
    if findings and findings[0].kind == "budget":
        findings = [
            msgspec.structs.replace(findings[0], reason="The steps spend more than the claim.")
        ]
    is_leak = verdict == "overspent" and not found.is_consistent
    dataset, neighbor = sorted(found.pair.sides, key=lambda side: -relation.record_count(side))
    places = {(finding.file, finding.line): finding for finding in reversed(findings)}
    return Trace(
        verdict=verdict,
        claim=tracer.claim,
        spent=math.inf if is_leak else float(f"{found.spent:.12g}"),
        steps=tuple(steps),
        findings=tuple(f for f in findings if f in places.values())[:_MOST_FINDINGS],
        dataset=relation.show(dataset),
        neighbor=relation.show(neighbor),
        runs=session.calls,
        budget=session.runs,
        pairs_tried=tracer.pairs,
        seed=seed,
        mechanism=session.name,
        neighbors=relation.to_data(),
        relation=repr(relation),
        around=relation.fingerprint,
        ignore=session.ignore,
        versions={
            "dpaudit": __version__,
            "numpy": np.__version__,
            "python": platform.python_version(),
        },
    )
