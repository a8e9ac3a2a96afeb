"""Every table by its name, and the stage that writes one.

Nothing here imports a figure, so a table's job does not load matplotlib.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from pacssl.report.layouts import LAYOUTS
from pacssl.report.papers import cells_shown_in, departure_notes
from pacssl.report.results import Results
from pacssl.report.tables.latex import render_latex
from pacssl.report.tables.paper_tables import comparison_table, paper_table
from pacssl.report.tables.study_tables import certificates_table, glossary_table, headline_table
from pacssl.report.tables.text_table import TextTable, render_csv, render_markdown
from pacssl.stages.gathering import Outline, collect_results
from pacssl.stages.running import StageContext
from pacssl.store.records import StageRecord
from pacssl.utils.storage import write_text

_RENDERERS = {".csv": render_csv, ".md": render_markdown, ".tex": render_latex}


def make_table(
    out: StageContext, name: str, outline: Outline, runs: Sequence[StageRecord] = ()
) -> None:
    """Write the table `name` as CSV, Markdown and LaTeX."""
    write_table(collect_results(out.study, outline), name, out.files)


def write_table(results: Results, name: str, paths: Iterable[Path]) -> None:
    """Write the table `name` to each path, in the format of that path's suffix."""
    table = build_table(results, name)
    for path in paths:
        write_text(path, _RENDERERS[path.suffix](table))


def build_table(results: Results, name: str) -> TextTable:
    """Return the table `name`, which is one of `layouts.TABLES`."""
    if name in LAYOUTS:
        return paper_table(results, name)
    if name == "comparison":
        return comparison_table(results)
    if name == "glossary":
        return glossary_table(results)
    table = headline_table(results) if name == "headline" else certificates_table(results)
    departures = departure_notes(results, results.certified_cells())
    return replace(table, notes=[*departures, *table.notes])


def build_all_tables(results: Results) -> list[TextTable]:
    """Return the tables of every study, and those of the papers that this one has the runs for."""
    papers = [
        name for name in LAYOUTS if results.study.wants(name) and cells_shown_in(results, name)
    ]
    names = ["headline", *papers, "certificates", "comparison", "glossary"]
    return [build_table(results, name) for name in names]
