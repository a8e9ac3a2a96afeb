"""Draw the figures."""

from pacssl.report.figures import write_figures
from pacssl.report.results import read_results
from pacssl.study.job import Job


def run(job: Job) -> None:
    results = read_results(job.paths["results"].parent)
    write_figures(results)
