"""Write the page."""

from pacssl.papers.paper_tables import all_tables
from pacssl.report.page import write_page
from pacssl.report.results import read_results
from pacssl.study.job import Job


def run(job: Job) -> None:
    results = read_results(job.paths["results"].parent)
    write_page(results, all_tables(results))
