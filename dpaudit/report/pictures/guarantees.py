"""Pictures of bounds: δ against ε, and pure ε against the length of a secret."""

from collections.abc import Iterable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import expit

from dpaudit.base.arrays import Array
from dpaudit.claims import Claim, PureDP
from dpaudit.claims.epsilon_delta import EpsilonDelta
from dpaudit.options import VALUES
from dpaudit.report.formatting import format_percent
from dpaudit.report.pictures.canvas import (
    BLUE,
    GREEN,
    PALE_RED,
    RED,
    Picture,
    render_png,
    set_log_scale,
)
from dpaudit.report.pictures.regions import get_valid_region
from dpaudit.report.witnesses import list_leaking_channels, list_secret_witnesses
from dpaudit.result import Result, Witness

_GRID_POINT_COUNT = 120
_MAX_EPSILON = 1e4


def compute_delta_bounds(claim: Claim, witnesses: Iterable[Witness], epsilons: Array) -> Array:
    """Return a lower bound on δ at each ε. They hold jointly: one region serves every claim."""
    claims = [PureDP(float(epsilon)) for epsilon in epsilons]
    bounds = np.zeros(len(claims))
    allowed = compute_allowed_deltas(claim, epsilons)
    for witness in witnesses:
        if (region := get_valid_region(claim, witness)) is not None:
            deltas = [region.compute_bound(pure, "delta", witness.distance) for pure in claims]
            # At a distance above 1, the curve can be tighter than the test behind the verdict.
            max_deltas = np.inf if witness.violated else allowed
            bounds = np.maximum(bounds, np.minimum(deltas, max_deltas))
    return bounds


def compute_allowed_deltas(claim: Claim, epsilons: Array) -> Array:
    """Return the largest δ that `claim` allows at each ε."""
    if isinstance(claim, EpsilonDelta):
        return np.asarray(np.where(np.less(epsilons, claim.epsilon), 1.0, claim.delta))
    neighbor_rates = expit(np.linspace(-45, 10, 1500))
    excess = claim.allowed_rate(neighbor_rates) - np.exp(epsilons)[:, None] * neighbor_rates
    return np.asarray(np.maximum(excess.max(axis=1), 0.0))


def draw_delta_curve(result: Result) -> Picture | None:
    claim = result.claim
    epsilons = _build_epsilon_grid(result)
    bounds = compute_delta_bounds(claim, result.witnesses, epsilons)
    min_delta = bounds[0] / 1e4
    if isinstance(claim, EpsilonDelta):
        claim_bound = np.interp(claim.epsilon, epsilons, bounds)
        if result.violated and claim_bound <= max(claim.delta, 1e-250):
            # The curve would seem to pass: its bound underflows, or another test refuted it.
            return None
        min_delta = min(
            [min_delta, *(delta / 100 for delta in (claim.delta, claim_bound) if delta > 0)]
        )
    if min_delta <= 0:
        return None
    figure = Figure()
    axes = figure.subplots()
    axes.plot(*_truncate_at_zero(epsilons, bounds, min_delta), color=BLUE, label="lower bound on δ")
    if list_leaking_channels(result):
        value_witnesses = (witness for witness in result.witnesses if witness.channel == VALUES)
        value_bounds = compute_delta_bounds(claim, value_witnesses, epsilons)
        label = "lower bound from the values alone"
        axes.plot(*_truncate_at_zero(epsilons, value_bounds, min_delta), color=GREEN, label=label)
    _draw_claim(axes, claim, epsilons, min_delta)
    set_log_scale(axes.yaxis)
    axes.set(xlabel="ε", ylabel="δ", xlim=(0, epsilons[-1]), ylim=(min_delta, 1.5))
    caption = (
        f"Bounds: with {format_percent(result.confidence)} confidence the true δ is on or above "
        "the curve at every ε at once. The claim forbids the shaded area. Where the curve leaves "
        "the picture the audit has little or no evidence; the true δ need not be small there."
    )
    return Picture("delta", "Lower bound on δ at each ε", caption, render_png(figure))


def draw_secret_lengths(result: Result) -> Picture | None:
    if len(witnesses := list_secret_witnesses(result)) < 2:
        return None
    figure = Figure()
    axes = figure.subplots()
    bits = [witness.secret_bits or 0.0 for witness in witnesses]
    bounds = [witness.bound("epsilon") for witness in witnesses]
    axes.plot(bits, bounds, "o-", color=BLUE, label="lower bound on pure ε")
    axes.axhline(result.claim.claimed["epsilon"], color=RED, linestyle="--", label="claimed ε")
    axes.set(xlabel="length of the secret record, in bits", ylabel="ε")
    axes.set(xlim=(0, None), ylim=(0, None))
    caption = (
        f"Each point is a bound; all hold together with {format_percent(result.confidence)} "
        "confidence. The lines between them only guide the eye."
    )
    return Picture("secret", "Pure ε against the length of the secret", caption, render_png(figure))


def _build_epsilon_grid(result: Result) -> Array:
    """Return ε from 0 to beyond the claim, or beyond the last positive bound if it has no ε."""
    if isinstance(claim := result.claim, EpsilonDelta):
        # A secret's bound on ε can be arbitrarily large, so it must not set the axis range.
        sampled_bounds = [w.bound("epsilon") for w in result.witnesses if w.method != "secret"]
        max_epsilon = max([claim.epsilon, *sampled_bounds]) or 1.0
        grid = np.append(np.linspace(0, 1.5 * max_epsilon, _GRID_POINT_COUNT), claim.epsilon)
        return np.unique(np.minimum(grid, _MAX_EPSILON))
    coarse_grid = np.geomspace(1e-3, 20, 30)
    max_epsilon = coarse_grid[compute_delta_bounds(claim, result.witnesses, coarse_grid) > 0].max(
        initial=coarse_grid[0]
    )
    return np.linspace(0, 2 * max_epsilon, _GRID_POINT_COUNT)


def _truncate_at_zero(epsilons: Array, bounds: Array, min_delta: float) -> tuple[Array, Array]:
    """Remove bounds of 0, which a log axis cannot show, and end the curve at `min_delta`."""
    if bounds.all():
        return epsilons, bounds
    epsilons, bounds = epsilons[bounds > 0], bounds[bounds > 0]
    return np.append(epsilons, epsilons[-1:]), np.append(bounds, np.minimum(bounds[-1:], min_delta))


def _draw_claim(axes: Axes, claim: Claim, epsilons: Array, min_delta: float) -> None:
    if isinstance(claim, EpsilonDelta):
        # The claim also holds at every larger ε.
        epsilons = np.array([claim.epsilon, epsilons[-1]])
        allowed = np.full(2, max(claim.delta, min_delta))
        label = f"claim: ε = {claim.epsilon:g}, δ = {claim.delta:g}"
        if claim.delta:
            axes.plot(claim.epsilon, claim.delta, "o", color=RED, clip_on=False, label=label)
        else:
            axes.axvline(claim.epsilon, color=RED, linestyle="--", label=label)
    else:
        allowed = np.maximum(compute_allowed_deltas(claim, epsilons), min_delta / 10)
        axes.plot(epsilons, allowed, "--", color=RED, label="most δ that the claim allows")
    axes.fill_between(
        epsilons, allowed, 1, color=PALE_RED, zorder=0, label="forbidden by the claim"
    )
