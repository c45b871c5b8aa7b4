"""Audits as assertions, for any test runner. Importing this module does not import NumPy."""

from __future__ import annotations  # `inspect.signature` must not need the imports below.

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from dpaudit.base import checks
from dpaudit.errors import AuditError, UsageTypeError
from dpaudit.options import DEFAULT_TRACE_RUNS, MIN_RUNS, TRACE_OPTIONS

if TYPE_CHECKING:
    from dpaudit.claims import Claim
    from dpaudit.neighbors import Relation
    from dpaudit.result import Result, Verdict
    from dpaudit.tracing.result import Trace

# A test suite repeats many audits, so the false alarm rate of each must be very low.
DEFAULT_OPTIONS = {"confidence": 0.999999, "stop_early": True}
DEFAULT_RUN_COUNT = 100_000


class AssertionHooks:
    """Extension points for a test runner. This base class serves tests run without the plugin."""

    budget_multiplier = 1.0

    def prepare_audit(self) -> dict[str, Any]:
        """Return the default options of the audit that is about to start."""
        return {"seed": 0}

    def record_result(self, result: Result | Trace, expected: tuple[str, ...]) -> list[str]:
        """Record a finished audit, and return extra lines for its failure message."""
        return []


hooks = AssertionHooks()


def assert_no_violation(
    mechanism: Callable[..., Any], claim: Claim, neighbors: Relation, **options: Any
) -> Result:
    """Audit `mechanism`, and fail unless the verdict is "no-violation".

    Args:
        mechanism: The function to audit, as for `dpaudit.audit`.
        claim: The privacy claim, such as `PureDP(1)`.
        neighbors: The neighbour relation, such as `AddRemove(Floats(0, 1))`.
        **options: Options of `dpaudit.audit`. The defaults here are `confidence=0.999999`,
            `runs=100_000`, `stop_early=True` and a fixed `seed`. With `allow_inconclusive=True`,
            an inconclusive audit passes too.

    Returns:
        The result of the audit.

    Raises:
        AssertionError: If the claim is refuted, or the audit is inconclusive. Its attribute
            `result` is the `Result`.
        AuditError: If an argument is invalid, or the mechanism cannot be run (`MechanismError`).
    """
    __tracebackhide__ = True
    return _assert_verdict("no-violation", mechanism, claim, neighbors, options)


def assert_violates(
    mechanism: Callable[..., Any], claim: Claim, neighbors: Relation, **options: Any
) -> Result:
    """Audit `mechanism`, and fail unless `claim` is refuted.

    Args:
        mechanism: The function to audit, as for `dpaudit.audit`.
        claim: The privacy claim that is expected to be false.
        neighbors: The neighbour relation, such as `AddRemove(Floats(0, 1))`.
        **options: Options of `dpaudit.audit`, with the defaults of `assert_no_violation`.

    Returns:
        The result of the audit, with the witness of the violation.

    Raises:
        AssertionError: If no violation is found. Its attribute `result` is the `Result`.
        AuditError: If an argument is invalid, or the mechanism cannot be run (`MechanismError`).
    """
    __tracebackhide__ = True
    return _assert_verdict("violation", mechanism, claim, neighbors, options)


def assert_within_budget(
    mechanism: Callable[..., Any], claim: Claim, neighbors: Relation, **options: Any
) -> Trace:
    """Trace `mechanism`, and fail unless its noise spends no more than `claim`.

    Args:
        mechanism: The function to trace, as for `dpaudit.trace`.
        claim: The privacy claim, such as `PureDP(1)`.
        neighbors: The neighbour relation, such as `AddRemove(Floats(0, 1))`.
        **options: `runs`, `seconds`, `seed` and `ignore`, as for `dpaudit.trace`. The default
            `seed` is fixed.

    Returns:
        The trace.

    Raises:
        AssertionError: If the trace is overspent or inconclusive. Its attribute `result` is the
            `Trace`.
        AuditError: If an argument is invalid, or the mechanism cannot be run (`MechanismError`).
    """
    __tracebackhide__ = True
    from dpaudit.report.document import TraceEntry
    from dpaudit.report.traces.text_report import render_entry
    from dpaudit.tracing.api import trace

    _reject_around_option(options)
    try:
        for name in options:
            checks.check_choice("option of a trace", name, TRACE_OPTIONS)
        # A marker's budget is meant for audits, which need far more runs.
        defaults = {k: v for k, v in hooks.prepare_audit().items() if k in ("seed", "ignore")}
        options = _scale_budget(defaults | options, DEFAULT_TRACE_RUNS)
        result = trace(mechanism, claim, neighbors, **options)
    except AuditError as error:
        raise error.with_traceback(None) from error.__cause__
    extra_lines = hooks.record_result(result, ("no-violation",))
    if result.verdict != "no-violation":
        raise _make_assertion_error(result, [render_entry(TraceEntry(result)), *extra_lines])
    return result


