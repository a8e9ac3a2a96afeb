"""Write the tables."""

from pacssl.report.tables import write_tables
from pacssl.study.job import Job, run_job


def main(job: Job) -> None:
    write_tables(job.paths["results"].parent)
    job.finish({})


if __name__ == "__main__":
    run_job(main)
