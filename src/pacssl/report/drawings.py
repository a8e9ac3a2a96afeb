"""Every figure, by name."""

from collections.abc import Iterable
from pathlib import Path

from pacssl.report import canvas, dots, kl_figure, labels_figure, sweep, training_figure
from pacssl.report.results import Results

DRAWINGS = {
    "a1": sweep.draw,
    "bounds": dots.bounds,
    "kl": kl_figure.draw,
    "labels": labels_figure.labels,
    "sigma": dots.sigma,
    "training": training_figure.training,
}


def write_figure(results: Results, name: str, paths: Iterable[Path]) -> None:
    notes = {"a1": sweep.notes(results), "kl": [kl_figure.NOTE]}
    canvas.save(results, DRAWINGS[name], paths, notes.get(name, []))
