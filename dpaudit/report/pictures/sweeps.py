"""Pictures of bounds and curves against a swept parameter."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from dpaudit.base.text import format_value
from dpaudit.claims import SYMBOLS
from dpaudit.report import tables
from dpaudit.report.document import Curve, Entry, Sweep
from dpaudit.report.formatting import capitalize_first, format_percent
from dpaudit.report.pictures import canvas
from dpaudit.report.pictures.canvas import (
    BLACK,
    BLUE,
    GREEN,
    ORANGE,
    PURPLE,
    RED,
    Picture,
    format_label,
)

_MIN_LOG_SCALE_RATIO = 30
_HOLLOW_MARKERS: dict[str, Any] = {"markerfacecolor": "none", "markersize": 8, "linewidth": 1}


class Crossover(NamedTuple):
    """The curve `lower` is above `higher` at `before`, and is below it at `after`."""

    lower: str
    higher: str
    before: float
    after: float
    height: float


def draw_bounds(sweep: Sweep, entries: Sequence[Entry]) -> Iterator[Picture]:
    """Yield one picture for each claim of the spec and each of its reported parameters."""
    for number, series in enumerate(_group_by_claim(sweep, entries), start=1):
        names = (name for entry in series for name in tables.select_reported_parameters(entry))
        for name in dict.fromkeys(names):
            yield _draw_series(sweep, series, name, number)


def draw_curves(sweep: Sweep) -> Picture:
    figure = Figure()
    axes = figure.subplots()
    for curve, color in zip(sweep.curves, itertools.cycle((BLUE, ORANGE, GREEN, PURPLE, RED))):
        axes.plot(curve.x, curve.y, color=color, label=format_label(curve.name, 30))
    caption = ["Computed from formulas, not measured."]
    for index, crossover in enumerate(find_crossovers(sweep.curves)):
        position = f"{sweep.parameter} = {crossover.after:g}"
        axes.plot(crossover.after, crossover.height, "o", color=BLACK, markersize=4)
        offset, alignment = ((-5, 6), "right") if index % 2 else ((5, -12), "left")
        point = (crossover.after, crossover.height)
        axes.annotate(
            format_label(position), point, offset, textcoords="offset points", ha=alignment
        )
        interval = f"between {sweep.parameter} = {crossover.before:g} and {crossover.after:g}"
        if crossover.after - crossover.before == 1 and crossover.after.is_integer():
            interval = f"from {position}"
        caption.append(f"“{crossover.lower}” falls below “{crossover.higher}” {interval}.")
    if _needs_log_scale([x for curve in sweep.curves for x in curve.x]):
        canvas.set_log_scale(axes.xaxis)
    if _needs_log_scale([y for curve in sweep.curves for y in curve.y]):
        canvas.set_log_scale(axes.yaxis)
    axes.set(xlabel=format_label(sweep.parameter), ylabel=format_label(sweep.curves_label, 45))
    title = f"{sweep.curves_label or 'Curves'} against {sweep.parameter}"
    return Picture(
        "curves", capitalize_first(title), " ".join(caption), canvas.render_png(figure, 3)
    )


def find_crossovers(series: Sequence[Curve]) -> list[Crossover]:
    crossovers = []
    for first, second in itertools.combinations([curve for curve in series if len(curve.x)], 2):
        grid = np.union1d(first.x, second.x).astype(float)
        heights = np.array([np.interp(grid, c.x, c.y, np.nan, np.nan) for c in (first, second)])
        # Where the curves touch, or one has ended, neither is lower.
        is_distinct = np.abs(heights[0] - heights[1]) > 1e-12 * np.abs(heights[0])
        grid, heights = grid[is_distinct], heights[:, is_distinct]
        is_first_lower = heights[0] < heights[1]
        for index in np.flatnonzero(np.diff(is_first_lower)) + 1:
            lower, higher = (first, second) if is_first_lower[index] else (second, first)
            before, after = map(float, grid[index - 1 : index + 1])
            height = heights[:, index].min()
            crossovers.append(Crossover(lower.name, higher.name, before, after, height))
    return sorted(crossovers, key=lambda crossover: crossover.after)


def _group_by_claim(sweep: Sweep, entries: Sequence[Entry]) -> list[list[Entry]]:
    """Return the entries of the first claim at each value, then of the second, and so on."""
    counts: Counter[str] = Counter()
    series = defaultdict(list)
    for entry in entries:
        value = repr(entry.params.get(sweep.parameter))
        series[counts[value], entry.result.claim.kind].append(entry)
        counts[value] += 1
    return list(series.values())


def _draw_series(sweep: Sweep, series: list[Entry], name: str, number: int) -> Picture:
    figure = Figure()
    axes = figure.subplots()
    values: list[Any] = [entry.params.get(sweep.parameter) for entry in series]
    if not all(type(value) in (int, float) and abs(value) < 1e300 for value in values):
        axes.set_xticks(range(len(values)), [format_label(format_value(v), 14) for v in values])
        values = list(range(len(values)))
    rows = [
        (
            value,
            entry.result.claim.claimed[name],
            entry.exact.get(name, math.nan),
            entry.result.bounds[name],
            entry.result.verdict == "inconclusive",
        )
        for value, entry in zip(values, series, strict=True)
    ]
    x, claimed, exact, audited, inconclusive = np.array(sorted(rows), dtype=float).T
    symbol = SYMBOLS[name]
    axes.plot(x, claimed, "--_", color=RED, zorder=3, label=f"claimed {symbol}")
    if np.isfinite(exact).any():
        axes.plot(x, exact, "-s", color=GREEN, label=f"exact {symbol}", **_HOLLOW_MARKERS)
    heights = [height for height in (*claimed, *exact, *audited) if 0 < height < math.inf]
    is_log_y = _needs_log_scale(heights) and bool(claimed.all())
    # A log axis cannot show a bound of 0, so that gets a marker at the bottom.
    is_off_axis = (audited == 0) & is_log_y
    y = np.where(is_off_axis, np.nan, audited)
    axes.plot(x, y, "o-", color=BLUE, markersize=4, label=f"lower bound on {symbol}")
    if is_off_axis.any():
        y, transform = np.full(is_off_axis.sum(), 0.02), axes.get_xaxis_transform()
        axes.plot(x[is_off_axis], y, "v", color=BLUE, transform=transform, label="the bound is 0")
    for index, value in enumerate(x[inconclusive > 0]):
        label = None if index else "inconclusive"
        axes.axvline(value, color=ORANGE, alpha=0.3, linewidth=9, zorder=0, label=label)
    if is_log_y:
        canvas.set_log_scale(axes.yaxis)
        axes.set_ylim(bottom=axes.get_ylim()[0] / (10 if is_off_axis.any() else 1))
    else:
        axes.set_ylim(bottom=0)
    if _needs_log_scale(values):
        canvas.set_log_scale(axes.xaxis)
    axes.set(xlabel=format_label(sweep.parameter), ylabel=symbol)
    confidence = format_percent(min(entry.result.confidence for entry in series))
    caption = (
        f"Each blue point is a lower bound from its own audit, at {confidence} confidence. "
        "A point above the claim refutes it."
    )
    if inconclusive.any():
        caption += " An audit in an orange band was inconclusive: its low bound is not a pass."
    if np.isinf(exact).any():
        caption += f" Where the exact {symbol} is infinite it is not drawn."
    title = f"Bound on {symbol} against {sweep.parameter}, for {_describe_claims(series)}"
    return Picture(f"sweep-{number}-{name}", title, caption, canvas.render_png(figure, 4))


def _describe_claims(series: list[Entry]) -> str:
    claims = {str(entry.result.claim) for entry in series}
    return claims.pop() if len(claims) == 1 else f"{type(series[0].result.claim).__name__} claims"


def _needs_log_scale(values: Sequence[float]) -> bool:
    """Return whether `values` are positive and span more than `_MIN_LOG_SCALE_RATIO`."""
    return bool(values) and 0 < _MIN_LOG_SCALE_RATIO * min(values) < max(values)
