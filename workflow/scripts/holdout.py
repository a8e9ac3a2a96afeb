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
    settings={
        "recipe": snakemake.params.recipe,
        "passes": snakemake.params.passes,
        "test_passes": snakemake.params.test_passes,
    },
)
