"""The stage that writes a study's page."""

from collections.abc import Sequence

from pacssl.report.page import write_page
from pacssl.report.paper_tables import all_tables
from pacssl.report.results import read_results
from pacssl.report.summary import summary
from pacssl.stages.drawing import make_figure  # noqa: F401
from pacssl.stages.gathering import gather_results  # noqa: F401
from pacssl.stages.running import StageContext
from pacssl.stages.tabulation import make_table  # noqa: F401
from pacssl.store.records import StageRecord


def make_report(
    out: StageContext, results: StageRecord, figures: Sequence[StageRecord] = ()
) -> None:
    """Write the page."""
    files = (out.study / "figures" / name for made in figures for name in made.content["files"])
    pictures = {file.stem: file for file in files if file.suffix == ".png"}
    study = read_results(out.study)
    write_page(study, all_tables(study), out.files[0], pictures)
    if out.options.summary:
        print(f"\n{summary(out.study)}\n")
