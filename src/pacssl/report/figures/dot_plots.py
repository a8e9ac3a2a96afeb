"""The figures `bounds` and `sigma`, which have a row for each setting and a dot for each seed."""

import math
from collections import defaultdict

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from pacssl.evaluation.quantities import Quantity, quantity
from pacssl.report.figures import canvas
from pacssl.report.figures.canvas import Drawing, Look
from pacssl.report.findings import caption_notes, describe_datasets, describe_seeds
from pacssl.report.formatting import join_parts, one_line
from pacssl.report.headings import cell_headings, cell_labels, describe_problems, predictor_titles
from pacssl.report.layouts import AUTHORS
from pacssl.report.metrics import HEADLINE, certificate_metric
from pacssl.report.results import Cell, Results, certificate_metrics, complete_runs

Points = list[tuple[float, float]]

# Certificates are filled markers, and each predictor has its own height within a row. Published and
# own formulas are hollow markers, at the height of the posterior's average.
_OFFSETS = {"holdout": -0.27, "drawn": 0.0, "certified": 0.27}
_CERTIFICATE_LOOKS: dict[str, Look] = {
    "holdout": {"marker": "s", "color": "black"},
    "drawn": {"marker": "D", "color": "C5"},
    "certified": {"marker": "o", "color": "C0"},
}
_CROPPING_LOOKS: dict[str, Look] = {
    "with cropping": {"marker": "o", "color": "C0"},
    "without cropping": {"marker": "s", "color": "C1", "markerfacecolor": "white"},
}
_TESTED = "test value"
_TRIVIAL = "trivial value"
_TRANSFER = "published: transfer"


def draw_bounds(results: Results) -> Drawing:
    """Draw each predictor's bounds against its test values, with a panel for each quantity."""
    cells = results.certified_cells()
    runs = complete_runs(cells)
    shown = [q for q in [*HEADLINE, quantity("squared_loss")] if certificate_metrics(runs, [q])]
    if not shown:
        return canvas.empty_drawing("no run has a certificate")
    figure, panels = _panels_with_rows(len(shown), cell_labels(results, cells))
    count, cells = len(cells), cells[: len(panels[0].get_yticks())]
    titles = predictor_titles(cell.settings for cell in cells)
    names, formulas = [], []
    for axes, bounded in zip(panels, shown, strict=False):
        axes.set_title(canvas.wrap_label(bounded.label, 28))
        axes.grid(False, axis="y")
        for row in range(1, len(cells), 2):
            axes.axhspan(row - 0.5, row + 0.5, color="gray", alpha=0.1, linewidth=0, zorder=0)
        names += [bound.name for bound in certificate_metrics(complete_runs(cells), [bounded])]
        if bounded.error or bounded.trivial:
            _plot_values(axes, cells, bounded, titles)
            names += [bounded.trivial or "", f"published.{bounded.name}"]
        else:
            marks = canvas.formula_marks(cells, bounded.name)
            _plot_gaps(axes, cells, bounded, titles, marks)
            names += marks
            formulas += [label for label, _ in marks.values()]
    canvas.add_shared_legend(figure, [*titles.values(), _TESTED, _TRIVIAL, *formulas, _TRANSFER])
    sentences = [
        f"Bounds against the same predictor's test value: {describe_datasets(results, cells)}.",
        "Filled marks are certificates, and hollow ones are not. Further left is tighter.",
        *_seed_notes(cells),
        *canvas.omission_notes(len(cells), count, "settings"),
        *canvas.omission_notes(len(panels), len(shown), "panels"),
        *caption_notes(results, cells, [n for n in names if any(c.values(n) for c in cells)]),
    ]
    return Drawing(figure, sentences)


def _seed_notes(cells: list[Cell]) -> list[str]:
    several = any(len(cell.complete) > 1 for cell in cells)
    return [f"Each of {describe_seeds(cells)} has its own marks."] if several else []


def _plot_values(axes: Axes, cells: list[Cell], bounded: Quantity, titles: dict[str, str]) -> None:
    """Plot each bound, joined by a line to its test value."""
    for bound in certificate_metrics(complete_runs(cells), [bounded]):
        offset, look = _OFFSETS[bound.family], _CERTIFICATE_LOOKS[bound.family]
        _plot_points(axes, _points(cells, offset, bound.name), titles[bound.family], look)
        if bounded.tested_as:  # the best linear map has no test value
            continue
        cross = {"marker": "x", "color": look["color"]}
        _plot_points(axes, _points(cells, offset, bound.test_name), _TESTED, cross)
        for row, cell in enumerate(cells):
            for run in cell.complete:
                ends = [run.values.get(name, math.nan) for name in (bound.test_name, bound.name)]
                axes.plot(ends, [row + offset] * 2, color=look["color"], lw=0.7, zorder=1)
    published = _points(cells, _OFFSETS["certified"], f"published.{bounded.name}")
    _plot_points(axes, published, _TRANSFER, {"marker": "p", "color": "C1", "fillstyle": "none"})
    trivial = _points(cells, 0, bounded.trivial or "")
    _plot_points(axes, trivial, _TRIVIAL, {"marker": "|", "color": "C1", "markersize": 12})
    axes.set_xlim(0, 1.06 * axes.dataLim.x1)
    axes.locator_params(axis="x", nbins=4)
    axes.set_xlabel("Error (%)" if bounded.error else "Loss")
    if bounded.percent:
        axes.xaxis.set_major_formatter(lambda x, _: f"{100 * x:g}")


