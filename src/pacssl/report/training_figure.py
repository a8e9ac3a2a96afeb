"""The training curves: a band for each loss, a panel for each quantity, a line for each run."""

import math
import textwrap
from collections import defaultdict

from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, StrMethodFormatter

from pacssl.report import canvas, phrases
from pacssl.report.plain_text import one_line
from pacssl.report.results import Cell, Results, finished
from pacssl.report.study_file import RunEntry
from pacssl.training.curves import TERM

_COLOURS = canvas.BLUE, canvas.RED, canvas.GREEN, canvas.ORANGE, canvas.PINK, canvas.SKY, "black"
_LOOKS: list[canvas.Look] = [
    {"color": colour, "marker": marker, "ms": 2.5, "lw": 1}
    for colour, marker in zip(_COLOURS, "os^vDPX", strict=True)
]
_CROWD: canvas.Look = {"color": canvas.BLUE, "marker": ".", "ms": 2, "lw": 0.5, "alpha": 0.4}
_DASHES = {"prior": "-", "posterior": ":"}
_TITLES = {"loss": "loss", "effective_rank": "effective rank", "accuracy": "accuracy"}
_MOST_BANDS, _TYPE = 8, 7.5


def training(results: Results) -> Figure:
    cells = [
        cell
        for cell in results.certified_cells() or results.sweep_cells()
        if any(run.curves for run in cell.complete)
    ]
    if not cells:
        return canvas.nothing("no run has trained an encoder")
    bands = _bands(results, cells)
    across = 3 if len(bands) <= 2 else 5
    columns = [_columns(band) for band in bands.values()]
    legends = [_legend(results, band, len(bands)) for band in bands.values()]
    heights = [
        0.3 + -(-len(keys) // across) * 4.5 / across + 0.15 * -(-len(names) // 2)
        for keys, names in zip(columns, legends, strict=True)
    ]
    height = min(sum(heights) + 0.6, canvas.HEIGHT)
    figure = Figure(figsize=(canvas.WIDTH, height), layout="constrained")
    figure.get_layout_engine().set(h_pad=0.02, w_pad=0.03)  # type: ignore[union-attr, call-arg]
    figure.suptitle("By epoch: the prior (solid), then the posterior (dotted)", size=8)
    parts = figure.subfigures(len(bands), squeeze=False, height_ratios=heights).flat
    for part, (title, band), keys, names in zip(
        parts, bands.items(), columns, legends, strict=True
    ):
        part.suptitle(textwrap.shorten(title, 100), x=0.01, ha="left", size=8, weight="bold")
        looks = _LOOKS if names or len(band) == 1 else [_CROWD] * len(band)
        for axes, key in zip(_panels(part, len(keys), across), keys, strict=True):
            for cell, look in zip(band, looks, strict=False):
                for run in cell.complete:
                    _draw(axes, run, key, look)
            _finish(axes, key)
        if names:
            handles = [Line2D([], [], **look) for look in looks[: len(names)]]
            part.legend(
                handles, names, loc="outside lower center", ncols=2, fontsize=_TYPE,
                labelspacing=0.2, borderpad=0,
            )  # fmt: skip
    return figure


def _bands(results: Results, cells: list[Cell]) -> dict[str, list[Cell]]:
    """By their titles. Data sets share a band only if the page would not hold them apart."""
    kinds = {(cell.settings.dataset, cell.settings.title) for cell in cells}
    bands = defaultdict(list)
    for cell in cells:
        data = f"{results.title(cell.settings.dataset)}: " if len(kinds) <= _MOST_BANDS else ""
        bands[one_line(data + cell.settings.title)].append(cell)
    return {
        f"{title}, {one_line(_which(band))}".rstrip(", "): band for title, band in bands.items()
    }


def _which(band: list[Cell]) -> str:
    if len(band) > 1:
        return f"{len(band)} settings"
    return ", ".join(filter(None, [phrases.weights(band[0].settings), phrases.flags(band[0])]))


def _legend(results: Results, band: list[Cell], bands: int) -> list[str]:
    """Nothing, where lines are too many to tell apart or the page has no room to name them."""
    if not 1 < len(band) <= (len(_LOOKS) if bands <= 5 else 2):
        return []
    names = phrases.labels(results, band)
    return [name if len(name) <= 52 else f"{name[:25]}…{name[-26:]}" for name in names]


def _columns(band: list[Cell]) -> list[str]:
    curves = (curve for run in finished(band) for curve in run.curves.values())
    known = dict.fromkeys(key for curve in curves for row in curve for key in row)
    terms = [key for key in known if key.startswith(TERM)]
    return [key for key in ("loss", *terms, "effective_rank", "accuracy") if key in known]


def _panels(part: SubFigure, count: int, across: int) -> list[Axes]:
    across = min(across, count)
    return [part.add_subplot(-(-count // across), across, index + 1) for index in range(count)]


def _draw(axes: Axes, run: RunEntry, key: str, look: canvas.Look) -> None:
    """The posterior's epochs are counted on from the prior's."""
    before = 0.0
    for stage, dashes in _DASHES.items():
        if curve := run.curves.get(stage):
            epochs = [before + row["epoch"] for row in curve]
            values = [row.get(key, math.nan) for row in curve]
            axes.plot(epochs, values, dashes, label=stage, markevery=[-1], **look)
            before = epochs[-1]


def _finish(axes: Axes, key: str) -> None:
    name = one_line(_TITLES.get(key, key.removeprefix(TERM)))
    axes.set_title(textwrap.fill(name, 18), fontsize=8, pad=3)
    axes.tick_params(labelsize=_TYPE, length=2, pad=1.5)
    axes.xaxis.set_major_locator(MaxNLocator(3, integer=True, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    low, high = axes.dataLim.intervaly
    if key == "accuracy":
        axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:.4g}%")
    elif key != "effective_rank" and 0 < 100 * low < high:  # weights of different magnitudes
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(numticks=4))
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axes.minorticks_off()
