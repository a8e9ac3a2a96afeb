"""Measure the prior's mean network."""

from pacssl.jobs.client import run_job

run_job(
    snakemake,
    "holdout",
    inputs={
        "data": snakemake.input.data,
        "prior": snakemake.input.prior,
        "pilot": snakemake.input.pilot,
        "rivals": snakemake.input.rivals,
    },
    settings=snakemake.params.settings,
)
