"""`dpaudit plan`: estimate the number of runs that detects a violation of a given size."""

import json
import math
from typing import TYPE_CHECKING, Any

import click

from dpaudit import limits
from dpaudit.base.checks import check_float
from dpaudit.cli import flags
from dpaudit.errors import UsageError
from dpaudit.options import MAX_SEARCH_DISTANCE, MIN_RUNS, check_confidence

if TYPE_CHECKING:
    from dpaudit.claims import Claim
    from dpaudit.power.noise import NoiseDistribution

type _Leak = tuple[str, float]
"""The name of a claim's parameter, and the true value's excess over the claimed value."""

_CAVEAT = (
    "With these runs an audit of one noisy answer nearly always does not pass. The figure for "
    "direct neighbours is for Local, Pairs and --max-distance 1. Many answers that share the "
    "budget need more runs, and a leak that releases a record can need far fewer."
)


@click.command()
@flags.add_claim_options
@flags.make_number_option("--true-epsilon", "The mechanism's true ε, which should be detected.")
@flags.make_number_option("--true-mu", "Its true μ, under a claim of Gaussian DP.")
@flags.make_number_option("--true-rho", "Its true ρ, under a claim of zCDP.")
@flags.make_number_option(
    "--excess-delta", "The probability, beyond any claimed δ, that an output reveals the record."
)
@click.option(
    "--noise",
    type=click.Choice(["laplace", "gaussian"], case_sensitive=False),
    help="The kind of noise.  [default: laplace for pure DP, otherwise gaussian]",
)
@flags.confidence_option
@flags.json_option
def plan(
    claim: Claim,
    excess_delta: float | None,
    noise: str | None,
    confidence: float,
    as_json: bool,
    **true_values: float | None,
) -> None:
    """Estimate how many runs detect a violation of a given size.

    With no size given, list several typical sizes.

    \b
    Examples:
      dpaudit plan --epsilon 1 --true-epsilon 1.1
      dpaudit plan --epsilon 1 --delta 1e-6 --excess-delta 1e-4
    """
    from dpaudit.power.noise import GAUSSIAN, LAPLACE, get_default_noise
    from dpaudit.report.formatting import format_percent

    confidence = check_confidence(confidence)
    distribution = {"laplace": LAPLACE, "gaussian": GAUSSIAN, None: get_default_noise(claim)}[noise]
    leaks = _parse_leaks(claim, true_values, excess_delta) or _list_typical_leaks(claim)
    plans = [_plan_runs(claim, distribution, leak, 1 - confidence) for leak in leaks]
    if as_json:
        settings = {"claim": claim.to_data(), "confidence": confidence, "noise": str(distribution)}
        click.echo(json.dumps(settings | {"plans": plans}))
        return
    click.echo(f"To test {claim} at {format_percent(confidence)} confidence, with {distribution}:")
    for run_plan in plans:
        click.echo(f"  {_describe_plan(claim, run_plan)}")
    click.echo(f"\n{click.wrap_text(_CAVEAT)}")


def _parse_leaks(
    claim: Claim, true_values: dict[str, float | None], excess_delta: float | None
) -> list[_Leak]:
    leaks, name, claimed = [], claim.headline, claim.claimed[claim.headline]
    for option, value in true_values.items():
        if value is None:
            continue
        if (flag := f"--{option.replace('_', '-')}") != f"--true-{name}":
            raise UsageError(f"{flag} does not apply to {claim}. Give --true-{name}.")
        leaks.append((name, check_float(flag, value, above=claimed) - claimed))
    if excess_delta is not None:
        leaks.append(("delta", check_float("--excess-delta", excess_delta, above=0, below=1)))
    return leaks


def _list_typical_leaks(claim: Claim) -> list[_Leak]:
    scale = claim.claimed[claim.headline] or 1
    leaks = [(claim.headline, fraction * scale) for fraction in (1, 0.1, 0.01)]
    return [*leaks, *(("delta", excess) for excess in (1e-2, 1e-4, 1e-6))]


def _plan_runs(claim: Claim, noise: NoiseDistribution, leak: _Leak, alpha: float) -> dict[str, Any]:
    from dpaudit.power.resolution import CONFIRMATION_RUN_SHARE, find_min_runs, predict_resolution

    name, excess = leak
    noises = () if name == "delta" else (noise,)

    def find_run_count(max_distance: int) -> int | None:
        def is_sufficient(run_count: float) -> bool:
            resolution = predict_resolution(claim, noises, run_count, alpha, max_distance)
            return 2 * (resolution.delta if name == "delta" else resolution.epsilon) <= excess

        min_runs = find_min_runs(is_sufficient)
        return None if math.isinf(min_runs) else max(int(min_runs), MIN_RUNS)

    run_count = find_run_count(MAX_SEARCH_DISTANCE)
    return {
        "leak": name,
        "excess": excess,
        "confirmation_runs": run_count and round(CONFIRMATION_RUN_SHARE * run_count),
        "runs": run_count,
        "direct_runs": run_count if name == "delta" else find_run_count(1),
    }


def _describe_plan(claim: Claim, run_plan: dict[str, Any]) -> str:
    from dpaudit.claims import SYMBOLS

    name, run_count, direct_count = run_plan["leak"], run_plan["runs"], run_plan["direct_runs"]
    leak = f"an excess δ of {run_plan['excess']:g}"
    if name != "delta":
        leak = f"a true {SYMBOLS[name]} of {claim.claimed[name] + run_plan['excess']:.12g}"
    if run_count is None:
        return f"{leak} needs more than the {limits.MAX_RUNS:,} runs that an audit may draw"
    if direct_count in (run_count, None):
        return f"{leak} needs --runs {run_count}"
    return f"{leak} needs --runs {run_count}, or {direct_count} between direct neighbours"
