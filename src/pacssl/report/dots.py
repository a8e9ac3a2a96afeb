"""Dot plots with a row for each setting and a mark for each seed: bounds, and σ against σ′."""

import math
import textwrap
from collections import defaultdict

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from pacssl.report import canvas, phrases
from pacssl.report.canvas import BLUE, GRAY, GREEN, ORANGE, PINK, RED, SKY
from pacssl.report.results import Cell, Results

# Guarantees are filled marks, the papers' formulas hollow ones.
MARKS: dict[str, canvas.Look] = {
    "certified": {"marker": "o", "color": BLUE, "zorder": 3},
    "certified, McDiarmid form": {"marker": "D", "color": SKY, "markersize": 4.5},
    "hold-out bound of the prior": {"marker": "|", "color": "black", "markersize": 11, "zorder": 4},
    **{
        f"published {name}": {"marker": marker, "color": color, "fillstyle": "none"}
        for name, marker, color in (
            ("McDiarmid", "D", RED),
            ("extended kl", "s", GREEN),
            ("Catoni", "^", ORANGE),
            ("classic", "v", GRAY),
            ("kl", "<", PINK),
            ("f-divergence", ">", "black"),
            ("transfer", "p", RED),
        )
    },
    "test value": {"marker": "x", "color": GRAY},
}
CROPPING: dict[str, canvas.Look] = {
    "with cropping": {"marker": "o", "color": BLUE},
    "without cropping": {"marker": "s", "color": RED, "markerfacecolor": "white"},
}
FORMULAS = ("McDiarmid", "extended kl", "Catoni", "classic", "kl", "f-divergence")

Series = list[tuple[str, str, str]]  # a mark, its quantity, and the quantity taken off it


def _risk(name: str, published: str) -> Series:
    test = phrases.CERTIFIED[name][1]
    keys = (formula.lower().replace(" ", "_").replace("-", "_") for formula in FORMULAS)
    return [
        ("certified", f"certified.{name}", test),
        ("hold-out bound of the prior", f"holdout.{name}", test),
        *(
            (f"published {f}", f"{published}.{k}", test)
            for f, k in zip(FORMULAS, keys, strict=True)
        ),
    ]


PANELS: dict[tuple[str, str], Series] = {
    ("Pretext loss", "bound − test loss"): [
        *_risk("loss", "published"),
        ("certified, McDiarmid form", "certified.mcdiarmid", "test_loss"),
    ],
    ("Contrastive 0-1 risk", "bound − test risk"): _risk("zero_one", "published.zero_one"),
    ("Top-1 error, no head", "error"): [
        ("certified", "certified.top1_error", ""),
        ("hold-out bound of the prior", "holdout.top1_error", ""),
        ("test value", "test_top1_error", ""),
    ],
    ("Transfer: SupJE (SimCLR: cross-entropy)", "bound − trivial value (informative below 0)"): [
        ("certified", "certified.supje", "trivial.supje"),
        ("published transfer", "published.transfer", "trivial"),
    ],
}


def bounds(study: Results) -> Figure:
    cells = study.certified_cells()
    found = {
        titles: {mark: _points(cells, quantity, origin) for mark, quantity, origin in series}
        for titles, series in PANELS.items()
    }
    found = {titles: marks for titles, marks in found.items() if any(marks.values())}
    if not found:
        return canvas.nothing("no run has a certificate")
    figure, panels = _rows(len(found), phrases.labels(study, cells))
    for axes, ((title, unit), marks) in zip(panels, found.items(), strict=True):
        for mark, points in marks.items():
            if points:
                axes.plot(*zip(*points, strict=True), linestyle="", label=mark, **MARKS[mark])
        axes.set(title=title, xlabel=unit)
        if unit.startswith("bound"):
            _gap_axis(axes, [x for points in marks.values() for x, _ in points])
        else:
            axes.set_xlim(left=0)
    canvas.shared_legend(figure, MARKS)
    return figure


def _points(cells: list[Cell], quantity: str, origin: str) -> list[tuple[float, int]]:
    points = []
    for row, cell in enumerate(cells):
        trivial = "trivial.cross_entropy" if cell.settings["loss"] == "simclr" else "trivial.supje"
        zero = trivial if origin == "trivial" else origin
        for run in cell.runs:
            x = run.values.get(quantity, math.nan) - (run.values.get(zero, math.nan) if zero else 0)
            if math.isfinite(x):
                points.append((x, row))
    return points


def _gap_axis(axes: Axes, gaps: list[float]) -> None:
    """Logarithmic, since gaps span decades; linear near 0, since they can be negative."""
    linear = 0.1 if min(gaps) < -0.1 else 0.01
    axes.set_xscale("symlog", linthresh=linear, linscale=0.7)
    axes.set_xlim(min(2 * min(gaps), -0.3 * linear), max(2 * max(gaps), linear))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.axvline(0, color="black", linewidth=0.8)


def _rows(count: int, labels: list[str]) -> tuple[Figure, list[Axes]]:
    """Panels, two across, that share a labelled row for each setting."""
    short = [textwrap.fill(label, 48, max_lines=3, placeholder=" …") for label in labels]
    pitch = 0.22 + 0.14 * max(label.count("\n") for label in short)
    figure, panels = canvas.panels(count, 2, 0.9 + pitch * len(labels), sharey=True)
    panels[0].set_yticks(range(len(labels)), short)
    panels[0].set_ylim(len(labels) - 0.4, -0.6)
    for axes in panels:
        axes.tick_params(axis="y", length=0)
    return figure, panels


def sigma(study: Results) -> Figure:
    cells = [cell for cell in study.certified_cells() if study.labelled(cell)]
    if not any(cell.values("sigma") for cell in cells):
        return canvas.nothing("σ and σ′ need labelled images and a finished run")
    rows = _pair_by_cropping(study, cells)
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


def _pair_by_cropping(study: Results, cells: list[Cell]) -> dict[str, list[Cell]]:
    rows = defaultdict(list)
    for heading, cell in zip(phrases.headings(study, cells, crop=True), cells, strict=True):
        parts = (part for part in heading if part not in ("", "crop", "no crop"))
        rows[phrases.one_line(", ".join(parts))].append(cell)
    return {name + "".join(map(_fault, pair)): pair for name, pair in rows.items()}


def _cropping(cell: Cell) -> str:
    return "with cropping" if cell.settings["crop"] else "without cropping"


def _fault(cell: Cell) -> str:
    flags = phrases.flags(cell)
    return f" ({_cropping(cell)}: {flags})" if flags else ""
