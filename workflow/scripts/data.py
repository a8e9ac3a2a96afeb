"""Decode the images once, and cut the three splits."""

from pacssl.jobs.client import run_job

run_job(
    snakemake,
    "data",
    inputs={},
    settings=snakemake.params.settings,
)
