"""Write the self-contained page."""

from pacssl.jobs.client import run_job

run_job(
    snakemake,
    "report",
    inputs={"results": snakemake.input.results, "figures": snakemake.input.figures},
    settings={},
)
