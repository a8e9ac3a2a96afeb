"""Take the prior of a run whose loss is a multiple of this one's."""

from pacssl.jobs.client import run_job

run_job(
    snakemake,
    "twin",
    inputs={"data": snakemake.input.data, "original": snakemake.input.original},
    settings=snakemake.params.settings,
)
