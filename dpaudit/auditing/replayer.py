"""Measures the witnesses of a saved result again."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from msgspec import structs

from dpaudit.auditing.harness import Harness
from dpaudit.base import checks
from dpaudit.base.settings import use_auditor_settings
from dpaudit.base.text import escape_text, truncate_text
from dpaudit.errors import UsageError
from dpaudit.events import HoldsSecret, Sealed
from dpaudit.execution.sampler import Progress
from dpaudit.explain.edits import unseal_edits
from dpaudit.explain.sealing import unseal_event
from dpaudit.neighbors import Relation
from dpaudit.options import Options, resolve_seed
from dpaudit.result import Inconclusive, Result, Witness
from dpaudit.result.saved import INVALID_DATA_ERRORS
from dpaudit.search.hypotheses import Proposal
from dpaudit.search.samples import Samples
from dpaudit.search.survey import classify_sampled_noise
from dpaudit.verify import Hypothesis, Prediction
from dpaudit.verify.secrets import plant_secret
from dpaudit.verify.validation import (
    UNPLANTABLE_SECRET,
    describe_invalid_witness,
    validate_hypothesis,
)

_MIN_RUNS = 2_000
_MAX_PILOT_RUNS, _MAX_CLASSIFICATION_RUNS = 32, 5_000


@use_auditor_settings()
def run_replay(
    mechanism: Any,
    result: Result,
    options: Options,
    *,
    around: Any = None,
    isolate: bool = False,
    progress: Progress | None = None,
) -> Result:
    """Run a replay. With `isolate`, the mechanism is loaded and run only in other processes."""
    checks.check_instance("result", result, Result, "what audit() or Result.from_json() returns")
    relation = _restore_relation(result, around)
    seed = resolve_seed(options.seed)
    proposals = []
    for number, witness in enumerate(result.witnesses, start=1):
        with _wrap_witness_errors(number):
            proposals.append(_build_proposal(result, witness, relation))
    if options.runs is None and options.seconds is None:
        # A marginal verdict needs more runs than before to be reproduced.
        earlier_runs = sum(witness.total_runs for witness in result.witnesses)
        run_count = min(4 * earlier_runs, max(earlier_runs, 10**6))
        options = replace(options, runs=max(run_count, _MIN_RUNS))
    options = replace(options, seed=seed, ignore=result.ignore, max_distance=result.max_distance)
    pairs = [proposal.pair for proposal in proposals]
    harness = Harness("replay", mechanism, result.claim, relation, pairs, options, progress)
    return harness.run(functools.partial(_measure_proposals, harness, proposals), isolate)


def _measure_proposals(harness: Harness, proposals: list[Proposal]) -> None:
    sampler, budget, verifier = harness.sampler, harness.budget, harness.verifier
    for number, proposal in enumerate(proposals, start=1):
        with _wrap_witness_errors(number):
            validate_hypothesis(proposal.hypothesis, harness.claim, harness.options, sampler)
    # The pilot runs measure the output's width, the time per call, and which datasets succeed.
    samples = Samples(sampler, harness.options, max_distance=1)
    datasets = list(dict.fromkeys(d for proposal in proposals for d in proposal.pair.sides))
    pilot_runs = min(max(budget.runs // 100 // len(datasets), 1), _MAX_PILOT_RUNS)
    samples.draw_runs([p.pair for p in proposals[: budget.remaining_runs // 8]], pilot_runs)
    budget.freeze_run_count()
    sampler.check_any_success()
    usable = [
        _widen_secret_limit(p, sampler.max_output_width)
        for p in proposals
        if samples.confirm_chain(p.pair)
    ]
    if not usable and sampler.failures:
        dataset, failure = next(iter(sampler.failures.items()))
        raise harness.job.make_mechanism_error(
            f"raised {harness.job.describe_failure(failure)}. The result ignores errors, so none "
            "of its witnesses applies any more. Audit again",
            (dataset,),
        )
    if not usable:
        raise UsageError(f"runs={budget.runs} is too few to check the chains of the witnesses.")
    if skipped_count := len(proposals) - len(usable):
        harness.notes.append(
            f"Errors were ignored, so {skipped_count} of the witnesses were left out: the "
            "mechanism was not seen to work on their datasets and all those between them."
        )
    reasons = (_check_missing_paths(samples, proposal) for proposal in usable)
    harness.inconclusive = next(filter(None, reasons), None)
    if sampled := next((p for p in usable if p.hypothesis.datasets), None):
        run_count = min(budget.remaining_runs // 50, _MAX_CLASSIFICATION_RUNS)
        samples.draw_runs([sampled.pair], run_count)
        harness.survey.noises = classify_sampled_noise(samples, harness.claim, sampled.pair)
    harness.test_proposals(
        usable, budget.remaining_runs, verifier.remaining_alpha_share, is_final=True
    )


def _widen_secret_limit(proposal: Proposal, output_width: int) -> Proposal:
    """Raise a secret event's `most`, since the output may have grown past the saved limit."""
    (prediction,) = proposal.hypothesis.predictions
    if not isinstance(event := prediction.event, HoldsSecret):
        return proposal
    event = structs.replace(event, most=max(event.most, 4 * output_width))
    widened = prediction._replace(event=event)
    return replace(proposal, hypothesis=replace(proposal.hypothesis, predictions=(widened,)))


