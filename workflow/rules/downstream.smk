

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
        task=task("probe"),
        machine=machine,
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
        task=task("sigma"),
        machine=machine,
    shell:
        COMMAND
