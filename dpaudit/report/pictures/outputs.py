"""Pictures of estimates from a witness's profile: output distributions and privacy loss."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dpaudit.base.arrays import Array
from dpaudit.claims.epsilon_delta import EpsilonDelta
from dpaudit.report import datasets
from dpaudit.report.formatting import get_sample_unit
from dpaudit.report.pictures import canvas
from dpaudit.report.pictures.canvas import (
    BLUE,
    GREY,
    ORANGE,
    PALE_GREEN,
    RED,
    Picture,
    format_label,
)
from dpaudit.result import Profile, Result, Witness

_MAX_LABELS = 10
_MIN_RUNS_PER_BIN = 30
RARE_RATE = 0.02
"""A rate below this is invisible on a linear axis."""


def draw_distributions(result: Result, witness: Witness) -> Picture | None:
    profile = witness.profile
    if profile is None or not any(profile.counts + profile.neighbor_counts):
        return None
    figure = Figure()
    axes = figure.subplots()
    bins, edges = _select_bins(profile)
    for side, rates in enumerate(compute_bin_rates(profile)):
        dataset, color = (witness.neighbor, ORANGE) if side else (witness.dataset, BLUE)
        name = format_label(f"{'AB'[side]}: {datasets.describe_dataset(result, dataset, 60)}", 44)
        if profile.edges:
            density = rates / np.diff(edges)
            axes.stairs(density, edges, color=color, linewidth=1.5, label=name)
        else:
            axes.bar(edges[:-1] + 0.32 + 0.36 * side, rates[bins], 0.36, color=color, label=name)
    _draw_x_axis(axes, profile)
    axes.set_ylabel("density" if profile.edges else "share of runs")
    if 0 < witness.hits < RARE_RATE * witness.runs:
        canvas.set_log_scale(axes.yaxis)
    sizes = f"{profile.runs:,} {get_sample_unit(result)} on A and {profile.neighbor_runs:,} on B"
    caption = f"Estimates from {sizes}. The event is shaded.{_describe_omitted_runs(profile)}"
    if result.source == "audit":
        caption += " These runs helped to choose the event, so they can overstate the gap."
    return Picture("outputs", "The two output distributions", caption, canvas.render_png(figure))


def draw_privacy_loss(result: Result, witness: Witness) -> Picture | None:
    if (profile := witness.profile) is None:
        return None
    bins, edges = _select_bins(profile)
    counts, neighbor_counts = np.array([profile.counts, profile.neighbor_counts])[:, bins]
    is_populated = counts + neighbor_counts >= _MIN_RUNS_PER_BIN
    is_finite = is_populated & (counts > 0) & (neighbor_counts > 0)
    if is_finite.sum() < 2:
        return None
    rates, neighbor_rates = (side[bins] for side in compute_bin_rates(profile))
    loss = np.log(rates[is_finite] / neighbor_rates[is_finite])
    variance = (1 - rates[is_finite]) / counts[is_finite]
    variance += (1 - neighbor_rates[is_finite]) / neighbor_counts[is_finite]
    centers = (edges[:-1] + edges[1:]) / 2

    figure = Figure()
    axes, histogram_axes = figure.subplots(1, 2, sharey=True, width_ratios=(3, 1))
    axes.errorbar(
        centers[is_finite],
        loss,
        2 * np.sqrt(variance),
        fmt="o",
        color=BLUE,
        markersize=3,
        linewidth=0.7,
        label="estimate ± 2 standard errors",
    )
    claimed_loss = _draw_claimed_loss(axes, histogram_axes, result, witness)
    max_loss = max(float(np.abs(loss).max()), claimed_loss, 1e-3)
    for name, other_counts, y, marker in (
        ("A", neighbor_counts, 1.3, "^"),
        ("B", counts, -1.3, "v"),
    ):
        if len(x := centers[is_populated & (other_counts == 0)]):
            axes.plot(x, [y * max_loss] * len(x), marker, color=RED, label=f"seen only on {name}")
    axes.set(ylabel="loss: ln(rate on A ÷ rate on B)", ylim=(-1.4 * max_loss, 1.4 * max_loss))
    _draw_x_axis(axes, profile, max_characters=70)

    loss_edges = np.linspace(-1.1 * max_loss, 1.1 * max_loss, 30)
    mass, _ = np.histogram(loss, loss_edges, weights=rates[is_finite])
    histogram_axes.stairs(mass, loss_edges, orientation="horizontal", fill=True, color=BLUE)
    if unbounded_mass := rates[is_populated & (neighbor_counts == 0)].sum():
        histogram_axes.barh(
            1.3 * max_loss, unbounded_mass, loss_edges[1] - loss_edges[0], color=RED
        )
    histogram_axes.set_xlabel("share of runs on A")
    figure.subplots_adjust(wspace=0.06)
    caption = (
        "Estimates, not bounds: the loss in each bin (left) and how often runs on A meet each loss "
        f"(right). Bins with fewer than {_MIN_RUNS_PER_BIN} runs are left out, and sampling "
        "noise alone puts some points past the true loss."
    )
    if (is_populated & ~is_finite).any():
        caption += " Triangles and the red bar have no finite estimate, and are not to scale."
    return Picture("loss", "Privacy loss by output", caption, canvas.render_png(figure, 3))


def compute_bin_rates(profile: Profile) -> tuple[Array, Array]:
    return (
        np.array(profile.counts) / max(profile.runs, 1),
        np.array(profile.neighbor_counts) / max(profile.neighbor_runs, 1),
    )


def _draw_claimed_loss(axes: Axes, histogram_axes: Axes, result: Result, witness: Witness) -> float:
    """Draw and return the maximum loss that the claim allows. Return 0 if it sets no maximum."""
    axes.axhline(0, color=GREY, linewidth=0.6)
    if not isinstance(result.claim, EpsilonDelta):
        return 0.0
    limit = result.claim.epsilon * witness.distance
    name = "± claimed ε" + (f" × {witness.distance} steps" if witness.distance > 1 else "")
    for panel in (axes, histogram_axes):
        lines = [panel.axhline(y, color=RED, linestyle="--", linewidth=1) for y in (limit, -limit)]
    lines[0].set_label(name)
    return limit


def _select_bins(profile: Profile) -> tuple[Array, Array]:
    """Return bin indices and edges. Of many labels, keep the event's and the most frequent."""
    if profile.edges:
        return np.arange(len(profile.counts)), np.array(profile.edges)
    total_rates = np.add(*compute_bin_rates(profile))
    order = np.argsort(-total_rates, kind="stable")
    in_event = order[np.array(profile.in_event, dtype=bool)[order]][: _MAX_LABELS // 2]
    selected = np.sort(list(dict.fromkeys([*in_event, *order]))[:_MAX_LABELS]).astype(int)
    return selected, np.arange(len(selected) + 1.0)


def _draw_x_axis(axes: Axes, profile: Profile, max_characters: int = 90) -> None:
    """Label the horizontal axis, and shade the bins that are in the event."""
    bins, edges = _select_bins(profile)
    in_event = np.array(profile.in_event, dtype=float)[bins]
    if in_event.any():
        axes.fill_between(
            edges,
            0,
            np.append(in_event, 0),
            step="post",
            transform=axes.get_xaxis_transform(),
            color=PALE_GREEN,
            linewidth=0,
            zorder=0,
            label="the event",
        )
    axes.set(xlabel=format_label(profile.quantity, max_characters), xlim=(edges[0], edges[-1]))
    if not profile.edges:
        names = [format_label(profile.labels[index], 22) for index in bins]
        axes.set_xticks(edges[:-1] + 0.5, names, fontsize=8)
        if max(map(len, names)) * len(names) > 0.9 * max_characters:
            axes.set_xticklabels(names, rotation=25, ha="right", rotation_mode="anchor")
            axes.figure.subplots_adjust(bottom=0.3)


def _describe_omitted_runs(profile: Profile) -> str:
    bins, _ = _select_bins(profile)
    omitted_rate = max(1 - float(side[bins].sum()) for side in compute_bin_rates(profile))
    sentence = f" Up to {100 * omitted_rate:.2g}% of runs fall outside the picture."
    return sentence if omitted_rate > 1e-9 else ""
