"""Write the tables."""

from pacssl.papers.paper_tables import all_tables
from pacssl.report.results import read_results
from pacssl.report.tables import write_tables
from pacssl.study.job import Job


def run(job: Job) -> None:
    results = read_results(job.paths["results"].parent)
    write_tables(results, all_tables(results))
