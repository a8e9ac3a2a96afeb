"""The stages that write a study's results, tables, figures and page."""

from collections.abc import Sequence

from pacssl.report.drawings import write_figure
from pacssl.report.gather import write_results
from pacssl.report.page import write_page
from pacssl.report.paper_tables import all_tables, write_table
from pacssl.report.results import read_results
from pacssl.report.summary import summary
from pacssl.stages.gathering import Outline, gathered
from pacssl.stages.running import Output
from pacssl.store.layout import record_of
from pacssl.store.records import Stored
from pacssl.store.written import written_by


def gather_results(out: Output, outline: Outline, runs: Sequence[Stored] = ()) -> None:
    """Write results.csv, curves.csv and study.json."""
    write_results(gathered(out.study, outline), *out.files)
    for file, modified in out.options.outdated.items():  # which would pass for current
        if file.exists() and file.stat().st_mtime_ns == modified:
            written_by(record_of(out.study, file)).withdraw()


def make_table(out: Output, name: str, outline: Outline, runs: Sequence[Stored] = ()) -> None:
    """Write one table."""
    write_table(gathered(out.study, outline), name, out.files)


def make_figure(out: Output, name: str, outline: Outline, runs: Sequence[Stored] = ()) -> None:
    """Draw one figure."""
    write_figure(gathered(out.study, outline), name, out.files)


def make_report(out: Output, results: Stored, figures: Sequence[Stored] = ()) -> None:
    """Write the page."""
    files = (out.study / "figures" / name for made in figures for name in made.content["files"])
    pictures = {file.stem: file for file in files if file.suffix == ".png"}
    study = read_results(out.study)
    write_page(study, all_tables(study), out.files[0], pictures)
    if out.options.summary:
        print(f"\n{summary(out.study)}\n")
