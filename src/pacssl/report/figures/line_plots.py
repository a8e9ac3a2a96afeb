"""The figures that draw lines in a grid of panels.

`kl` and `labels` draw bounds, with a panel for each setting. `a1` is paper A's Figure 1: the
accuracy as the ratio of the loss's weights varies.
"""

import math
import textwrap
from collections import Counter
from collections.abc import Sequence
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from pacssl.bounds import published
from pacssl.losses.registry import LossSettings, build_loss
from pacssl.report.figures import canvas
from pacssl.report.figures.canvas import BLUE, FORMULA_LOOKS, GRAY, GREEN, ORANGE, PINK, RED, Look
from pacssl.report.findings import precision_notes
from pacssl.report.formatting import one_line
from pacssl.report.headings import cell_labels, labelled_cells, precisions_used
from pacssl.report.layouts import benchmark_of
from pacssl.report.metrics import FORMULAS, KL_PER_UNIT
from pacssl.report.papers import (
    cells_shown_in,
    column_order,
    departure_notes,
    equivalence_notes,
    printed_values,
    read_paper_facts,
)
from pacssl.report.ratio_sweep import ACCURACIES, VERDICT_RULE, peak_verdict, sweep_lines
from pacssl.report.results import Cell, CertificateRow, Results, certificate_rows, complete_runs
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
    for entry in printed_values(cell):
        printed.setdefault(entry["quantity"], entry["printed"])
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
    decades = 10.0 ** np.arange(np.log10(_MIN_KL), np.log10(max_kl))
    _set_log_ticks(axes, decades[:: math.ceil(len(decades) / 4)].tolist(), "g")
    axes.tick_params(labelsize=7.5)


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


def draw_labels(results: Results) -> Figure:
    """Draw the certified top-1 error against the number of labels that fit the probe."""
    cells = [cell for cell in results.certified_cells() if any(map(_label_curve, cell.complete))]
    if not cells:
        return canvas.empty_figure("no run has certified probes that were fitted on fewer labels")
    across = min(len(cells), 3 if len(cells) <= 15 else 4)
    labels = cell_labels(results, cells[:_MAX_LABEL_PANELS])
    titles = [canvas.wrap_label(label, 96 // across) for label in labels]
    height = {3: 1.3, 4: 0.9}.get(across, 2.3) + 0.1 * max(title.count("\n") for title in titles)
    figure, panels = canvas.make_panels(len(titles), across, height, sharey=True)
    canvas.note_omissions(figure, len(panels), len(cells), "settings")
    for axes, cell, title in zip(panels, cells, titles, strict=False):
        axes.set_title(title, fontsize=7.5)
        axes.tick_params(labelsize=7.5)
        curves = [_label_curve(run) for run in cell.complete]
        for curve in curves:
            bounds = [row.value for row in curve.values()]
            tests = [math.nan if r.test_value is None else r.test_value for r in curve.values()]
            axes.plot(list(curve), bounds, label=LABEL_CURVES[0], **_BOUND_LOOK)
            axes.plot(list(curve), tests, label=LABEL_CURVES[1], **_TEST_LOOK)
        counts = sorted({count for curve in curves for count in curve})
        stride = math.ceil(len(counts) * across / 12)  # at most 12 ticks across the page
        _set_log_ticks(axes, counts[::stride], ",.0f")
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    for axes in panels[-across:]:
        axes.set_xlabel("labels that fit the probe", fontsize=8)
    for axes in panels[::across]:
        axes.set_ylabel("top-1 error")
    panels[0].set_ylim(bottom=0)
    canvas.add_shared_legend(figure, LABEL_CURVES)
    return figure


def _label_curve(run: RunEntry) -> dict[int, CertificateRow]:
    """Return a run's certificates on probes with fewer labels, by the number of labels."""
    rows = certificate_rows([run])
    return {row.metric.label_count: row for row in rows if row.metric.label_count}


# The ratio sweep.


_SWEEP_LOOKS: list[Look] = [
    {"color": BLUE, "marker": "o"},
    {"color": ORANGE, "marker": "s"},
    {"color": GREEN, "marker": "^"},
    {"color": PINK, "marker": "D"},
    {"color": GRAY, "marker": "v"},
]
_RING: Look = {"marker": "o", "ms": 8, "mfc": "none", "color": "black", "ls": "", "mew": 0.7}


def sweep_notes(results: Results) -> list[str]:
    """Return the notes that go below the figure of the ratio sweep."""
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
            _plot_sweep_lines(axes, points, accuracy, rare_precision, width)
            title = [_describe_peaks(points, accuracy)]
            if accuracy == "top1.projection":  # the data set's upper row
                title.insert(0, one_line(f"{losses[loss]} on {results.title(dataset)}"))
                if points:
                    axes.legend(fontsize=7, frameon=True, framealpha=0.85, edgecolor="none")
            axes.set_title("\n".join(textwrap.fill(t, width, max_lines=2) for t in title), size=8)
        across[0].set_ylabel(f"top-1, {ACCURACIES[accuracy]}")
    for axes in panels[-len(losses) :]:
        axes.set_xlabel("α (dashed: the SL-ratio)")
    figure.suptitle(
        textwrap.fill(_sweep_caption(cells, rare_precision), 100), fontsize=8, color=GRAY
    )
    return figure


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
        axes.plot(alpha, mean, label=textwrap.fill(label, label_width), ms=3, lw=1.1, **look)
        axes.fill_between(alpha, mean - sd, mean + sd, color=look["color"], alpha=0.18, lw=0)
        collapsed = [cell.collapsed for cell in line]
        axes.plot(alpha[collapsed], mean[collapsed], "kx", markersize=9)
        ringed = [rare_precision in precisions_used([cell]) for cell in line]
        axes.plot(alpha[ringed], mean[ringed], **_RING)
    _set_log_ticks(axes, sorted({1, *(cell.settings.alpha or 1 for cell in cells)}), ".3g")


def _describe_peaks(cells: list[Cell], accuracy: str) -> str:
    """Give the lines' verdicts in the order of the legend, or once if they agree."""
    verdicts = [peak_verdict(line, accuracy) for line in sweep_lines(cells).values()]
    listed = ", ".join(verdicts if len(set(verdicts)) > 1 else verdicts[:1])
    return f"peak near 1: {listed}" if verdicts else ""


def _sweep_caption(cells: list[Cell], rare_precision: str | None) -> str:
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
