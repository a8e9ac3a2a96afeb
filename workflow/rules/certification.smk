

rule pilot:
    """Fix the centres and the certified probes, without the certificate split."""
    input:
        inputs("pilot"),
    output:
        f"{PRIOR}/pilot.json",
        f"{PRIOR}/pilot.safetensors",
    log:
        f"{PRIOR}/pilot.log",
    threads: THREADS
    params:
        script=script("pilot"),
        task=task("pilot"),
    shell:
        COMMAND


rule measure:
    """Measure the posterior by Monte Carlo."""
    input:
        inputs("measure"),
    output:
        f"{RUN}/measure.json",
    log:
        f"{RUN}/measure.log",
    threads: THREADS
    params:
        script=script("measure"),
        task=task("measure"),
    shell:
        COMMAND


rule certificate:
    """Work out the certificates and the published bounds."""
    input:
        inputs("certificate"),
    output:
        f"{RUN}/certificate.json",
        directory(f"{RUN}/certificates"),
    log:
        f"{RUN}/certificate.log",
    localrule: True
    params:
        script=script("certificate"),
        task=task("certificate"),
    shell:
        COMMAND
