"""Draw paper A's Figure 1."""

from pacssl.papers.sweep import write_sweep
from pacssl.report.results import read_results
from pacssl.study.job import Job


def run(job: Job) -> None:
    results = read_results(job.paths["results"].parent)
    write_sweep(results)
