"""Take the posterior of a run whose loss is a multiple of this one's."""

from pacssl.jobs.client import run_job

run_job(
    snakemake,
    "twin",
    inputs={
        "data": snakemake.input.data,
        "prior": snakemake.input.prior,
        "original": snakemake.input.original,
        "original_prior": snakemake.input.original_prior,
    },
    settings=snakemake.params.settings,
)
