"""Decode a data set once, and cut it into its three splits."""

from pathlib import Path

from pacssl.data.prepare import prepare
from pacssl.settings.data import DataSettings
from pacssl.study.job import Job, run_job


def main(job: Job) -> None:
    settings = DataSettings(**job.settings["data"], **job.machine["source"])
    downloads = Path(job.machine["downloads"])
    prepare(settings, job.output.parent, downloads, {"provenance": job.provenance})


if __name__ == "__main__":
    run_job(main)
