"""Decode the images once, and cut the three splits."""

from pacssl.jobs.client import run_job

run_job(
    snakemake,
    "data",
    inputs={},
    settings={"data": snakemake.params.data, "source_checksum": snakemake.params.source_checksum},
)
