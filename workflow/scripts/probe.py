"""Fit the papers' linear probes."""

from pacssl.jobs.client import run_job

run_job(
    snakemake,
    "probe",
    inputs={"data": snakemake.input.data, "posterior": snakemake.input.posterior},
    settings=snakemake.params.settings,
)
