"""Measure the posterior's average by Monte Carlo."""

from pacssl.jobs.client import run_job

run_job(
    snakemake,
    "measure",
    inputs={
        "data": snakemake.input.data,
        "prior": snakemake.input.prior,
        "pilot": snakemake.input.pilot,
        "posterior": snakemake.input.posterior,
    },
    settings={
        "recipe": snakemake.params.recipe,
        "passes": snakemake.params.passes,
        "test_passes": snakemake.params.test_passes,
        "units_per_draw": snakemake.params.units_per_draw,
        "epsilons": snakemake.params.epsilons,
    },
)
