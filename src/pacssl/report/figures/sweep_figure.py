"""The figure `a1`, paper A's Figure 1: accuracy as the ratio of the loss's weights varies."""

import textwrap
from collections import Counter
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pacssl.report.figures import canvas
from pacssl.report.figures.canvas import BLUE, GRAY, GREEN, ORANGE, PINK, Look
from pacssl.report.formatting import one_line
from pacssl.report.headings import precisions_used
from pacssl.report.notes import precision_notes
from pacssl.report.papers import column_order, departure_notes, equivalence_notes
from pacssl.report.ratio_sweep import ACCURACIES, VERDICT_RULE, peak_verdict, sweep_lines
from pacssl.report.results import Cell, Results, complete_runs

_LOOKS: list[Look] = [
    {"color": BLUE, "marker": "o"},
    {"color": ORANGE, "marker": "s"},
    {"color": GREEN, "marker": "^"},
    {"color": PINK, "marker": "D"},
    {"color": GRAY, "marker": "v"},
]
_RING: Look = {"marker": "o", "ms": 8, "mfc": "none", "color": "black", "ls": "", "mew": 0.7}


def sweep_notes(results: Results) -> list[str]:
    """Return the notes that go below the figure."""
    cells = results.sweep_cells()
    return [
        VERDICT_RULE,
        *equivalence_notes(cells),
        *departure_notes(results, cells),
        *precision_notes(cells),
    ]


def draw_sweep(results: Results) -> Figure:
    """Draw a column of panels for each loss, and a row for each data set and kind of features."""
    cells = sorted(results.sweep_cells(), key=column_order)
    if not any(cell.values(accuracy) for cell in cells for accuracy in ACCURACIES):
        return canvas.empty_figure("no run of the ratio sweep has finished")
    datasets = dict.fromkeys(cell.settings.dataset for cell in cells)
    losses = {cell.settings.loss: cell.settings.title for cell in cells}
    rows = [(dataset, accuracy) for dataset in datasets for accuracy in ACCURACIES]
    figure, panels = canvas.make_panels(len(rows) * len(losses), len(losses), 1.7)
    rare_precision, width = _rarest_precision(cells), 90 // len(losses)
    for row, (dataset, accuracy) in enumerate(rows):
        across = panels[row * len(losses) : (row + 1) * len(losses)]
        for axes, loss in zip(across, losses, strict=True):
            axes.sharey(across[0])
            axes.tick_params(labelleft=axes is across[0])
            points = [c for c in cells if (c.settings.dataset, c.settings.loss) == (dataset, loss)]
            _plot_lines(axes, points, accuracy, rare_precision, width)
            title = [_describe_peaks(points, accuracy)]
            if accuracy == "top1.projection":  # the data set's upper row
                title.insert(0, one_line(f"{losses[loss]} on {results.title(dataset)}"))
                if points:
                    axes.legend(fontsize=7, frameon=True, framealpha=0.85, edgecolor="none")
            axes.set_title("\n".join(textwrap.fill(t, width, max_lines=2) for t in title), size=8)
        across[0].set_ylabel(f"top-1, {ACCURACIES[accuracy]}")
    for axes in panels[-len(losses) :]:
        axes.set_xlabel("α (dashed: the SL-ratio)")
    figure.suptitle(textwrap.fill(_caption(cells, rare_precision), 100), fontsize=8, color=GRAY)
    return figure


def _rarest_precision(cells: list[Cell]) -> str | None:
    """Return the precision that the fewest runs have, if they do not all have the same."""
    counts = Counter(run.precision for run in complete_runs(cells) if run.precision)
    return counts.most_common()[-1][0] if len(counts) > 1 else None


def _plot_lines(
    axes: Axes, cells: list[Cell], accuracy: str, rare_precision: str | None, label_width: int
) -> None:
    axes.set_xscale("log")
    axes.axvline(1, color="black", linestyle="--", linewidth=0.9)
    for (label, line), look in zip(sweep_lines(cells).items(), cycle(_LOOKS)):
        alpha = np.array([cell.settings.alpha or 1 for cell in line])
        seeds = [cell.values(accuracy) or [np.nan] for cell in line]  # a missing point is a gap
        mean = np.array([np.mean(values) for values in seeds])
        sd = np.array([np.std(values, ddof=1) if len(values) > 1 else 0 for values in seeds])
        axes.plot(alpha, mean, label=textwrap.fill(label, label_width), ms=3, lw=1.1, **look)
        axes.fill_between(alpha, mean - sd, mean + sd, color=look["color"], alpha=0.18, lw=0)
        collapsed = [cell.collapsed for cell in line]
        axes.plot(alpha[collapsed], mean[collapsed], "kx", markersize=9)
        ringed = [rare_precision in precisions_used([cell]) for cell in line]
        axes.plot(alpha[ringed], mean[ringed], **_RING)
    ticks = sorted({1, *(cell.settings.alpha or 1 for cell in cells)})
    axes.set_xticks(ticks, [f"{tick:.3g}" for tick in ticks])
    axes.minorticks_off()


def _describe_peaks(cells: list[Cell], accuracy: str) -> str:
    """Give the lines' verdicts in the order of the legend, or once if they agree."""
    verdicts = [peak_verdict(line, accuracy) for line in sweep_lines(cells).values()]
    listed = ", ".join(verdicts if len(set(verdicts)) > 1 else verdicts[:1])
    return f"peak near 1: {listed}" if verdicts else ""


def _caption(cells: list[Cell], rare_precision: str | None) -> str:
    counts = {len(cell.complete) for cell in cells} - {0}
    seeds = f"{min(counts)} to {max(counts)}" if len(counts) > 1 else max(counts)
    parts = [f"Mean ± sd over {seeds} seeds" if max(counts) > 1 else "One seed"]
    if missing := sum(len(cell.runs) - len(cell.complete) for cell in cells):
        parts.append(f"runs missing: {missing}")
    if any(cell.collapsed for cell in cells):
        parts.append("× marks a collapsed encoder")
    if rare_precision:
        parts.append(f"a ring marks a point with a run in {rare_precision}")
    return "; ".join(parts)
