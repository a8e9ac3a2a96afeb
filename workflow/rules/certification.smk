# The job also writes the run's certificates/ and predictions.csv. They are not outputs, since
# Snakemake would delete a user's files together with them.


rule certificate:
    """Compute the certificates and the published bounds from the measurements."""
    input:
        data=of_run(rules.data.output.record),
        prior=of_run(rules.prior.output.record),
        search=of_run_if_any(rules.search.output.record),
        holdout=of_run_if_any(rules.holdout.output.record),
        validation=of_run_if_any(rules.validation.output.record),
        winner=of_run_if_any(rules.winner.output.record),
        drawn=of_run_if_any(rules.drawn.output.record),
        measure=of_run_if_any(rules.measure.output.record),
        sigma=of_run_if_any(rules.sigma.output.record),
        changed=changed("certificate"),
    output:
        record=f"{RUN}/certificate.json",
    log:
        f"{RUN}/certificate.log",
    localrule: True
    params:
        function="certify_run",
        settings=settings_of("certificate"),
        how=how_to_run("certificate"),
    script:
        "../scripts/stage.py"


rule own_bounds:
    """Compute the user's own bounds, which are no certificates."""
    input:
        measure=beside(rules.measure.output.record),
        certificate=beside(rules.certificate.output.record),
        changed=changed("own_bounds"),
    output:
        record=f"{RUN}/own_bounds.json",
    log:
        f"{RUN}/own_bounds.log",
    localrule: True
    params:
        function="compute_own_bounds",
        settings=settings_of("own_bounds"),
        how=how_to_run("own_bounds"),
    script:
        "../scripts/stage.py"
