"""Declarations of the flags that several commands share."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from dpaudit.cli.flag_values import drop_unset_flags, parse_number
from dpaudit.options import DEFAULT_CONFIDENCE, DEFAULT_TIMEOUT, SIDE_CHANNELS

type Callback = Callable[..., Any]

CONFIDENCE_HELP = "The probability that all bounds, and so the verdict, hold together."
_CLAIM_FLAGS = {
    "epsilon": "The claimed ε. Alone, it claims pure DP.",
    "delta": "With --epsilon, claim (ε, δ)-DP.",
    "order": "With --epsilon, claim Rényi DP at this order.",
    "mu": "Claim μ-Gaussian DP.",
    "rho": "Claim ρ-zCDP.",
}


def combine_options(*decorators: Callable[[Callback], Callback]) -> Callable[[Callback], Callback]:
    """Return one decorator for several options, which `--help` lists in this order."""
    return lambda callback: functools.reduce(lambda f, add: add(f), decorators[::-1], callback)


def make_number_option(
    flag: str, help_text: str, **settings: Any
) -> Callable[[Callback], Callback]:
    return click.option(flag, type=parse_number, metavar="NUMBER", help=help_text, **settings)


def add_claim_options(callback: Callback) -> Callback:
    """Add the flags of a claim. `callback` receives them as one validated `claim`."""

    @functools.wraps(callback)
    def call_with_claim(**flags: Any) -> Any:
        from dpaudit.spec.claims import parse_claim

        parameters = drop_unset_flags({name: flags.pop(name) for name in _CLAIM_FLAGS})
        return callback(claim=parse_claim(parameters, prefix="--"), **flags)

    options = (make_number_option(f"--{name}", text) for name, text in _CLAIM_FLAGS.items())
    return combine_options(*options)(call_with_claim)


confidence_option = make_number_option(
    "--confidence", CONFIDENCE_HELP, default=DEFAULT_CONFIDENCE, show_default=True
)
seed_option = make_number_option("--seed", "Repeat an earlier audit.  [default: random]")
json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print JSON on standard output instead of text."
)
report_option = click.option(
    "--report",
    type=click.Path(path_type=Path),
    help="Write a Markdown report, with pictures, here.",
)
result_options = combine_options(seed_option, confidence_option, report_option, json_option)
param_option = click.option(
    "--param",
    "params",
    multiple=True,
    metavar="NAME=VALUE",
    help="Pass this keyword to the mechanism. Repeatable.",
)
around_option = click.option(
    "--around", metavar="TABLE", help="A real dataset to stay near. Its rows are never shown."
)
execution_options = combine_options(
    make_number_option("--runs", "The maximum number of outputs to draw; 1e6 is accepted."),
    make_number_option("--workers", "The number of local processes.  [default: automatic]"),
    click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler's workers."),
    make_number_option(
        "--timeout", f"Seconds allowed for one call.  [default: {DEFAULT_TIMEOUT:g}]"
    ),
    click.option("--python", metavar="PATH", help="Run the mechanism in this other interpreter."),
)
ignore_option = click.option(
    "--ignore",
    multiple=True,
    metavar="CHANNEL",
    callback=lambda _, __, texts: tuple(" ".join(texts).replace(",", " ").split()),
    help=f"Waive a side channel: {', '.join(SIDE_CHANNELS)}. Repeatable.",
)
search_options = combine_options(
    make_number_option("--seconds", "A time budget.  [default: about 10]"),
    ignore_option,
    make_number_option("--max-distance", "1 allows direct neighbours only."),
    make_number_option(
        "--max-excess",
        "The largest excess over the claim that a pass may leave open; inf accepts any.  "
        "[default: 5 times the claim, at least 1]",
    ),
    click.option("--stop-early", is_flag=True, help="Stop as soon as the claim is refuted."),
    click.option("--verbose", is_flag=True, help="Print the cost and yield of each search tactic."),
    click.option(
        "--log", metavar="DIRECTORY", help="Log every run, to resume or extend the audit."
    ),
)
