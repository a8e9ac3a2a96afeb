"""Dot plots with a row for each setting and a mark for each seed: bounds, and σ against σ′."""

import math
from collections import defaultdict

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from pacssl.evaluation.quantities import QUANTITIES, Family, Quantity
from pacssl.report import canvas, phrases
from pacssl.report.canvas import BLUE, GRAY, GREEN, ORANGE, PINK, RED, SKY
from pacssl.report.phrases import HEADLINE
from pacssl.report.plain_text import one_line
from pacssl.report.results import Cell, Results, finished, guarantees

# Certificates are filled marks, each predictor at its own height in the row.
CERTIFICATES: dict[str, tuple[float, canvas.Look]] = {
    "holdout": (-0.27, {"marker": "s", "color": "black", "markersize": 4.5}),
    "drawn": (0.0, {"marker": "D", "color": SKY, "markersize": 4.5}),
    "certified": (0.27, {"marker": "o", "color": BLUE, "markersize": 5}),
}
# The papers' formulas are hollow ones, at the height of the posterior's average.
_MARKS = zip("Ds^v<>", (RED, GREEN, ORANGE, GRAY, PINK, "black"), strict=True)
FORMULAS = {key: (name, *next(_MARKS)) for key, name in phrases.FORMULAS.items()}
TESTED, TRIVIAL, TRANSFER = "its own test value", "trivial value", "published transfer"
CROPPING: dict[str, canvas.Look] = {
    "with cropping": {"marker": "o", "color": BLUE},
    "without cropping": {"marker": "s", "color": RED, "markerfacecolor": "white"},
}


def bounds(results: Results) -> Figure:
    cells = results.certified_cells()
    transfer = [quantity for quantity in QUANTITIES.values() if quantity.tested_as][-1]
    shown = [q for q in [*HEADLINE, transfer] if guarantees(finished(cells), [q])]
    if not shown:
        return canvas.nothing("no run has a certificate")
    figure, panels = _rows(len(shown), phrases.labels(results, cells))
    cells = cells[: len(panels[0].get_yticks())]
    for axes, quantity in zip(panels, shown, strict=False):
        axes.set_title(quantity.label)
        axes.grid(False, axis="y")
        for row in range(1, len(cells), 2):
            axes.axhspan(row - 0.5, row + 0.5, color="#f3f3f3", linewidth=0, zorder=0)
        if quantity.error or quantity.trivial:
            _levels(axes, cells, quantity)
        else:
            _gaps(axes, cells, quantity)
    published = (f"published {name}" for name, _, _ in FORMULAS.values())
    canvas.shared_legend(figure, [*_names(cells).values(), TESTED, TRIVIAL, *published, TRANSFER])
    return figure


def _names(cells: list[Cell]) -> dict[Family, str]:
    return phrases.predictors(cell.settings for cell in cells)


def _levels(axes: Axes, cells: list[Cell], quantity: Quantity) -> None:
    """Each bound, joined to its own test value."""
    for guarantee in guarantees(finished(cells), [quantity]):
        shift, look = CERTIFICATES[guarantee.family]
        _mark(axes, _points(cells, shift, guarantee.bound), _names(cells)[guarantee.family], look)
        if not quantity.tested_as:  # the best linear map has no test value
            tests = _points(cells, shift, guarantee.test)
            _mark(axes, tests, TESTED, {"marker": "x", "color": look["color"], "markersize": 4})
            for row, cell in enumerate(cells):
                for run in cell.complete:
                    ends = [run.values.get(k, math.nan) for k in (guarantee.test, guarantee.bound)]
                    axes.plot(ends, [row + shift] * 2, color=look["color"], lw=0.7, zorder=1)
    published = _points(cells, CERTIFICATES["certified"][0], f"published.{quantity.name}")
    _mark(axes, published, TRANSFER, {"marker": "p", "color": RED, "fillstyle": "none"})
    limit = {"marker": "|", "color": RED, "markersize": 16}
    _mark(axes, _points(cells, 0, quantity.trivial or ""), TRIVIAL, limit)
    axes.set_xlim(0, 1.06 * axes.dataLim.x1)
    axes.locator_params(axis="x", nbins=4)
    axes.set_xlabel("error" if quantity.error else "loss")
    if quantity.percent:
        axes.xaxis.set_major_formatter(lambda x, _: f"{100 * x:g}%")


