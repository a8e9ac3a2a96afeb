"""Work out the certificates and the published bounds."""

from pacssl.jobs.client import run_job

run_job(
    snakemake,
    "certificate",
    inputs={
        "data": snakemake.input.data,
        "prior": snakemake.input.prior,
        "holdout": snakemake.input.holdout,
        "drawn": snakemake.input.drawn,
        "measure": snakemake.input.measure,
        "sigma": snakemake.input.sigma,
    },
    settings=snakemake.params.settings,
)
