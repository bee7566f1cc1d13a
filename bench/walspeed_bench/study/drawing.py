"""Draws a chart as SVG."""

import io
import math
import re
import textwrap
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib.style
from matplotlib import ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..common import text
from ..common.header import STOCK, WALSPEED
from ..common.text import printable
from . import sides
from .charts import Bars, Chart, Lines, Panel, Plot
from .parts import break_even, cpu, preparing

_BLUE, _SKY, _GREEN, _ORANGE, _RED, _PINK = (
    *("#0072b2", "#56b4e9", "#009e73", "#e69f00", "#d55e00", "#cc79a7"),
)
_INK, _GREY = "#222222", "#8a8a8a"
# A side has one colour and marker in every plot. The colours suit colour-blind readers.
_LOOKS: dict[str, tuple[str, str, str]] = {
    STOCK: (_INK, "o", "-"),
    WALSPEED: (_BLUE, "s", "-"),
    sides.DISK: (_BLUE, "s", "-"),
    sides.DISK_BARE: (_SKY, "v", "-"),
    sides.MAPPED: (_GREEN, "D", "-"),
    sides.MAPPED_BARE: (_ORANGE, "v", "-"),
    sides.RING: (_RED, "^", "-"),
    sides.ASYNCHRONOUS: (_GREY, "x", "--"),
    sides.UNLOGGED: (_PINK, "+", "--"),
    preparing.NEW_RING: (_RED, "^", "-"),
    preparing.OLD_RING: (_ORANGE, "v", "-"),
    break_even.LOGGED: (_INK, "o", "-"),
    break_even.SYNCED: (_ORANGE, "v", "-"),
    break_even.CROSSING: (_GREEN, "", "--"),
    cpu.INSERTING: (_SKY, "", "-"),
    cpu.FLUSHING: (_ORANGE, "", "-"),
    cpu.PREPARING: (_PINK, "", "-"),
}
_MARK = (_GREY, "", ":")
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # text stays text
    "text.parse_math": False,
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Helvetica", "Arial"],
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e4e4e4",
    "lines.markersize": 4.5,
    "lines.linewidth": 1.5,
    "figure.facecolor": "white",  # opaque, so that a file can be shown on a dark page
}
_WIDTH_IN = 10.5
_ROW_IN = 3.0
_TITLE_CHARACTERS = 44
_FOOTER_CHARACTERS = 165


def svg(plot: Plot, chart: Chart, footer: str) -> str:
    """A whole SVG file, which can also stand inside a page beside others."""
    style = {**_STYLE, "svg.hashsalt": plot.name}
    with matplotlib.style.context(["default", style]), warnings.catch_warnings():
        # The viewer's fonts draw the text. Matplotlib's only measure it.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = _figure(plot, chart, footer)
        drawn = io.StringIO()
        metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(drawn, format="svg", metadata=metadata)
    document = drawn.getvalue()
    # Nothing refers to a group's id, and each plot would have the same ones.
    return re.sub(r'<g id="[^"]*"', "<g", document[document.index("<svg") :])


def _figure(plot: Plot, chart: Chart, footer: str) -> Figure:
    figure = Figure(figsize=(_WIDTH_IN, 1.3 + _ROW_IN * len(chart.panels)), layout="constrained")
    figure.suptitle(plot.title, fontsize=12, fontweight="bold")
    grid = figure.add_gridspec(len(chart.panels), max(map(len, chart.panels)))
    legend: dict[str, Artist] = {}
    for down, row in enumerate(chart.panels):
        drawn = [_panel(figure.add_subplot(grid[down, n]), panel) for n, panel in enumerate(row)]
        if len({panel.place.name for panel in row}) == 1:
            _equalise(drawn)
        for axes in drawn:
            handles, names = axes.get_legend_handles_labels()
            legend.update(zip(names, handles, strict=True))

    names = sorted(legend, key=lambda name: [*_LOOKS, name].index(name))
    columns = len(names) if len(names) <= 5 else 4
    below = figure.legend(
        [legend[name] for name in names], names, loc="lower center", ncols=columns, frameon=False
    )
    note = "\n".join(textwrap.wrap(printable(footer), _FOOTER_CHARACTERS))
    footer_height = 0.16 * (note.count("\n") + 1) / figure.get_figheight()
    bottom = footer_height + (0.15 + 0.2 * math.ceil(len(names) / columns)) / figure.get_figheight()
    figure.set_layout_engine("constrained", h_pad=0.09, w_pad=0.12, rect=(0, bottom, 1, 1 - bottom))
    below.set_bbox_to_anchor((0, footer_height, 1, 1), figure.transFigure)
    figure.text(0.5, 0.008, note, ha="center", va="bottom", fontsize=7.5, color="#555555")
    return figure


