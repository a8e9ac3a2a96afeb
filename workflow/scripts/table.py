"""Write one table."""

from pacssl.jobs.client import run_job

run_job(
    snakemake,
    "table",
    inputs={"runs": snakemake.input.runs},
    settings=snakemake.params.settings,
)
