# Runs whose losses differ only by a constant factor are equivalent. One of them trains. For the
# others, these rules take the place of `prior` and `posterior`, and write the same records.


ruleorder: twin_prior > prior
ruleorder: twin_posterior > posterior


rule twin_prior:
    """Copy the prior of an equivalent run."""
    input:
        data=of_run(rules.data.output.record),
        original=of_equivalent_run(rules.prior.output.record),
        changed=changed("prior"),
    output:
        record=update(f"{PRIOR}/prior.json"),
    log:
        f"{PRIOR}/prior.log",
    wildcard_constraints:
        prior=names_for("twin_prior"),
    localrule: True
    params:
        function="copy_training",
        settings=settings_of("prior"),
        how=how_to_run("prior"),
    script:
        "../scripts/stage.py"


rule twin_posterior:
    """Copy the posterior of an equivalent run."""
    input:
        data=of_run(rules.data.output.record),
        prior=of_run(rules.prior.output.record),
        original=of_equivalent_run(rules.posterior.output.record),
        original_prior=of_equivalent_run(rules.prior.output.record),
        changed=changed("posterior"),
    output:
        record=update(f"{RUN}/posterior.json"),
    log:
        f"{RUN}/posterior.log",
    wildcard_constraints:
        run=names_for("twin_posterior"),
    localrule: True
    params:
        function="copy_training",
        settings=settings_of("posterior"),
        how=how_to_run("posterior"),
    script:
        "../scripts/stage.py"
