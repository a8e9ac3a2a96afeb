"""The layout and the marks that all figures share.

Colours such as `C0` and sizes such as `small` are relative to the style, which a user can set.
"""

import math
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import cycle
from typing import Any

from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pacssl.report.metrics import FORMULAS
from pacssl.report.results import Cell, complete_runs, own_bounds

MAX_HEIGHT = 8
"""In inches. It leaves room for a caption on a page with margins of one inch."""
_LEGEND_HEIGHT = 0.6
ROOM = MAX_HEIGHT - _LEGEND_HEIGHT
"""The height that is left for panels."""

Look = dict[str, Any]
"""How a line or a marker is drawn, as keyword arguments of `Axes.plot`."""

# A marker always repeats what a colour says, for print.
_PUBLISHED_LOOKS = list(zip("Ds^v<>", ("C1", "C2", "C3", "C6", "C4", "C5"), strict=True))
_OWN_LOOKS = list(zip("*XPhdp8H", cycle(("black", "C0", "C2")), strict=False))


@dataclass(frozen=True)
class Drawing:
    """A figure, and what its caption must say. Without `sentences`, it has nothing to show."""

    figure: Figure
    sentences: list[str] = field(default_factory=list)
    """What the figure shows, and how to read it."""


def formula_marks(cells: list[Cell], quantity: str = "loss") -> dict[str, tuple[str, Look]]:
    """Return the label and the look of each formula for a bound on `quantity`, by its metric.

    These are the papers' formulas and the user's own, where any of the cells has them.
    """
    prefix = "published" if quantity == "loss" else f"published.{quantity}"
    published = {f"{prefix}.{name}": f"published: {title}" for name, title in FORMULAS.items()}
    own = own_bounds(complete_runs(cells)) if quantity == "loss" else {}
    marks = {}
    for labels, looks, size in (
        (published, _PUBLISHED_LOOKS, 1.0),
        ({metric: f"own: {name}" for metric, name in own.items()}, _OWN_LOOKS, 1.5),
    ):
        for (metric, label), (marker, color) in zip(labels.items(), cycle(looks)):
            if any(cell.values(metric) for cell in cells):
                look = {"marker": marker, "color": color}
                marks[metric] = label, look | {"ms": size * rcParams["lines.markersize"]}
    return marks


def figure_width() -> float:
    """Return the figures' width in inches, which the style sets."""
    return float(rcParams["figure.figsize"][0])


def type_scale() -> float:
    """Return how much larger than the default the style's type is. Panels grow by as much."""
    return float(rcParams["font.size"]) / 8.5


def panels_across(least_width: float) -> int:
    """Return how many panels of at least `least_width` inches fit side by side."""
    return max(1, int(figure_width() / type_scale() / least_width))


def characters_in(share: float) -> int:
    """Return about how many characters of small type fit this share of the figure's width."""
    return max(8, int(15.5 * share * figure_width() / type_scale()))


def make_panels(
    count: int, across: int, height: float, sharey: bool = False
) -> tuple[Figure, list[Axes]]:
    """Return a figure with `count` panels, each `height` inches high, `across` in a row."""
    across = min(across, count)
    down = math.ceil(count / across)
    size = figure_width(), min(down * height + _LEGEND_HEIGHT, MAX_HEIGHT)
    figure = Figure(figsize=size, layout="constrained")
    panels = list(figure.subplots(down, across, sharey=sharey, squeeze=False).flat)
    for spare in panels[count:]:
        spare.remove()
    return figure, panels[:count]


def rows_that_fit(height: float) -> int:
    """Return how many rows of panels that are `height` inches high fit a page."""
    return max(1, int(ROOM / height))


def label_outer_axes(panels: list[Axes], across: int, x: str, y: str) -> None:
    """Label the x axis of each column's last panel, and the y axis of each row's first."""
    for axes in panels[-across:]:
        axes.set_xlabel(x)
    for axes in panels[::across]:
        axes.set_ylabel(y)


def omission_notes(shown: int, count: int, what: str) -> list[str]:
    """Say that a figure shows only the first of `count` things, if that is so."""
    return [f"The first {shown} of {count} {what} are shown."] if shown < count else []


def empty_drawing(reason: str) -> Drawing:
    """Return a figure that only says why there is nothing to show."""
    figure = Figure(figsize=(figure_width(), 1.5))
    figure.text(0.5, 0.5, f"Nothing to show: {reason}.", ha="center", wrap=True)
    return Drawing(figure)


def wrap_label(label: str, width: int) -> str:
    """Break a label into lines of `width` characters, at its commas where that is possible."""
    parts = label.split(", ")
    tied = ", ".join(part.replace(" ", "\u00a0") if len(part) < width else part for part in parts)
    return textwrap.fill(tied, width, max_lines=5, placeholder=" …").replace("\u00a0", " ")


def add_shared_legend(figure: Figure, order: Iterable[str]) -> None:
    """Add one legend for all panels, with those of the labels in `order` that were drawn."""
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries.update(zip(labels, handles, strict=True))
    names = [name for name in dict.fromkeys(order) if name in entries]
    labels = [wrap_label(name, 30) for name in names]
    longest = max(len(line) for label in labels for line in label.splitlines())
    figure.legend(
        [entries[name] for name in names],
        labels,
        loc="outside upper center",
        ncols=max(1, characters_in(1) // (longest + 1)),
        columnspacing=1,
        handletextpad=0.3,
    )
