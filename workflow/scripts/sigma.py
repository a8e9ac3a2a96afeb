"""Estimate how tightly the classes cluster."""

from pacssl.jobs.client import run_job

run_job(
    snakemake,
    "sigma",
    inputs={"data": snakemake.input.data, "posterior": snakemake.input.posterior},
    settings=snakemake.params.settings,
)
