"""The figures `kl` and `labels`, which draw bounds as curves, with a panel for each setting."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

from pacssl.bounds import published
from pacssl.losses.registry import LossSettings, build_loss
from pacssl.report.figures import canvas
from pacssl.report.figures.canvas import BLUE, FORMULA_LOOKS, GRAY, RED, Look
from pacssl.report.headings import cell_labels, labelled_cells
from pacssl.report.layouts import benchmark_of
from pacssl.report.metrics import FORMULAS, KL_PER_UNIT
from pacssl.report.papers import cells_shown_in, printed_values, read_paper_facts
from pacssl.report.results import Cell, ResultRow, Results, certificate_rows
from pacssl.report.study_file import RunEntry

_MIN_KL = 0.01
_MAX_PRINTED_KL = 30  # above every KL that the papers print
_MAX_KL_PANELS = 24
_OURS = "this study"
_THEIRS = "printed in the paper"
KL_NOTE = (
    "The lines are the papers' formulas at the first seed's empirical value. They are not "
    f"certificates. A KL below {_MIN_KL} is drawn at {_MIN_KL}. Much looser bounds are cut off."
)

_MAX_LABEL_PANELS = 28
_BOUND_LOOK: Look = {"color": BLUE, "marker": "o", "ms": 3, "lw": 1.2}
_TEST_LOOK: Look = _BOUND_LOOK | {"color": RED, "marker": "s", "ls": "--", "mfc": "white"}
LABEL_CURVES = ("certified at most", "the same probe on the test split")


def draw_kl(results: Results) -> Figure:
    """Draw each published bound as a function of the KL, which decides which one is tightest."""
    cells = [
        cell
        for cell in cells_shown_in(results, "kl")
        if cell.settings.loss in published.LOSSES and cell.values("published.mcdiarmid")
    ]
    if not cells:
        return canvas.empty_figure("no run has the papers' bounds")
    labelled = labelled_cells(results, cells)
    shown = [(label, cell, "published") for label, cell in labelled]
    # The 0-1 risk gets one panel for each data set, of its last SimCLR setting.
    simclr = {cell.settings.dataset: (label, cell) for label, cell in labelled if cell.settings.tau}
    shown += [(f"0-1 risk: {label}", cell, "published.zero_one") for label, cell in simclr.values()]
    across = 3 if len(shown) <= 12 else 4
    figure, panels = canvas.make_panels(min(len(shown), _MAX_KL_PANELS), across, 1.75)
    canvas.note_omissions(figure, len(panels), len(shown), "panels")
    for axes, (label, cell, prefix) in zip(panels, shown, strict=False):
        _plot_against_kl(axes, cell, prefix, results.study.delta)
        axes.set_title(canvas.wrap_label(label, 96 // across), fontsize=7.5)
    for axes in panels[-across:]:
        axes.set_xlabel("KL (nats)")
    for label, fill in ((_OURS, "full"), (_THEIRS, "none")):  # for the legend alone
        panels[0].plot([], [], "o", color=GRAY, label=label, fillstyle=fill)
    canvas.add_shared_legend(figure, [*FORMULAS.values(), _OURS, _THEIRS])
    return figure


def _plot_against_kl(axes: Axes, cell: Cell, prefix: str, delta: float) -> None:
    """Plot the formulas `prefix.NAME`, with markers at our runs and at the printed values."""
    run, max_kl = cell.complete[0], max(_MAX_PRINTED_KL, *cell.values("kl"))
    kls = np.geomspace(_MIN_KL, max_kl, 30)
    bounds = [published_bounds_at(run, float(kl), delta) for kl in kls]
    printed: dict[str, str] = {}
    for value in printed_values(cell):
        printed.setdefault(value.metric, value.text)
    for formula, title in FORMULAS.items():
        name, look = f"{prefix}.{formula}", FORMULA_LOOKS[formula]
        if name not in run.values:
            continue
        curve = [at_kl.get(name, np.nan) for at_kl in bounds]
        axes.plot(kls, curve, lw=1, ms=4, markevery=[], label=title, **look)
        axes.plot(np.maximum(cell.values("kl"), _MIN_KL), cell.values(name), ls="", ms=4, **look)
        if name in printed and KL_PER_UNIT in printed:
            n = read_paper_facts()["recipe"][benchmark_of(run)]["certificate"]
            kl = n * float(printed[KL_PER_UNIT])
            axes.plot(kl, float(printed[name]), ls="", ms=5, fillstyle="none", **look)
    classic = bounds[-1][f"{prefix}.classic"]
    if axes.dataLim.y1 > 1.5 * classic:  # the f-divergence bound would flatten all others
        axes.set_ylim(0.9 * axes.dataLim.y0, 1.05 * classic)
    axes.set_xscale("log")
    decades = 10.0 ** np.arange(np.log10(_MIN_KL), np.log10(max_kl))
    ticks = decades[:: math.ceil(len(decades) / 4)]
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.minorticks_off()
    axes.tick_params(labelsize=7.5)


def published_bounds_at(run: RunEntry, kl: float, delta: float) -> dict[str, float]:
    """Return the papers' pretext bounds that a run would have with another KL, by metric."""
    settings = LossSettings.model_validate(
        {
            "name": run.loss,
            "beta": run.beta,
            "lambda": run.lam,
            "tau": run.tau,
            "variant": run.variant,
        }
    )
    batch_size = int(run.config["batch_size"])
    loss = build_loss(settings, int(run.config["encoder.dim"]), batch_size)
    sample = published.PaperSample(kl, int(run.values["n"]), batch_size, delta)
    return published.pretext_bounds(loss, run.values, sample)


