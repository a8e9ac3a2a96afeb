# Measure a run's three predictors on the certificate split. The pilot first fixes what to measure.


rule pilot:
    """Fix the centres and the certified probes, without the certificate split."""
    input:
        data=of_run(rules.data.output.record),
        images=of_run(rules.data.output.images),
        prior=beside(rules.prior.output.record),
        changed=changed("pilot"),
    output:
        record=f"{PRIOR}/pilot.json",
    log:
        f"{PRIOR}/pilot.log",
    threads: THREADS
    params:
        function="run_pilot",
        settings=settings_of("pilot"),
        how=how_to_run("pilot"),
    script:
        "../scripts/stage.py"


rule holdout:
    """Measure the prior's mean network."""
    input:
        data=of_run(rules.data.output.record),
        images=of_run(rules.data.output.images),
        prior=beside(rules.prior.output.record),
        pilot=beside(rules.pilot.output.record),
        other_pilots=of_other_candidates("holdout", rules.pilot.output.record),
        changed=changed("holdout"),
    output:
        record=f"{PRIOR}/holdout.json",
    log:
        f"{PRIOR}/holdout.log",
    threads: THREADS
    params:
        function="measure_prior_mean",
        settings=settings_of("holdout"),
        how=how_to_run("holdout"),
    script:
        "../scripts/stage.py"


rule drawn:
    """Draw one network from the posterior, store it, and measure it."""
    input:
        data=of_run(rules.data.output.record),
        images=of_run(rules.data.output.images),
        prior=of_run(rules.prior.output.record),
        pilot=of_run(rules.pilot.output.record),
        posterior=beside(rules.posterior.output.record),
        changed=changed("drawn"),
    output:
        record=f"{RUN}/drawn.json",
    log:
        f"{RUN}/drawn.log",
    threads: THREADS
    params:
        function="measure_drawn_network",
        settings=settings_of("drawn"),
        how=how_to_run("drawn"),
    script:
        "../scripts/stage.py"


rule measure:
    """Measure the posterior's average by Monte Carlo."""
    input:
        data=of_run(rules.data.output.record),
        images=of_run(rules.data.output.images),
        prior=of_run(rules.prior.output.record),
        pilot=of_run(rules.pilot.output.record),
        posterior=beside(rules.posterior.output.record),
        changed=changed("measure"),
    output:
        record=f"{RUN}/measure.json",
    log:
        f"{RUN}/measure.log",
    threads: THREADS
    params:
        function="measure_posterior",
        settings=settings_of("measure"),
        how=how_to_run("measure"),
    script:
        "../scripts/stage.py"
