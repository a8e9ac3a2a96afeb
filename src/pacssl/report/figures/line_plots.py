"""The figures that draw lines in a grid of panels.

`kl` and `labels` draw bounds, with a panel for each setting. `a1` is paper A's Figure 1: the
accuracy as the ratio of the loss's weights varies.
"""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pacssl.bounds import published
from pacssl.losses.registry import LossSettings, build_loss
from pacssl.report.figures import canvas
from pacssl.report.figures.canvas import Drawing, Look
from pacssl.report.findings import caption_notes, describe_datasets, describe_seeds
from pacssl.report.formatting import one_line
from pacssl.report.headings import cell_labels, labelled_cells, precisions_used
from pacssl.report.layouts import AUTHORS, benchmark_of
from pacssl.report.metrics import KL_PER_UNIT, OWN
from pacssl.report.papers import (
    cells_shown_in,
    column_order,
    departure_notes,
    equivalence_notes,
    is_papers_experiment,
    printed_values,
    read_paper_facts,
)
from pacssl.report.ratio_sweep import ACCURACIES, sweep_lines
from pacssl.report.results import Cell, CertificateRow, Results, certificate_rows, complete_runs
from pacssl.report.study_file import RunEntry

_MIN_KL = 0.01
_MAX_PRINTED_KL = 30  # above every KL that the papers print
_THEIRS = "printed in the paper"

_BOUND_LOOK: Look = {"color": "C0", "marker": "o"}
_TEST_LOOK: Look = {"color": "C1", "marker": "s", "ls": "--", "mfc": "white"}
LABEL_CURVES = ("certified bound", "test error")


def draw_kl(results: Results) -> Drawing:
    """Draw each formula for a bound against the KL, which decides which one is tightest."""
    cells = [cell for cell in cells_shown_in(results, "kl") if cell.values("published.mcdiarmid")]
    if not cells:
        return canvas.empty_drawing("no run has the papers' bounds")
    labelled = labelled_cells(results, cells)
    wanted = [(label, cell, "loss") for label, cell in labelled]
    # The 0-1 risk gets one panel for each data set, of its last SimCLR setting.
    simclr = {cell.settings.dataset: (label, cell) for label, cell in labelled if cell.settings.tau}
    wanted += [(f"0-1 risk: {label}", cell, "zero_one") for label, cell in simclr.values()]
    figure, panels, across = _titled_panels([label for label, _, _ in wanted])
    marks = {bounded: canvas.formula_marks(cells, bounded) for bounded in ("loss", "zero_one")}
    for axes, (_, cell, bounded) in zip(panels, wanted, strict=False):
        _plot_against_kl(axes, cell, marks[bounded], results.study.delta)
    canvas.label_outer_axes(panels, across, "KL (nats)", "Bound")
    sentences = [
        f"Bounds on the pretext loss against the KL: {describe_datasets(results, cells)}.",
        "Filled marks are this study's runs. Lines are the published formulas at the first seed's "
        "empirical loss, for built-in losses.",
        f"A KL below {_MIN_KL} is drawn at {_MIN_KL}, and much looser bounds are cut off.",
        *canvas.omission_notes(len(panels), len(wanted), "panels"),
        *caption_notes(results, cells, list(marks["loss"])),
    ]
    if any(any(printed_values(cell)) for cell in cells):
        panels[0].plot([], [], "o", color="C6", label=_THEIRS, fillstyle="none")  # for the legend
    canvas.add_shared_legend(figure, [*(label for label, _ in marks["loss"].values()), _THEIRS])
    return Drawing(figure, sentences)


def _titled_panels(labels: list[str], sharey: bool = False) -> tuple[Figure, list[Axes], int]:
    """Return a figure with a panel for each of the titles that fit a page, and how many across."""
    down = math.ceil(len(labels) / canvas.panels_across(2 if len(labels) <= 12 else 1.6))
    across = math.ceil(len(labels) / down)
    titles = [canvas.wrap_label(label, canvas.characters_in(0.85 / across)) for label in labels]
    lines = 1 + max(title.count("\n") for title in titles)
    height = min(0.7 * canvas.figure_width() / across, 1.9) + 0.13 * lines * canvas.type_scale()
    count = min(len(titles), across * canvas.rows_that_fit(0.8 * height))  # squeezed if need be
    figure, panels = canvas.make_panels(count, across, height, sharey)
    for axes, title in zip(panels, titles, strict=False):
        axes.set_title(title, fontsize="small")
    return figure, panels, across


