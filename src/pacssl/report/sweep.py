"""Paper A's Figure 1: accuracy as the ratio of the loss weights moves off the SL-ratio."""

import textwrap
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pacssl.report import canvas, precision
from pacssl.report.differences import departures
from pacssl.report.paper_tables import position, rescaled
from pacssl.report.plain_text import one_line
from pacssl.report.ratio_lines import FEATURES, RULE, lines, peaks_near
from pacssl.report.results import Cell, Results

LOOKS: list[canvas.Look] = [
    {"color": canvas.BLUE, "marker": "o"},
    {"color": canvas.ORANGE, "marker": "s"},
    {"color": canvas.GREEN, "marker": "^"},
    {"color": canvas.PINK, "marker": "D"},
    {"color": canvas.GRAY, "marker": "v"},
]
_RING: canvas.Look = {"marker": "o", "ms": 8, "mfc": "none", "color": "black", "ls": "", "mew": 0.7}


def notes(results: Results) -> list[str]:
    cells = results.sweep_cells()
    return [RULE, *rescaled(cells), *departures(results, cells), *precision.notes(cells)]


def draw(results: Results) -> Figure:
    cells = sorted(results.sweep_cells(), key=position)
    if not any(cell.values(quantity) for cell in cells for quantity in FEATURES):
        return canvas.nothing("no run of the ratio sweep has finished")
    datasets = list(dict.fromkeys(cell.settings.dataset for cell in cells))
    losses = {cell.settings.loss: cell.settings.title for cell in cells}
    rows = [(dataset, quantity) for dataset in datasets for quantity in FEATURES]
    figure, panels = canvas.panels(len(rows) * len(losses), len(losses), 1.7)
    odd, width = precision.odd_one(cells), 90 // len(losses)
    for row, (dataset, quantity) in enumerate(rows):
        across = panels[row * len(losses) : (row + 1) * len(losses)]
        for axes, loss in zip(across, losses, strict=True):
            axes.sharey(across[0])
            axes.tick_params(labelleft=axes is across[0])
            own = [c for c in cells if (c.settings.dataset, c.settings.loss) == (dataset, loss)]
            _panel(axes, own, quantity, odd, width)
            title = [_answers(own, quantity)]
            if quantity == "top1.projection":
                title.insert(0, one_line(f"{losses[loss]} on {results.title(dataset)}"))
                if own:
                    axes.legend(fontsize=7, frameon=True, framealpha=0.85, edgecolor="none")
            axes.set_title("\n".join(textwrap.fill(t, width, max_lines=2) for t in title), size=8)
        across[0].set_ylabel(f"top-1, {FEATURES[quantity]}")
    for axes in panels[-len(losses) :]:
        axes.set_xlabel("α (dashed: the SL-ratio)")
    figure.suptitle(textwrap.fill(_caption(cells, odd), 100), fontsize=8, color=canvas.GRAY)
    return figure


def _panel(axes: Axes, cells: list[Cell], quantity: str, odd: str | None, width: int) -> None:
    axes.set_xscale("log")
    axes.axvline(1, color="black", linestyle="--", linewidth=0.9)
    for (label, line), look in zip(lines(cells).items(), cycle(LOOKS)):
        alpha = np.array([cell.settings.alpha or 1 for cell in line])
        seeds = [cell.values(quantity) or [np.nan] for cell in line]  # a missing point is a gap
        mean = np.array([np.mean(values) for values in seeds])
        sd = np.array([np.std(values, ddof=1) if len(values) > 1 else 0 for values in seeds])
        axes.plot(alpha, mean, label=textwrap.fill(label, width), ms=3, linewidth=1.1, **look)
        axes.fill_between(alpha, mean - sd, mean + sd, color=look["color"], alpha=0.18, lw=0)
        collapsed = [cell.collapsed for cell in line]
        axes.plot(alpha[collapsed], mean[collapsed], "kx", markersize=9)
        ringed = [odd in precision.used([cell]) for cell in line]
        axes.plot(alpha[ringed], mean[ringed], **_RING)
    ticks = sorted({1, *(cell.settings.alpha or 1 for cell in cells)})
    axes.set_xticks(ticks, [f"{tick:.3g}" for tick in ticks])
    axes.minorticks_off()


def _answers(cells: list[Cell], quantity: str) -> str:
    """In the legend's order, or once if the lines agree."""
    found = [peaks_near(line, quantity) for line in lines(cells).values()]
    answers = ", ".join(found if len(set(found)) > 1 else found[:1])
    return f"peak near 1: {answers}" if found else ""


def _caption(cells: list[Cell], odd: str | None) -> str:
    counts = {len(cell.complete) for cell in cells} - {0}
    seeds = f"{min(counts)} to {max(counts)}" if len(counts) > 1 else max(counts)
    parts = [f"Mean ± sd over {seeds} seeds" if max(counts) > 1 else "One seed"]
    if lacking := sum(len(cell.runs) - len(cell.complete) for cell in cells):
        parts.append(f"runs missing: {lacking}")
    if any(cell.collapsed for cell in cells):
        parts.append("× marks a collapsed encoder")
    if odd:
        parts.append(f"a ring marks a point with a run in {odd}")
    return "; ".join(parts)
