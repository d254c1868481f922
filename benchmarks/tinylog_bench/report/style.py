"""The colours, fonts and scales of the plots."""

from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

# People with any common colour blindness can tell these apart.
BLUE, ORANGE, GREY = "#0072b2", "#d55e00", "#666666"
WIDTH_INCHES = 10.0

STYLE: Any = {
    "font.size": 9.5,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "lines.linewidth": 1.6,
    "svg.hashsalt": "tinylog",  # The same results then give the same file.
}


class Plot(NamedTuple):
    name: str
    caption: str
    figure: Figure


def new_figure(title: str, height_inches: float) -> Figure:
    figure = Figure((WIDTH_INCHES, height_inches), layout="constrained")
    figure.suptitle(title, x=0.01, ha="left", fontsize=12, fontweight="bold")
    return figure


def log_scale(axes: Axes, which: str) -> None:
    """Use a log scale with plain numbers.

    Call this after plotting, because the ticks depend on the range.
    """
    axes.set(**{f"{which}scale": "log"})
    axis = axes.xaxis if which == "x" else axes.yaxis
    low, high = axis.get_view_interval()
    steps = (1,) if high / low > 300 else (1, 2, 5) if high / low > 5 else range(1, 10)
    axis.set_major_locator(LogLocator(subs=list(steps)))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    axis.set_minor_formatter(NullFormatter())
