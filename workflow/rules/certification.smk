rule pilot:
    """Fix the centres and the certified probes, without the certificate split."""
    input:
        inputs("pilot", needs=["data", "prior"], images=True),
    output:
        update(f"{PRIOR}/pilot.json"),
    log:
        f"{PRIOR}/pilot.log",
    threads: THREADS
    params:
        job=job("pilot"),
    run:
        start(params.job, log, threads, resources)


rule holdout:
    """Measure the prior's mean network."""
    input:
        inputs("holdout", needs=["data", "prior", "pilot"], images=True),
    output:
        update(f"{PRIOR}/holdout.json"),
    log:
        f"{PRIOR}/holdout.log",
    threads: THREADS
    params:
        job=job("holdout"),
    run:
        start(params.job, log, threads, resources)


rule drawn:
    """Draw one network from the posterior, store it, and measure it."""
    input:
        inputs("drawn", needs=["data", "prior", "pilot", "posterior"], images=True),
    output:
        update(f"{RUN}/drawn.json"),
    log:
        f"{RUN}/drawn.log",
    threads: THREADS
    params:
        job=job("drawn"),
    run:
        start(params.job, log, threads, resources)


rule measure:
    """Measure the posterior's average by Monte Carlo."""
    input:
        inputs("measure", needs=["data", "prior", "pilot", "posterior"], images=True),
    output:
        update(f"{RUN}/measure.json"),
    log:
        f"{RUN}/measure.log",
    threads: THREADS
    params:
        job=job("measure"),
    run:
        start(params.job, log, threads, resources)


rule certificate:
    """Work out the certificates and the published bounds."""
    input:
        inputs("certificate", needs=["data", "prior", "holdout", "drawn", "measure", "sigma"]),
    output:
        f"{RUN}/certificate.json",
        directory(f"{RUN}/certificates"),
        f"{RUN}/predictions.csv",
    log:
        f"{RUN}/certificate.log",
    localrule: True
    params:
        job=job("certificate"),
    run:
        start(params.job, log, threads, resources)
