"""Flags with which `check` and `trace` describe a spec, and their conversion to a `Spec`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dpaudit.cli import flags
from dpaudit.cli.flag_values import drop_unset_flags, parse_assignments, parse_literal, parse_params
from dpaudit.cli.output import check_output_paths
from dpaudit.cli.running import resolve_scheduler
from dpaudit.errors import UsageError
from dpaudit.options import DEFAULT_CONFIDENCE

if TYPE_CHECKING:
    from dpaudit.claims import Claim
    from dpaudit.spec.model import Spec

_NUMERIC_FLAGS = {
    "size": "replace-one: the number of records.",
    "min_size": "add-remove: the minimum number of records.  [default: 0]",
    "max_size": "add-remove: the maximum number of records.",
    "per_person": "add-remove: the maximum for one person.  [default: 1, or any with --person]",
    "length": "l1, linf: the number of query answers.",
    "low": "l1, linf: the lowest answer.",
    "high": "l1, linf: the highest answer.",
    "sensitivity": "l1, linf: how far one person moves the answers.  [default: 1]",
}
_RELATION_KEYS = ("kind", "records", "person", *_NUMERIC_FLAGS, "integers", "container", "around")

# These declare the mechanism, the claim and the relation.
spec_options = flags.combine_options(
    click.argument("mechanism"),
    flags.add_claim_options,
    click.option(
        "--neighbors",
        "kind",
        required=True,
        metavar="RELATION",
        help="add-remove, replace-one, l1, linf, local or pairs.",
    ),
    click.option(
        "--records",
        metavar="DOMAIN",
        help="floats:0:1, floats:0:1:nan, integers:0:9, categories:a,b,c, strings, strings:20, "
        "dates:2024-01-01:2024-12-31, or nullable: before any of those.",
    ),
    click.option(
        "--column",
        "columns",
        multiple=True,
        metavar="NAME=DOMAIN",
        help="Instead of --records: one column of each row. Repeatable.",
    ),
    click.option(
        "--person", metavar="COLUMN", help="add-remove: one step is all rows with one value of it."
    ),
    *(
        flags.make_number_option(f"--{name.replace('_', '-')}", help_text)
        for name, help_text in _NUMERIC_FLAGS.items()
    ),
    click.option("--integers", is_flag=True, help="l1, linf: the answers are integers."),
    click.option("--container", metavar="TYPE", help="list (default), numpy, pandas or polars."),
    flags.around_option,
    click.option(
        "--pair",
        "pairs",
        nargs=2,
        multiple=True,
        metavar="A B",
        help="pairs: two neighbouring datasets, such as '[0]' '[0, 1]'. Repeatable.",
    ),
    flags.param_option,
)
save_spec_option = click.option(
    "--save-spec", type=click.Path(path_type=Path), help="Write these flags as a spec for `run`."
)


def build_spec(
    mechanism: str,
    report: Path | None,
    *,
    claim: Claim,
    columns: tuple[str, ...],
    pairs: tuple[tuple[str, str], ...],
    params: tuple[str, ...],
    save_spec: Path | None,
    method: str | None = None,
    **other_flags: Any,
) -> Spec:
    """Validate the flags as a spec, check the output paths, and write `save_spec` if it is set."""
    from dpaudit.report.files import writer
    from dpaudit.spec.files import serialize_spec
    from dpaudit.spec.parser import parse_spec

    neighbors = drop_unset_flags({key: other_flags.pop(key) for key in _RELATION_KEYS})
    if columns:
        if "records" in neighbors:
            raise UsageError("Give --records or --column, not both.")
        neighbors["records"] = {"kind": "rows", "columns": parse_assignments("--column", columns)}
    if pairs:
        neighbors["pairs"] = [list(map(parse_literal, pair)) for pair in pairs]
    options = drop_unset_flags(other_flags)
    if options.get("confidence") == DEFAULT_CONFIDENCE:
        del options["confidence"]
    data = {
        **({"method": method} if method else {}),
        "mechanism": mechanism,
        "params": parse_params(params),
        "neighbors": neighbors,
        "options": {name: value for name, value in options.items() if name != "scheduler"},
        "claims": [claim.arguments()],
    }
    inputs = mechanism.rpartition(":")[0], neighbors.get("around")
    check_output_paths([report], (save_spec, writer.SPEC), inputs=inputs)
    spec = parse_spec(data, Path(), title=mechanism, overrides=resolve_scheduler(options))
    if save_spec is not None:
        text = serialize_spec(_rebase_paths(data, save_spec.parent))
        writer.write_file(save_spec, writer.SPEC, text)
    return spec


def _rebase_paths(data: dict[str, Any], directory: Path) -> dict[str, Any]:
    """Return a copy of the spec `data` whose paths are relative to `directory`."""

    def rebase_path(path: str) -> str:
        return Path(os.path.relpath(os.path.realpath(path), directory.resolve())).as_posix()

    mechanism, neighbors, options = data["mechanism"], {**data["neighbors"]}, {**data["options"]}
    source, _, function = mechanism.rpartition(":")
    if source.endswith(".py"):
        mechanism = f"{rebase_path(source)}:{function}"
    for table, key in ((neighbors, "around"), (options, "log")):
        if key in table:
            table[key] = rebase_path(table[key])
    if os.path.dirname(python := options.get("python", "")) and not os.path.isabs(python):
        # The interpreter itself is a symlink that must not be resolved.
        options["python"] = f"{rebase_path(os.path.dirname(python))}/{os.path.basename(python)}"
    return data | {"mechanism": mechanism, "neighbors": neighbors, "options": options}
