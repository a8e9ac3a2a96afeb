"""Every figure by its name, and the stage that draws one."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from pacssl.report.figures.canvas import save_figure
from pacssl.report.figures.dot_plots import draw_bounds, draw_sigma
from pacssl.report.figures.line_plots import KL_NOTE, draw_kl, draw_labels, draw_sweep, sweep_notes
from pacssl.report.figures.training_figure import draw_training
from pacssl.report.findings import budget_notes
from pacssl.report.results import Results
from pacssl.stages.gathering import Outline, collect_results
from pacssl.stages.running import StageContext
from pacssl.store.records import StageRecord

DRAWINGS = {
    "a1": draw_sweep,
    "bounds": draw_bounds,
    "kl": draw_kl,
    "labels": draw_labels,
    "sigma": draw_sigma,
    "training": draw_training,
}


def make_figure(
    out: StageContext, name: str, outline: Outline, runs: Sequence[StageRecord] = ()
) -> None:
    """Draw the figure `name` as PNG and PDF."""
    write_figure(collect_results(out.study, outline), name, out.files)


def write_figure(results: Results, name: str, paths: Iterable[Path]) -> None:
    """Draw the figure `name` with its notes, and save it to each path."""
    notes = budget_notes(results)
    if name == "a1":
        notes += sweep_notes(results)
    elif name == "kl":
        notes.append(KL_NOTE)
    save_figure(lambda: DRAWINGS[name](results), paths, notes)
