# Snakemake deletes a rule's outputs before it runs, so weights are not outputs. They lie beside
# their record as STAGE.safetensors, and only the job replaces them, once the old ones are kept.


rule prior:
    """Learn the prior on the prior split."""
    input:
        data=of_run(rules.data.output.record),
        images=of_run(rules.data.output.images),
        changed=changed("prior"),
    output:
        record=update(f"{PRIOR}/prior.json"),
    log:
        f"{PRIOR}/prior.log",
    threads: THREADS
    params:
        function="train_prior",
        settings=settings_of("prior"),
        how=how_to_run("prior"),
    script:
        "../scripts/stage.py"


rule posterior:
    """Learn the posterior on the whole training set."""
    input:
        data=of_run(rules.data.output.record),
        images=of_run(rules.data.output.images),
        prior=of_run(rules.prior.output.record),
        changed=changed("posterior"),
    output:
        record=update(f"{RUN}/posterior.json"),
    log:
        f"{RUN}/posterior.log",
    threads: THREADS
    params:
        function="train_posterior",
        settings=settings_of("posterior"),
        how=how_to_run("posterior"),
    script:
        "../scripts/stage.py"
