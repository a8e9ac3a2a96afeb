# Hands the library's plan to Snakemake.

import gc
import json
import sys
import time
from functools import cache
from pathlib import Path

from snakemake.exceptions import WorkflowError
from snakemake.settings.enums import RerunTrigger

from pacssl.errors import InputError
from pacssl.storage import write_text
from pacssl.study.plan import Plan

SCRIPTS = Path(workflow.basedir) / "workflow" / "scripts"
COMMAND = "{params.script:q} {params.task:q} {log:q}"
SCRATCH = Path(".snakemake/pacssl")
# A stale result depends on this file, which is rewritten whenever there is one.
CHANGED = SCRATCH / "settings-or-code-changed"

gc.set_threshold(100_000)  # planning thousands of jobs makes many objects and little garbage

try:
    plan = Plan(config, SCRIPTS)
    stale = (task.stored and not task.current for task in plan.tasks.values())
    if not CHANGED.exists() or (workflow.is_main_process and any(stale)):
        write_text(CHANGED, str(time.time_ns()))
except InputError as error:
    raise WorkflowError(str(error)) from None

STUDY = plan.folder.as_posix()
DATA = f"{STUDY}/data/{{name}}"
PRIOR = f"{STUDY}/priors/{{name}}"
RUN = f"{STUDY}/runs/{{name}}"
THREADS = plan.settings.threads


wildcard_constraints:
    name="[^/]+",


def planned(stage, wildcards):
    name = wildcards.get("name", "")
    if (stage, name) not in plan.tasks:
        raise WorkflowError(f"This config has no {stage} stage for {name or 'the study'}.")
    return plan.tasks[stage, name]


@cache
def forced_tasks():
    """Call this late: Snakemake has its DAG settings only once the Snakefile is read."""
    asked = workflow.dag_settings
    # Stamps cover all that the other triggers see, and unlike them survive a copy or an upgrade.
    asked.rerun_triggers = frozenset([RerunTrigger.MTIME])
    names = {*asked.forcerun, *(asked.targets if asked.forcetargets else ())}
    return set(plan.tasks.values()) if asked.forceall else plan.named_and_after(names)


def inputs(stage):
    def files(wildcards):
        job = planned(stage, wildcards)
        # One file a source keeps planning quick. Only the encoder's stages need more than a record.
        which = -1 if "recipe" in job.settings else 0
        needed = {str(source.files[which]): source.stage for source in job.inputs.values()}
        if job not in forced_tasks() and job.settled:
            # Neither file times nor decoding the images again may rerun a finished job.
            return [ancient(file) for file, source in needed.items() if source != "data"]
        return [*needed, *([] if job.current else [str(CHANGED)])]

    return files


def task(stage):
    return lambda wildcards: planned(stage, wildcards).argument(SCRATCH)


def script(stage):
    """How to start a stage on this machine. None of it enters a stamp."""
    start = [sys.executable, "-P", str(SCRIPTS / f"{stage}.py")]
    sources = {
        data.folder: data.settings.model_dump(include={"path", "labels"})
        for data in plan.datasets.values()
    }

    def command(wildcards, resources):
        machine = {
            "device": "cuda" if resources.get("gpu") else plan.settings.device,
            "downloads": plan.settings.downloads,
            "source": sources.get(wildcards.get("name")),
        }
        return [*start, json.dumps(machine)]

    return command


def download(wildcards):
    data = next(data for data in plan.datasets.values() if data.folder == wildcards.name)
    return [] if data.settings.path else ancient(f"{STUDY}/.stamps/{data.settings.name}.downloaded")


def print_summary():
    from pacssl.report.summary import summary

    if Plan(config, SCRIPTS).tasks["report", ""].current:
        print(f"\n{summary(plan.folder)}\n")
