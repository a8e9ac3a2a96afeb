rule probe:
    """Fit the papers' linear probes."""
    input:
        data=of_data("probe", "dataset.json"),
        images=of_data("probe", "images.npy"),
        posterior=f"{RUN}/posterior.json",
        changed=changed("probe"),
    output:
        f"{RUN}/probe.json",
    log:
        f"{RUN}/probe.log",
    threads: THREADS
    params:
        settings=settings_of("probe"),
        options=options("probe"),
    script:
        "../scripts/probe.py"


rule sigma:
    """Estimate how tightly the classes cluster."""
    input:
        data=of_data("sigma", "dataset.json"),
        images=of_data("sigma", "images.npy"),
        posterior=f"{RUN}/posterior.json",
        changed=changed("sigma"),
    output:
        f"{RUN}/sigma.json",
    log:
        f"{RUN}/sigma.log",
    threads: THREADS
    params:
        settings=settings_of("sigma"),
        options=options("sigma"),
    script:
        "../scripts/sigma.py"
