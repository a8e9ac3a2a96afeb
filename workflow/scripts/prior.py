"""Learn the prior on the prior split."""

from pacssl.jobs.client import run_job

run_job(
    snakemake,
    "prior",
    inputs={"data": snakemake.input.data},
    settings=snakemake.params.settings,
)
