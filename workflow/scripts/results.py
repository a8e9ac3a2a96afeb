"""Gather every number."""

from pacssl.jobs.client import run_job

run_job(
    snakemake,
    "results",
    inputs={"runs": snakemake.input.runs},
    settings=snakemake.params.settings,
)
