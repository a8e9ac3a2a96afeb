# Hands the library's plan to Snakemake.

import gc
import json
import sys
import time
from pathlib import Path

from snakemake.exceptions import WorkflowError

from pacssl.errors import InputError
from pacssl.storage import write_text
from pacssl.study.plan import Plan

SCRIPTS = Path(workflow.basedir) / "workflow" / "scripts"
COMMAND = "{params.script:q} {params.task:q} {log:q}"
SCRATCH = Path(".snakemake/pacssl")
# Snakemake sees changed params only where it kept its own notes on a result. A stale result
# therefore also depends on this file, which is rewritten whenever there is one.
REPLANNED = SCRATCH / "replanned"

gc.set_threshold(100_000)  # planning thousands of jobs makes many objects and little garbage

try:
    plan = Plan(config, SCRIPTS)
    stale = (task.stored and not task.current for task in plan.tasks.values())
    if not REPLANNED.exists() or (workflow.is_main_process and any(stale)):
        write_text(REPLANNED, str(time.time_ns()))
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


def inputs(stage):
    """Stamps decide what reruns, not file times, which a copy or a checkout changes."""

    def files(wildcards):
        job = planned(stage, wildcards)
        forced = workflow.dag_settings.forcerun or workflow.dag_settings.forceall
        needed = []
        for source in job.inputs.values():
            # One file a job keeps planning quick. Only stages that run the encoder need more than
            # a record, so weights and images can be deleted once those are done.
            file = str(source.files[-1 if "recipe" in job.settings else 0])
            timeless = job.current if source.stage == "data" else job.settled
            needed.append(ancient(file) if timeless and not forced else file)
        return [*needed, ancient(str(REPLANNED)) if job.current else str(REPLANNED)]

    return files


def task(stage):
    return lambda wildcards: planned(stage, wildcards).argument(SCRATCH)


def script(stage):
    """Snakemake does not track params that take `output`, so these may change without a rerun."""
    start = [sys.executable, "-P", str(SCRIPTS / f"{stage}.py")]
    sources = {
        data.folder: data.settings.model_dump(include={"path", "labels"})
        for data in plan.datasets.values()
    }

    def command(wildcards, resources, output):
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
