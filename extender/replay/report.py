"""The HTML report: one file, with its plots inside as SVG. It needs the `report` extra."""

import base64
import io
from collections.abc import Callable, Sequence
from html import escape
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from extender.replay import tables
from extender.replay.causes import CAUSES
from extender.replay.scenario import SIZES
from extender.replay.tables import Table
from extender.values.objects import Json

# Okabe and Ito's palette, which stays distinct to colour-blind readers.
_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_CAUSE_COLORS = ("#332288", "#ddcc77", "#882255", "#44aa99", "#dddddd")
_LEGEND_CHARACTERS = 125  # in one row
_PLOT_STYLE: Any = {
    "axes.prop_cycle": f"cycler(color={list(_COLORS)})",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "text.parse_math": False,
    "svg.hashsalt": "replay",
}
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c1c1c; background: #fff; }
main { max-width: 56rem; margin: 2rem auto; padding: 0 1rem; }
h2 { margin-top: 2.5rem; } img { width: 100%; } p { color: #444; } div { overflow-x: auto; }
table { border-collapse: collapse; margin: 1rem 0; min-width: 60%; font-variant-numeric: tabular-nums; }
section { border-left: 4px solid #0072b2; padding-left: 1rem; font-size: 1.15rem; }
section p { color: inherit; margin: .5rem 0; }
caption { text-align: left; font-weight: 600; }
th, td { padding: .25rem .75rem; text-align: right; border-bottom: 1px solid #ddd; }
th:first-child, td:first-child { text-align: left; padding-left: 0; white-space: pre; }
"""


def render(summary: Json) -> str:
    """Render a summary as one HTML page."""
    waits = [_table(table) for table in tables.waits(summary)]
    timed = summary["mode"] == "timed"
    parts = [
        "<h1>Replay report</h1><section>",
        *(f"<p>{escape(sentence)}</p>" for sentence in summary["conclusion"]),
        f"</section><p>{escape(tables.headline(summary))}",
        f"A slice counts as its share of a card's {summary['measure']}.</p>",
        *map(_table, tables.overview(summary)),
        f"<h2>Allocation {'over time' if timed else 'against load'}</h2>",
        _plot("Cards allocated in each column", _over_time if timed else _by_load, summary),
        _table(tables.allocation(summary)),
        _table(tables.models(summary)),
        *map(_table, tables.moves(summary)),
        "<h2>Stranded capacity by cause</h2><p>Each free share of a card is counted under the first obstacle",
        "that the trace's pods would meet there, weighed by their demand.</p>",
        _plot("Free cards by cause", _causes, summary, height=1.3 + 0.45 * len(summary["results"])),
        _table(tables.free_cards(summary)),
        "<h2>Refusals by pod size</h2>",
        _plot("Share of pods refused, by size", _refusals, summary)
        if any(result["refused"] for result in summary["results"])
        else "<p>Every pod got a place.</p>",
        _table(tables.refusals(summary)),
        *(["<h2>Waiting times by queue</h2>", *waits] if waits else []),
    ]
    body = "\n".join(parts)
    return (
        '<!DOCTYPE html>\n<html lang="en"><meta charset="utf-8"><title>Replay report</title>'
        f'<meta name="viewport" content="width=device-width"><style>{_STYLE}</style>'
        f"<main>{body}</main></html>\n"
    )


def _table(table: Table) -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    rows = row("th", table.header) + "".join(row("td", cells) for cells in table.rows)
    return f"<div><table><caption>{escape(table.title)}</caption>{rows}</table></div>"


def _plot(
    description: str, draw: Callable[[Figure, list[Json]], None], summary: Json, height: float = 3.4
) -> str:
    with mpl.rc_context(_PLOT_STYLE):
        figure = Figure((9, height), layout="constrained")
        draw(figure, summary["results"])
        handles, labels = figure.axes[0].get_legend_handles_labels()
        columns = max(1, min(5, _LEGEND_CHARACTERS // (max(map(len, labels), default=0) + 6)))
        figure.legend(handles, labels, loc="outside upper center", ncols=columns)
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", metadata={"Date": None})
    encoded = base64.b64encode(svg.getvalue()).decode()
    return f'<img alt="{description}" src="data:image/svg+xml;base64,{encoded}">'


def _lines(axes: Axes, results: list[Json], label: str, start: float = 0, unit: float = 1) -> None:
    # Each line is wider than the one above it, so that lines which coincide all show.
    for rank, result in enumerate(results):
        x, y = np.array([point for point in result["curve"] if point[0] >= start]).reshape(-1, 2).T
        axes.plot(
            x / unit, y, label=result["name"], zorder=10 - rank / 100, linewidth=min(1.3 + 0.8 * rank, 4)
        )
    axes.set(xlabel=label, ylabel="cards allocated, %")
    axes.grid()


def _by_load(figure: Figure, results: list[Json]) -> None:
    # Policies differ only near the end, so that part gets a plot of its own.
    start = 0.85 * min(result["allocatedPercent"] for result in results)
    _lines(figure.add_subplot(1, 2, 1), results, "load: demand arrived, % of cards")
    _lines(figure.add_subplot(1, 2, 2), results, "the same, enlarged", start)


def _over_time(figure: Figure, results: list[Json]) -> None:
    span = max(result["curve"][-1][0] for result in results)
    units = (("days", 86400), ("hours", 3600), ("minutes", 60))
    name, unit = next((unit for unit in units if span >= 3 * unit[1]), ("seconds", 1))
    axes = figure.add_subplot()
    _lines(axes, results, f"{name} since the first arrival", unit=unit)
    axes.set_ylim(0, max(axes.get_ylim()[1], 1))


def _causes(figure: Figure, results: list[Json]) -> None:
    axes, left = figure.add_subplot(), np.zeros(len(results))
    for cause, color in zip(CAUSES, _CAUSE_COLORS, strict=True):
        widths = [result["strandedPercent"][cause] for result in results]
        axes.barh(range(len(results)), widths, 0.65, left=left, label=cause, color=color)
        left = left + widths
    axes.set_yticks(range(len(results)), [result["name"] for result in results])
    axes.set(xlabel="% of cards", xlim=(0, max(left.max() * 1.03, 1)))
    axes.invert_yaxis()
    axes.grid(axis="x")


def _refusals(figure: Figure, results: list[Json]) -> None:
    axes, width = figure.add_subplot(), 0.8 / len(results)
    sizes = [size for size in SIZES if any(result["bySize"][size]["offered"] for result in results)]
    for position, result in enumerate(results):
        counts = [result["bySize"][size] for size in sizes]
        shares = [100 * each["refused"] / (each["offered"] or 1) for each in counts]
        places = np.arange(len(sizes)) - 0.4 + (position + 0.5) * width
        axes.bar_label(axes.bar(places, shares, width * 0.92, label=result["name"]), fmt="%.1f", fontsize=8)
    axes.set_xticks(range(len(sizes)), sizes)
    axes.set(ylabel="pods refused, %", ylim=(0, max(axes.get_ylim()[1] * 1.05, 1)))
    axes.grid(axis="y")
