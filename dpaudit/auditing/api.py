"""The public functions `audit` and `replay`."""

from collections.abc import Callable, Iterable
from os import PathLike
from typing import Any

from dpaudit.auditing.auditor import run_audit
from dpaudit.auditing.replayer import run_replay
from dpaudit.base.redaction import redact_errors
from dpaudit.base.settings import use_auditor_settings
from dpaudit.checkpoint.log import apply_logged_seed
from dpaudit.claims import Claim
from dpaudit.neighbors import Relation
from dpaudit.options import DEFAULT_CONFIDENCE, DEFAULT_TIMEOUT, Options
from dpaudit.result import Result


@redact_errors
def audit(
    mechanism: Callable[..., Any] | str,
    claim: Claim,
    neighbors: Relation,
    *,
    runs: float | None = None,
    seconds: float | None = None,
    confidence: float = DEFAULT_CONFIDENCE,
    seed: int | None = None,
    ignore: str | Iterable[str] = (),
    max_distance: int | None = None,
    max_excess: float | None = None,
    stop_early: bool = False,
    workers: int | None = None,
    executor: Any = None,
    timeout: float = DEFAULT_TIMEOUT,
    python: str | PathLike[str] | None = None,
    log: str | PathLike[str] | None = None,
    verbose: bool = False,
) -> Result:
    """Search for a violation of `claim`, and bound the mechanism's privacy parameters from below.

    Args:
        mechanism: `f(data)`, `f(data, rng)`, or `f(data, size, rng)` marked `@dpaudit.batched`.
        claim: The guarantee to test, such as `PureDP(1.0)`.
        neighbors: The datasets that it must not tell apart, such as `AddRemove(Floats(0, 1))`.
        runs: The maximum number of outputs to draw, including those of the search.
        seconds: A time budget. The default budget is up to 1,000,000 runs, cut to about 10 s.
        confidence: All bounds, and so the verdict, hold together with this probability.
        seed: Repeats an audit that has the same budget. If None, a new one is drawn and recorded.
        ignore: The channels to ignore: "float-bits", "order" or "errors".
        max_distance: The maximum number of neighbouring steps between a witness's two datasets.
        max_excess: The largest excess over the claim, in the claim's parameter, that a pass may
            leave open. The default is five times the claim, and at least 1. `math.inf` accepts any.
        stop_early: If true, stop as soon as the claim is refuted.
        workers: The number of local processes. None uses them when they are faster and safe.
        executor: A `concurrent.futures.Executor` or a Dask `Client` to run the mechanism on.
        timeout: The maximum number of seconds for one call of the mechanism.
        python: An interpreter, 3.8 or later, to run the mechanism in. It does not need dpaudit.
            `mechanism` must then be a string such as "file.py:function".
        log: A directory that stores every finished run. The same call then resumes the audit, and
            a call with more `runs` extends it.
        verbose: If true, print each search tactic's cost and best bound to standard error.

    Returns:
        The verdict, the lower bounds, and the witnesses that support them.

    Raises:
        UsageError: An argument is invalid, or `log` belongs to a different audit.
        MechanismError: The mechanism could not be run or read, or its runs are not independent.
        AuditInterrupted: Ctrl-C was pressed. Its `result` has any bounds that were already valid.
    """
    settings: dict[str, Any] = {**locals()}
    for name in ("mechanism", "claim", "neighbors"):
        del settings[name]
    with use_auditor_settings():
        return run_audit(mechanism, claim, neighbors, apply_logged_seed(Options(**settings)))


@redact_errors
def replay(
    mechanism: Callable[..., Any] | str,
    result: Result,
    *,
    runs: float | None = None,
    confidence: float = DEFAULT_CONFIDENCE,
    seed: int | None = None,
    around: Any = None,
    python: str | PathLike[str] | None = None,
) -> Result:
    """Measure a result's witnesses again on fresh runs, with no search.

    Args:
        mechanism: The mechanism, in any form that `audit` accepts. It may have changed since.
        result: A result from `audit` or `Result.from_json`, which supplies the claim and relation.
        runs: The maximum number of outputs to draw. The default is about as many as the witnesses
            need to reach the same verdict.
        confidence: All bounds, and so the verdict, hold together with this probability.
        seed: Repeats a replay that has the same budget. If None, a new one is drawn and recorded.
        around: The dataset, if and only if `result` came from an audit around one.
        python: An interpreter to run the mechanism in, as in `audit`.

    Returns:
        A new result, whose bounds use only the fresh runs.

    Raises:
        UsageError: An argument or a witness is invalid, `result` has no witness or came from
            scores, or `around` is not its dataset.
        MechanismError: The mechanism could not be run or read, or its runs are not independent.
        AuditInterrupted: Ctrl-C was pressed. Its `result` has any bounds that were already valid.
    """
    settings: dict[str, Any] = {**locals()}
    for name in ("mechanism", "result", "around"):
        del settings[name]
    with use_auditor_settings():
        return run_replay(mechanism, result, Options(**settings), around=around)
