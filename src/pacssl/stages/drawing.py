"""Every figure by its name, and the stage that draws one."""

import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

from pacssl.report.figures.dot_plots import draw_bounds, draw_sigma
from pacssl.report.figures.line_plots import draw_kl, draw_labels, draw_sweep
from pacssl.report.figures.style import use_style
from pacssl.report.figures.training_figure import draw_training
from pacssl.report.formatting import one_line
from pacssl.report.latex import render_caption
from pacssl.report.results import Results
from pacssl.stages.gathering import Outline, collect_results
from pacssl.stages.running import StageContext
from pacssl.store.records import StageRecord
from pacssl.utils.storage import Record, atomic, write_text

DRAWINGS = {
    "a1": draw_sweep,
    "bounds": draw_bounds,
    "kl": draw_kl,
    "labels": draw_labels,
    "sigma": draw_sigma,
    "training": draw_training,
}


def make_figure(
    out: StageContext, name: str, outline: Outline, style: Record, runs: Sequence[StageRecord] = ()
) -> None:
    """Draw the figure `name` with the rc keys `style`, as PNG and PDF, and write its caption."""
    write_figure(collect_results(out.study, outline), name, out.files, style)


def write_figure(results: Results, name: str, paths: Iterable[Path], style: Record) -> None:
    """Write the figure `name` to three paths: as PNG, as PDF, and its caption as LaTeX.

    The PNG file's description holds the caption too, and the study's page reads it there.
    """
    png, pdf, caption = paths
    with use_style(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        drawing = DRAWINGS[name](results)
        description = one_line(" ".join(drawing.sentences))
        for path, metadata in ((png, {"Description": description}), (pdf, {"CreationDate": None})):
            with atomic(path) as scratch:
                drawing.figure.savefig(scratch, metadata=metadata)
            drawing.figure.set_layout_engine("none")  # it is half the cost, and once is enough
    write_text(caption, render_caption(drawing.sentences or ["There is nothing to show."]))
