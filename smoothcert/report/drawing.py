"""Figures, drawn with Matplotlib. It keeps global state, so only one thread draws at a time."""

import io
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import matplotlib
import matplotlib.figure
import numpy as np
from matplotlib import ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from smoothcert.report.document import Axis, Figure, Series
from smoothcert.report.style import GRID, INK, MUTED, SHADE, look_of
from smoothcert.results.wording import printable, shortened

_WIDTH, _HEIGHT = 5.2, 3.2
_STEPS = {"falling": "pre", "rising": "post"}
_SETTINGS = {
    "text.parse_math": False,  # A $ in a user's name stays a $.
    "font.size": 9,
    "text.color": INK,
    "axes.labelcolor": INK,
    "axes.labelpad": 6,
    "axes.edgecolor": MUTED,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": GRID,
    "grid.linewidth": 0.6,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "svg.fonttype": "none",
}
_UNDATED = {"svg": {"Date": None, "Creator": None, "Format": None, "Type": None}, "pdf": {"CreationDate": None}}
_lock = threading.Lock()


def draw(figure: Figure, form: Literal["svg", "pdf"], *, on_page: bool = False) -> bytes:
    """The figure as a file. On a page it has no background, and the page gives the legend."""
    with _own_settings(figure.name):
        rows = len(figure.y.names or ()) * len(figure.series)
        legend = 0 if on_page else len(figure.series)
        height = (
            max(1.6, 0.8 + (0.2 if len(figure.series) == 1 else 0.14) * rows) if rows else _HEIGHT
        ) + 0.16 * legend
        canvas = matplotlib.figure.Figure((_WIDTH, height), layout="constrained")
        axes = canvas.add_subplot()
        handles = [_plot(axes, series, place, len(figure.series)) for place, series in enumerate(figure.series)]
        _scale(axes, "x", figure.x)
        _scale(axes, "y", figure.y)
        axes.grid(axis="x" if rows else "y")
        if figure.limit:
            _shade(axes, *figure.limit)
        if legend:
            labels = _labels(figure)
            canvas.legend(handles, labels, loc="outside lower left", handlelength=2.6)
        file = io.BytesIO()
        canvas.savefig(file, format=form, transparent=on_page, metadata=_UNDATED[form])
        return file.getvalue()


@contextmanager
def _own_settings(salt: str) -> Iterator[None]:
    """None of the user's matplotlibrc, which might send text to TeX."""
    defaults = {name: value for name, value in matplotlib.rcParamsDefault.items() if name != "backend"}
    settings: Any = defaults | _SETTINGS | {"svg.hashsalt": salt}
    with _lock, matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def _labels(figure: Figure) -> list[str]:
    """Each names its kind of number, unless all are certificates, which the axes then say."""
    plain = all(series.claim == "certificate" for series in figure.series)
    kinds = [f"{series.claim.capitalize()}: " if series.claim and not plain else "" for series in figure.series]
    return [kind + shortened(printable(series.label), 56) for kind, series in zip(kinds, figure.series, strict=True)]


def _plot(axes: Axes, series: Series, place: int, count: int) -> Artist:
    look, x, y = look_of(series), np.asarray(series.x, float), np.asarray(series.y, float)
    if series.shape == "bars":
        thickness = 0.72 / count
        bars = axes.barh(y + (place - (count - 1) / 2) * thickness, x, thickness, color=look.colour)
        return bars.patches[0]
    step: Any = _STEPS.get(series.shape)
    if series.band is not None and series.shape == "points":
        axes.vlines(x, *series.band, color=look.colour, alpha=0.25, linewidth=6)
    elif series.band is not None:
        low, high = (np.asarray(edge, float) for edge in series.band)
        axes.fill_between(x, low, high, step=step, color=look.colour, alpha=0.16, linewidth=0)
    marked = series.shape in ("points", "marked") or len(x) == 1
    (line,) = axes.plot(
        x,
        y,
        color=look.colour,
        linewidth=1.6,
        linestyle="none" if series.shape == "points" else (0, look.dashes) if look.dashes else "-",
        drawstyle=f"steps-{step}" if step else "default",
        marker=look.marker if marked else "none",
        markersize=6 if series.shape == "points" and len(x) <= 40 else 3.2,
        zorder=3.1 if series.claim == "certificate" else 3,
        clip_on=False,
        in_layout=False,
    )
    return line


def _scale(axes: Axes, name: Literal["x", "y"], axis: Axis) -> None:
    line = axes.xaxis if name == "x" else axes.yaxis
    set_scale, set_limits = (axes.set_xscale, axes.set_xlim) if name == "x" else (axes.set_yscale, axes.set_ylim)
    line.set_label_text(axis.label)
    if axis.names is not None:
        line.set_ticks(range(len(axis.names)), [shortened(printable(text), 20) for text in axis.names])
        line.set_tick_params(length=0, labelcolor=INK)
        set_limits(len(axis.names) - 0.4, -0.6)
        return
    # Matplotlib's own formatters write mathtext, which is off.
    plain = ticker.FuncFormatter(lambda value, _: f"{value:,.8g}")
    if axis.scale == "share":
        set_limits(0, 1)
        line.set_major_formatter(ticker.FuncFormatter(lambda value, _: f"{value:.0%}"))
    elif axis.scale == "rate":
        set_scale("logit")
        line.set_ticks([0.5, 0.9, 0.99, 0.999, 0.9999, 0.99999])
        line.set_major_formatter(plain)
    elif axis.scale == "log":
        set_scale("log")
        low, high = line.get_view_interval()
        line.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high < 500 * low else (1,)))
        line.set_major_formatter(plain)
    else:
        set_limits(min(0, line.get_data_interval()[0]), max(line.get_view_interval()[1], 1e-12))
        line.set_major_locator(ticker.MaxNLocator(7, steps=[1, 2, 2.5, 5, 10], integer=axis.scale == "count"))
        line.set_major_formatter(plain)
    line.set_minor_locator(ticker.NullLocator())


def _shade(axes: Axes, start: float, why: str) -> None:
    end = 1.09 * start or 1
    axes.set_xlim(0, end)
    axes.axvspan(start, end, color=SHADE, linewidth=0, zorder=0)
    place = axes.get_xaxis_transform()
    axes.text((start + end) / 2, 0.5, why, transform=place, rotation=90, ha="center", va="center", color=MUTED, size=8)