def _plot_against_kl(
    axes: Axes, cell: Cell, formulas: dict[str, tuple[str, Look]], delta: float
) -> None:
    """Plot the `formulas`, with markers at our runs and at the printed values.

    The user's own losses and bounds get no lines, since a figure runs none of their code.
    """
    run, max_kl = cell.complete[0], max(_MAX_PRINTED_KL, *cell.values("kl"))
    kls = np.geomspace(_MIN_KL, max_kl, 30)
    built_in = run.loss in published.LOSSES
    bounds = [published_bounds_at(run, float(kl), delta) if built_in else {} for kl in kls]
    printed: dict[str, str] = {}
    for entry in printed_values(cell):
        printed.setdefault(entry["quantity"], entry["printed"])
    tops: list[float] = []
    for name, (label, look) in formulas.items():
        if not (seeds := [run.values for run in cell.complete if name in run.values]):
            continue
        values = [seed[name] for seed in seeds]
        axes.plot([max(seed["kl"], _MIN_KL) for seed in seeds], values, ls="", label=label, **look)
        if name in bounds[0]:
            axes.plot(kls, [at_kl[name] for at_kl in bounds], color=look["color"], zorder=1)
        if name in printed and KL_PER_UNIT in printed:
            n = read_paper_facts()["recipe"][benchmark_of(run)]["certificate"]
            kl = n * float(printed[KL_PER_UNIT])
            axes.plot(kl, float(printed[name]), ls="", fillstyle="none", **look)
        if name.endswith(".classic") or name.startswith(OWN):
            tops += filter(math.isfinite, [*values, bounds[-1].get(name, math.nan)])
    if tops and axes.dataLim.y1 > 1.5 * max(tops):  # the f-divergence would flatten all others
        margin = 0.07 * (max(tops) - axes.dataLim.y0)
        axes.set_ylim(axes.dataLim.y0 - margin, max(tops) + margin)
    decades = 10.0 ** np.arange(np.log10(_MIN_KL), np.log10(max_kl))
    _set_log_ticks(axes, decades[:: math.ceil(len(decades) / 4)].tolist(), "g")
    axes.set_xlim(_MIN_KL / 1.5, 1.5 * max_kl)


def _set_log_ticks(axes: Axes, ticks: Sequence[float], number_format: str) -> None:
    axes.set_xscale("log")
    axes.set_xticks(ticks, [format(tick, number_format) for tick in ticks])
    axes.minorticks_off()


def published_bounds_at(run: RunEntry, kl: float, delta: float) -> dict[str, float]:
    """Return the papers' pretext bounds that a run would have with another KL, by metric."""
    weights = run.model_dump(include={"beta", "lam", "tau", "variant"})
    settings = LossSettings.model_validate({"name": run.loss, **weights})
    batch_size = int(run.config["batch_size"])
    loss = build_loss(settings, int(run.config["encoder.dim"]), batch_size)
    sample = published.PaperSample(kl, int(run.values["n"]), batch_size, delta)
    return published.pretext_bounds(loss, run.values, sample)


def draw_labels(results: Results) -> Drawing:
    """Draw the certified top-1 error against the number of labels that fit the probe."""
    cells = [cell for cell in results.certified_cells() if any(map(_label_curve, cell.complete))]
    if not cells:
        return canvas.empty_drawing("no run has certified probes that were fitted on fewer labels")
    figure, panels, across = _titled_panels(cell_labels(results, cells), sharey=True)
    for axes, cell in zip(panels, cells, strict=False):
        curves = [_label_curve(run) for run in cell.complete]
        for curve in curves:
            bounds = [row.value for row in curve.values()]
            tests = [math.nan if r.test_value is None else r.test_value for r in curve.values()]
            axes.plot(list(curve), bounds, label=LABEL_CURVES[0], **_BOUND_LOOK)
            axes.plot(list(curve), tests, label=LABEL_CURVES[1], **_TEST_LOOK)
        counts = sorted({count for curve in curves for count in curve})
        stride = math.ceil(len(counts) * across / canvas.panels_across(0.5))  # 0.5 in for a tick
        _set_log_ticks(axes, counts[::stride], ",.0f")
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_formatter(_as_percent)
    canvas.label_outer_axes(panels, across, "Labels that fit the probe", "Top-1 error (%)")
    panels[0].set_ylim(bottom=0)
    canvas.add_shared_legend(figure, LABEL_CURVES)
    names = [row.metric.name for row in _label_curve(cells[0].complete[0]).values()]
    sentences = [
        f"Top-1 error against the number of labels: {describe_datasets(results, cells)}.",
        "Each seed has its own lines. The certificate split needs labels in addition to these.",
        *canvas.omission_notes(len(panels), len(cells), "settings"),
        *caption_notes(results, cells, names),
    ]
    return Drawing(figure, sentences)


def _as_percent(share: float, _position: float) -> str:
    return f"{100 * share:.4g}"


def _label_curve(run: RunEntry) -> dict[int, CertificateRow]:
    """Return a run's certificates on probes with fewer labels, by the number of labels."""
    rows = certificate_rows([run])
    return {row.metric.label_count: row for row in rows if row.metric.label_count}


# The ratio sweep.


