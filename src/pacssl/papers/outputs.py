"""One named table or figure, or the page. Each writes the paths that it is given, and no other."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from pacssl.papers.paper_tables import all_tables, table
from pacssl.report.page import write_page
from pacssl.report.results import Results
from pacssl.report.tables import FORMATS
from pacssl.storage import write_text


def write_table(results: Results, name: str, paths: Iterable[Path]) -> None:
    made = table(results, name)
    for path in paths:
        write_text(path, FORMATS[path.suffix[1:]](made))


def write_figure(results: Results, name: str, paths: Iterable[Path]) -> None:
    # Importing matplotlib takes longer than writing every table.
    from pacssl.papers import kl_figure, sweep
    from pacssl.report import canvas, dots, figures, training_figure

    drawings = {
        "a1": sweep.draw,
        "bounds": dots.bounds,
        "kl": kl_figure.draw,
        "labels": figures.labels,
        "sigma": dots.sigma,
        "training": training_figure.training,
    }
    notes = {"a1": sweep.notes(results), "kl": [kl_figure.NOTE]}
    canvas.save(results, drawings[name], paths, notes.get(name, []))


def write_report(results: Results, path: Path, figures: Mapping[str, Path]) -> None:
    """`figures` are PNG files, by name."""
    write_page(results, all_tables(results), path, figures)
