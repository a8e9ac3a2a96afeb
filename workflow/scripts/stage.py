"""Call the rule's `function` in `pacssl.stages` with its inputs and settings, each by name."""

from pacssl.jobs.client import run_job

run_job(
    function=snakemake.params.function,
    inputs=dict(snakemake.input.items()),
    settings=snakemake.params.settings,
    record=snakemake.output.record,
    log=snakemake.log[0],
    threads=snakemake.threads,
    **snakemake.params.how,
)
