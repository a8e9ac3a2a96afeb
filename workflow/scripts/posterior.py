"""Learn the posterior on the whole training set."""

from pacssl.jobs.client import run_job

run_job(
    snakemake,
    "posterior",
    inputs={"data": snakemake.input.data, "prior": snakemake.input.prior},
    settings=snakemake.params.settings,
)