def _assert_verdict(
    verdict: Verdict,
    mechanism: Callable[..., Any],
    claim: Claim,
    neighbors: Relation,
    options: dict[str, Any],
) -> Result:
    __tracebackhide__ = True
    from dpaudit.auditing import audit
    from dpaudit.report.text import render_failure

    _reject_around_option(options)
    try:
        defaults = DEFAULT_OPTIONS | hooks.prepare_audit()
        if "executor" in options:
            defaults.pop("workers", None)
        options = _scale_budget(defaults | options, DEFAULT_RUN_COUNT)
        allow_inconclusive = options.pop("allow_inconclusive", False)
        checks.check_boolean("allow_inconclusive", allow_inconclusive)
        result = audit(mechanism, claim, neighbors, **options)
    except AuditError as error:
        # The message names the cause, so dpaudit's internal frames are dropped.
        raise error.with_traceback(None) from error.__cause__
    expected: tuple[Verdict, ...] = (verdict,)
    if allow_inconclusive and verdict == "no-violation":
        expected += ("inconclusive",)
    extra_lines = hooks.record_result(result, expected)
    if result.verdict in expected:
        return result
    lines = [render_failure(result), f"Replay     {_format_audit_call(result)}"]
    if verdict == "violation":
        lines.insert(0, "Expected a violation, but the audit found none.")
    elif result.inconclusive:
        lines.append("Allow      allow_inconclusive=True lets such an audit pass")
    raise _make_assertion_error(result, lines + extra_lines)


def _reject_around_option(options: dict[str, Any]) -> None:
    __tracebackhide__ = True
    # The rows are removed first, because a test runner may print the arguments of these frames.
    if options.pop("around", None) is not None:
        raise UsageTypeError("`around` belongs to the relation: AddRemove(records, around=rows).")


def _scale_budget(options: dict[str, Any], default_run_count: int) -> dict[str, Any]:
    """Multiply `runs` and `seconds` in `options` by the test runner's budget multiplier."""
    run_count, multiplier = options.get("runs"), hooks.budget_multiplier
    if options.get("seconds") is not None:
        options["seconds"] = checks.check_float("seconds", options["seconds"], above=0) * multiplier
    elif run_count is None:
        run_count = default_run_count
    if run_count is not None:
        run_count = checks.check_integer("runs", run_count, minimum=MIN_RUNS)
        options["runs"] = max(round(run_count * multiplier), MIN_RUNS)
    return options


def _make_assertion_error(result: Result | Trace, lines: list[str]) -> AssertionError:
    error = AssertionError("\n".join(lines))
    error.result = result  # type: ignore[attr-defined]
    return error


def _format_audit_call(result: Result) -> str:
    """Return the source of an `audit` call that reproduces `result`."""
    options = {
        "runs": result.budget,
        "seed": result.seed,
        "confidence": result.confidence,
        "stop_early": result.stop_early,
        "ignore": result.ignore,
        "max_distance": result.max_distance,
        "max_excess": result.max_excess,
    }
    keywords = (f"{name}={value!r}" for name, value in options.items() if value or name == "seed")
    arguments = ", ".join(keywords).replace("=inf", "=math.inf")
    return f"audit(mechanism, {result.claim!r}, {result.relation}, {arguments})"
