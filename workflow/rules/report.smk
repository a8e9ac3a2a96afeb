# Snakemake leaves an output in place that is marked `update`. The job then replaces it, unless
# someone has edited it meanwhile.

from pacssl.report.layouts import FIGURES
from pacssl.report.layouts import TABLES


def shown_runs(stage):
    """The last records of the runs that an output shows, so that it needs no other run."""

    def files(job):
        checked_for_job(written_by(job.record).refuse_foreign)  # a target may name any table
        return records(job.lists["runs"])

    return of_job(stage, files)


def outline(stage):
    """The study's settings and runs. Taking `input` keeps them out of Snakemake's own notes."""
    return lambda wildcards, input: task(stage, wildcards).settings


rule results:
    """Gather every number."""
    input:
        runs=shown_runs("results"),
        changed=changed("results"),
    output:
        update(f"{STUDY}/.stamps/results.json"),
        update(f"{STUDY}/results.csv"),
        update(f"{STUDY}/curves.csv"),
        update(f"{STUDY}/study.json"),
    log:
        f"{STUDY}/logs/results.log",
    localrule: True
    params:
        settings=outline("results"),
        options=options("results"),
    script:
        "../scripts/results.py"


rule table:
    """Write one table."""
    input:
        runs=shown_runs("table"),
        changed=changed("table"),
    output:
        update(f"{STUDY}/.stamps/table-{{name}}.json"),
        report(
            update(f"{STUDY}/tables/{{name}}.csv"),
            caption="../captions/tables.rst",
            category="Tables",
        ),
        update(f"{STUDY}/tables/{{name}}.md"),
        update(f"{STUDY}/tables/{{name}}.tex"),
    log:
        f"{STUDY}/logs/table-{{name}}.log",
    wildcard_constraints:
        name="|".join(TABLES),
    localrule: True
    params:
        settings=outline("table"),
        options=options("table"),
    script:
        "../scripts/table.py"


rule figure:
    """Draw one figure."""
    input:
        runs=shown_runs("figure"),
        changed=changed("figure"),
    output:
        update(f"{STUDY}/.stamps/figure-{{name}}.json"),
        report(
            update(f"{STUDY}/figures/{{name}}.png"),
            caption="../captions/figures.rst",
            category="Figures",
        ),
        update(f"{STUDY}/figures/{{name}}.pdf"),
    log:
        f"{STUDY}/logs/figure-{{name}}.log",
    wildcard_constraints:
        name="|".join(FIGURES),
    localrule: True
    params:
        settings=outline("figure"),
        options=options("figure"),
    script:
        "../scripts/figure.py"


rule ratio_sweep:
    """Draw paper A's Figure 1: accuracy against the ratio of the two weights."""
    input:
        runs=shown_runs("ratio_sweep"),
        changed=changed("ratio_sweep"),
    output:
        update(f"{STUDY}/.stamps/ratio_sweep.json"),
        report(
            update(f"{STUDY}/figures/a1.png"), caption="../captions/sweep.rst", category="Figures"
        ),
        update(f"{STUDY}/figures/a1.pdf"),
    log:
        f"{STUDY}/logs/ratio_sweep.log",
    localrule: True
    params:
        settings=outline("ratio_sweep"),
        options=options("ratio_sweep"),
    script:
        "../scripts/figure.py"


rule report:
    """Write the self-contained page."""
    input:
        results=f"{STUDY}/.stamps/results.json",
        numbers=files_of([plan.outputs.results]),
        figures=planned_input("report", "figures"),
        pictures=files_of(plan.outputs.report.lists["figures"]),
        changed=changed("report"),
    output:
        update(f"{STUDY}/.stamps/report.json"),
        report(update(f"{STUDY}/report.html"), caption="../captions/page.rst", category="Report"),
    log:
        f"{STUDY}/logs/report.log",
    localrule: True
    params:
        options=options("report", summary=True),
    script:
        "../scripts/report.py"
