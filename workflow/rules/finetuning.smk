# A run with `finetune` takes these rules in place of all between `prior` and `certificate`.
# Like the other trainings' weights, the fine-tuned ones are no output.


rule finetune:
    """Train the encoder on the prior split's labels, without those of the validation units."""
    input:
        data=of_run(rules.data.output.record),
        images=of_run(rules.data.output.images),
        prior=of_run(rules.prior.output.record),
        changed=changed("finetune"),
    output:
        record=update(f"{RUN}/finetune.json"),
    log:
        f"{RUN}/finetune.log",
    threads: THREADS
    params:
        function="finetune_network",
        settings=settings_of("finetune"),
        how=how_to_run("finetune"),
    script:
        "../scripts/stage.py"


rule validation:
    """Fit a probe, and compare the fine-tuned network with it on the validation units."""
    input:
        data=of_run(rules.data.output.record),
        images=of_run(rules.data.output.images),
        prior=of_run(rules.prior.output.record),
        finetune=beside(rules.finetune.output.record),
        changed=changed("validation"),
    output:
        record=f"{RUN}/validation.json",
    log:
        f"{RUN}/validation.log",
    threads: THREADS
    params:
        function="validate_network",
        settings=settings_of("validation"),
        how=how_to_run("validation"),
    script:
        "../scripts/stage.py"


rule winner:
    """Classify the certificate split with the better one, unless another run's did better."""
    input:
        data=of_run(rules.data.output.record),
        images=of_run(rules.data.output.images),
        prior=of_run(rules.prior.output.record),
        finetune=beside(rules.finetune.output.record),
        validation=beside(rules.validation.output.record),
        other_pilots=of_other_candidates("winner", rules.validation.output.record),
        changed=changed("winner"),
    output:
        record=f"{RUN}/winner.json",
    log:
        f"{RUN}/winner.log",
    threads: THREADS
    params:
        function="score_winner",
        settings=settings_of("winner"),
        how=how_to_run("winner"),
    script:
        "../scripts/stage.py"
