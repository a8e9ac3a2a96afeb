"""Draw the figures."""

from pacssl.report.figures import write_figures
from pacssl.study.job import Job, run_job


def main(job: Job) -> None:
    write_figures(job.paths["results"].parent)
    job.finish({})


if __name__ == "__main__":
    run_job(main)
