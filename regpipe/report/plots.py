"""The report's figures, as data URLs. Users' text stays out of them, and goes in the page's captions."""

import base64
import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import matplotlib
import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from PIL import Image
from scipy.special import ndtri

from regpipe.audit.clouds import Cloud
from regpipe.linear.arrays import Floats

_INK, _FLAG, _GUIDE = "#1f4e79", "#d1495b", "#777777"
_DENSITY = LinearSegmentedColormap.from_list("density", ["#a9c6e4", "#0b2948"])
_STYLE = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#999999",
    "axes.formatter.limits": (-3, 5),
    "text.hinting": "none",
}


@dataclass(frozen=True)
class Plot:
    title: str
    caption: str
    url: str


@contextmanager
def styled() -> Iterator[None]:
    """The same look whatever a user's own settings are."""
    with matplotlib.rc_context({**matplotlib.rcParamsDefault, **_STYLE, "backend": "agg"}):  # type: ignore[dict-item]
        yield


def figure(title: str, caption: str, labels: tuple[str, str], draw: Callable[[Axes], object]) -> Plot:
    canvas = FigureCanvasAgg(Figure((4.4, 3.1), 150))
    axes = canvas.figure.add_axes((0.18, 0.15, 0.78, 0.79), xlabel=labels[0], ylabel=labels[1])
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.xaxis.set_label_coords(0.5, -0.12)  # Placing labels by measuring the ticks takes a third of the time.
    axes.yaxis.set_label_coords(-0.185, 0.5)
    draw(axes)
    canvas.draw()  # type: ignore[no-untyped-call]
    file = io.BytesIO()
    pixels = np.asarray(canvas.buffer_rgba())  # type: ignore[no-untyped-call]
    Image.fromarray(pixels).quantize(64, Image.Quantize.FASTOCTREE).save(file, "png")
    return Plot(title, caption, "data:image/png;base64," + base64.b64encode(file.getvalue()).decode())


def cloud(axes: Axes, points: Cloud, slope: float | None = None) -> None:
    """Darker dots stand for more rows, and the flagged rows are drawn on top."""
    x, y, n = (points.bins.filter(is_flagged=False)[name].cast(pl.Float64).to_numpy() for name in ("x", "y", "n"))
    is_dense = n.sum() > 500
    if is_dense:
        axes.scatter(x, y, 7, n, cmap=_DENSITY, norm=LogNorm(1, max(n.max(), 4)), linewidths=0)
    else:
        axes.plot(x, y, "o", color=_INK, markersize=4, alpha=0.75, markeredgewidth=0)
    for flagged in (points.bins.filter("is_flagged")["x", "y"], points.flagged):
        axes.plot(*flagged, "o", color=_FLAG, markersize=3 if is_dense else 5, markeredgewidth=0)
    if slope is not None:
        _guide(axes, lambda x: slope * x)


def _guide(axes: Axes, curve: Callable[[Floats], Floats], style: str = "-") -> None:
    """A line across the plot that leaves its limits as they are."""
    x = np.linspace(*axes.get_xlim(), 300)
    axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())
    with np.errstate(all="ignore"):
        axes.plot(x, curve(x), style, color=_GUIDE, linewidth=0.8)


def quantiles(axes: Axes, points: Cloud) -> None:
    bins = points.bins.sort("x")
    value, n = (bins[name].cast(pl.Float64).to_numpy() for name in ("x", "n"))
    normal, is_flagged = ndtri((n.cumsum() - n / 2) / n.sum()), bins["is_flagged"].to_numpy()
    for chosen, colour in ((~is_flagged, _INK), (is_flagged, _FLAG)):
        axes.plot(
            normal[chosen],
            value[chosen],
            "o",
            color=colour,
            markersize=3 if n.sum() > 500 else 4.5,
            markeredgewidth=0,
        )
    _guide(axes, lambda x: x)


def influence(axes: Axes, points: Cloud, rank: int) -> None:
    cloud(axes, points, 0)
    for distance, style in ((0.5, "--"), (1, ":")):
        for sign in (-1, 1):
            _guide(axes, lambda h, d=distance * rank, s=sign: s * np.sqrt(d * (1 - h) / h), style)  # type: ignore[misc]


def coverage(axes: Axes, calibration: pl.DataFrame, level: float) -> None:
    axes.axhline(level, color=_GUIDE, linewidth=0.8)
    axes.plot(calibration["bin"], calibration["pi_coverage"], "o-", color=_INK, markersize=4)
    axes.set(xticks=range(1, 11), ylim=(min(axes.get_ylim()[0], level - 0.1), 1.01))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))


def bias(axes: Axes, calibration: pl.DataFrame) -> None:
    axes.axhline(0, color=_GUIDE, linewidth=0.8)
    axes.errorbar(
        calibration["bin"],
        calibration["mean_residual"],
        calibration["sd_residual"].fill_null(0),
        fmt="o",
        color=_INK,
        markersize=4,
    )
    axes.set_xticks(range(1, 11))


def histogram(axes: Axes, values: pl.Series) -> None:
    finite = values.drop_nulls().cast(pl.Float64).to_numpy()
    padding = 1e-6 * np.abs(finite).max(initial=1e-6)  # Values that differ only by rounding share a bar.
    span = (finite.min() - padding, finite.max() + padding) if len(finite) else None
    axes.stairs(*np.histogram(finite, 40, span), fill=True, color=_INK)
    axes.set_yscale("symlog", linthresh=1, linscale=0.3)  # Or the few odd groups could not be seen.
    axes.yaxis.set_major_formatter("{x:,.0f}")
