# Where a study's files are, and how a rule asks the plan for its run's folders and settings.

import gc
import os
import re
import secrets
import tempfile
from inspect import signature
from pathlib import Path

from snakemake.exceptions import WorkflowError

from pacssl.utils.errors import InputError
from pacssl.jobs.interpreter import make_callable_unquoted
from pacssl.jobs.modes import list_changes_by_key, refuse_ignored_change, refuse_touch
from pacssl.jobs.planning import CHANGED, planned
from pacssl.config.file import read_config
from pacssl.config.merge import merged
from pacssl.config.overrides import typed_overrides
from pacssl.config.study_settings import StudySettings
from pacssl.store.layout import STAGES
from pacssl.store.written import written_by

gc.set_threshold(1_000_000)  # planning thousands of jobs makes many objects and little garbage


def checked(function, *arguments, failure=WorkflowError):
    """A fault in the config or the data is told once, and plainly."""
    try:
        return function(*arguments)
    except InputError as error:
        logger.error(str(error), extra={"refusal": True})
    raise failure("The study cannot be run as it is.")


def checked_for_job(function, *arguments):
    """Snakemake ignores an input function's error if the job's outputs exist, but not an exit."""
    return checked(function, *arguments, failure=SystemExit)


config.update(checked(typed_overrides, config, workflow.config_settings.config_args or ()))
if "datasets" not in config:  # then it adjusts the demo
    config.update(merged(read_config(DEMO), config))

SETTINGS = checked(StudySettings.split, config)[0]
STUDY = SETTINGS.folder.as_posix()
DATA = f"{STUDY}/data/{{name}}"
PRIOR = f"{STUDY}/priors/{{name}}"
RUN = f"{STUDY}/runs/{{name}}"
THREADS = SETTINGS.threads
SERVER = [f"{tempfile.gettempdir()}/pacssl-{secrets.token_hex(8)}", os.getpid()]


wildcard_constraints:
    name="[^/]+",


def plan_study(folder):
    plan, changes = checked(planned, config, folder)
    logger.info(f"Study: {plan.folder}", extra={"study": plan})
    if changes:
        logger.info("\n".join(changes), extra={"notice": True})
    list_changes_by_key(workflow, plan.tasks.values())
    make_callable_unquoted(Path(CHANGED).parent)
    return plan


def of_job(stage, answer):
    """A function for a rule's input or params, which gives `answer` for the job's task."""

    def function(wildcards):
        return answer(task(stage, wildcards))

    function.__signature__ = signature(function)  # or Snakemake works it out for every job
    return function


def task(stage, wildcards):
    name = wildcards.get("name", "")
    if (stage, name) not in plan.tasks:
        raise WorkflowError(f"This config has no run for {stage} {name}.")
    return plan.tasks[stage, name]


def records(tasks):
    return [f"{STUDY}/{task.path}" for task in tasks]


def files_of(tasks):
    """These jobs' tables, figures or page, or else their records."""
    shown = (task.files[1:] if STAGES[task.stage].presents else [task.record] for task in tasks)
    return [f"{STUDY}/{file.relative_to(plan.folder)}" for files in shown for file in files]


def names_for(rule):
    """A pattern for the runs that take this rule in place of another."""
    names = [task.name for task in plan.tasks.values() if task.rule == rule]
    return "|".join(map(re.escape, names)) or "(?!)"


def of_data(stage, file):
    """A file of the run's data set."""
    return of_job(stage, lambda job: f"{STUDY}/data/{job.run.data.folder}/{file}")


def of_prior(stage, file):
    """A file of the prior that the run starts from."""
    return of_job(stage, lambda job: f"{STUDY}/priors/{job.run.prior_name}/{file}")


def planned_input(stage, name):
    """The record of an input that a job may lack, or those of one that it may have many of."""

    def files(job):
        one = (job.inputs | job.originals).get(name)
        return f"{STUDY}/{one.path}" if one else records(job.lists.get(name, []))

    return of_job(stage, files)


def changed(stage):
    """A file that is new if the job's settings or code are not those of its stored result."""
    old, new = local(ancient(CHANGED)), local(CHANGED)

    def file(job):
        if job.up_to_date:
            return old
        if workflow.touch:
            checked_for_job(refuse_touch, job)
        elif workflow.execution_settings and not workflow.dag_settings.forceall:
            triggers = {trigger.name.lower() for trigger in workflow.rerun_triggers}
            checked_for_job(refuse_ignored_change, job, triggers)
        return new

    return of_job(stage, file)


def settings_of(stage):
    """Just those that the stage's function takes."""
    return of_job(stage, lambda job: job.settings)


def options(stage, **more):
    """The device, and whether a kept result will do. Snakemake does not track these."""

    def function(wildcards, resources):
        job = task(stage, wildcards)
        return plan.options(job, gpu=bool(resources.get("gpu"))) | more | {"server": SERVER}

    function.__signature__ = signature(function)
    return function