def _plot_gaps(
    axes: Axes,
    cells: list[Cell],
    bounded: Quantity,
    titles: dict[str, str],
    formulas: dict[str, tuple[str, Look]],
) -> None:
    """Plot each bound minus its test value, because the settings' losses differ in scale."""
    for bound in certificate_metrics(complete_runs(cells), [bounded]):
        points = _points(cells, _OFFSETS[bound.family], bound.name, minus=bound.test_name)
        _plot_points(axes, points, titles[bound.family], _CERTIFICATE_LOOKS[bound.family])
    tested = certificate_metric("certified", bounded).test_name
    for name, (label, look) in formulas.items():
        points = _points(cells, _OFFSETS["certified"], name, minus=tested)
        _plot_points(axes, points, label, look | {"fillstyle": "none"})
    axes.set_xlabel("Bound − test value")
    # Gaps span decades and can be negative, so the axis is logarithmic except near 0.
    low, high = axes.dataLim.intervalx if axes.lines else (0, 0)
    linear = 0.1 if low < -0.1 else 0.01
    axes.set_xscale("symlog", linthresh=linear, linscale=0.7)
    axes.set_xlim(min(2 * low, -0.3 * linear), max(2 * high, linear))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.axvline(0, color="black", linewidth=0.8)


def _points(cells: list[Cell], offset: float, name: str, minus: str = "") -> Points:
    """Return a point for each run that has the metric `name`, in the row of its cell."""
    points = []
    for row, cell in enumerate(cells):
        for run in cell.runs:
            x = run.values.get(name, math.nan) - (run.values.get(minus, math.nan) if minus else 0)
            if math.isfinite(x):
                points.append((x, row + offset))
    return points


def _plot_points(axes: Axes, points: Points, label: str, look: Look) -> None:
    if points:
        axes.plot(*zip(*points, strict=True), linestyle="", label=label, **look)


def _panels_with_rows(count: int, labels: list[str]) -> tuple[Figure, list[Axes]]:
    """Return panels that share a row for each label. What exceeds a page is cut."""
    across = min(2, canvas.panels_across(2.4))
    wrapped = [canvas.wrap_label(label, canvas.characters_in(0.43)) for label in labels]
    lines = 1 + max(label.count("\n") for label in wrapped)
    least = canvas.type_scale() * max(0.21, 0.125 * lines)  # a row's height
    frame = 0.75 * canvas.type_scale()  # a panel's title, ticks and label
    wrapped = wrapped[: int((canvas.ROOM - frame) / least)]
    height = frame + (least if len(wrapped) > 6 else least + 0.07) * len(wrapped)
    fitting = across * canvas.rows_that_fit(height)
    figure, panels = canvas.make_panels(min(count, fitting), across, height, sharey=True)
    panels[0].set_yticks(range(len(wrapped)), wrapped)
    panels[0].set_ylim(len(wrapped) - 0.4, -0.6)
    for axes in panels:
        axes.tick_params(axis="y", length=0)
    return figure, panels


def draw_sigma(results: Results) -> Drawing:
    """Draw the spread within a class, by σ and by σ′, with and without cropping."""
    cells = [
        cell
        for cell in results.certified_cells()
        if results.data(cell.settings).classes and cell.settings.has_posterior
    ]
    if not any(cell.values("sigma") for cell in cells):
        return canvas.empty_drawing("σ and σ′ need labelled images and a trained encoder")
    rows = _pair_by_cropping(results, cells)
    figure, panels = _panels_with_rows(2, list(rows))
    for axes, name, title in zip(panels, ("sigma", "sigma_prime"), ("σ", "σ′"), strict=False):
        for row, pair in enumerate(rows.values()):
            values = [value for cell in pair for value in cell.values(name)]
            axes.plot(values, [row] * len(values), color="#bbbbbb")
            for cell in pair:
                seeds, label = cell.values(name), _cropping_label(cell)
                look = _CROPPING_LOOKS[label]
                axes.plot(seeds, [row] * len(seeds), linestyle="", label=label, **look)
        axes.set_xlabel(f"Spread within a class, {title}")
    right = max(1, *(axes.dataLim.x1 for axes in panels)) * 1.05
    for axes in panels:
        axes.set_xlim(0, right)  # one scale, so that the two panels can be compared
    canvas.add_shared_legend(figure, _CROPPING_LOOKS)
    sentences = [
        f"How tightly each class clusters: {describe_datasets(results, cells)}.",
        f"σ is the measure of {AUTHORS['b']}, and σ′ that of {AUTHORS['a']} Lower is tighter. "
        "Both are estimates.",
        *_seed_notes(cells),
        *canvas.omission_notes(len(panels[0].get_yticks()), len(rows), "settings"),
        *canvas.omission_notes(len(panels), 2, "panels"),
        *caption_notes(results, cells, []),
    ]
    return Drawing(figure, sentences)


def _pair_by_cropping(results: Results, cells: list[Cell]) -> dict[str, list[Cell]]:
    """Group the cells that differ only in cropping, by the label of their row."""
    pairs = defaultdict(list)
    for heading, cell in zip(cell_headings(results, cells, show_crop=True), cells, strict=True):
        levels = (level for level in heading if level not in ("crop", "no crop"))
        pairs[one_line(join_parts(levels))].append(cell)
    return {label + "".join(map(_problem_suffix, pair)): pair for label, pair in pairs.items()}


def _cropping_label(cell: Cell) -> str:
    return "with cropping" if cell.settings.crop else "without cropping"


def _problem_suffix(cell: Cell) -> str:
    problems = describe_problems(cell)
    return f" ({_cropping_label(cell)}: {problems})" if problems else ""
