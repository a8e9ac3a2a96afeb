# Hands the library's plan to Snakemake. The plan knows settings and staleness; the rules, the DAG.

import gc
import json
import re
import sys
import time
from functools import cache
from pathlib import Path

from snakemake.cli import get_argument_parser
from snakemake.exceptions import WorkflowError
from snakemake.settings.enums import RerunTrigger

from pacssl.errors import InputError
from pacssl.settings.study import StudySettings
from pacssl.storage import digest, write_text
from pacssl.study.launch import launch
from pacssl.study.plan import Plan
from pacssl.study.selection import targeted

PYTHON = [sys.executable, "-P", "-m"]
SCRATCH = Path(".snakemake/pacssl")
# A stale result depends on this file, which is rewritten whenever there is one.
CHANGED = SCRATCH / "settings-or-code-changed"
LONGEST_ARGUMENT = 8_000
NEEDS = {}

gc.set_threshold(100_000)  # planning thousands of jobs makes many objects and little garbage


def command_line_targets():
    """Snakemake tells its targets only once the Snakefile is read, too late to plan by them."""
    if not any(re.search("(tables|figures)/", argument) for argument in sys.argv[1:]):
        return set()
    return set(get_argument_parser().parse_known_args()[0].targets)


try:
    settings, targets = StudySettings.split(config)[0], command_line_targets()
    TARGETED = targeted(targets, settings.folder)
    if TARGETED and len(TARGETED) == len(targets):
        config["only"] = list(TARGETED.values())
    elif settings.only:
        config["only"] = [*settings.only, *TARGETED.values()]
    plan = Plan(config)
    changes = plan.changes() if workflow.is_main_process else []
    stale = (task.stored and not task.settled for task in plan.tasks.values())
    if not CHANGED.exists() or (workflow.is_main_process and any(stale)):
        write_text(CHANGED, str(time.time_ns()))
except InputError as error:
    raise WorkflowError(str(error)) from None
if changes:
    print(*changes, sep="\n", file=sys.stderr)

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
def forced():
    """Call this late: Snakemake has its DAG settings only once the Snakefile is read."""
    asked, note = workflow.dag_settings, SCRATCH / f"forced-{plan.settings.study}.json"
    # Records cover all that the other triggers see, and unlike them survive a copy or an upgrade.
    asked.rerun_triggers = frozenset([RerunTrigger.MTIME])
    asked.force_incomplete = True  # a job that finished after Snakemake died reuses its result
    if workflow.execution_settings:  # or each `run:` would start a second Snakemake
        workflow.execution_settings.use_threads = True
    if not workflow.is_main_process:  # a cluster job is always forced, so it asks the note
        return plan.named(set(json.loads(note.read_bytes()) if note.exists() else ()))
    names = {*asked.forcerun, *(asked.targets if asked.forcetargets else ())}
    tasks = set(plan.tasks.values()) if asked.forceall else plan.named(names)
    if not workflow.dryrun:
        write_text(note, json.dumps([str(task.record) for task in tasks]))
    return tasks


@cache
def after_forced():
    return plan.with_later(forced())


def inputs(stage, needs, images=False):
    """The records of the stages that this one `needs`; `["*"]` is every stage of every run."""
    NEEDS[stage] = needs

    def files(wildcards):
        task = planned(stage, wildcards)
        sources = [task.related[label] for label in labels(task) if label in task.related]
        if task not in after_forced() and task.settled:
            # Neither file times nor decoding the images again may rerun a finished job.
            return [ancient(str(source.record)) for source in sources if source.stage != "data"]
        sources += task.originals.values()
        arrays = task.related["data"].files[1:] if images else []
        return [*(str(source.record) for source in sources), *map(str, arrays), str(CHANGED)]

    return files


def labels(task):
    return list(task.related) if NEEDS[task.stage] == ["*"] else NEEDS[task.stage]


def job(stage):
    """What the stage is told: JSON, or a file of it if a shell could not take it."""

    def argument(wildcards, resources):
        task = planned(stage, wildcards)
        told = plan.job(task, labels(task), task in forced(), bool(resources.get("gpu")))
        text = told.model_dump_json()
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
        raise WorkflowError(f"The job ended with status {status}.")


def twins(stage):
    """A pattern for the names of the tasks that take another's training."""
    names = [task.name for task in plan.tasks.values() if task.stage == stage and task.original]
    return "|".join(map(re.escape, names)) or "(?!)"


def download(wildcards):
    data = next(data for data in plan.datasets.values() if data.folder == wildcards.name)
    return [] if data.settings.path else ancient(f"{STUDY}/.stamps/{data.settings.name}.downloaded")


def print_summary():
    from pacssl.report.summary import summary

    if Plan(config).tasks["report", ""].settled:
        print(f"\n{summary(plan.folder)}\n")
