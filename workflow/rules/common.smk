# What every rule uses. The answers come from the plan, or in a cluster job from its orders.

import gc
import re
import sys
from functools import cache
from pathlib import Path

from snakemake.exceptions import WorkflowError
from snakemake.settings.enums import RerunTrigger

from pacssl.errors import InputError
from pacssl.settings.study import StudySettings
from pacssl.storage import digest, write_text
from pacssl.study import orders
from pacssl.study.launch import launch
from pacssl.study.pulse import note_exit

PYTHON = [sys.executable, "-P", "-m"]
SCRATCH = Path(".snakemake/pacssl")
LONGEST_ARGUMENT = 8_000
NEEDS, READS_IMAGES = {}, set()

gc.set_threshold(100_000)  # planning thousands of jobs makes many objects and little garbage


try:
    SETTINGS = StudySettings.split(config)[0]
    ORDERS = {} if workflow.is_main_process else orders.received()
except InputError as error:
    raise WorkflowError(str(error)) from None

STUDY = SETTINGS.folder.as_posix()
DATA = f"{STUDY}/data/{{name}}"
PRIOR = f"{STUDY}/priors/{{name}}"
RUN = f"{STUDY}/runs/{{name}}"
THREADS = SETTINGS.threads


wildcard_constraints:
    name="[^/]+",


@cache
def once_read():
    """Call this late: Snakemake has these settings only once the Snakefile is read."""
    asked = workflow.dag_settings
    # Records cover all that the other triggers see, and unlike them survive a copy or an upgrade.
    asked.rerun_triggers = frozenset([RerunTrigger.MTIME])
    asked.force_incomplete = True  # a job that finished after Snakemake died reuses its result
    if workflow.execution_settings:  # or each `run:` would start a second Snakemake
        workflow.execution_settings.use_threads = True
    if workflow.is_main_process and workflow.non_local_exec:
        orders.issue(all_orders(), SCRATCH)


def inputs(stage, needs, images=False):
    """The records of the stages that this one `needs`; `["*"]` is every stage of every run."""
    NEEDS[stage] = needs
    if images:
        READS_IMAGES.add(stage)

    def files(wildcards):
        once_read()
        return input_files(stage, wildcards.get("name", ""))

    return files


def job(stage):
    """What the stage is told: JSON, or a file of it if a shell could not take it."""

    def argument(wildcards, resources):
        told = job_for(stage, wildcards.get("name", ""))
        text = (told.given_a_gpu() if resources.get("gpu") else told).model_dump_json()
        if len(text) <= LONGEST_ARGUMENT:
            return text
        if not (path := SCRATCH / f"{digest(text)}.json").exists():
            write_text(path, text)
        return str(path)

    return argument


@cache
def stages_run_here():
    return {job.rule.name for job in list(workflow.dag.local_needrun_jobs)}


def start(told, log, threads, resources):
    if status := launch([told, log[0]], threads, resources.tmpdir, stages_run_here()):
        raise WorkflowError(note_exit(Path(log[0]), status))


def twins(stage):
    """A pattern for the names of the tasks that take another's training."""
    return "|".join(re.escape(name) for kind, name in TWINS if kind == stage) or "(?!)"


include: "ordered.smk" if ORDERS else "planned.smk"
