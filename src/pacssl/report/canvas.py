"""The look that all figures share, and how they are saved."""

import re
import textwrap
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pacssl.report import phrases
from pacssl.report.plain_text import one_line
from pacssl.report.results import Results
from pacssl.utils.storage import atomic

WIDTH, HEIGHT = 6.5, 9  # inches: the text of a page with margins of one inch

Look = dict[str, Any]  # how a line or mark is drawn

# Okabe and Ito's colours. Marker or dash always repeats what colour says, for print.
BLUE, ORANGE, GREEN, RED, PINK, SKY, GRAY = (
    "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#555555",
)  # fmt: skip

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
    "text.parse_math": False,  # a $ in a data set's title is a $
}


def panels(
    count: int, across: int, height: float, sharey: bool = False
) -> tuple[Figure, list[Axes]]:
    """`count` panels of the given height in inches, at most `across` in a row."""
    across = min(across, count)
    down = -(-count // across)
    figure = Figure(figsize=(WIDTH, min(down * height + 0.9, HEIGHT)), layout="constrained")
    axes = list(figure.subplots(down, across, sharey=sharey, squeeze=False).flat)
    for spare in axes[count:]:
        spare.remove()
    return figure, axes[:count]


def first(figure: Figure, shown: int, count: int, what: str) -> None:
    """Say so, if a page holds only some."""
    if shown < count:
        text = f"The first {shown} of {count} {what}. The tables have all."
        figure.supylabel(text, fontsize=7, color=GRAY)


def nothing(reason: str) -> Figure:
    figure = Figure(figsize=(WIDTH, 1.5), layout="constrained")
    figure.text(0.5, 0.55, f"Nothing to show: {reason}.", ha="center", fontsize=9, color=GRAY)
    return figure


def wrapped(label: str, width: int) -> str:
    """A weight stays on one line with its value."""
    tied = re.sub("(?<=[βλτ]) = ", "\u00a0=\u00a0", label)
    return textwrap.fill(tied, width, max_lines=5, placeholder=" …").replace("\u00a0", " ")


def shared_legend(figure: Figure, order: Iterable[str]) -> None:
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries.update(zip(labels, handles, strict=True))
    names = [name for name in order if name in entries]
    figure.legend([entries[name] for name in names], names, loc="outside upper center", ncols=3)


def save(
    results: Results,
    draw: Callable[[Results], Figure],
    paths: Iterable[Path],
    notes: Iterable[str] = (),
) -> None:
    with style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = draw(results)
        if footnote := one_line(" ".join([*phrases.budget(results), *notes])):
            lines = textwrap.wrap(footnote, 115)
            figure.set_figheight(min(figure.get_figheight() + 0.12 * (len(lines) - 1), HEIGHT))
            figure.supxlabel("\n".join(lines), fontsize=7, color=GRAY)
        for path in paths:
            with atomic(path) as scratch:
                undated = {"CreationDate": None} if path.suffix == ".pdf" else None
                figure.savefig(scratch, dpi=170, metadata=undated)
            figure.set_layout_engine("none")  # laying out is half the cost, and once is enough
