"""Draws each plot once, for the page and for a paper, at the width of one column."""

import colorsys
import io
import textwrap
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from hard_bench.results.estimates import Estimate, Floats
from hard_bench.selection import CONTROL

# Imported on use, because it takes half a second.
if TYPE_CHECKING:
    from matplotlib.axes import Axes

COLUMN_INCHES = 3.25
# More rows than this would not fit a page.
MOST_ROWS = 24
_METADATA: dict[str, Any] = {
    "svg": {"Date": None, "Creator": None, "Format": None, "Type": None},
    "pdf": {"CreationDate": None},
}
# These keep their colours from one report to the next.
_USUAL_SERIES = (CONTROL, "loss", "gradnorm")
# Told apart with the common kinds of colour blindness. Markers and dashes tell them apart in grey.
_COLOURS = ("#66707c", "#c8481a", "#1769aa", "#0b8060", "#a1478f", "#8f6f00")
_MARKERS, _DASHES = "so^DvPX*<>pdh", ("--", "-", "-.", ":")
_GOLDEN_SHARE = (3 - 5**0.5) / 2
_SETTINGS = {
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "lines.linewidth": 1.1,
    "lines.markersize": 3.5,
    "savefig.transparent": True,
    # A `$` in a user's label is no formula.
    "text.parse_math": False,
    # Publishers refuse Type 3 fonts, and text that stays text can be edited.
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "svg.hashsalt": "hard-bench",
}

# An estimate at a number on the x axis, or at the place of one of the plot's rows.
Point = tuple[float, Estimate]


@dataclass(frozen=True)
class Plot:
    """Lines over a numeric axis, or if it has `rows`, dots and intervals along each row."""

    title: str
    x_title: str
    y_title: str
    series: Mapping[str, Sequence[Point]]
    rows: Sequence[str] = ()
    # The numbers to mark on the x axis, and whether it is logarithmic.
    ticks: Sequence[float] = ()
    logarithmic: bool = False
    markers: bool = True
    # The points of a dotted line to read the values against, and its name.
    guide: Sequence[Point] = ()
    guide_name: str = ""
    # What tells it from the other plots of its kind in a file's name, if the title does not.
    subject: str = ""


def series_of(plots: Iterable[Plot]) -> list[str]:
    """The names of all the series of a page. A series' place among them sets its style."""
    others = {name for plot in plots for name in plot.series} - set(_USUAL_SERIES)
    return [*_USUAL_SERIES, *sorted(others)]


def draw(plot: Plot, series: Sequence[str], suffixes: Sequence[str] = ("svg",)) -> dict[str, bytes]:
    """The plot's files, by suffix. `series` is from `series_of`."""
    import matplotlib.style
    from matplotlib.figure import Figure

    with matplotlib.style.context(["default", _SETTINGS]), warnings.catch_warnings():
        # An SVG viewer has its own fonts, and one warning for each letter would bury the output.
        warnings.filterwarnings("ignore", "Glyph .* missing from|.* does not support .* natively")
        rows = [textwrap.fill(row, 22, max_lines=3, placeholder="…") for row in plot.rows]
        lines = max([len(plot.series) * 0.5, *(row.count("\n") + 1 for row in rows)])
        height = 1.1 + len(rows) * (0.05 + 0.125 * lines) if rows else 2.45
        figure = Figure(figsize=(COLUMN_INCHES, height), layout="constrained")
        axes = figure.subplots()
        handles = _dots(axes, plot, rows, series) if rows else _lines(axes, plot, series)
        axes.set_xlabel(textwrap.fill(plot.x_title, 28 if rows else 45))
        axes.set_ylabel(plot.y_title)
        figure.suptitle(textwrap.fill(plot.title, 48, max_lines=3, placeholder="…"), fontsize=8)
        columns = max(1, min(len(handles), 48 // (7 + max(map(len, handles)))))
        options = {"frameon": False, "columnspacing": 1, "handletextpad": 0.4, "borderpad": 0}
        legend = figure.legend(
            handles.values(), handles, loc="outside lower center", ncols=columns, **options
        )
        # A long legend would otherwise take its room from the axes.
        figure.set_figheight(height + legend.get_window_extent().height / figure.dpi)
        # The layout is found once, and here, which spares each file a trial drawing.
        figure.get_layout_engine().execute(figure)  # type: ignore[union-attr]
        figure.set_layout_engine(None)
        files = {}
        for suffix in suffixes:
            figure.savefig(buffer := io.BytesIO(), format=suffix, metadata=_METADATA[suffix])
            files[suffix] = buffer.getvalue()
        return files


def _style(place: int) -> tuple[Any, str, str]:
    """A series' colour, marker and dashes. Further colours step round the colour wheel."""
    spare = colorsys.hls_to_rgb(place * _GOLDEN_SHARE % 1, 0.3 + 0.12 * (place % 3), 0.75)
    colour = _COLOURS[place] if place < len(_COLOURS) else spare
    return colour, _MARKERS[place % len(_MARKERS)], _DASHES[place % len(_DASHES)]


def _values(points: Sequence[Point], shift: float = 0) -> tuple[list[float], list[float]]:
    return [at + shift for at, _ in points], [each.unit.scale * each.value for _, each in points]


def _intervals(points: Sequence[Point], shift: float = 0) -> tuple[Floats, Floats, Floats]:
    """The places, the low ends and the high ends of the points that have an interval."""
    ends = [
        (at + shift, each.unit.scale * each.low, each.unit.scale * each.high)
        for at, each in points
        if each.low is not None and each.high is not None
    ]
    places, lows, highs = np.reshape(ends, (-1, 3)).T
    return places, lows, highs


def _lines(axes: "Axes", plot: Plot, series: Sequence[str]) -> dict[str, Any]:
    handles = {}
    for name, points in plot.series.items():
        colour, marker, dashes = _style(series.index(name))
        style = marker + dashes if plot.markers else dashes
        (handles[name],) = axes.plot(*_values(points), style, color=colour, gid=f"values-{name}")
        axes.vlines(*_intervals(points), colors=colour, alpha=0.6, gid=f"intervals-{name}")
    if plot.guide:
        (handles[plot.guide_name],) = axes.plot(*_values(plot.guide), "k:", linewidth=0.7)
    if plot.logarithmic:
        axes.set_xscale("log")
        axes.locator_params(axis="x", numticks=5)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
    if plot.ticks:
        axes.set_xticks(plot.ticks, [f"{tick:g}" for tick in plot.ticks])
    return handles


def _dots(axes: "Axes", plot: Plot, rows: Sequence[str], series: Sequence[str]) -> dict[str, Any]:
    handles = {}
    for place, (name, points) in enumerate(plot.series.items()):
        colour, marker, _ = _style(series.index(name))
        shift = 0.7 * ((place + 0.5) / len(plot.series) - 0.5)
        down, across = _values(points, shift)
        (handles[name],) = axes.plot(across, down, marker, color=colour, gid=f"values-{name}")
        axes.hlines(*_intervals(points, shift), colors=colour, gid=f"intervals-{name}")
    for value in _values(plot.guide)[1]:
        axes.axvline(value, linestyle=":", color="black", linewidth=0.7)
    axes.set_yticks(range(len(rows)), rows)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.locator_params(axis="x", nbins=4)
    axes.grid(axis="x", linewidth=0.3)
    return handles
