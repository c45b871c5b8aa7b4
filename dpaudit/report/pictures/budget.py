"""Bar chart of the budget that each line of a trace spends, against the claim."""

import math

from matplotlib.figure import Figure

from dpaudit.claims.claim import SYMBOLS
from dpaudit.report.pictures.canvas import BLACK, BLUE, GREY, RED, Picture, format_label, render_png
from dpaudit.report.traces import wording
from dpaudit.tracing.result import Trace

_MAX_BARS = 12


def draw_budget(trace: Trace) -> Picture:
    claim, steps = trace.claim, trace.steps[:_MAX_BARS]
    claimed, is_overspent = claim.claimed[claim.headline], trace.verdict == "overspent"
    flagged = [(finding.file, finding.line) for finding in trace.findings[:1] if is_overspent]
    amounts = [wording.get_reported_spent(trace) or 0.0, *(step.spent for step in steps)]
    max_length = 1.25 * max(filter(math.isfinite, (claimed, 1e-9, *amounts)))
    figure = Figure()
    figure.subplots_adjust(left=0.3, top=0.88)
    axes = figure.subplots()
    colors = [RED if is_overspent else GREY]
    colors += [RED if (step.file, step.line) in flagged else BLUE for step in steps]
    lengths = [min(amount, max_length) for amount in amounts]
    bars = axes.barh(range(len(amounts)), lengths, 0.6, color=colors)
    axes.bar_label(bars, [wording.format_amount(amount, claimed) for amount in amounts], padding=3)
    locations = (wording.format_location(step.file, step.line).rpartition("/")[2] for step in steps)
    axes.set_yticks(
        range(len(amounts)), ["in all", *(format_label(text, 32) for text in locations)]
    )
    axes.axvline(claimed, color=BLACK, linestyle="--", linewidth=1.2, label="the claim")
    axes.set(xlim=(0, max_length * 1.08), ylim=(max(len(amounts), 4) - 0.5, -0.5))
    source = ", on a synthetic pair" * trace.has_synthetic_figures
    axes.set_xlabel(f"{SYMBOLS[claim.headline]}{wording.format_condition(claim)}{source}")
    caption = (
        "What each line spends by itself on this pair, and what they all compose to. "
        "Under a claim with a δ, or of μ, the whole is less than the sum of its parts."
    )
    if trace.has_synthetic_figures:
        caption += " The pair is synthetic, and pairs near your dataset may spend more."
    return Picture("budget", "The budget by step", caption, render_png(figure))
