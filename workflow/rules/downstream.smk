# Estimate what the papers report about downstream tasks. These numbers are not certified.


rule probe:
    """Fit the papers' linear probes."""
    input:
        data=of_run(rules.data.output.record),
        images=of_run(rules.data.output.images),
        posterior=beside(rules.posterior.output.record),
        changed=changed("probe"),
    output:
        record=f"{RUN}/probe.json",
    log:
        f"{RUN}/probe.log",
    threads: THREADS
    params:
        function="evaluate_probes",
        settings=settings_of("probe"),
        how=how_to_run("probe"),
    script:
        "../scripts/stage.py"


rule sigma:
    """Estimate how tightly the classes cluster."""
    input:
        data=of_run(rules.data.output.record),
        images=of_run(rules.data.output.images),
        posterior=beside(rules.posterior.output.record),
        changed=changed("sigma"),
    output:
        record=f"{RUN}/sigma.json",
    log:
        f"{RUN}/sigma.log",
    threads: THREADS
    params:
        function="estimate_sigma",
        settings=settings_of("sigma"),
        how=how_to_run("sigma"),
    script:
        "../scripts/stage.py"
