rule pilot:
    """Fix the centres and the certified probes, without the certificate split."""
    input:
        data=of_data("pilot", "dataset.json"),
        images=of_data("pilot", "images.npy"),
        prior=f"{PRIOR}/prior.json",
        changed=changed("pilot"),
    output:
        f"{PRIOR}/pilot.json",
    log:
        f"{PRIOR}/pilot.log",
    threads: THREADS
    params:
        settings=settings_of("pilot"),
        options=options("pilot"),
    script:
        "../scripts/pilot.py"


rule holdout:
    """Measure the prior's mean network."""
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
    threads: THREADS
    params:
        settings=settings_of("holdout"),
        options=options("holdout"),
    script:
        "../scripts/holdout.py"


rule drawn:
    """Draw one network from the posterior, store it, and measure it."""
    input:
        data=of_data("drawn", "dataset.json"),
        images=of_data("drawn", "images.npy"),
        prior=of_prior("drawn", "prior.json"),
        pilot=of_prior("drawn", "pilot.json"),
        posterior=f"{RUN}/posterior.json",
        changed=changed("drawn"),
    output:
        f"{RUN}/drawn.json",
    log:
        f"{RUN}/drawn.log",
    threads: THREADS
    params:
        settings=settings_of("drawn"),
        options=options("drawn"),
    script:
        "../scripts/drawn.py"


rule measure:
    """Measure the posterior's average by Monte Carlo."""
    input:
        data=of_data("measure", "dataset.json"),
        images=of_data("measure", "images.npy"),
        prior=of_prior("measure", "prior.json"),
        pilot=of_prior("measure", "pilot.json"),
        posterior=f"{RUN}/posterior.json",
        changed=changed("measure"),
    output:
        f"{RUN}/measure.json",
    log:
        f"{RUN}/measure.log",
    threads: THREADS
    params:
        settings=settings_of("measure"),
        options=options("measure"),
    script:
        "../scripts/measure.py"


# certificates/ and predictions.csv are no outputs, or Snakemake would delete a user's files with them.
rule certificate:
    """Work out the certificates and the published bounds."""
    input:
        data=of_data("certificate", "dataset.json"),
        prior=of_prior("certificate", "prior.json"),
        holdout=of_prior("certificate", "holdout.json"),
        drawn=planned_input("certificate", "drawn"),
        measure=planned_input("certificate", "measure"),
        sigma=planned_input("certificate", "sigma"),
        changed=changed("certificate"),
    output:
        f"{RUN}/certificate.json",
    log:
        f"{RUN}/certificate.log",
    localrule: True
    params:
        settings=settings_of("certificate"),
        options=options("certificate"),
    script:
        "../scripts/certificate.py"
