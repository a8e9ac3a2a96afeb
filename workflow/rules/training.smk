# Snakemake deletes a rule's outputs before it runs. So weights are no outputs: they lie beside their
# record as STAGE.safetensors, and only the stage itself replaces them, once the old ones are kept.


rule prior:
    """Learn the prior on the prior split."""
    input:
        data=of_data("prior", "dataset.json"),
        images=of_data("prior", "images.npy"),
        changed=changed("prior"),
    output:
        update(f"{PRIOR}/prior.json"),
    log:
        f"{PRIOR}/prior.log",
    threads: THREADS
    params:
        settings=settings_of("prior"),
        options=options("prior"),
    script:
        "../scripts/prior.py"


rule posterior:
    """Learn the posterior on the whole training set."""
    input:
        data=of_data("posterior", "dataset.json"),
        images=of_data("posterior", "images.npy"),
        prior=of_prior("posterior", "prior.json"),
        changed=changed("posterior"),
    output:
        update(f"{RUN}/posterior.json"),
    log:
        f"{RUN}/posterior.log",
    threads: THREADS
    params:
        settings=settings_of("posterior"),
        options=options("posterior"),
    script:
        "../scripts/posterior.py"


ruleorder: twin_prior > prior
ruleorder: twin_posterior > posterior


rule twin_prior:
    """Take the prior of a run whose loss is a multiple of this one's."""
    input:
        data=of_data("prior", "dataset.json"),
        original=planned_input("prior", "original"),
        changed=changed("prior"),
    output:
        update(f"{PRIOR}/prior.json"),
    log:
        f"{PRIOR}/prior.log",
    wildcard_constraints:
        name=names_for("twin_prior"),
    localrule: True
    params:
        settings=settings_of("prior"),
        options=options("prior"),
    script:
        "../scripts/twin_prior.py"


rule twin_posterior:
    """Take the posterior of a run whose loss is a multiple of this one's."""
    input:
        data=of_data("posterior", "dataset.json"),
        prior=of_prior("posterior", "prior.json"),
        original=planned_input("posterior", "original"),
        original_prior=planned_input("posterior", "original_prior"),
        changed=changed("posterior"),
    output:
        update(f"{RUN}/posterior.json"),
    log:
        f"{RUN}/posterior.log",
    wildcard_constraints:
        name=names_for("twin_posterior"),
    localrule: True
    params:
        settings=settings_of("posterior"),
        options=options("posterior"),
    script:
        "../scripts/twin_posterior.py"
