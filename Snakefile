# Train self-supervised image encoders and certify them. See docs/workflow.md.

from pathlib import Path

from snakemake.utils import min_version

min_version("9.27")

DEMO = Path(workflow.source_path("config/config.yaml"))


report: "workflow/captions/workflow.rst"


include: "workflow/rules/common.smk"
include: "workflow/rules/data.smk"


# A rule's output has the `prefix` that a `module` may have.
plan = plan_study(Path(rules.data.output.record).parents[2])


include: "workflow/rules/training.smk"
include: "workflow/rules/certification.smk"
include: "workflow/rules/frozen.smk"
include: "workflow/rules/downstream.smk"
include: "workflow/rules/report.smk"
include: "workflow/rules/targets.smk"


rule all:
    default_target: True
    input:
        files_of(plan.targets),
