# For a frozen encoder, these rules take the place of `prior`, `pilot` and `holdout`, and write the
# same records. If the config also names a loss to certify, only `prior` is replaced.


ruleorder: encode > prior
ruleorder: classifier > pilot
ruleorder: score > holdout


rule encode:
    """Store a frozen encoder, and the features of the images that are new to it."""
    input:
        data=of_run(rules.data.output.record),
        images=of_run(rules.data.output.images),
        changed=changed("prior"),
    output:
        record=update(f"{PRIOR}/prior.json"),
    log:
        f"{PRIOR}/prior.log",
    wildcard_constraints:
        prior=names_for("encode"),
    threads: THREADS
    params:
        function="encode_images",
        settings=settings_of("prior"),
        how=how_to_run("prior"),
    script:
        "../scripts/stage.py"


rule classifier:
    """Choose a probe by validation, and fit it on the prior split's features."""
    input:
        data=of_run(rules.data.output.record),
        images=of_run(rules.data.output.images),
        prior=beside(rules.prior.output.record),
        changed=changed("pilot"),
    output:
        record=f"{PRIOR}/pilot.json",
    log:
        f"{PRIOR}/pilot.log",
    wildcard_constraints:
        prior=names_for("classifier"),
    threads: THREADS
    params:
        function="fit_probe",
        settings=settings_of("pilot"),
        how=how_to_run("pilot"),
    script:
        "../scripts/stage.py"


rule score:
    """Classify the certificate split, unless another encoder did better in validation."""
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
    wildcard_constraints:
        prior=names_for("score"),
    params:
        function="score_images",
        settings=settings_of("holdout"),
        how=how_to_run("holdout"),
    script:
        "../scripts/stage.py"
