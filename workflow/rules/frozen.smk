# A frozen encoder writes the records of `prior`, `pilot` and `holdout` by rules of its own. With a
# loss to certify, it needs only the first of them.


ruleorder: encode > prior
ruleorder: classifier > pilot
ruleorder: score > holdout


rule encode:
    """Store a frozen encoder, and the features of the images that are new to it."""
    input:
        data=of_data("prior", "dataset.json"),
        images=of_data("prior", "images.npy"),
        changed=changed("prior"),
    output:
        update(f"{PRIOR}/prior.json"),
    log:
        f"{PRIOR}/prior.log",
    wildcard_constraints:
        name=names_for("encode"),
    threads: THREADS
    params:
        settings=settings_of("prior"),
        options=options("prior"),
    script:
        "../scripts/encode.py"


rule classifier:
    """Choose a probe on the trial, and fit it on the prior split's features."""
    input:
        data=of_data("pilot", "dataset.json"),
        images=of_data("pilot", "images.npy"),
        prior=f"{PRIOR}/prior.json",
        changed=changed("pilot"),
    output:
        f"{PRIOR}/pilot.json",
    log:
        f"{PRIOR}/pilot.log",
    wildcard_constraints:
        name=names_for("classifier"),
    threads: THREADS
    params:
        settings=settings_of("pilot"),
        options=options("pilot"),
    script:
        "../scripts/classifier.py"


rule score:
    """Classify the certificate split, unless another encoder did better on the trial."""
    input:
        data=of_data("holdout", "dataset.json"),
        images=of_data("holdout", "images.npy"),
        prior=f"{PRIOR}/prior.json",
        pilot=f"{PRIOR}/pilot.json",
        rivals=planned_input("holdout", "rivals"),
        changed=changed("holdout"),
    output:
        f"{PRIOR}/holdout.json",
    log:
        f"{PRIOR}/holdout.log",
    wildcard_constraints:
        name=names_for("score"),
    params:
        settings=settings_of("holdout"),
        options=options("holdout"),
    script:
        "../scripts/score.py"
