"""The style and the layout that all figures share, and the saving of a figure."""

import math
import re
import textwrap
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pacssl.report.formatting import one_line
from pacssl.utils.storage import atomic

# In inches: the text area of a page with margins of one inch.
WIDTH = 6.5
HEIGHT = 9

Look = dict[str, Any]
"""How a line or a marker is drawn, as keyword arguments of `Axes.plot`."""

# Okabe and Ito's colours. A marker or a dash always repeats what a colour says, for print.
BLUE = "#0072B2"
ORANGE = "#E69F00"
GREEN = "#009E73"
RED = "#D55E00"
PINK = "#CC79A7"
SKY = "#56B4E9"
GRAY = "#555555"

FORMULA_LOOKS: dict[str, Look] = {
    "mcdiarmid": {"marker": "D", "color": RED},
    "extended_kl": {"marker": "s", "color": GREEN},
    "catoni": {"marker": "^", "color": ORANGE},
    "classic": {"marker": "v", "color": GRAY},
    "kl": {"marker": "<", "color": PINK},
    "f_divergence": {"marker": ">", "color": "black"},
}
"""Each of the papers' bounds looks the same in every figure."""

STYLE: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "figure.constrained_layout.h_pad": 0.07,
    "figure.constrained_layout.w_pad": 0.07,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "text.parse_math": False,  # a $ in a data set's title does not start a formula
}


def make_panels(
    count: int, across: int, height: float, sharey: bool = False
) -> tuple[Figure, list[Axes]]:
    """Return a figure with `count` panels, each `height` inches high, `across` in a row."""
    across = min(across, count)
    down = math.ceil(count / across)
    figure = Figure(figsize=(WIDTH, min(down * height + 0.9, HEIGHT)), layout="constrained")
    panels = list(figure.subplots(down, across, sharey=sharey, squeeze=False).flat)
    for spare in panels[count:]:
        spare.remove()
    return figure, panels[:count]


def note_omissions(figure: Figure, shown: int, count: int, what: str) -> None:
    """Say on the figure that it shows only the first of `count` things, if that is so."""
    if shown < count:
        text = f"The first {shown} of {count} {what} are shown. The tables have all of them."
        figure.supylabel(text, fontsize=7, color=GRAY)


def empty_figure(reason: str) -> Figure:
    """Return a figure that only says why there is nothing to show."""
    figure = Figure(figsize=(WIDTH, 1.5), layout="constrained")
    figure.text(0.5, 0.55, f"Nothing to show: {reason}.", ha="center", fontsize=9, color=GRAY)
    return figure


def wrap_label(label: str, width: int) -> str:
    """Break a label into lines of `width` characters, but never within a part such as "β = 1"."""
    tied = re.sub("(?<=[βλτ]) = ", "\u00a0=\u00a0", label)
    return textwrap.fill(tied, width, max_lines=5, placeholder=" …").replace("\u00a0", " ")


def add_shared_legend(figure: Figure, order: Iterable[str]) -> None:
    """Add one legend for all panels, with those of the labels in `order` that were drawn."""
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries.update(zip(labels, handles, strict=True))
    names = [name for name in order if name in entries]
    figure.legend([entries[name] for name in names], names, loc="outside upper center", ncols=3)


def save_figure(draw: Callable[[], Figure], paths: Iterable[Path], notes: Iterable[str]) -> None:
    """Call `draw` in the shared style, and save its figure, with the notes below, to each path."""
    with style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = draw()
        if footnote := one_line(" ".join(notes)):
            lines = textwrap.wrap(footnote, 115)
            figure.set_figheight(min(figure.get_figheight() + 0.12 * (len(lines) - 1), HEIGHT))
            figure.supxlabel("\n".join(lines), fontsize=7, color=GRAY)
        for path in paths:
            with atomic(path) as scratch:
                undated = {"CreationDate": None} if path.suffix == ".pdf" else None
                figure.savefig(scratch, dpi=170, metadata=undated)
            figure.set_layout_engine("none")  # laying out is half the cost, and once is enough
