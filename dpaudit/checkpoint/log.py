"""The log of an audit: its checksums, its rounds, every call, and the clock at each step.

docs/long-audits.md describes the records, and proves that extending keeps the confidence.
"""

import contextlib
import dataclasses
import os
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from dpaudit.checkpoint import comparison
from dpaudit.checkpoint.log_file import LogFile, read_valid_records
from dpaudit.checkpoint.log_records import Call, InvalidRecordError, LogContents, Round, is_finished
from dpaudit.checkpoint.log_values import decode_value, encode_value
from dpaudit.checkpoint.migrations import format_1
from dpaudit.claims import Claim
from dpaudit.errors import UsageError
from dpaudit.execution.fingerprint.checksums import compute_checksum, compute_data_checksum
from dpaudit.execution.fingerprint.dependencies import CHANGED_VALUE, Observation, is_state
from dpaudit.execution.fingerprint.mechanism_fingerprint import MechanismFingerprint
from dpaudit.execution.random_state import reseed_generators
from dpaudit.neighbors import Dataset, Pairs, Relation
from dpaudit.options import MIN_RUNS, Options
from dpaudit.outputs import Batch
from dpaudit.outputs.batch import Incident

_MAX_NAMED_LABELS = 3
_DECODING_ERRORS = (AttributeError, LookupError, TypeError, ValueError)


def apply_logged_seed(options: Options) -> Options:
    """Return `options` with the seed of its log, if `options.seed` is None."""
    if options.log is not None and options.seed is None:
        with contextlib.suppress(UsageError):  # `Log` reports the error later.
            match next(read_valid_records(Path(options.log)), None):
                case ["audit", {"seed": int(seed)}]:
                    return dataclasses.replace(options, seed=seed)
    return options


def hash_dataset(relation: Relation, dataset: Dataset) -> str:
    return compute_checksum(dataset if relation.is_listed else relation.show(dataset))


