"""Checks that a log's calls came from the current mechanism, by repeating some of them.

The repeated calls run in a session of their own. They are never logged or counted.
"""

import contextlib
import functools
import itertools
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from random import Random
from typing import Any

from dpaudit.checkpoint.comparison import compare_dependencies, list_dependencies
from dpaudit.checkpoint.log import Log
from dpaudit.checkpoint.log_records import Call
from dpaudit.checkpoint.log_values import VALUE_CODEC
from dpaudit.checkpoint.migrations import format_1
from dpaudit.errors import AuditError
from dpaudit.execution.budget import Budget
from dpaudit.execution.fingerprint.checksums import compute_checksum
from dpaudit.execution.fingerprint.dependencies import Observation
from dpaudit.execution.runner import Runner
from dpaudit.execution.session import Job, Session, Task
from dpaudit.neighbors import Dataset
from dpaudit.options import Options
from dpaudit.outputs import Batch

SAMPLE_CALL_COUNT = 8
# If a mechanism is unchanged, a logged output and its 4 repeats are exchangeable. So the
# probability that 9 logged outputs are outliers before any repeat is one is at most 5^-9.
_REPEAT_COUNT, _MISMATCH_COUNT, _MAX_CONFIRMING_CALLS = 4, 9, 128
_FRESH_PROCESS_COUNT = 6


def check_logged_calls(
    log: Log, job: Job, options: Options, datasets: Iterable[Dataset], isolate: bool
) -> None:
    """Raise UsageError unless the mechanism is shown to be the same, and else enable writing.

    A log of format 1 stores no dataset, so only its calls on `datasets` can be repeated.
    """
    job = replace(job, is_resumed=True)
    contents, known_datasets = log.contents, log.find_datasets(job.relation, datasets)
    calls = [call for call in contents.calls if call.dataset in known_datasets]
    Random(0).shuffle(calls)
    with contextlib.closing(Runner(job, options, (), Budget(options))) as runner:
        runner.start_without_probe(isolate)
        repeater = _CallRepeater(log, runner, known_datasets)
        mismatches = list(repeater.find_mismatches(_select_sample(log, calls)))
        current = runner.apply_to_session(
            functools.partial(_hash_inputs, list_dependencies(contents)), ()
        )
        differences = compare_dependencies(contents, repeater.observations, current)
        if log.is_format_1:
            arguments = contents, log.fingerprint, repeater.observations
            differences.unverified |= format_1.find_unverified_files(*arguments)
        if differences.changed:
            raise log.make_change_error(differences.changed)
        if unverified := log.unverified | differences.unverified:
            # If every output repeats, the logged runs are runs of the current mechanism too.
            is_complete = bool(calls) if log.is_format_1 else len(calls) == len(contents.calls)
            if modified := [label for label, path in unverified.items() if log.is_older_than(path)]:
                raise log.make_unverified_error(modified, "the file is newer than the log")
            if mismatches or not is_complete or any(repeater.find_mismatches(calls)):
                raise log.make_unverified_error(unverified, "the logged calls do not all repeat")
        elif mismatches and repeater.is_mismatch_repeatable([*mismatches, *calls]):
            raise log.make_change_error(["the output of a logged call, given the same seeds"])
    log.enable_writing(repeater.observations, is_new_baseline=bool(unverified) or log.is_format_1)


class _CallRepeater:
    def __init__(self, log: Log, runner: Runner, datasets: dict[str, Dataset]) -> None:
        self._log, self._runner, self._datasets = log, runner, datasets
        self.observations: list[Observation] = []
        self._checksums: dict[Call, set[str]] = defaultdict(set)
        """The checksums of the outputs of each call's repeats."""

    def find_mismatches(self, calls: Sequence[Call]) -> Iterator[Call]:
        """Repeat each call once, and yield those whose output differs from the logged one."""
        for call, checksum in zip(calls, self._repeat_calls(self._runner, calls), strict=True):
            self._checksums[call].add(checksum)
            if checksum != self._hash_batch(call, self._log.read_call(call)[0]):
                yield call

    def is_mismatch_repeatable(self, calls: Sequence[Call]) -> bool:
        """Return whether the repeats agree with each other, which rules out system noise."""
        mismatches: list[Call] = []
        for call in itertools.islice(itertools.cycle(calls), _MAX_CONFIRMING_CALLS):
            for _ in range(_REPEAT_COUNT):
                mismatch = list(self.find_mismatches([call]))
                if len(self._checksums[call]) > 1:
                    return False
            mismatches += mismatch
            if len(mismatches) >= _MISMATCH_COUNT:
                break
        return not self._is_process_dependent(mismatches)

    def _is_process_dependent(self, calls: Sequence[Call]) -> bool:
        """Return whether new processes disagree, as when noise is drawn in the order of a set."""
        options, outputs = replace(self._runner.options, executor=None), set()
        for hash_seed in range(_FRESH_PROCESS_COUNT):
            runner = Runner(self._runner.job, options, (), Budget(options))
            with contextlib.closing(runner), contextlib.suppress(AuditError):
                with _set_hash_seed(hash_seed):
                    runner.start_in_new_process()
                outputs.add(tuple(self._repeat_calls(runner, calls)))
            if len(outputs) != 1:
                break
        return len(outputs) > 1

    def _repeat_calls(self, runner: Runner, calls: Sequence[Call]) -> Iterator[str]:
        tasks = (
            Task((self._datasets[c.dataset],), (c.size or 1,), c.stream, not c.size, is_raw=True)
            for c in calls
        )
        for call, result in zip(calls, runner.run_tasks(tasks), strict=True):
            if runner is self._runner:
                self.observations += result.observations
            yield self._hash_batch(call, result.dataset_results[0].content)

    def _hash_batch(self, call: Call, batch: Batch) -> str:
        """Omit warnings and error messages, which can depend on earlier calls and on paths."""
        errors = [(failure.type_name, failure.runs.start) for failure in batch.failures]
        is_format_1 = call in self._log.contents.format_1_calls
        decoder = format_1.CONTENT_DECODER if is_format_1 else VALUE_CODEC
        return compute_checksum([decoder.decode(VALUE_CODEC.encode(batch.outputs)), errors])


def _select_sample(log: Log, calls: list[Call]) -> list[Call]:
    """Return calls on as many datasets as possible, and those that first used a dependency."""
    count = format_1.SAMPLE_CALL_COUNT if log.is_format_1 else SAMPLE_CALL_COUNT
    one_per_dataset = {call.dataset: call for call in calls}
    first_uses = [call for call in log.contents.first_use_calls if call.dataset in one_per_dataset]
    ordered_calls = [*dict.fromkeys([*one_per_dataset.values(), *calls])]
    return [*dict.fromkeys([*first_uses[:count], *ordered_calls[:count]])]


def _hash_inputs(keys: list[tuple[str, str]], session: Session) -> dict[Any, str | None]:
    assert session.recorder is not None
    return {key: session.recorder.compute_current_checksum(*key) for key in keys}


@contextlib.contextmanager
def _set_hash_seed(hash_seed: int) -> Iterator[None]:
    original = os.environ.get("PYTHONHASHSEED")
    os.environ["PYTHONHASHSEED"] = str(hash_seed)
    try:
        yield
    finally:
        del os.environ["PYTHONHASHSEED"]
        os.environ.update({} if original is None else {"PYTHONHASHSEED": original})