def _gaps(axes: Axes, cells: list[Cell], quantity: Quantity) -> None:
    """Each bound less its own test value, since the settings' scales differ."""
    for guarantee in guarantees(finished(cells), [quantity]):
        shift, look = CERTIFICATES[guarantee.family]
        points = _points(cells, shift, guarantee.bound, guarantee.test)
        _mark(axes, points, _names(cells)[guarantee.family], look)
    prefix = "published" if quantity.method == "loss" else f"published.{quantity.name}"
    for key, (name, marker, color) in FORMULAS.items():
        shift = CERTIFICATES["certified"][0]
        points = _points(cells, shift, f"{prefix}.{key}", quantity.tested("certified"))
        look = {"marker": marker, "color": color, "fillstyle": "none", "markersize": 5}
        _mark(axes, points, f"published {name}", look)
    axes.set_xlabel("bound − its own test value")
    _gap_axis(axes, list(axes.dataLim.intervalx) if axes.lines else [0])


def _points(cells: list[Cell], shift: float, key: str, less: str = "") -> list[tuple[float, float]]:
    points = [
        (run.values.get(key, math.nan) - (run.values.get(less, math.nan) if less else 0), row)
        for row, cell in enumerate(cells)
        for run in cell.runs
    ]
    return [(x, row + shift) for x, row in points if math.isfinite(x)]


def _mark(axes: Axes, points: list[tuple[float, float]], label: str, look: canvas.Look) -> None:
    if points:
        axes.plot(*zip(*points, strict=True), linestyle="", label=label, **look)


def _gap_axis(axes: Axes, gaps: list[float]) -> None:
    """Logarithmic, since gaps span decades; linear near 0, since they can be negative."""
    linear = 0.1 if min(gaps) < -0.1 else 0.01
    axes.set_xscale("symlog", linthresh=linear, linscale=0.7)
    axes.set_xlim(min(2 * min(gaps), -0.3 * linear), max(2 * max(gaps), linear))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.axvline(0, color="black", linewidth=0.8)


def _rows(count: int, labels: list[str]) -> tuple[Figure, list[Axes]]:
    """Panels, two across, that share a labelled row for each setting: as many as fit a page."""
    short = [canvas.wrapped(label, 44) for label in labels]
    pitch = max(0.21, 0.12 + 0.125 * max(label.count("\n") for label in short))
    room = canvas.HEIGHT - 1.3
    short = short[: int((room - 0.7) / pitch)]
    height = 0.7 + pitch * len(short)
    figure, panels = canvas.panels(
        min(count, 2 * max(1, int(room / height))), 2, height, sharey=True
    )
    canvas.first(figure, len(short), len(labels), "settings")
    panels[0].set_yticks(range(len(short)), short)
    panels[0].set_ylim(len(short) - 0.4, -0.6)
    for axes in panels:
        axes.tick_params(axis="y", length=0)
    return figure, panels


def sigma(results: Results) -> Figure:
    cells = [
        cell
        for cell in results.certified_cells()
        if results.labelled(cell) and not cell.settings.frozen
    ]
    if not any(cell.values("sigma") for cell in cells):
        return canvas.nothing("σ and σ′ need labelled images and a trained encoder")
    rows = _pair_by_cropping(results, cells)
    figure, panels = _rows(2, list(rows))
    for axes, (quantity, title) in zip(
        panels, (("sigma", "σ"), ("sigma_prime", "σ′")), strict=True
    ):
        for row, pair in enumerate(rows.values()):
            values = [value for cell in pair for value in cell.values(quantity)]
            axes.plot(values, [row] * len(values), color="#bbbbbb")
            for cell in pair:
                seeds, mark = cell.values(quantity), _cropping(cell)
                axes.plot(seeds, [row] * len(seeds), linestyle="", label=mark, **CROPPING[mark])
        axes.set(title=title, xlabel="spread within a class (lower is tighter)")
    right = max(1, *(axes.dataLim.x1 for axes in panels)) * 1.05
    for axes in panels:
        axes.set_xlim(0, right)  # one scale, or the two gaps could not be compared
    canvas.shared_legend(figure, CROPPING)
    return figure


def _pair_by_cropping(results: Results, cells: list[Cell]) -> dict[str, list[Cell]]:
    rows = defaultdict(list)
    for heading, cell in zip(phrases.headings(results, cells, crop=True), cells, strict=True):
        parts = (part for part in heading if part not in ("", "crop", "no crop"))
        rows[one_line(", ".join(parts))].append(cell)
    return {name + "".join(map(_fault, pair)): pair for name, pair in rows.items()}


def _cropping(cell: Cell) -> str:
    return "with cropping" if cell.settings.crop else "without cropping"


def _fault(cell: Cell) -> str:
    flags = phrases.flags(cell)
    return f" ({_cropping(cell)}: {flags})" if flags else ""
