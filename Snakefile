# Train self-supervised image encoders and certify them. See README.md.

from pathlib import Path

from snakemake.utils import min_version

from pacssl.settings.file import read_config
from pacssl.settings.merge import merged

min_version("9.27")

# A config without data sets of its own adjusts the demo.
if "datasets" not in config:
    config.update(merged(read_config(Path(workflow.basedir) / "config" / "config.yaml"), config))


report: "workflow/captions/workflow.rst"


include: "workflow/rules/common.smk"
include: "workflow/rules/data.smk"
include: "workflow/rules/training.smk"
include: "workflow/rules/certification.smk"
include: "workflow/rules/downstream.smk"
include: "workflow/rules/report.smk"


if workflow.is_main_process:

    include: "workflow/rules/journal.smk"


rule all:
    default_target: True
    input:
        rules.results.output,
        rules.tables.output,
        rules.figures.output,
        rules.ratio_sweep.output if HAS_SWEEP else [],
        rules.report.output,


onsuccess:
    print_summary()
