"""Write the page."""

from pacssl.report.page import write_page
from pacssl.study.job import Job, run_job


def main(job: Job) -> None:
    write_page(job.paths["results"].parent)
    job.finish({})


if __name__ == "__main__":
    run_job(main)