def _check_missing_paths(samples: Samples, proposal: Proposal) -> Inconclusive | None:
    """Detect an event that reads a path which no output has, and so can never occur."""
    event = proposal.hypothesis.predictions[0].event
    value_paths = {c.path for c in event.list_columns() if c.source.kind in ("value", "sum")}
    all_paths = {column.path for column in event.list_columns() if column.path}

    def find_missing_paths() -> set[str]:
        tables = samples.get_tables(proposal.pair) if samples.count_runs(proposal.pair) else []
        columns = [column for table in tables for column in table.columns]
        removed_paths = {p for p in all_paths if not any(c.path.startswith(p) for c in columns)}
        return removed_paths | (value_paths - {c.path for c in columns if not c.is_flag})

    if proposal.hypothesis.weight < 1 or not find_missing_paths():
        return None
    run_count = min(samples.sampler.budget.remaining_runs // 10, _MAX_CLASSIFICATION_RUNS)
    samples.draw_runs([proposal.pair], run_count)
    if not (missing_paths := find_missing_paths()):
        return None
    path = "a part of the output" if samples.relation.fingerprint else min(missing_paths)
    return Inconclusive(
        "no-effect",
        f"A witness reads {escape_text(truncate_text(path))}, which no output has any more.",
        "Audit again, so that the search finds events in the outputs as they are now.",
    )


def _restore_relation(result: Result, around: Any) -> Relation:
    if result.neighbors is None or not result.witnesses:
        reason = "came from scores" if result.neighbors is None else "has no witness"
        raise UsageError(f"This result {reason}, so there is nothing to replay. Audit again.")
    if (around is None) != (result.around is None):
        raise UsageError(
            "This result was not found around a dataset, so leave `around` out."
            if result.around is None
            else f"This result holds only edits to dataset {result.around}. Give it as `around`."
        )
    relation = Relation.from_data(result.neighbors | ({} if around is None else {"around": around}))
    if relation.fingerprint != result.around:
        raise UsageError(
            f"`around` has the fingerprint {relation.fingerprint}, but the result was found around "
            f"{result.around}. Give the same records in the same order."
        )
    return relation


def _build_proposal(result: Result, witness: Witness, relation: Relation) -> Proposal:
    claim, event = result.claim, witness.event
    # Plan for a parameter on which this witness gave the result's bound.
    parameter = max(claim.claimed, key=lambda name: witness.bound(name) >= result.bounds[name] > 0)
    weight = 1.0 if witness.violated or not result.violated else 0.2
    if isinstance(event, Sealed):
        event = unseal_event(event, relation.sealing_key or b"")
    if isinstance(event, HoldsSecret):
        # This secret is only for timing the mechanism. The verifier plants a new one.
        if not (planted := plant_secret(relation, event, result.seed, "trial")):
            raise UsageError(UNPLANTABLE_SECRET)
        pair, datasets = planted.pair, None
    else:
        sides = (unseal_edits(side, relation) for side in (witness.dataset, witness.neighbor))
        pair = relation.restore(*sides)
        datasets = pair.sides
    prediction = Prediction(event, witness.rates)  # type: ignore[arg-type]
    return Proposal(Hypothesis(datasets, (prediction,), parameter, weight), pair)


@contextlib.contextmanager
def _wrap_witness_errors(number: int) -> Iterator[None]:
    try:
        yield
    except INVALID_DATA_ERRORS as error:
        reason = describe_invalid_witness(error)
        raise UsageError(f"Witness {number} of the result {reason}.") from None
