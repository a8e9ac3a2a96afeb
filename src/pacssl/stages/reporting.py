"""The stages that write a study's tables and its page, report.html.

The figures' stage is in `drawing`, so that these jobs do not import matplotlib. A lazy import would
not do: the fork server could not preload it, so every figure's job would import it anew.
"""

from collections.abc import Sequence

from pacssl.report.pages.html_pages import write_page
from pacssl.report.pages.summary import summarise_study
from pacssl.report.results import read_results
from pacssl.report.tabulation import build_all_tables, write_table
from pacssl.stages.gathering import Outline, collect_results
from pacssl.stages.running import StageContext
from pacssl.store.evaluation_files import read_scores
from pacssl.store.records import StageRecord


def make_table(
    out: StageContext, name: str, outline: Outline, width: int, runs: Sequence[StageRecord] = ()
) -> None:
    """Write the table `name` as CSV, Markdown and LaTeX of `width` points, with its caption."""
    write_table(collect_results(out.study, outline), name, out.files, width)


def make_report(
    out: StageContext, results: StageRecord, figures: Sequence[StageRecord] = ()
) -> None:
    """Write the page. It is made from results.csv, which is thus checked against the records."""
    files = (out.study / "figures" / name for figure in figures for name in figure.content["files"])
    pictures = {file.stem: file for file in files if file.suffix == ".png"}
    study = read_results(out.study)
    write_page(study, build_all_tables(study), out.files[0], pictures, read_scores)
    if out.options.summary:
        print(f"\n{summarise_study(out.study)}\n")