_SWEEP_LOOKS: list[Look] = [{"color": f"C{n}", "marker": m} for n, m in enumerate("os^DvPX")]
_RING: Look = {"marker": "o", "ms": 9, "mfc": "none", "color": "black", "ls": "", "mew": 0.7}


def draw_sweep(results: Results) -> Drawing:
    """Draw a column of panels for each loss, and a row for each data set and kind of features."""
    cells = sorted(results.sweep_cells(), key=column_order)
    if not any(cell.values(accuracy) for cell in cells for accuracy in ACCURACIES):
        return canvas.empty_drawing("no run of the ratio sweep has finished")
    datasets = dict.fromkeys(cell.settings.dataset for cell in cells)
    losses = {cell.settings.loss: cell.settings.title for cell in cells}
    rows = [(dataset, accuracy) for dataset in datasets for accuracy in ACCURACIES]
    height = 1.6 * canvas.type_scale()
    figure, panels = canvas.make_panels(len(rows) * len(losses), len(losses), height)
    rare_precision, width = _rarest_precision(cells), canvas.characters_in(0.7 / len(losses))
    for row, (dataset, accuracy) in enumerate(rows):
        across = panels[row * len(losses) : (row + 1) * len(losses)]
        for axes, loss in zip(across, losses, strict=True):
            axes.sharey(across[0])
            axes.tick_params(labelleft=axes is across[0])
            points = [c for c in cells if (c.settings.dataset, c.settings.loss) == (dataset, loss)]
            _plot_sweep_lines(axes, points, accuracy, rare_precision, width)
            if accuracy == "top1.projection":  # the data set's upper row
                where = f" on {results.title(dataset)}" if len(datasets) > 1 else ""
                title, lines = one_line(losses[loss] + where), list(sweep_lines(points))
                if len(lines) == 1:  # a single line needs no legend
                    title += f", {lines[0]}"
                axes.set_title(canvas.wrap_label(title, width))
                if len(lines) > 1:
                    axes.legend(frameon=True, framealpha=0.85, edgecolor="none")
        across[0].set_ylabel(f"Top-1 accuracy (%),\n{ACCURACIES[accuracy]}")
        across[0].yaxis.set_major_formatter(_as_percent)
    for axes in panels[-len(losses) :]:
        axes.set_xlabel("Ratio α")
    return Drawing(figure, _describe_sweep(results, cells, rare_precision))


def _rarest_precision(cells: list[Cell]) -> str | None:
    """Return the precision that the fewest runs have, if they do not all have the same."""
    counts = Counter(run.precision for run in complete_runs(cells) if run.precision)
    return counts.most_common()[-1][0] if len(counts) > 1 else None


def _plot_sweep_lines(
    axes: Axes, cells: list[Cell], accuracy: str, rare_precision: str | None, label_width: int
) -> None:
    axes.axvline(1, color="black", linestyle="--", linewidth=0.9)
    for (label, line), look in zip(sweep_lines(cells).items(), cycle(_SWEEP_LOOKS)):
        alpha = np.array([cell.settings.alpha or 1 for cell in line])
        seeds = [cell.values(accuracy) or [np.nan] for cell in line]  # a missing point is a gap
        mean = np.array([np.mean(values) for values in seeds])
        sd = np.array([np.std(values, ddof=1) if len(values) > 1 else 0 for values in seeds])
        axes.plot(alpha, mean, label=canvas.wrap_label(label, label_width), **look)
        axes.fill_between(alpha, mean - sd, mean + sd, color=look["color"], alpha=0.18, lw=0)
        collapsed = [cell.collapsed for cell in line]
        axes.plot(alpha[collapsed], mean[collapsed], "kx", markersize=9)
        ringed = [rare_precision in precisions_used([cell]) for cell in line]
        axes.plot(alpha[ringed], mean[ringed], **_RING)
    alphas = sorted({1, *(cell.settings.alpha or 1 for cell in cells)})
    _set_log_ticks(axes, alphas[:: math.ceil(3 * len(alphas) / label_width)], ".3g")


def _describe_sweep(results: Results, cells: list[Cell], rare_precision: str | None) -> list[str]:
    of_papers = is_papers_experiment(cells)
    credit = f" ({AUTHORS['a']}, Figure 1)" if of_papers else ""
    sentences = [
        f"Accuracy against the ratio of the loss's weights{credit}: "
        f"{describe_datasets(results, cells)}.",
        "α is λ/β divided by the number of classes. The dashed line marks the SL-ratio, α = 1.",
    ]
    if any(len(cell.complete) > 1 for cell in cells):
        sentences.append(f"Lines and bands are mean ± sd over {describe_seeds(cells)}.")
    if any(cell.collapsed for cell in cells):
        sentences.append("A × marks a collapsed encoder.")
    if rare_precision:
        sentences.append(f"A ring marks a point with a run in {rare_precision}.")
    departures = departure_notes(results, cells) if of_papers else []
    return [*sentences, *equivalence_notes(cells), *caption_notes(results, cells, []), *departures]
