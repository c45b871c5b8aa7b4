"""The results of a logged audit's rounds, whose shares of alpha sum to less than 1."""

import contextlib
import dataclasses
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, cast

from msgspec import structs

from dpaudit.auditing.excess import enforce_max_excess
from dpaudit.checkpoint.log import Log
from dpaudit.checkpoint.log_file import read_valid_records
from dpaudit.checkpoint.log_records import is_finished, is_result_record
from dpaudit.errors import UsageError
from dpaudit.neighbors import Dataset, Relation
from dpaudit.options import Options
from dpaudit.power.noise import NoiseDistribution
from dpaudit.result import Result, Witness
from dpaudit.result.saved import INVALID_DATA_ERRORS


class AdviceInputs(NamedTuple):
    """The inputs of the advice on `max_excess` that a result does not contain."""

    noises: tuple[NoiseDistribution, ...] = ()
    seconds_per_run: float = 0.0


def read_log(log: str | os.PathLike[str], *, max_excess: float | None = None) -> list[Result]:
    """Read the results of a logged audit.

    It needs no mechanism and does not change the log, so it also reads one that an audit refuses.
    The results describe the mechanism as it was when they were logged.

    Args:
        log: The directory that was passed to `audit` as `log`.
        max_excess: As in `audit`. A result that was logged in format 1 keeps its verdict.

    Returns:
        The result of each finished round, oldest first.

    Raises:
        UsageError: `log` contains no log, or `max_excess` is not a positive number.
    """
    options = Options(log=cast(str, log or ""), max_excess=max_excess)
    results = {
        record[1]["budget"]: record[1]
        for record in read_valid_records(Path(cast(str, options.log)))
        if is_result_record(record) and is_finished(record[1])
    }
    return [
        enforce_max_excess(_parse_result(record), options.max_excess, *_parse_advice_inputs(record))
        if "noises" in record
        else _parse_result(record)
        for _, record in sorted(results.items())
    ]


def get_finished_result(log: Log) -> Result | None:
    """Return the stored result of the log's current round, if that round has finished."""
    record = log.results.get(log.round.number)
    return _parse_result(record) if record and is_finished(record) else None


def get_advice_inputs(log: Log) -> AdviceInputs:
    """Return the advice inputs of the current round's stored result. Format 1 has none."""
    return _parse_advice_inputs(log.results[log.round.number])


def _parse_advice_inputs(record: dict[str, Any]) -> AdviceInputs:
    with contextlib.suppress(*INVALID_DATA_ERRORS):
        noises = tuple(NoiseDistribution(**fields) for fields in record["noises"])
        return AdviceInputs(noises, float(record["seconds_per_run"]))
    return AdviceInputs()


def restore_witness_datasets(log: Log, relation: Relation) -> Iterator[Dataset]:
    for record in log.results.values():
        for witness in _parse_result(record).witnesses:
            # A secret record is outside the domain.
            with contextlib.suppress(*INVALID_DATA_ERRORS):
                yield from relation.restore(witness.dataset, witness.neighbor).sides


def merge_earlier_rounds(latest: Result, log: Log, advice_inputs: AdviceInputs) -> Result:
    """Merge `latest`, which counts only its round's runs, with earlier rounds, and log it."""
    round_number, _, _, earlier_runs = log.round
    result, weight = latest, 0 if latest.cut_short == "interrupted" else latest.runs
    if previous_round := max((n for n in log.results if n < round_number), default=None):
        record = log.results[previous_round]
        earlier = _parse_result(record)
        result = _merge_results(earlier, latest, is_larger=weight >= record["weight"])
        weight = max(weight, record["weight"])
    if round_number > 1:
        note = (
            f"This is round {round_number} of a logged audit. It added {latest.runs:,} runs to "
            f"{earlier_runs:,}, and the confidence covers all rounds together."
        )
        result = structs.replace(
            result,
            runs=earlier_runs + latest.runs,
            budget=earlier_runs + latest.budget,
            notes=(*result.notes, note),
        )
    sizes = {"runs": result.runs, "budget": result.budget, "weight": weight}
    noises = [dataclasses.asdict(noise) for noise in advice_inputs.noises]
    details = {"noises": noises, "seconds_per_run": advice_inputs.seconds_per_run}
    log.record_result({**sizes, **details, "result": json.loads(result.to_json())})
    return result


def _parse_result(record: dict[str, Any]) -> Result:
    try:
        return Result.from_json(json.dumps(record["result"]))
    except UsageError as error:
        raise UsageError(f"The log has a damaged `result` record. {error}") from None


def _merge_results(earlier: Result, latest: Result, is_larger: bool) -> Result:
    """Merge two rounds. The one with more runs determines the resolution."""
    larger, smaller = (latest, earlier) if is_larger else (earlier, latest)
    inconclusive = larger.inconclusive
    if smaller.inconclusive and smaller.inconclusive.kind in ("gaussian-noise", "possible-cache"):
        inconclusive = smaller.inconclusive  # It is based on a bound, which still holds.
    retained = [witness for witness in earlier.witnesses if _is_improvement(latest, witness)]
    derived = {"claim", "witnesses", "violated", "versions"}
    details: dict[str, Any] = {
        name: value
        for name, value in structs.asdict(latest).items()
        if name not in derived and not name.endswith("_lower")
    }
    details |= {"inconclusive": inconclusive, "resolution": larger.resolution}
    if earlier.violated and not latest.violated:
        # The earlier round's notes qualify its violation, so they are retained.
        caveats = (note for note in earlier.notes if not note.startswith("This is round "))
        details["notes"] = tuple(dict.fromkeys([*caveats, *latest.notes]))
    return Result.from_witnesses(latest.claim, [*latest.witnesses, *retained], **details)


def _is_improvement(result: Result, witness: Witness) -> bool:
    """Return whether `witness` adds a channel to `result`, or a higher bound in its channel."""
    same_channel = [other for other in result.witnesses if other.channel == witness.channel]
    return not same_channel or any(
        all(witness.bound(name) > other.bound(name) for other in same_channel)
        for name in result.claim.claimed
    )
