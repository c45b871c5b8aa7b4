"""Parsing of plain data, from TOML or from the flags of `check`, into a `Spec`."""

import dataclasses
from pathlib import Path
from typing import Any, get_args

from dpaudit.base import checks
from dpaudit.base.redaction import redact_errors
from dpaudit.claims import Claim
from dpaudit.errors import UsageError
from dpaudit.execution.external.command import Command
from dpaudit.execution.reference import MechanismReference
from dpaudit.neighbors import Relation
from dpaudit.options import TRACE_OPTIONS, Options, resolve_path_options
from dpaudit.records import Records
from dpaudit.result import Verdict
from dpaudit.spec.claims import CLAIM_KEYS, parse_claim
from dpaudit.spec.model import Case, Spec
from dpaudit.spec.sweeps import parse_sweep, substitute_parameter
from dpaudit.spec.validation import add_error_location, check_list, check_string, check_table
from dpaudit.tracing.result import TraceVerdict

MAX_AUDITS = 1000
_SWEPT_KEYS = ("params", "neighbors", "claims")
_KEYS = ("title", "description", "method", "mechanism", "command", *_SWEPT_KEYS, "options", "sweep")
_OPTION_KEYS = tuple(f.name for f in dataclasses.fields(Options) if f.name != "executor")
_VERDICTS_BY_METHOD = {"audit": get_args(Verdict), "trace": get_args(TraceVerdict)}
_SECTIONS = dict.fromkeys(_OPTION_KEYS, "[options]") | dict.fromkeys(CLAIM_KEYS[1:], "[[claims]]")


def parse_spec(
    data: dict[str, Any], directory: Path, *, title: str, overrides: dict[str, Any] | None = None
) -> Spec:
    """Validate `data` without importing or running any code. `overrides` replace its options."""
    for key in data:
        if key in _SECTIONS:
            raise UsageError(f"`{key}` belongs under {_SECTIONS[key]}.")
    check_table("spec", data, _KEYS)
    method = checks.check_choice("method", data.get("method", "audit"), _VERDICTS_BY_METHOD)
    option_data = check_table("options", data.get("options", {}), _OPTION_KEYS)
    if method == "trace":
        for key in ("command", "sweep", *_OPTION_KEYS):
            if key in data | option_data and key not in TRACE_OPTIONS:
                raise UsageError(f'`{key}` is for audits. Remove it, or remove method = "trace".')
    options = _merge_options(option_data, overrides or {}, directory)
    claims = check_list("claims", data.get("claims"), "[[claims]] followed by epsilon = 1")
    swept_tables = {key: data[key] for key in _SWEPT_KEYS if key in data}
    sweep = parse_sweep(data["sweep"], swept_tables) if "sweep" in data else None
    if (audit_count := len(claims) * (len(sweep.values) if sweep else 1)) > MAX_AUDITS:
        raise UsageError(f"A spec may have at most {MAX_AUDITS:,} audits, not {audit_count:,}.")
    if sweep is None:
        cases = _parse_cases(data, {}, directory, options)
    else:
        cases = []
        for value in sweep.values:
            with add_error_location(f"At {sweep.parameter!r} = {value:g}"):
                point_data = data | substitute_parameter(swept_tables, sweep.parameter, value)
                cases += _parse_cases(point_data, {sweep.parameter: value}, directory, options)
    return Spec(
        title=check_string("title", data.get("title", title)),
        description=check_string("description", data.get("description", "")).strip(),
        is_trace=method == "trace",
        options=options,
        cases=cases,
        sweep=sweep,
        directory=directory,
    )


def _merge_options(data: dict[str, Any], overrides: dict[str, Any], directory: Path) -> Options:
    options: dict[str, Any] = data | resolve_path_options(directory, data)
    # An override of either option in a group replaces both.
    for group in ({"runs", "seconds"}, {"workers", "executor"}):
        if group & overrides.keys():
            options = {name: value for name, value in options.items() if name not in group}
    return Options(**options | overrides)


def _parse_cases(
    data: dict[str, Any], sweep_point: dict[str, float], directory: Path, options: Options
) -> list[Case]:
    params = check_table("params", data.get("params", {}))
    for name, value in sweep_point.items():
        if params.get(name, value) != value:
            raise UsageError(f"`params` gives {name!r} another value. Rename sweep.parameter.")
    mechanism = _parse_mechanism(data, params, directory, options)
    neighbors = _parse_relation(data.get("neighbors"), directory)
    cases = []
    for number, entry in enumerate(data["claims"], start=1):
        with add_error_location(f"Claim {number}" if len(data["claims"]) > 1 else None):
            claim_data = check_table("claim", entry, (*CLAIM_KEYS, "expect", "exact"))
            expected = claim_data.pop("expect", "no-violation")
            checks.check_choice(
                "expect", expected, _VERDICTS_BY_METHOD[data.get("method", "audit")]
            )
            exact = claim_data.pop("exact", {})
            claim = parse_claim(claim_data)
            cases.append(
                Case(
                    mechanism=mechanism,
                    params=params | sweep_point,
                    claim=claim,
                    neighbors=neighbors,
                    expected=expected,
                    exact=_parse_exact_answers(exact, claim),
                )
            )
    return cases


def _parse_mechanism(
    data: dict[str, Any], params: dict[str, Any], directory: Path, options: Options
) -> MechanismReference | Command:
    if ("mechanism" in data) == ("command" in data):
        raise UsageError(
            'Give either mechanism = "file.py:function" or command = ["program", "argument"], '
            "above the first table."
        )
    if "command" in data:
        return Command(data["command"], params, directory, options.timeout)
    return MechanismReference(check_string("mechanism", data["mechanism"]), params, directory)


def _parse_relation(data: Any, directory: Path) -> Relation:
    if data is None:
        raise UsageError(
            "The neighbour relation is part of the claim. Add [neighbors], with a `kind` from: "
            f"{', '.join(Relation.list_kinds())}."
        )
    data = check_table("neighbors", data)
    if "around" not in data:
        return Relation.from_data(data)
    around = data.pop("around")
    return _parse_relation_around(data, directory, around=around)


@redact_errors
def _parse_relation_around(data: dict[str, Any], directory: Path, *, around: Any) -> Relation:
    from dpaudit.tables import read_records  # It imports pandas, which few specs need.

    # These two cases are checked here, because the general messages would quote the rows.
    if not isinstance(around, str):
        raise UsageError('`around` must name a file, such as around = "people.csv".')
    if not {"kind", "records"} <= data.keys():
        raise UsageError("With `around`, [neighbors] needs `kind` and `records`.")
    path = directory / check_string("around", around)
    rows = read_records(path, Records.from_data(data["records"]))
    return Relation.from_data(data | {"around": rows})


def _parse_exact_answers(data: Any, claim: Claim) -> dict[str, float | str]:
    answers = check_table("exact", data, claim.claimed)
    for name, answer in answers.items():
        if not isinstance(answer, str):
            answers[name] = checks.check_float(
                f"exact.{name}", answer, minimum=0, allow_infinite=True
            )
    return answers
