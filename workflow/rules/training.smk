# Snakemake deletes a rule's outputs before it runs. So weights are no outputs: they lie beside their
# record, and only the stage itself replaces them, once the old ones are kept.


rule prior:
    """Learn the prior on the prior split."""
    input:
        inputs("prior", needs=["data"], images=True),
    output:
        update(f"{PRIOR}/prior.json"),
    log:
        f"{PRIOR}/prior.log",
    threads: THREADS
    params:
        job=job("prior"),
    run:
        start(params.job, log, threads, resources)


rule posterior:
    """Learn the posterior on the whole training set."""
    input:
        inputs("posterior", needs=["data", "prior"], images=True),
    output:
        update(f"{RUN}/posterior.json"),
    log:
        f"{RUN}/posterior.log",
    threads: THREADS
    params:
        job=job("posterior"),
    run:
        start(params.job, log, threads, resources)


ruleorder: twin_prior > prior
ruleorder: twin_posterior > posterior


rule twin_prior:
    """Take the prior of a run whose loss is a multiple of this one's."""
    input:
        inputs("prior", needs=["data"]),
    output:
        update(f"{PRIOR}/prior.json"),
    log:
        f"{PRIOR}/prior.log",
    wildcard_constraints:
        name=twins("prior"),
    localrule: True
    params:
        job=job("prior"),
    run:
        start(params.job, log, threads, resources)


rule twin_posterior:
    """Likewise its posterior."""
    input:
        inputs("posterior", needs=["data", "prior"]),
    output:
        update(f"{RUN}/posterior.json"),
    log:
        f"{RUN}/posterior.log",
    wildcard_constraints:
        name=twins("posterior"),
    localrule: True
    params:
        job=job("posterior"),
    run:
        start(params.job, log, threads, resources)
