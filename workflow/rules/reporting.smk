# Snakemake does not delete an output that is marked `update` before its job runs. The job replaces
# the file itself, unless someone has edited it.

from pacssl.report.layouts import FIGURES, TABLES

LAST_RECORDS = (
    rules.search.output.record,  # until it has a winner
    rules.certificate.output.record,
    rules.own_bounds.output.record,
    rules.probe.output.record,
)


rule results:
    """Gather every number."""
    input:
        runs=shown_in("results", *LAST_RECORDS),
        changed=changed("results"),
    output:
        record=update(f"{STUDY}/.stamps/results.json"),
        numbers=update(f"{STUDY}/results.csv"),
        curves=update(f"{STUDY}/curves.csv"),
        study=update(f"{STUDY}/study.json"),
    log:
        f"{STUDY}/logs/results.log",
    localrule: True
    params:
        function="gather_results",
        settings=settings_of("results"),
        how=how_to_run("results"),
    script:
        "../scripts/stage.py"


rule table:
    """Write one table."""
    input:
        runs=shown_in("table", *LAST_RECORDS),
        changed=changed("table"),
    output:
        record=update(f"{STUDY}/.stamps/table-{{table}}.json"),
        csv=report(
            update(f"{STUDY}/tables/{{table}}.csv"),
            caption="../captions/tables.rst",
            category="Tables",
        ),
        markdown=update(f"{STUDY}/tables/{{table}}.md"),
        latex=update(f"{STUDY}/tables/{{table}}.tex"),
        caption=update(f"{STUDY}/tables/{{table}}.caption.tex"),
    log:
        f"{STUDY}/logs/table-{{table}}.log",
    wildcard_constraints:
        table="|".join(TABLES),
    localrule: True
    params:
        function="make_table",
        settings=settings_of("table"),
        how=how_to_run("table"),
    script:
        "../scripts/stage.py"


rule figure:
    """Draw one figure."""
    input:
        runs=shown_in("figure", *LAST_RECORDS),
        changed=changed("figure"),
    output:
        record=update(f"{STUDY}/.stamps/figure-{{figure}}.json"),
        png=report(
            update(f"{STUDY}/figures/{{figure}}.png"),
            caption="../captions/figures.rst",
            category="Figures",
        ),
        pdf=update(f"{STUDY}/figures/{{figure}}.pdf"),
        caption=update(f"{STUDY}/figures/{{figure}}.caption.tex"),
    log:
        f"{STUDY}/logs/figure-{{figure}}.log",
    wildcard_constraints:
        figure="|".join(FIGURES),
    localrule: True
    params:
        function="make_figure",
        settings=settings_of("figure"),
        how=how_to_run("figure"),
    script:
        "../scripts/stage.py"


rule ratio_sweep:
    """Draw paper A's Figure 1: accuracy against the ratio of the two weights."""
    input:
        runs=shown_in("ratio_sweep", rules.probe.output.record),
        changed=changed("ratio_sweep"),
    output:
        record=update(f"{STUDY}/.stamps/ratio_sweep.json"),
        png=report(
            update(f"{STUDY}/figures/a1.png"), caption="../captions/sweep.rst", category="Figures"
        ),
        pdf=update(f"{STUDY}/figures/a1.pdf"),
        caption=update(f"{STUDY}/figures/a1.caption.tex"),
    log:
        f"{STUDY}/logs/ratio_sweep.log",
    localrule: True
    params:
        function="make_figure",
        settings=settings_of("ratio_sweep"),
        how=how_to_run("ratio_sweep"),
    script:
        "../scripts/stage.py"


rule report:
    """Write the self-contained page."""
    input:
        results=rules.results.output.record,
        numbers=rules.results.output.numbers,
        figures=shown_in("report", rules.figure.output.record, rules.ratio_sweep.output.record),
        pictures=shown_in("report", rules.figure.output.png, rules.ratio_sweep.output.png),
        changed=changed("report"),
    output:
        record=update(f"{STUDY}/.stamps/report.json"),
        page=report(
            update(f"{STUDY}/report.html"), caption="../captions/page.rst", category="Report"
        ),
    log:
        f"{STUDY}/logs/report.log",
    localrule: True
    params:
        function="make_report",
        settings=settings_of("report"),
        how=how_to_run("report", summary=True),
    script:
        "../scripts/stage.py"
