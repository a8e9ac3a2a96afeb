"""Draw one network from the posterior, store it, and measure it."""

from pacssl.jobs.client import run_job

run_job(
    snakemake,
    "drawn",
    inputs={
        "data": snakemake.input.data,
        "prior": snakemake.input.prior,
        "pilot": snakemake.input.pilot,
        "posterior": snakemake.input.posterior,
    },
    settings=snakemake.params.settings,
)
