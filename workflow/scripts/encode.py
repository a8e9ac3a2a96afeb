"""Store a frozen encoder, and the features of the images that are new to it."""

from pacssl.jobs.client import run_job

run_job(
    snakemake,
    "encode",
    inputs={"data": snakemake.input.data},
    settings=snakemake.params.settings,
)
