

rule prior:
    """Learn the prior on the prior split."""
    input:
        inputs("prior"),
    output:
        f"{PRIOR}/prior.json",
        f"{PRIOR}/prior.safetensors",
    log:
        f"{PRIOR}/prior.log",
    threads: THREADS
    params:
        script=script("prior"),
        task=task("prior"),
    shell:
        COMMAND


rule posterior:
    """Learn the posterior on the whole training set."""
    input:
        inputs("posterior"),
    output:
        f"{RUN}/posterior.json",
        f"{RUN}/posterior.safetensors",
    log:
        f"{RUN}/posterior.log",
    threads: THREADS
    params:
        script=script("posterior"),
        task=task("posterior"),
    shell:
        COMMAND
