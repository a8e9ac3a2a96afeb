# The config, the folders of a study, and the functions that rules use for their inputs and params.
#
# An input such as `of_run(rules.prior.output.record)` names another rule's output. The function
# around it only says which data set's, prior's or run's output is meant.
#
# `plan`, which the Snakefile defines, is the `Study`. It has a task for each job.

import gc
import os
import re
import secrets
import tempfile
from contextlib import suppress
from inspect import signature
from pathlib import Path

from snakemake.exceptions import IncompleteCheckpointException, WorkflowError
from snakemake.io import IOFile

from pacssl.config.grid import merge_settings
from pacssl.config.loading import read_config, restore_override_types
from pacssl.config.study_settings import StudySettings
from pacssl.jobs.planning import (
    CHANGED,
    check_rerun_triggers,
    check_touch,
    list_changes_by_key,
    make_python_shell_safe,
    plan_study,
)
from pacssl.store.kept import output_files_of
from pacssl.store.layout import STAGES, stage_writing
from pacssl.utils.errors import InputError
from pacssl.utils.text import escape_controls

gc.set_threshold(1_000_000)  # planning thousands of jobs makes many objects and little garbage


def call_or_stop(function, *arguments, error_type=WorkflowError):
    """Call a function, and report an error in the config or the data once, without a traceback."""
    try:
        return function(*arguments)
    except InputError as error:
        logger.error(escape_controls(str(error)), extra={"refusal": True})
    raise error_type("The study cannot be run as it is.")


def call_or_exit(function, *arguments):
    """Like `call_or_stop`, for input functions: Snakemake ignores their errors if outputs exist."""
    return call_or_stop(function, *arguments, error_type=SystemExit)


OVERRIDES = workflow.config_settings.config_args or ()  # what follows `--config`
config.update(call_or_stop(restore_override_types, config, OVERRIDES))
if "datasets" not in config:  # then the config adjusts the demo
    demo = read_config(Path(workflow.source_path("../../config/config.yaml")))
    config.update(merge_settings(demo, config))

SETTINGS = call_or_stop(StudySettings.split, config)[0]
THREADS = SETTINGS.threads
FORK_SERVER = [f"{tempfile.gettempdir()}/pacssl-{secrets.token_hex(8)}", os.getpid()]

STUDY = SETTINGS.folder.as_posix()
DATA = f"{STUDY}/data/{{dataset}}"
PRIOR = f"{STUDY}/priors/{{prior}}"
RUN = f"{STUDY}/runs/{{run}}"


wildcard_constraints:
    source="[^/]+",
    dataset="[^/]+",
    prior="[^/]+",
    run="[^/]+",
    search="[^/]+",


def load_study():
    """Plan the study, and say what has changed since its results were made."""
    folder = Path(workflow.modifier.path_modifier.replace_prefix(f"{STUDY}/"))  # as a `module`
    script = workflow.current_basedir.join("scripts/stage.py")
    local_script = Path(script) if isinstance(script, os.PathLike) else None
    study, changes = call_or_stop(plan_study, config, folder, local_script)
    logger.info(f"Study: {study.folder}", extra={"study": study, "workflow": workflow})
    if changes:
        logger.info(escape_controls("\n".join(changes)), extra={"notice": True})
    list_changes_by_key(workflow, study.tasks.values())
    make_python_shell_safe()
    return study


# Inputs


def beside(output):
    """The output in the job's own folder."""
    # A plain string, so that a rule such as `encode` may make the file in place of the named one.
    return f"{STUDY}/{path_in_study(output)}"


def of_run(output):
    """The output of the data set or the prior that the job's run uses."""
    stage, pattern = parse_output(output)

    def path(wildcards):
        return pattern.format(name=find_run(wildcards).folder_name(stage))

    return cache_signature(path)


def of_run_if_any(output):
    """The output that the job's run or search has, or nothing if it leaves out that stage."""
    stage, pattern = parse_output(output)

    def path(wildcards):
        reader = find_task("search" if wildcards.get("search") else "certificate", wildcards)
        task = reader.inputs.get(stage)
        return pattern.format(name=task.name) if task else []

    return cache_signature(path)


def of_equivalent_run(output):
    """The output of the run that trains the weights which the job copies."""
    stage, pattern = parse_output(output)

    def path(wildcards):
        copy = find_task("posterior" if wildcards.get("run") else "prior", wildcards)
        return pattern.format(name=copy.original.run.folder_name(stage))

    return cache_signature(path)


def of_other_candidates(stage, output):
    """The outputs of the classifiers that the job's classifier competes with in validation."""
    paths = paths_among(output)

    def others(wildcards):
        return paths(find_task(stage, wildcards).input_lists.get("other_pilots", []))

    return cache_signature(others)


