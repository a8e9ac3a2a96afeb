

rule probe:
    """Fit the papers' linear probes."""
    input:
        inputs("probe"),
    output:
        f"{RUN}/probe.json",
    log:
        f"{RUN}/probe.log",
    threads: THREADS
    params:
        script=script("probe"),
        task=task("probe"),
    shell:
        COMMAND


rule sigma:
    """Estimate how tightly the classes cluster."""
    input:
        inputs("sigma"),
    output:
        f"{RUN}/sigma.json",
    log:
        f"{RUN}/sigma.log",
    threads: THREADS
    params:
        script=script("sigma"),
        task=task("sigma"),
    shell:
        COMMAND
