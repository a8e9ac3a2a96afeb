"""Choose a probe on the trial, and fit it on the prior split's features."""

from pacssl.jobs.client import run_job

run_job(
    snakemake,
    "classifier",
    inputs={"data": snakemake.input.data, "prior": snakemake.input.prior},
    settings=snakemake.params.settings,
)
