FIGURES = ["bounds", "labels", "sigma", "training"]


rule results:
    """Gather every number."""
    input:
        inputs("results", needs=["*"]),
    output:
        f"{STUDY}/study.json",
        f"{STUDY}/results.csv",
        f"{STUDY}/curves.csv",
    log:
        f"{STUDY}/logs/results.log",
    localrule: True
    params:
        job=job("results"),
    run:
        start(params.job, log, threads, resources)


rule tables:
    """Write the papers' tables, the certificates and the comparison."""
    input:
        inputs("tables", needs=["results"]),
    output:
        f"{STUDY}/.stamps/tables.json",
        report(
            directory(f"{STUDY}/tables"),
            patterns=["{table}.csv"],
            caption="../captions/tables.rst",
            category="Tables",
        ),
        [file for file in TARGETED if file.startswith(f"{STUDY}/tables/")],
    log:
        f"{STUDY}/logs/tables.log",
    localrule: True
    params:
        job=job("tables"),
    run:
        start(params.job, log, threads, resources)


rule figures:
    """Draw the bounds, the clustering and the training curves."""
    input:
        inputs("figures", needs=["results"]),
    output:
        f"{STUDY}/.stamps/figures.json",
        report(
            expand(f"{STUDY}/figures/{{figure}}.png", figure=FIGURES),
            caption="../captions/figures.rst",
            category="Figures",
        ),
        expand(f"{STUDY}/figures/{{figure}}.pdf", figure=FIGURES),
    log:
        f"{STUDY}/logs/figures.log",
    localrule: True
    params:
        job=job("figures"),
    run:
        start(params.job, log, threads, resources)


rule ratio_sweep:
    """Draw paper A's Figure 1: accuracy against the ratio of the two weights."""
    input:
        inputs("ratio_sweep", needs=["results"]),
    output:
        f"{STUDY}/.stamps/ratio_sweep.json",
        f"{STUDY}/figures/a1.pdf",
        report(f"{STUDY}/figures/a1.png", caption="../captions/sweep.rst", category="Figures"),
    log:
        f"{STUDY}/logs/ratio_sweep.log",
    localrule: True
    params:
        job=job("ratio_sweep"),
    run:
        start(params.job, log, threads, resources)


rule report:
    """Write the self-contained page."""
    input:
        inputs("report", needs=["results", "tables", "figures", "ratio_sweep"]),
    output:
        f"{STUDY}/.stamps/report.json",
        report(f"{STUDY}/report.html", caption="../captions/page.rst", category="Report"),
    log:
        f"{STUDY}/logs/report.log",
    localrule: True
    params:
        job=job("report"),
    run:
        start(params.job, log, threads, resources)
