# Train self-supervised image encoders and certify them. See docs/workflow.md.
#
# A study's config lists runs. A run is one recipe on one data set, and has a prior, which it may
# share with other runs. Every input of a rule names the rule that makes it. Every rule names the
# function in `pacssl.stages` that does its work, and writes the result in a JSON file, its record.
#
#   data ─ prior ─┬─ pilot ───────── holdout ──────────┐
#                 │    └───────────┐                   │               ┌─ results ─┬─ report
#                 └─ posterior ─┬──┴─ drawn, measure ──┼─ certificate ─┼─ figure ──┘
#                               ├──── sigma ───────────┘               ├─ table
#                               └──── probe ───────────────────────────┘

from pathlib import Path

from snakemake.utils import min_version

min_version("9.27")

DEMO = Path(workflow.source_path("config/config.yaml"))


report: "workflow/captions/workflow.rst"


include: "workflow/rules/common.smk"
include: "workflow/rules/preparation.smk"


# The study's folder is read from a rule's output, which has the `prefix` if this is a `module`.
plan = load_study(Path(rules.data.output.record).parents[2])


include: "workflow/rules/training.smk"
include: "workflow/rules/copying.smk"
include: "workflow/rules/evaluation.smk"
include: "workflow/rules/frozen.smk"
include: "workflow/rules/downstream.smk"
include: "workflow/rules/certification.smk"
include: "workflow/rules/reporting.smk"
include: "workflow/rules/targets.smk"


rule all:
    default_target: True
    input:
        every(*rules.results.output),
        every(*rules.table.output),
        every(*rules.figure.output, *rules.ratio_sweep.output),
        every(*rules.report.output),
