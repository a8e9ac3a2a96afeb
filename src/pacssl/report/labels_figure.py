"""The certified top-1 error by the number of labels that fit the probe."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

from pacssl.evaluation.quantities import curve_labels
from pacssl.report import canvas, phrases
from pacssl.report.results import Cell, Guarantee, Results, guarantees
from pacssl.report.study_file import RunEntry

SOLID: canvas.Look = {"color": canvas.BLUE, "marker": "o", "ms": 3, "lw": 1.2}
DASHED: canvas.Look = SOLID | {"color": canvas.RED, "marker": "s", "ls": "--", "mfc": "white"}
MOST_PANELS = 28
LABEL_CURVES = ("certified at most", "the same probe on the test split")


def labels(results: Results) -> Figure:
    cells = [cell for cell in results.certified_cells() if any(map(_label_curve, cell.complete))]
    if not cells:
        return canvas.nothing("no run has certified probes that were fitted on fewer labels")
    across = min(len(cells), 3 if len(cells) <= 15 else 4)
    figure, panels = _panels(results, cells[:MOST_PANELS], across)
    canvas.first(figure, len(panels), len(cells), "settings")
    for axes, cell in zip(panels, cells, strict=False):
        for run in cell.complete:
            curve = _label_curve(run)
            bounds = [run.values[point.bound] for point in curve.values()]
            tests = [run.values.get(point.test, float("nan")) for point in curve.values()]
            axes.plot(list(curve), bounds, label=LABEL_CURVES[0], **SOLID)
            axes.plot(list(curve), tests, label=LABEL_CURVES[1], **DASHED)
        counts = sorted({count for run in cell.complete for count in _label_curve(run)})
        axes.set_xscale("log")
        axes.set_xticks(counts[:: -(-len(counts) * across // 12)])
        axes.minorticks_off()
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    panels[0].set_ylim(bottom=0)
    canvas.shared_legend(figure, LABEL_CURVES)
    return figure


def _label_curve(run: RunEntry) -> dict[int, Guarantee]:
    return {count: g for g in guarantees([run]) if (count := curve_labels(g.quantity.name))}


def _panels(results: Results, cells: list[Cell], across: int) -> tuple[Figure, list[Axes]]:
    titles = [canvas.wrapped(label, 96 // across) for label in phrases.labels(results, cells)]
    height = {3: 1.3, 4: 0.9}.get(across, 2.3) + 0.1 * max(title.count("\n") for title in titles)
    figure, panels = canvas.panels(len(cells), across, height, sharey=True)
    for axes, title in zip(panels, titles, strict=True):
        axes.set_title(title, fontsize=7.5)
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axes.tick_params(labelsize=7.5)
    for axes in panels[-across:]:
        axes.set_xlabel("labels that fit the probe", fontsize=8)
    for axes in panels[::across]:
        axes.set_ylabel("top-1 error")
    return figure, panels
