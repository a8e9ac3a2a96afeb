"""Write the page."""

from collections.abc import Sequence

from pacssl.papers.paper_tables import all_tables
from pacssl.report.page import write_page
from pacssl.report.results import read_results
from pacssl.report.summary import summary
from pacssl.stages.running import Output
from pacssl.store.records import Stored


def run(out: Output, results: Stored, figures: Sequence[Stored] = ()) -> None:
    files = (out.study / "figures" / name for made in figures for name in made.content["files"])
    pictures = {file.stem: file for file in files if file.suffix == ".png"}
    study = read_results(out.study)
    write_page(study, all_tables(study), out.files[0], pictures)
    if out.options.summary:
        print(f"\n{summary(out.study)}\n")
