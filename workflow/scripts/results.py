"""Gather every run's numbers."""

from pacssl.study.collection import collect
from pacssl.study.job import Job, run_job


def main(job: Job) -> None:
    job.finish(collect(job.output.parent, job.settings, job.inputs))


if __name__ == "__main__":
    run_job(main)
