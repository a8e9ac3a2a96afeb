"""Paper A's Figure 1: accuracy as the ratio of the loss weights moves off the SL-ratio."""

import textwrap
from collections import Counter, defaultdict
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pacssl.papers.paper_tables import position
from pacssl.report import canvas, phrases
from pacssl.report.results import Cell, Results

FEATURES = {"top1.projection": "with head", "top1.backbone": "no head"}
LOOKS: list[canvas.Look] = [
    {"color": canvas.BLUE, "marker": "o"},
    {"color": canvas.ORANGE, "marker": "s"},
    {"color": canvas.GREEN, "marker": "^"},
    {"color": canvas.PINK, "marker": "D"},
    {"color": canvas.GRAY, "marker": "v"},
]
# Beside the weights, what makes two points belong to different lines.
RECIPE = ("crop", "encoder", "head", "dim", "batch_size", "prior_epochs", "posterior_epochs")


def write_sweep(results: Results) -> None:
    canvas.save(results, "a1", draw)


def draw(results: Results) -> Figure:
    cells = sorted(results.sweep_cells(), key=position)
    if not any(cell.values(quantity) for cell in cells for quantity in FEATURES):
        return canvas.nothing("no run of the ratio sweep has finished")
    datasets = list(dict.fromkeys(cell.settings.dataset for cell in cells))
    losses = {cell.settings.loss: cell.settings.title for cell in cells}
    rows = [(dataset, quantity) for dataset in datasets for quantity in FEATURES]
    figure, panels = canvas.panels(len(rows) * len(losses), len(losses), 2.4)
    for row, (dataset, quantity) in enumerate(rows):
        across = panels[row * len(losses) : (row + 1) * len(losses)]
        for axes, loss in zip(across, losses, strict=True):
            axes.sharey(across[0])
            own = [c for c in cells if (c.settings.dataset, c.settings.loss) == (dataset, loss)]
            _panel(axes, own, quantity)
            if quantity == "top1.projection":
                title = phrases.one_line(f"{losses[loss]} on {results.title(dataset)}")
                axes.set_title(textwrap.fill(title, 100 // len(losses), max_lines=2))
                if own:
                    axes.legend(fontsize=8, frameon=True, framealpha=0.95, edgecolor="none")
            else:
                axes.set_xlabel("α (dashed: the SL-ratio)")
        across[0].set_ylabel(f"top-1 accuracy, {FEATURES[quantity]}")
    figure.suptitle(_caption(cells), fontsize=9, color=canvas.GRAY)
    return figure


def _panel(axes: Axes, cells: list[Cell], quantity: str) -> None:
    axes.set_xscale("log")
    axes.axvline(1, color="black", linestyle="--", linewidth=0.9)
    for (label, line), look in zip(lines(cells).items(), cycle(LOOKS)):
        alpha = [cell.settings.alpha or 1 for cell in line]
        seeds = [cell.values(quantity) or [np.nan] for cell in line]  # a missing point is a gap
        mean = np.array([np.mean(values) for values in seeds])
        sd = np.array([np.std(values, ddof=1) if len(values) > 1 else 0 for values in seeds])
        axes.plot(alpha, mean, label=label, markersize=4, linewidth=1.3, **look)
        axes.fill_between(alpha, mean - sd, mean + sd, color=look["color"], alpha=0.18, lw=0)
        collapsed = [cell.collapsed for cell in line]
        axes.plot(np.array(alpha)[collapsed], mean[collapsed], "kx", markersize=9)
    ticks = sorted({1, *(cell.settings.alpha or 1 for cell in cells)})
    axes.set_xticks(ticks, [f"{tick:.3g}" for tick in ticks])
    axes.minorticks_off()


def lines(cells: list[Cell]) -> dict[str, list[Cell]]:
    """One loss's cells as lines. Cells that tie at some α go to different lines, never a mean."""
    varying = [key for key in RECIPE if len({_recipe(cell, key) for cell in cells}) > 1]
    found = defaultdict(list)
    seen: Counter[tuple[str, float | None]] = Counter()
    for cell in sorted(cells, key=lambda cell: cell.settings.alpha or 0):
        s = cell.settings
        swept = {"bt": "β varies", "scl": "λ varies"}.get(s.loss) or f"β = {s.beta:g}"
        label = phrases.one_line(
            ", ".join([swept, *(f"{key} {_recipe(cell, key)}" for key in varying)])
        )
        seen[label, s.alpha] += 1
        tie = seen[label, s.alpha]
        found[label if tie == 1 else f"{label} (recipe {tie})"].append(cell)
    return found


def _recipe(cell: Cell, key: str) -> str:
    return str(getattr(cell.settings, key, None))


def _caption(cells: list[Cell]) -> str:
    counts = {len(cell.complete) for cell in cells} - {0}
    seeds = f"{min(counts)} to {max(counts)}" if len(counts) > 1 else max(counts)
    parts = [f"Mean ± sd over {seeds} seeds" if max(counts) > 1 else "One seed"]
    if lacking := sum(len(cell.runs) - len(cell.complete) for cell in cells):
        parts.append(f"runs missing: {lacking}")
    if any(cell.collapsed for cell in cells):
        parts.append("× marks a collapsed encoder")
    return "; ".join(parts)
