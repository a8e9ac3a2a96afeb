"""Write the page."""

from collections.abc import Sequence

from pacssl.papers.outputs import write_report
from pacssl.report.results import read_results
from pacssl.report.summary import summary
from pacssl.stages.running import Output
from pacssl.store.records import Stored


def run(out: Output, results: Stored, figures: Sequence[Stored] = ()) -> None:
    files = (out.study / "figures" / name for made in figures for name in made.content["files"])
    pictures = {file.stem: file for file in files if file.suffix == ".png"}
    write_report(read_results(out.study), out.files[0], pictures)
    if out.options.summary:
        print(f"\n{summary(out.study)}\n")
