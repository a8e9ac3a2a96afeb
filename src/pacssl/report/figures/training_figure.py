"""The figure `training`, which shows the training curves.

Each loss has a band across the page. In it, each column of curves.csv has a panel, and each run a
line.
"""

import math
import textwrap
from collections import defaultdict

from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, StrMethodFormatter

from pacssl.report.figures import canvas
from pacssl.report.figures.canvas import Drawing, Look
from pacssl.report.findings import caption_notes
from pacssl.report.formatting import join_parts, one_line
from pacssl.report.headings import cell_labels, describe_problems, describe_weights
from pacssl.report.results import Cell, Results, complete_runs
from pacssl.report.study_file import RunEntry
from pacssl.training.curves import TERM

_LOOKS: list[Look] = [{"color": f"C{n}", "marker": m, "ms": 3} for n, m in enumerate("os^vDPX")]
_UNNAMED_LOOK: Look = {"color": "C0", "marker": ".", "ms": 2, "lw": 0.5, "alpha": 0.4}
_DASHES = {"prior": "-", "posterior": ":", "finetune": "--"}
_MAX_BANDS = 8
_TITLES = {"effective_rank": "effective rank", "accuracy": "accuracy (%)"}


def draw_training(results: Results) -> Drawing:
    """Draw each epoch of the priors, followed by each epoch of the posteriors."""
    cells = [
        cell
        for cell in results.certified_cells() or results.sweep_cells()
        if any(run.curves for run in cell.complete)
    ]
    if not cells:
        return canvas.empty_drawing("no run has trained an encoder")
    bands = _group_into_bands(results, cells)
    across = canvas.panels_across(2 if len(bands) <= 2 else 1.25)
    legends = {title: _legend_labels(results, band, len(bands)) for title, band in bands.items()}
    heights = []
    for title, band in bands.items():
        panel_rows = math.ceil(len(_curve_columns(band)) / across)
        legend_rows = math.ceil(len(legends[title]) / canvas.panels_across(3))
        panel_height = 0.25 + 0.6 * canvas.figure_width() / across
        heights.append(panel_rows * panel_height + (0.3 + 0.15 * legend_rows) * canvas.type_scale())
    size = canvas.figure_width(), min(sum(heights), canvas.MAX_HEIGHT)
    figure = Figure(figsize=size, layout="constrained")
    figure.get_layout_engine().set(h_pad=0.03, w_pad=0.05)  # type: ignore[union-attr, call-arg]
    parts = figure.subfigures(len(bands), squeeze=False, height_ratios=heights).flat
    for part, (title, band) in zip(parts, bands.items(), strict=True):
        part.suptitle(
            canvas.wrap_label(title, canvas.characters_in(0.85)), x=0.01, ha="left", weight="bold"
        )
        _draw_band(part, band, legends[title], across)
    finetunes = any(cell.settings.finetunes for cell in cells)
    sentences = [
        "Training curves of the prior (solid), and then of the posterior (dotted).",
        *(["Dashed lines are fine-tuning, with its cross-entropy."] if finetunes else []),
        "Each run has its own line. None of these values is a certificate.",
        *caption_notes(results, cells, []),
    ]
    return Drawing(figure, sentences)


def _group_into_bands(results: Results, cells: list[Cell]) -> dict[str, list[Cell]]:
    """Return the bands by their titles. Data sets share a band only if the page is too short."""
    pairs = {(cell.settings.dataset, cell.settings.title) for cell in cells}
    bands = defaultdict(list)
    for cell in cells:
        data = f"{results.title(cell.settings.dataset)}: " if len(pairs) <= _MAX_BANDS else ""
        bands[one_line(data + cell.settings.title)].append(cell)
    return {join_parts([title, _describe_band(band)]): band for title, band in bands.items()}


def _describe_band(band: list[Cell]) -> str:
    if len(band) > 1:
        return f"{len(band)} settings"
    return one_line(join_parts([describe_weights(band[0].settings), describe_problems(band[0])]))


def _legend_labels(results: Results, band: list[Cell], band_count: int) -> list[str]:
    """Return the lines' labels, unless there are too many lines or the page has no room."""
    if not 1 < len(band) <= (len(_LOOKS) if band_count <= 5 else 2):
        return []
    labels = cell_labels(results, band)
    return [label if len(label) <= 52 else f"{label[:25]}…{label[-26:]}" for label in labels]


def _curve_columns(band: list[Cell]) -> list[str]:
    """Return the columns of curves.csv that get a panel in this band."""
    curves = (curve for run in complete_runs(band) for curve in run.curves.values())
    present = dict.fromkeys(column for curve in curves for epoch in curve for column in epoch)
    terms = [column for column in present if column.startswith(TERM)]
    return [c for c in ("loss", *terms, "effective_rank", "accuracy") if c in present]


def _draw_band(part: SubFigure, band: list[Cell], labels: list[str], across: int) -> None:
    columns = _curve_columns(band)
    across = min(across, len(columns))
    looks = _LOOKS if labels or len(band) == 1 else [_UNNAMED_LOOK] * len(band)
    for place, column in enumerate(columns, 1):
        axes = part.add_subplot(math.ceil(len(columns) / across), across, place)
        for cell, look in zip(band, looks, strict=False):
            for run in cell.complete:
                _plot_run(axes, run, column, look)
        _format_panel(axes, column)
        if place > len(columns) - across:
            axes.set_xlabel("epoch", fontsize="small", labelpad=1)
    if labels:
        part.legend(
            [Line2D([], [], **look) for look in looks[: len(labels)]],
            labels,
            loc="outside lower center",
            ncols=canvas.panels_across(3),
            labelspacing=0.2,
            borderpad=0,
        )


def _plot_run(axes: Axes, run: RunEntry, column: str, look: Look) -> None:
    """Plot a run's curves. A later stage's epochs are counted on from the prior's last."""
    earlier = 0.0
    for stage, dashes in _DASHES.items():
        if curve := run.curves.get(stage):
            epochs = [earlier + row["epoch"] for row in curve]
            values = [row.get(column, math.nan) for row in curve]
            axes.plot(epochs, values, dashes, label=stage, markevery=[-1], **look)
            earlier = epochs[-1]


def _format_panel(axes: Axes, column: str) -> None:
    title = _TITLES.get(column) or one_line(column.removeprefix(TERM))
    axes.set_ylabel(textwrap.fill(title, 16, max_lines=2), fontsize="small", labelpad=2)
    axes.tick_params(length=2, pad=1.5)
    axes.xaxis.set_major_locator(MaxNLocator(3, integer=True, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    low, high = axes.dataLim.intervaly
    if column == "accuracy":
        axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:.4g}")
    elif column != "effective_rank" and 0 < 100 * low < high:  # losses of different magnitudes
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(numticks=4))
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axes.minorticks_off()
