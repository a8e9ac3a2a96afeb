rule probe:
    """Fit the papers' linear probes."""
    input:
        inputs("probe", needs=["data", "posterior"], images=True),
    output:
        update(f"{RUN}/probe.json"),
    log:
        f"{RUN}/probe.log",
    threads: THREADS
    params:
        job=job("probe"),
    run:
        start(params.job, log, threads, resources)


rule sigma:
    """Estimate how tightly the classes cluster."""
    input:
        inputs("sigma", needs=["data", "posterior"], images=True),
    output:
        update(f"{RUN}/sigma.json"),
    log:
        f"{RUN}/sigma.log",
    threads: THREADS
    params:
        job=job("sigma"),
    run:
        start(params.job, log, threads, resources)
