"""The figures that every study has, and the two that give each setting a panel of curves."""

import textwrap

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

from pacssl.quantities import curve_labels
from pacssl.report import canvas, dots, phrases
from pacssl.report.results import Cell, Guarantee, Results, guarantees
from pacssl.report.study_file import RunEntry

SOLID: canvas.Look = {"color": canvas.BLUE, "marker": "o", "ms": 3, "lw": 1.2}
DASHED: canvas.Look = SOLID | {"color": canvas.RED, "marker": "s", "ls": "--", "mfc": "white"}
STAGES = {"prior": SOLID, "posterior": DASHED}
LABEL_CURVES = ("certified at most", "the same probe on the test split")


def write_figures(results: Results) -> None:
    drawn = {"bounds": dots.bounds, "labels": labels, "sigma": dots.sigma, "training": training}
    for name, draw in drawn.items():
        canvas.save(results, name, draw)


def labels(results: Results) -> Figure:
    cells = [cell for cell in results.certified_cells() if any(map(_label_curve, cell.complete))]
    if not cells:
        return canvas.nothing("no run has certified probes that were fitted on fewer labels")
    axis_labels = "labels that fit the probe", "top-1 error"
    figure, panels = _panels(results, cells, *axis_labels, sharey=True)
    for axes, cell in zip(panels, cells, strict=True):
        for run in cell.complete:
            curve = _label_curve(run)
            bounds = [run.values[point.bound] for point in curve.values()]
            tests = [run.values.get(point.test, float("nan")) for point in curve.values()]
            axes.plot(list(curve), bounds, label=LABEL_CURVES[0], **SOLID)
            axes.plot(list(curve), tests, label=LABEL_CURVES[1], **DASHED)
        counts = sorted({count for run in cell.complete for count in _label_curve(run)})
        axes.set_xscale("log")
        axes.set_xticks(counts[:: -(-len(counts) * min(len(cells), 4) // 16)])
        axes.minorticks_off()
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    panels[0].set_ylim(bottom=0)
    canvas.shared_legend(figure, LABEL_CURVES)
    return figure


def _label_curve(run: RunEntry) -> dict[int, Guarantee]:
    return {count: g for g in guarantees([run]) if (count := curve_labels(g.quantity.name))}


def training(results: Results) -> Figure:
    rows = results.rows("curves.csv", run=str, stage=str, epoch=float, loss=float)
    curves = rows.sort_values("epoch").groupby(["run", "stage"]).loss.agg(list).to_dict()
    cells = [
        cell
        for cell in results.certified_cells() or results.sweep_cells()
        if any((run.name, stage) in curves for run in cell.complete for stage in STAGES)
    ]
    if not cells:
        return canvas.nothing("no run has trained an encoder")
    figure, panels = _panels(results, cells, "epoch", "training loss")
    for axes, cell in zip(panels, cells, strict=True):
        for run in cell.complete:
            start = 1
            for stage, look in STAGES.items():
                if losses := curves.get((run.name, stage)):
                    epochs, every = range(start, start + len(losses)), max(1, len(losses) // 8)
                    axes.plot(epochs, losses, label=stage, markevery=every, **look)
                    start = epochs.stop
        if divergences := cell.values("kl"):
            text = f"KL {max(divergences):.3g}"
            axes.text(0.97, 0.95, text, ha="right", va="top", transform=axes.transAxes, size=8)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    canvas.shared_legend(figure, STAGES)
    return figure


def _panels(
    results: Results, cells: list[Cell], x: str, y: str, sharey: bool = False
) -> tuple[Figure, list[Axes]]:
    figure, panels = canvas.panels(len(cells), 4, 1.7 if len(cells) > 2 else 3, sharey)
    for axes, label in zip(panels, phrases.labels(results, cells), strict=True):
        width = 130 // min(len(cells), 4)
        axes.set_title(textwrap.fill(label, width, max_lines=3, placeholder=" …"), fontsize=8)
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    for axes in panels[-4:]:
        axes.set_xlabel(x)
    figure.supylabel(y, fontsize=9)
    return figure, panels
