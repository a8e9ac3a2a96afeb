"""Draw one figure."""

from pacssl.jobs.client import run_job

run_job(
    snakemake,
    "figure",
    inputs={"runs": snakemake.input.runs},
    settings=snakemake.params.settings,
)
