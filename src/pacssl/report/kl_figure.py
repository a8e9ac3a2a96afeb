"""Each published bound as a function of the KL, which decides the order that they come in."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pacssl.bounds import published
from pacssl.losses.loss_settings import LossSettings
from pacssl.losses.registry import build_loss
from pacssl.report import canvas, phrases
from pacssl.report.differences import printed, printed_values
from pacssl.report.dots import FORMULAS
from pacssl.report.layouts import benchmark_of
from pacssl.report.paper_tables import cells_of
from pacssl.report.results import Cell, Results
from pacssl.report.study_file import RunEntry

LEAST_KL, MOST_PANELS = 0.01, 24
PAPERS_KL = 30  # beyond every printed one
OURS, THEIRS = "this study", "printed in the paper"
NOTE = (
    "Lines are the papers' formulas at the first seed's empirical value, and no certificates. "
    f"A KL below {LEAST_KL} is drawn there. Far looser bounds leave their panels."
)


def draw(results: Results) -> Figure:
    cells = [c for c in cells_of(results, "kl") if c.settings.loss in published.LOSSES]
    cells = [cell for cell in cells if cell.values("published.mcdiarmid")]
    if not cells:
        return canvas.nothing("no run has the papers' bounds")
    labelled = list(zip(phrases.labels(results, cells), cells, strict=True))
    shown = [(label, cell, "published") for label, cell in labelled]
    risks = {cell.settings.dataset: (label, cell) for label, cell in labelled if cell.settings.tau}
    shown += [(f"0-1 risk: {label}", cell, "published.zero_one") for label, cell in risks.values()]
    across = 3 if len(shown) <= 12 else 4
    figure, panels = canvas.panels(min(len(shown), MOST_PANELS), across, 1.75)
    canvas.first(figure, len(panels), len(shown), "panels")
    for axes, (label, cell, prefix) in zip(panels, shown, strict=False):
        _panel(axes, cell, prefix, results.study.delta)
        axes.set_title(canvas.wrapped(label, 96 // across), fontsize=7.5)
    for axes in panels[-across:]:
        axes.set_xlabel("KL (nats)")
    names = [name for name, _, _ in FORMULAS.values()]
    for name, fill in ((OURS, "full"), (THEIRS, "none")):
        panels[0].plot([], [], "o", color=canvas.GRAY, label=name, fillstyle=fill)
    canvas.shared_legend(figure, [*names, OURS, THEIRS])
    return figure


def _panel(axes: Axes, cell: Cell, prefix: str, delta: float) -> None:
    most = max(PAPERS_KL, *cell.values("kl"))
    run, divergences = cell.complete[0], np.geomspace(LEAST_KL, most, 30)
    curves = [bounds_at(run, float(kl), delta) for kl in divergences]
    theirs = {key: found.text for key, found in reversed(list(printed_values(cell)))}
    for formula, (name, marker, color) in FORMULAS.items():
        key = f"{prefix}.{formula}"
        if key not in run.values:
            continue
        line = [found.get(key, np.nan) for found in curves]
        axes.plot(
            divergences, line, color=color, lw=1, marker=marker, ms=4, markevery=[], label=name
        )
        ours = np.maximum(cell.values("kl"), LEAST_KL), cell.values(key)
        axes.plot(*ours, marker, color=color, ms=4)
        if key in theirs and "kl_per_n" in theirs:
            n = printed()["recipe"][benchmark_of(run)]["certificate"]
            kl = n * float(theirs["kl_per_n"])
            axes.plot(kl, float(theirs[key]), marker, color=color, ms=5, fillstyle="none")
    classic = curves[-1][f"{prefix}.classic"]
    if axes.dataLim.y1 > 1.5 * classic:  # the f-divergence bound would flatten all others
        axes.set_ylim(0.9 * axes.dataLim.y0, 1.05 * classic)
    axes.set_xscale("log")
    decades = 10.0 ** np.arange(np.log10(LEAST_KL), np.log10(most))
    ticks = decades[:: (len(decades) + 3) // 4]
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.minorticks_off()
    axes.tick_params(labelsize=7.5)


def bounds_at(run: RunEntry, kl: float, delta: float) -> dict[str, float]:
    """Its `published.*` pretext bounds, had its KL been another."""
    given = {"name": run.loss, "beta": run.beta, "lambda": run.lam, "tau": run.tau}
    size, values = int(run.config["batch_size"]), run.values
    settings = LossSettings.model_validate(given | {"variant": run.variant})
    loss = build_loss(settings, int(run.config["encoder.dim"]), size)
    return published.pretext_bounds(
        loss, values, published.PaperSample(kl, int(values["n"]), size, delta)
    )