def _equalise(row: Sequence[Axes]) -> None:
    """Panels of one place are compared with each other, so they get one scale."""
    right = max(axes.get_xlim()[1] for axes in row)
    top = max(axes.get_ylim()[1] for axes in row)
    for axes in row:
        axes.set_xlim(right=right)
        if not axes.yaxis_inverted():
            axes.set_ylim(top=top)


def _panel(axes: Axes, panel: Panel) -> Axes:
    label = printable(panel.place.label).replace("\n", " ")
    if len(label) > _TITLE_CHARACTERS:
        label = label[: _TITLE_CHARACTERS - 1] + "…"
    axes.set_title(f"{label}\n{printable(panel.subtitle)}")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(_tick)
    if isinstance(panel.content, Lines):
        _lines(axes, panel.content)
    else:
        _bars(axes, panel.content)
    return axes


def _tick(value: float, _position: float) -> str:
    return f"{value:,.8g}"


def _lines(axes: Axes, content: Lines) -> None:
    for line in content.lines:
        colour, marker, dashes = _LOOKS[line.name]
        middles = [y.median for y in line.ys]
        marker = "" if content.over_time and len(middles) > 1 else marker
        axes.plot(line.xs, middles, color=colour, marker=marker, linestyle=dashes, label=line.name)
        if content.bands:
            lows, highs = [y.min for y in line.ys], [y.max for y in line.ys]
            axes.fill_between(line.xs, lows, highs, color=colour, alpha=0.12, linewidth=0)
    for x, name in content.marks:
        colour, _, dashes = _LOOKS.get(name, _MARK)
        axes.axvline(x, color=colour, linestyle=dashes, linewidth=1.2, label=name)

    if content.x_sizes:
        axes.set_xscale("log", base=2)
        sizes = sorted({x for line in content.lines for x in line.xs})
        axes.set_xticks(sizes, [text.size(size) for size in sizes])
    else:
        axes.set_xlim(left=0)
        axes.xaxis.set_major_locator(
            ticker.MaxNLocator(8 if content.over_time else 5, steps=[1, 2, 5, 10])
        )
    if content.log_y:
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_major_formatter(_tick)
    else:
        axes.set_ylim(bottom=0)
    axes.minorticks_off()
    axes.set(xlabel=content.x_label, ylabel=content.y_label)
    axes.grid()


def _bars(axes: Axes, content: Bars) -> None:
    """Horizontal, so that names and figures have room."""
    thickness = 0.6 if content.stacked else 0.8 / len(content.series)
    longest = 0.0
    for position, group in enumerate(content.groups):
        bars = [(name, found[group]) for name, found in content.series.items() if group in found]
        end = 0.0
        for number, (name, value) in enumerate(bars):
            colour = _LOOKS[name][0]
            if content.stacked:
                axes.barh(position, value.median, thickness, end, color=colour, label=name)
                end += value.median
            else:
                y = position + (number - (len(bars) - 1) / 2) * thickness
                axes.barh(y, value.median, thickness * 0.9, color=colour, label=name)
                axes.hlines(y, value.min, value.max, color="#b5b5b5", linewidth=1.5)
                _write_at(axes, value.max, y, value.median)
            longest = max(longest, end, value.max)
        if content.stacked:
            _write_at(axes, end, position, end)
    axes.set_yticks(range(len(content.groups)), content.groups)
    axes.invert_yaxis()
    axes.set_xlim(0, longest * 1.16 or 1)
    axes.xaxis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.set_xlabel(content.label)
    axes.grid(axis="x")


def _write_at(axes: Axes, x: float, y: float, value: float) -> None:
    axes.annotate(
        text.number(value), (x, y), (3, 0), textcoords="offset points", va="center", size=8
    )
