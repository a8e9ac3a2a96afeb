"""Draw paper A's Figure 1."""

from pacssl.report.sweep import write_sweep
from pacssl.study.job import Job, run_job


def main(job: Job) -> None:
    write_sweep(job.paths["results"].parent)
    job.finish({})


if __name__ == "__main__":
    run_job(main)