def shown_in(stage, *outputs):
    """The outputs of just those runs or figures that the job's table, figure or page shows."""
    paths = paths_among(*outputs)

    def shown(wildcards):
        plan_winners()
        task = find_task(stage, wildcards)
        call_or_exit(output_files_of(task.record).check_replaceable)  # a target may name any table
        return [path for tasks in task.input_lists.values() for path in paths(tasks)]

    return cache_signature(shown)


def every(*outputs):
    """The outputs of every job that the config asks for."""
    paths = paths_among(*outputs)

    def wanted(wildcards):
        plan_winners()
        return paths(plan.wanted())

    return wanted


def changed(stage):
    """A file that is new if the job's settings or code are not those of its stored result."""
    old, new = local(ancient(CHANGED)), local(CHANGED)

    def file(wildcards):
        task = find_task(stage, wildcards)
        if task.up_to_date:
            if task.keeps_old_result:
                forget_how_made(task)
            return old
        if workflow.touch:
            call_or_exit(check_touch, task)
        elif workflow.execution_settings and not workflow.dag_settings.forceall:
            triggers = {trigger.name.lower() for trigger in workflow.rerun_triggers}
            call_or_exit(check_rerun_triggers, task, triggers)
        return new

    return cache_signature(file)


# Params and wildcard constraints


def settings_of(stage):
    """The settings that the job's function takes."""
    if STAGES[stage].presents_results:
        # These list every run. Snakemake stores no copy of a param whose function takes `input`.
        return lambda wildcards, input: find_task(stage, wildcards).settings
    return cache_signature(lambda wildcards: find_task(stage, wildcards).settings)


def how_to_run(stage, **more_options):
    """The job's options, such as its device, and its fork server. Neither makes a result stale."""

    def how(wildcards, resources):  # Snakemake does not track a param that takes `resources`
        options = plan.options(find_task(stage, wildcards), gpu=bool(resources.get("gpu")))
        return {"options": options | more_options, "server": FORK_SERVER}

    return cache_signature(how)


def names_for(rule):
    """A regular expression for the priors or runs that take this rule in place of the usual one."""
    names = [task.name for task in plan.tasks.values() if task.rule == rule]
    return "|".join(map(re.escape, names)) or "(?!)"


# Helpers of the functions above


def plan_winners():
    """Plan the winner of each search that has finished since the study was planned.

    A job that waits for a search has its record as an input, and so is asked for its inputs again.
    """
    for search in plan.open_searches():
        with suppress(IncompleteCheckpointException):  # the other searches need not wait for it
            checkpoints.search.get(search=search.name)
            call_or_exit(plan.decide, [search])
            logger.info(f"The search {search.name} has ended.", extra={"wanted": plan.wanted()})


def find_task(stage, wildcards):
    """The planned task of a job. A rule has one wildcard at most, which is the task's name."""
    name = next(iter(wildcards), "")
    if (stage, name) not in plan.tasks:
        raise WorkflowError(f"This config has no run for {stage} {name}.")
    return plan.tasks[stage, name]


def find_run(wildcards):
    """The run of a job. For a prior or a search it is one of the runs that share it."""
    if not wildcards.get("run"):
        return find_task("search" if wildcards.get("search") else "prior", wildcards).run
    trains = ("posterior", wildcards.run) in plan.tasks
    return find_task("posterior" if trains else "certificate", wildcards).run


def forget_how_made(task):
    """Drop Snakemake's metadata on a job, or it would rerun it for a rule that an upgrade changed.

    Images that are decoded again by newer code may differ, and `keep_weights` would then train.
    """
    with suppress(OSError):  # the study may be read-only
        workflow.persistence.cleanup_metadata(IOFile(str(task.record)))


def path_in_study(output):
    """A rule's output from the study's folder, so without the prefix that a module adds."""
    return str(output).rpartition(f"{STUDY}/")[2]


def parse_output(output):
    """The stage that writes a rule's output, and the path with `{name}` for the wildcard."""
    pattern = re.sub(r"{\w+}", "{name}", path_in_study(output))
    return stage_writing(pattern), f"{STUDY}/{pattern}"


def paths_among(*outputs):
    """A function that takes tasks, and returns those of their files that are among `outputs`."""
    patterns = [parse_output(output) for output in outputs]
    return lambda tasks: [
        pattern.format(name=task.name)
        for task in tasks
        for stage, pattern in patterns
        if task.stage == stage
    ]


def cache_signature(function):
    """Store a function's signature, which Snakemake would otherwise work out for every job."""
    function.__signature__ = signature(function)
    return function