def draw_labels(results: Results) -> Figure:
    """Draw the certified top-1 error against the number of labels that fit the probe."""
    cells = [cell for cell in results.certified_cells() if any(map(_label_curve, cell.complete))]
    if not cells:
        return canvas.empty_figure("no run has certified probes that were fitted on fewer labels")
    across = min(len(cells), 3 if len(cells) <= 15 else 4)
    figure, panels = _label_panels(results, cells[:_MAX_LABEL_PANELS], across)
    canvas.note_omissions(figure, len(panels), len(cells), "settings")
    for axes, cell in zip(panels, cells, strict=False):
        curves = [_label_curve(run) for run in cell.complete]
        for curve in curves:
            bounds = [row.value for row in curve.values()]
            tests = [math.nan if r.test_value is None else r.test_value for r in curve.values()]
            axes.plot(list(curve), bounds, label=LABEL_CURVES[0], **_BOUND_LOOK)
            axes.plot(list(curve), tests, label=LABEL_CURVES[1], **_TEST_LOOK)
        counts = sorted({count for curve in curves for count in curve})
        axes.set_xscale("log")
        axes.set_xticks(counts[:: math.ceil(len(counts) * across / 12)])  # 12 across the page
        axes.minorticks_off()
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    panels[0].set_ylim(bottom=0)
    canvas.add_shared_legend(figure, LABEL_CURVES)
    return figure


def _label_curve(run: RunEntry) -> dict[int, ResultRow]:
    """Return a run's certificates on probes with fewer labels, by the number of labels."""
    rows = certificate_rows([run])
    return {row.metric.label_count: row for row in rows if row.metric.label_count}


def _label_panels(results: Results, cells: list[Cell], across: int) -> tuple[Figure, list[Axes]]:
    titles = [canvas.wrap_label(label, 96 // across) for label in cell_labels(results, cells)]
    height = {3: 1.3, 4: 0.9}.get(across, 2.3) + 0.1 * max(title.count("\n") for title in titles)
    figure, panels = canvas.make_panels(len(cells), across, height, sharey=True)
    for axes, title in zip(panels, titles, strict=True):
        axes.set_title(title, fontsize=7.5)
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axes.tick_params(labelsize=7.5)
    for axes in panels[-across:]:
        axes.set_xlabel("labels that fit the probe", fontsize=8)
    for axes in panels[::across]:
        axes.set_ylabel("top-1 error")
    return figure, panels
