"""Picture of the trade-off between the two error rates of a test for a witness's datasets."""

import numpy as np
from matplotlib.figure import Figure
from scipy.special import expit

from dpaudit.base.arrays import Array
from dpaudit.bounds.region import Region
from dpaudit.claims import Claim
from dpaudit.report import formatting
from dpaudit.report.pictures import canvas
from dpaudit.report.pictures.canvas import BLACK, BLUE, GREY, PALE_RED, RED, Picture
from dpaudit.report.pictures.outputs import RARE_RATE, compute_bin_rates
from dpaudit.report.pictures.regions import get_valid_region
from dpaudit.result import Profile, Result, Witness


def draw_trade_off(result: Result, witness: Witness) -> Picture | None:
    # A secret's false alarm rate is too small for any axis, and has its own picture.
    if witness.method in ("secret", "guesses") or not (witness.hits and witness.neighbor_runs):
        return None
    event_rate = witness.hits / witness.runs
    neighbor_rate = witness.neighbor_hits / witness.neighbor_runs
    alarm_rates = np.concatenate([[0], expit(np.linspace(-30, 14, 880)), [1]])
    # A rare event is visible only on log axes, where the hit rate is legible but not the miss rate.
    is_rare = neighbor_rate < RARE_RATE and event_rate < 5 * RARE_RATE

    def to_y(hit_rate: Array | float) -> Array | float:
        return hit_rate if is_rare else 1 - hit_rate

    figure = Figure(figsize=(7.2, 4.2))
    axes = figure.subplots()
    allowed = compute_allowed_hit_rates(result.claim, alarm_rates, witness.distance)
    steps = f" at {witness.distance} steps" if witness.distance > 1 else ""
    limit = to_y(allowed)
    axes.plot(alarm_rates, limit, "--", color=RED, zorder=3, label=f"the claim's limit{steps}")
    axes.fill_between(alarm_rates, limit, to_y(1.0), color=PALE_RED, label="forbidden by the claim")
    # Only a witness that refutes the claim is drawn inside the forbidden area.
    ceiling = np.ones_like(allowed) if witness.violated else allowed
    bound_caption = ""
    if (region := get_valid_region(result.claim, witness)) is not None:
        proven = np.minimum(compute_proven_hit_rates(region, alarm_rates), ceiling)
        axes.plot(alarm_rates, to_y(proven), color=BLUE, label="bound from the witness")
        confidence = formatting.format_percent(result.confidence)
        bound_caption = (
            f"The blue curve is a bound: with {confidence} confidence, "
            f"the best tests are on or {'above' if is_rare else 'below'} it. "
        )
    axes.plot(alarm_rates, to_y(alarm_rates), ":", color=GREY, linewidth=1, label="blind guessing")
    if witness.profile is not None:
        roc_alarms, roc_hits = _estimate_roc_curve(witness.profile)
        estimate = np.interp(alarm_rates, roc_alarms, roc_hits)
        # On a log axis, no false alarms in a sample would look like a rate of 0.
        is_unresolved = is_rare & (alarm_rates < roc_alarms[roc_alarms > 0].min())
        y = to_y(np.where(is_unresolved | (estimate > ceiling), np.nan, estimate))
        axes.plot(alarm_rates, y, color=BLACK, linewidth=0.8, label="estimate from all bins")
    if (neighbor_rate or not is_rare) and event_rate <= np.interp(
        neighbor_rate, alarm_rates, ceiling
    ):
        point = neighbor_rate, to_y(event_rate)
        axes.plot(*point, "o", color=BLACK, zorder=4, clip_on=False, label="the event (estimate)")
    axes.set_xlabel("false alarm rate: the test says A on B")
    if is_rare:
        x_min = max(neighbor_rate, 1 / witness.neighbor_runs) / 30
        canvas.set_log_scale(axes.xaxis)
        canvas.set_log_scale(axes.yaxis)
        y_min = min(x_min, event_rate / 30)
        axes.set(xlim=(x_min, 1), ylim=(y_min, 1), ylabel="hit rate: the test says A on A")
    else:
        axes.set(xlim=(-0.01, 1), ylim=(-0.01, 1), ylabel="miss rate: the test says B on A")
    caption = (
        f"Any test that tells A from B trades one error against the other. {bound_caption}"
        "Black marks are estimates. One from all bins is fitted to its own runs, so it flatters "
        "the test."
    )
    if not witness.violated:
        caption += " Estimates past the claim's limit are left out, as no bound supports them."
    return Picture("trade-off", "Trade-off curve", caption, canvas.render_png(figure, 3))


def compute_allowed_hit_rates(claim: Claim, alarm_rates: Array, distance: int) -> Array:
    """Apply the claim's limit to an event and, with the datasets swapped, to its complement."""
    direct = claim.allowed_rate(alarm_rates, distance)
    swapped = 1 - np.interp(1 - alarm_rates, direct, alarm_rates, left=0)
    return np.where(alarm_rates > 0, np.minimum(direct, swapped), direct)


def compute_proven_hit_rates(region: Region, alarm_rates: Array) -> Array:
    """Return a hit rate that some test attains at each false alarm rate, for every corner.

    Mixing the event with always or never saying "A" gives the two straight lines from a corner.
    """
    event_rate, neighbor_rate = region.rate[:, None], np.exp(region.log_other)[:, None]
    towards_never = event_rate * alarm_rates / neighbor_rate
    towards_always = 1 - (1 - event_rate) * (1 - alarm_rates) / np.maximum(
        1 - neighbor_rate, 1e-300
    )
    hit_rates = np.where(alarm_rates <= neighbor_rate, towards_never, towards_always)
    return np.asarray(np.maximum(hit_rates.min(axis=0), alarm_rates))


def _estimate_roc_curve(profile: Profile) -> tuple[Array, Array]:
    """Return false alarm and hit rates of tests that say "A" in the bins of highest rate ratio."""
    rates, neighbor_rates = compute_bin_rates(profile)
    order = np.argsort(np.arctan2(neighbor_rates, rates))
    return np.r_[0, neighbor_rates[order].cumsum(), 1], np.r_[0, rates[order].cumsum(), 1]
