"""Validates the shapes and the order of a log's records, and indexes them."""

import re
from collections import defaultdict, deque
from collections.abc import Iterable
from typing import Any, NamedTuple

from dpaudit.execution.fingerprint.dependencies import FILE, KINDS, LIBRARY

_ROUND_PATTERN = re.compile(r"^\w+/round (\d+)/")


class Call(NamedTuple):
    """The key of one call of the mechanism. Its seeds depend only on `stream`."""

    stream: str
    dataset: str
    """The checksum of the dataset."""
    size: int
    """The batch size, or 0 for a call that returns a single output."""
    repeat: int | None
    """With paired seeds, the number of earlier requests for this call in the round; else None."""


class Round(NamedTuple):
    """An audit, or an extension of it."""

    number: int
    runs: int | None
    seconds: float | None
    earlier_runs: int


class InvalidRecordError(Exception):
    """A record has the wrong shape or is out of order."""


class LogContents:
    """An index of the records that have been added."""

    def __init__(self) -> None:
        self.header: dict[str, Any] | None = None
        self.rounds: list[Round] = []
        self.calls: dict[Call, tuple[int, int]] = {}
        """The byte offset and the round number of each call."""
        self.seeded_rounds: set[int] = set()
        self.dataset_offsets: dict[str, int] = {}
        self.steps: deque[list[Any]] = deque()
        """The steps of the last round that have not been replayed yet."""
        self.facts: set[str] = set()
        self.results: dict[int, Any] = {}
        """By round number: the finished result, or else the last interrupted one."""
        self.checksums: dict[tuple[str, str], set[str | None]] = defaultdict(set)
        """The checksums of all observations, by kind and name."""
        self.first_use_calls: list[Call] = []
        """The calls that were the first to use some file, library or variable."""
        self.format_1_calls: set[Call] = set()
        self.format_1_state: set[str] = set()
        self._has_new_dependency = False

    @property
    def has_format_1_header(self) -> bool:
        return "question" not in (self.header or ())

    @property
    def file_checksums(self) -> set[str | None]:
        """The checksums of all logged files and libraries."""
        assert self.header is not None
        observed = (item for key, item in self.checksums.items() if key[0] in (FILE, LIBRARY))
        return set(self.header["files"].values()).union(*observed)

    def add_record(self, byte_offset: int, record: Any) -> None:
        """Raises InvalidRecordError if `record` has the wrong shape or is out of order."""
        if not (isinstance(record, list) and record and isinstance(kind := record[0], str)):
            raise InvalidRecordError("a record is not a list that starts with its kind")
        if self.header is None and kind != "audit":
            raise InvalidRecordError(f"there is no `audit` record before the first `{kind}` record")
        if not self.rounds and kind not in ("audit", "round"):
            raise InvalidRecordError(f"there is no `round` record before the first `{kind}` record")
        match record:
            case ["audit", _] if self.header is not None:
                raise InvalidRecordError("there is a second `audit` record")
            case ["audit" | "baseline", {"seed": int() | None, "values": {}, "files": {}}]:
                self._set_header(record[1])
            case ["round", int(), int() | None, int() | float() | None, int()]:
                self._add_round(Round(*record[1:]))
            case ["call", [str(), str(), int(), int() | None], int() | float(), bool(), {} | [*_]]:
                self._add_call(byte_offset, Call(*record[1]), uses_seeds=record[3])
            case ["dataset", str(checksum), _]:
                self.dataset_offsets[checksum] = byte_offset
            case ["observations", list(observations)]:
                self._add_observations(observations)
            case ["step", str(), _]:
                if is_finished(self.results.get(len(self.rounds))):
                    raise InvalidRecordError("a `step` record follows its round's `result` record")
                self.steps.append(record[1:])
            case ["fact", str(fact)]:
                self.facts.add(fact)
            case ["state", list(labels)]:
                self.format_1_state.update(map(str, labels))
            case ["result", _] if is_result_record(record):
                if not is_finished(self.results.get(len(self.rounds))):
                    self.results[len(self.rounds)] = record[1]
            case _:
                raise InvalidRecordError(f"a `{kind[:20]}` record has the wrong shape")

    def _set_header(self, header: dict[str, Any]) -> None:
        observations = header.get("observations", [])
        if not isinstance(header.get("question", {}), dict) or not isinstance(observations, list):
            raise InvalidRecordError("the `audit` or `baseline` record has the wrong shape")
        self.header = header
        self.checksums.clear()
        self._add_observations(observations)

    def _add_round(self, new_round: Round) -> None:
        number, runs, _, earlier_runs = new_round
        if number != (expected := len(self.rounds) + 1):
            raise InvalidRecordError(
                f"a `round` record has number={number}, but {expected} was expected"
            )
        if earlier_runs < 0 or (runs is not None and runs <= earlier_runs):
            raise InvalidRecordError(
                f"a `round` record has runs={runs} after {earlier_runs} earlier runs"
            )
        self.rounds.append(new_round)
        self.steps = deque()

    def _add_call(self, byte_offset: int, call: Call, uses_seeds: bool) -> None:
        number = len(self.rounds)
        if (match := _ROUND_PATTERN.match(call.stream)) and int(match[1]) != number:
            raise InvalidRecordError(
                f"a `call` record of round {match[1]} follows the `round` record of round {number}"
            )
        self.calls.setdefault(call, (byte_offset, number))
        if self.has_format_1_header:
            self.format_1_calls.add(call)
        if uses_seeds:
            self.seeded_rounds.add(number)
        if self._has_new_dependency:
            self._has_new_dependency = False
            self.first_use_calls.append(call)

    def _add_observations(self, observations: Iterable[Any]) -> None:
        for observation in observations:
            match observation:
                case [str(kind), str(name), str() | None as checksum] if kind in KINDS:
                    self._has_new_dependency |= not kind.endswith("value")
                    self.checksums[kind, name].add(checksum)
                case _:
                    raise InvalidRecordError("an `observations` record has the wrong shape")


def is_result_record(record: Any) -> bool:
    match record:
        case ["result", {"runs": int(), "budget": int(), "weight": int(), "result": {}}]:
            return True
    return False


def is_finished(logged_result: dict[str, Any] | None) -> bool:
    return logged_result is not None and logged_result["result"].get("cut_short") != "interrupted"
