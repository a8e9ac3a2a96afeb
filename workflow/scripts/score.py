"""Classify the certificate split, unless another encoder did better on the trial."""

from pacssl.jobs.client import run_job

run_job(
    snakemake,
    "score",
    inputs={
        "data": snakemake.input.data,
        "prior": snakemake.input.prior,
        "pilot": snakemake.input.pilot,
        "rivals": snakemake.input.rivals,
    },
    settings=snakemake.params.settings,
)
