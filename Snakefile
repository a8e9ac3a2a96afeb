# Train self-supervised image encoders and certify them. See README.md.

from snakemake.utils import min_version

min_version("9.27")

# Snakemake merges configs and cannot drop a key, so a config that brings its own data sets must
# not meet the demo's. One without them adjusts the demo.
if "datasets" not in config:

    configfile: f"{workflow.basedir}/config/config.yaml"


report: "workflow/captions/workflow.rst"


include: "workflow/rules/common.smk"
include: "workflow/rules/data.smk"
include: "workflow/rules/training.smk"
include: "workflow/rules/certification.smk"
include: "workflow/rules/downstream.smk"
include: "workflow/rules/report.smk"


rule all:
    default_target: True
    input:
        rules.results.output,
        rules.tables.output,
        rules.figures.output,
        rules.ratio_sweep.output if plan.has_sweep else [],
        rules.report.output,


onsuccess:
    print_summary()
