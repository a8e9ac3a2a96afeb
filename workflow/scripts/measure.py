"""Measure the posterior's average by Monte Carlo."""

from pacssl.jobs.client import run_job

run_job(
    snakemake,
    "measure",
    inputs={
        "data": snakemake.input.data,
        "prior": snakemake.input.prior,
        "pilot": snakemake.input.pilot,
        "posterior": snakemake.input.posterior,
    },
    settings=snakemake.params.settings,
)
