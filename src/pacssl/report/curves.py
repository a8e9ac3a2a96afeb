"""Training curves: a panel for each setting, a line for each seed."""

import textwrap
from collections import defaultdict

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pacssl.report import canvas, phrases
from pacssl.report.results import Results, read_rows

STAGES: dict[str, canvas.Look] = {
    "prior": {"color": canvas.BLUE, "marker": "o"},
    "posterior": {"color": canvas.RED, "marker": "s", "linestyle": "--", "mfc": "white"},
}


def training(study: Results) -> Figure:
    curves = _read(study)
    cells = study.certified_cells() or study.sweep_cells()
    cells = [cell for cell in cells if any(run.name in curves for run in cell.complete)]
    if not cells:
        return canvas.nothing("no run has finished training")
    figure, panels = canvas.panels(len(cells), 4, 1.7 if len(cells) > 2 else 3)
    for axes, cell, label in zip(panels, cells, phrases.labels(study, cells), strict=True):
        for run in cell.complete:
            start = 0
            for stage, look in STAGES.items():
                losses = [loss for _, loss in sorted(curves[run.name][stage])]
                if losses:
                    epochs = range(start + 1, start + 1 + len(losses))
                    every = max(1, len(losses) // 8)
                    axes.plot(epochs, losses, label=stage, ms=3, markevery=every, lw=1.2, **look)
                start += len(losses)
        if divergences := cell.values("kl"):
            text = f"KL {max(divergences):.3g}"
            axes.text(0.97, 0.95, text, ha="right", va="top", transform=axes.transAxes, size=8)
        width = 130 // min(len(cells), 4)
        axes.set_title(textwrap.fill(label, width, max_lines=3, placeholder=" …"), fontsize=8)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    for axes in panels[-4:]:
        axes.set_xlabel("epoch")
    figure.supylabel("training loss", fontsize=9)
    canvas.shared_legend(figure, STAGES)
    return figure


def _read(study: Results) -> dict[str, dict[str, list[tuple[float, float]]]]:
    curves: dict[str, dict[str, list]] = defaultdict(lambda: defaultdict(list))
    path = study.folder / "curves.csv"
    for run, stage, epoch, loss in read_rows(path, run=str, stage=str, epoch=float, loss=float):
        curves[run][stage].append((epoch, loss))
    return curves
