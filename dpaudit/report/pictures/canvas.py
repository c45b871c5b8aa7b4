"""Style that all pictures share, and rendering of a figure as a small PNG."""

import io
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.ticker import LogLocator, NullLocator
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from dpaudit.base.text import escape_text, truncate_text

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, ORANGE, RED, GREEN, PURPLE = "#0072B2", "#E69F00", "#D55E00", "#009E73", "#CC79A7"
BLACK, GREY, PALE_RED, PALE_GREEN = "#222222", "#888888", "#FBEAE0", "#E0F3ED"

_STYLE: dict[Any, Any] = {
    "figure.figsize": (7.2, 3.5),
    "figure.dpi": 110,
    "figure.subplot.left": 0.11,
    "figure.subplot.right": 0.97,
    "figure.subplot.bottom": 0.14,
    "figure.subplot.top": 0.84,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.formatter.limits": (-4, 6),
    "legend.frameon": False,
    "lines.linewidth": 1.7,
    # Labels contain user text, in which `$` must not start math mode.
    "text.parse_math": False,
}


class Picture(NamedTuple):
    name: str
    title: str
    caption: str
    png: bytes


def use_style() -> AbstractContextManager[None]:
    return matplotlib.style.context(["default", _STYLE])


def format_label(text: str, width: int = 40) -> str:
    """Truncate the user's `text`, and escape the characters that the font lacks."""
    font = get_font(findfont(FontProperties()))
    characters = (
        character if font.get_char_index(ord(character)) else ascii(character)[1:-1]
        for character in escape_text(truncate_text(text, width))
    )
    # A legend omits any label that starts with an underscore.
    label = truncate_text("".join(characters), width)
    return f" {label}" if label.startswith("_") else label


def set_log_scale(axis: Axis) -> None:
    """Make `axis` logarithmic. Call this after the data are plotted."""
    axis.axes.set(**{f"{axis.axis_name}scale": "log"})  # type: ignore[attr-defined]
    axis.set_major_locator(LogLocator(numticks=8))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(lambda value, _: f"{value:g}")


def render_png(figure: Figure, legend_columns: int = 2) -> bytes:
    """Add the legend above the axes, where it covers no data, and return the PNG's bytes."""
    anchor = (figure.subplotpars.left - 0.01, 1)
    figure.legend(loc="upper left", bbox_to_anchor=anchor, ncols=legend_columns)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()  # type: ignore[no-untyped-call]
    pixels = np.asarray(canvas.buffer_rgba())  # type: ignore[no-untyped-call]
    # Reports are often committed, and a palette makes the file several times smaller.
    image = Image.fromarray(pixels).convert("RGB").quantize(160, Image.Quantize.MAXCOVERAGE)
    file, metadata = io.BytesIO(), PngInfo()
    metadata.add_text("Software", "dpaudit")  # `files.writer` replaces only a PNG with this tag.
    image.save(file, "png", pnginfo=metadata)
    return file.getvalue()
