"""Fix the centres and the certified probes, without the certificate split."""

from pacssl.jobs.client import run_job

run_job(
    snakemake,
    "pilot",
    inputs={"data": snakemake.input.data, "prior": snakemake.input.prior},
    settings=snakemake.params.settings,
)