class Log:
    """Raises UsageError unless the directory is new, or its checksums match this audit.

    A log that `is_resumed` is not written to until `enable_writing` is called.
    """

    def __init__(self, mechanism: Any, claim: Claim, relation: Relation, options: Options) -> None:
        assert options.log is not None
        self._is_writable, self._lock = False, threading.Lock()
        self._file = LogFile(Path(options.log))
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self._file.close)
            self.contents = contents = self._read_contents()
            self.is_resumed = bool(contents.calls or any(map(is_finished, self.results.values())))
            self.is_format_1 = self.is_resumed and contents.has_format_1_header
            self.unverified = self._compare_header(mechanism, claim, relation, options)
            """The labels and paths of the inputs that the header's checksums do not cover."""
            first_round = Round(1, options.runs, options.seconds, 0)
            self.round = self._select_round(options) if self.is_resumed else first_round
            if self.is_resumed:
                # A generator that the script seeds would repeat the noise of the logged runs.
                reseed_generators(self.fingerprint.values.snapshot.generators)
            else:
                # The log has no run to lose, and the user may fix a mechanism that failed to load.
                self._file.clear()
                self.contents = LogContents()
                self._append_record(["audit", self._header])
                self.enable_writing([], is_new_baseline=False)
            on_failure.pop_all()
        self.uses_seeds = any(n < self.round.number for n in self.contents.seeded_rounds)
        """True if a call of an earlier round drew from the generators that dpaudit seeds."""
        self.unpaired_calls: dict[str, deque[Call]] = defaultdict(deque)
        """By dataset, the single calls of earlier rounds whose seeds no other dataset shared."""
        for call, (_, number) in self.contents.calls.items():
            if number < self.round.number and call.repeat is None and not call.size:
                self.unpaired_calls[call.dataset].append(call)

    def __contains__(self, call: Call) -> bool:
        return call in self.contents.calls

    @property
    def results(self) -> dict[int, Any]:
        return self.contents.results

    def enable_writing(self, observations: Iterable[Observation], is_new_baseline: bool) -> None:
        """Start writing. A new baseline replaces the logged checksums with the current ones."""
        if is_new_baseline:
            state = [
                Observation(kind, name, checksum)
                for (kind, name), checksums in self.contents.checksums.items()
                for checksum in checksums
                if kind == CHANGED_VALUE or is_state(checksums)
            ]
            baseline = _serialize_observations([*state, *observations])
            self._append_record(["baseline", self._header | {"observations": baseline}])
        if self.round.number > len(self.contents.rounds):
            self._append_record(["round", *self.round])
        self._is_writable = True
        self.record_observations(item for item in observations if item.kind == CHANGED_VALUE)

    def get_round_options(self, options: Options) -> Options:
        """Return `options` without the runs that earlier rounds have spent."""
        _, runs, seconds, earlier_runs = self.round
        return dataclasses.replace(options, runs=runs and runs - earlier_runs, seconds=seconds)

    def record_observations(self, observations: Iterable[Observation]) -> None:
        """Append the observations that are new. This method is thread-safe."""
        with self._lock:
            new_items = [item for item in observations if self._is_new_observation(item)]
            if new_items and self._is_writable:
                self._append_record(["observations", _serialize_observations(new_items)])

    def record_call(
        self, call: Call, dataset: Dataset, batch: Batch, seconds: float, uses_seeds: bool
    ) -> None:
        """Append `call` unless it is already logged. This method is thread-safe."""
        with self._lock:
            if not self._is_writable or call in self:
                return
            if call.dataset not in self.contents.dataset_offsets:
                encoded = None  # A custom relation's dataset may have no encoding.
                with contextlib.suppress(TypeError):
                    encoded = encode_value(dataset)
                self._append_record(["dataset", call.dataset, encoded])
            content = encode_value([batch.outputs, [*map(tuple, batch.incidents)]])
            self._append_record(["call", call, seconds, uses_seeds, content])

    def read_call(self, call: Call) -> tuple[Batch, float, bool]:
        """Return the outputs of `call`, its duration, and whether an earlier round made it."""
        byte_offset, number = self.contents.calls[call]
        _, _, seconds, _, content = self._file.read_record(byte_offset)
        try:
            outputs, incidents = decode_value(content)
            batch = Batch(call.size or 1, outputs, [Incident(*fields) for fields in incidents])
        except _DECODING_ERRORS:
            cause = "the outputs of a `call` record have the wrong shape"
            raise self._file.make_damage_error(byte_offset, cause) from None
        return batch, seconds, number < self.round.number

    def find_datasets(
        self, relation: Relation, candidates: Iterable[Dataset]
    ) -> dict[str, Dataset]:
        """Return the logged datasets and `candidates`, by checksum."""
        datasets = {hash_dataset(relation, dataset): dataset for dataset in candidates}
        for checksum, byte_offset in self.contents.dataset_offsets.items():
            # A release that represents datasets differently finds another checksum, or an error.
            with contextlib.suppress(Exception):
                dataset = decode_value(self._file.read_record(byte_offset)[2])
                if checksum not in datasets and hash_dataset(relation, dataset) == checksum:
                    datasets[checksum] = dataset
        return datasets

    def replay_or_record_step(self, name: str, compute: Callable[[], Any]) -> Any:
        """Return the logged result of the step `name`, or else log and return `compute()`."""
        if not self.contents.steps:
            self._file.append_record(["step", name, encode_value(result := compute())])
            return result
        logged_name, result = self.contents.steps.popleft()
        if logged_name == name:
            with contextlib.suppress(*_DECODING_ERRORS):
                return decode_value(result)
        raise self.make_divergence_error()

    def record_fact(self, fact: str) -> None:
        if fact not in self.contents.facts:
            self._append_record(["fact", fact])

    def record_result(self, result: Any) -> None:
        if self.results.get(self.round.number) != result:
            self._append_record(["result", result])

    def is_older_than(self, path: str | None) -> bool:
        """Return whether the file at `path` was modified after the last write to the log."""
        with contextlib.suppress(OSError):
            return path is not None and os.stat(path).st_mtime_ns > self._file.modification_time
        return False

    def make_divergence_error(self) -> UsageError:
        return self._file.make_error(
            "cannot be resumed: the search takes another path here, as it may with another "
            "dpaudit, NumPy or processor. Give more `runs`, and the audit goes on as an extension"
        )

    def make_change_error(self, labels: Iterable[str]) -> UsageError:
        return self._file.make_error(
            f"belongs to another audit. What has changed: {_join_labels(labels)}. Undo that to "
            f"resume it, or choose another directory. {self._file.reading_advice}"
        )

    def make_unverified_error(self, labels: Iterable[str], reason: str) -> UsageError:
        return self._file.make_error(
            "cannot be shown to belong to this mechanism, so none of its runs is counted. It has "
            f"no matching checksum for {_join_labels(labels)}, and {reason}. Choose another "
            f"directory. {self._file.reading_advice}"
        )

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        with contextlib.closing(self._file):
            try:
                changes = self.fingerprint.values.find_changes() if self._is_writable else {}
                self.record_observations(
                    Observation(CHANGED_VALUE, *item) for item in changes.items()
                )
            finally:
                with self._lock:
                    self._is_writable = False

    def _append_record(self, record: list[Any]) -> None:
        self.contents.add_record(self._file.append_record(record), record)

    def _is_new_observation(self, observation: Observation) -> bool:
        checksums = self.contents.checksums.get((observation.kind, observation.name), set())
        return observation.checksum not in checksums and not is_state(checksums)

    def _read_contents(self) -> LogContents:
        contents = LogContents()
        for byte_offset, record in self._file.iter_records():
            try:
                contents.add_record(byte_offset, record)
            except InvalidRecordError as error:
                raise self._file.make_damage_error(byte_offset, str(error)) from None
        return contents

    def _compare_header(
        self, mechanism: Any, claim: Claim, relation: Relation, options: Options
    ) -> dict[str, str | None]:
        old_values = format_1.hash_values(mechanism) if self.is_format_1 else {}
        self.fingerprint = fingerprint = MechanismFingerprint(mechanism)
        question = comparison.describe_question(claim, relation, options, fingerprint.guest_version)
        if isinstance(relation, Pairs):
            # Earlier logs lack this checksum, and `files` is compared only where both have one.
            fingerprint.files["the listed pairs"] = compute_data_checksum(relation.pairs)
        self._header = {
            "seed": options.seed,
            "question": question,
            "values": fingerprint.values.checksums,
            "files": fingerprint.files,
        }
        if not self.is_resumed:
            return {}
        if self.is_format_1:
            differences = format_1.compare_header(self.contents, question | old_values, fingerprint)
        else:
            differences = comparison.compare_header(self.contents, question, fingerprint)
        if differences.changed:
            raise self.make_change_error(differences.changed)
        return differences.unverified

    def _select_round(self, options: Options) -> Round:
        """Return the logged round that has this budget, or else a new one that extends the log."""
        last = self.contents.rounds[-1]
        for logged in reversed(self.contents.rounds):
            result = self.results.get(logged.number)
            # The command in a report converts a time budget to its number of runs.
            is_converted = logged.runs is None and result and options.runs == result["budget"]
            if is_converted or (options.runs, options.seconds) == (logged.runs, logged.seconds):
                # An earlier pass must not hide a violation that a later round found.
                is_violated = any(r["result"].get("violated") for r in self.results.values())
                if logged is last or (
                    result
                    and is_finished(result)
                    and result["result"].get("violated") == is_violated
                ):
                    return logged
        calls = self.contents.calls.items()
        run_count = sum(call.size or 1 for call, (_, number) in calls if number == last.number)
        result = self.results.get(last.number, {})
        earlier_runs = max(last.earlier_runs + run_count, result.get("runs", 0))
        min_runs = max(earlier_runs + MIN_RUNS, last.runs or 0)
        if options.runs is None or options.runs < min_runs:
            budget = {"runs": last.runs, "seconds": last.seconds}
            budget_text = " and ".join(f"{name}={limit}" for name, limit in budget.items() if limit)
            raise self._file.make_error(
                f"was last given {budget_text or 'no budget'}. Give the same to resume it, or at "
                f"least {max(min_runs, (last.runs or 0) + 1):,} `runs` to extend it. "
                + self._file.reading_advice
            )
        return Round(last.number + 1, options.runs, options.seconds, earlier_runs)


def _serialize_observations(observations: Iterable[Observation]) -> list[Any]:
    return list(dict.fromkeys(observation[:3] for observation in observations))


def _join_labels(labels: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(labels))
    suffix = ", and more" if len(distinct) > _MAX_NAMED_LABELS else ""
    return ", ".join(distinct[:_MAX_NAMED_LABELS]) + suffix
