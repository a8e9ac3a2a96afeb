"""Plan a study for the Snakefile, and make Snakemake rerun just the jobs whose keys have changed.

A record says whether it is current, and a copy or a reinstall does not change that. But Snakemake
goes by file times: it reruns a job whose output is older than an input. So every rule has the input
`CHANGED`, which is new for a job that is not current, and marked `ancient` for the others.

Snakemake's options `--touch`, `--rerun-triggers` and `--list-changes` are made to respect the keys.
"""

import atexit
import io
import os
import pickle
import secrets
import shlex
import sys
import time
from collections.abc import Container, Iterable
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any

from pacssl.config.recipe import loss_of
from pacssl.models.preprocessing import preprocessing_of
from pacssl.store.layout import STAGES
from pacssl.study.study import Study
from pacssl.study.tasks import Task
from pacssl.utils.errors import InputError
from pacssl.utils.storage import Record, atomic, digest, write_text
from pacssl.utils.text import print_notice

CHANGED = ".snakemake/pacssl/settings-or-code-changed"

_TICK = 10_000_000  # nanoseconds
_REMEDY = (
    "Run without the option. If the change cannot affect training, add "
    "`--config keep_weights=true`, which keeps the trained weights and measures them again. "
    "For an edit of your own code, it is `keep_weights=all`."
)
_SCRATCH = Path(CHANGED).parent  # relative, so that it needs no quotes in any working directory
_PICKLED_HERE: set[Path] = set()


def plan_study(config: Record, folder: Path, script: Path | None = None) -> tuple[Study, list[str]]:
    """Return the study whose results are in `folder`, and lines that say what has changed in it.

    `script` is the script of the rules, unless it comes from git, where Snakemake ignores its time.

    On a cluster each job reads the Snakefile again. It then gets the study that the main process
    planned, as a file that an environment variable names, and so need not look at the images.
    """
    variable = f"PACSSL_PLAN_{digest(str(folder.absolute()))}"
    inherited = Path(os.environ.get(variable, ""))
    if inherited.is_file() and inherited not in _PICKLED_HERE:
        return pickle.loads(inherited.read_bytes()), []

    study = Study(config, folder.parents[1])
    _check_custom_losses(study)
    _download_models(study)
    changes = study.changes()
    _update_file_times(study, script)

    file = (_SCRATCH / f"plan-{secrets.token_hex(8)}.pickle").absolute()
    with atomic(file) as scratch:
        scratch.write_bytes(pickle.dumps(study))
    atexit.register(file.unlink, missing_ok=True)
    _PICKLED_HERE.add(file)
    os.environ[variable] = str(file)
    return study, changes


def _check_custom_losses(study: Study) -> None:
    """Raise an error for a user's unsound loss now, and not after its job has waited in a queue."""
    recipes = (run.recipe for run in study.runs if not run.recipe.loss.built_in)
    for recipe in {recipe.loss.model_dump_json(): recipe for recipe in recipes}.values():
        from pacssl.evaluation.terms import check_custom_loss  # it imports PyTorch

        check_custom_loss(loss_of(recipe))


def _download_models(study: Study) -> None:
    """Download the models that jobs will need, since a cluster's nodes may have no network."""
    priors = (task for task in study.tasks.values() if task.stage == "prior")
    encoders = (task.run.recipe.encoder for task in priors if task.run and not task.up_to_date)
    remote = (encoder for encoder in encoders if encoder.published and not encoder.folder)
    for encoder in {encoder.model_dump_json(): encoder for encoder in remote}.values():
        try:
            preprocessing_of(encoder)
        except InputError as error:  # its job may find a kept copy, or have a network after all
            print_notice(f"Warning: {error}")


def _update_file_times(study: Study, script: Path | None) -> None:
    """Date each current result after its inputs and script, and each stale one before `CHANGED`.

    A copy or a reinstall may have left any order of times.
    """
    tasks, now = study.in_order(study.tasks.values()), time.time_ns()
    after_script = script.stat().st_mtime_ns + _TICK if script else 0
    newest: dict[Task, int] = {}
    for task in (task for task in tasks if task.stored):
        times = {file: file.stat().st_mtime_ns for file in task.files if file.is_file()}
        if task.up_to_date:
            inputs = (*task.inputs_in_key.values(), *task.copied_inputs.values())
            earliest = max([after_script, *(newest.get(source, 0) for source in inputs)])
            new_times = {file: earliest for file, modified in times.items() if modified < earliest}
        else:  # the clock of the machine that wrote it may have been ahead
            new_times = {file: now - _TICK for file, modified in times.items() if modified > now}
        for file, modified in new_times.items():
            with suppress(OSError):  # the study may be read-only
                os.utime(file, ns=(modified, modified))
        newest[task] = max((times | new_times).values(), default=0)
    if not (all(task.up_to_date for task in tasks) and Path(CHANGED).exists()):
        write_text(Path(CHANGED), str(now))


def changes_by_trigger(task: Task) -> dict[str, list[str]]:
    """Return the task's changes in words, under Snakemake's names for their kinds."""
    if not (task.stored and task.changes):
        return {"code": [], "params": [], "input": []}
    params = task.stored.changes(task.settings, None)
    code = [text for text in task.stored.changes(task.settings, task.code) if text not in params]
    if task.stage in ("data", "prior"):  # other settings would be another folder, so a file changed
        params = []
    others = [text for text in task.changes if text not in code + params]
    return {"code": code, "params": params, "input": others}


def check_touch(task: Task) -> None:
    """Raise an error if `--touch` would pass off this task's stale result as current."""
    if task.changes:
        raise InputError(f"--touch cannot make {task.record} current: {task.changes[0]}. {_REMEDY}")


def check_rerun_triggers(task: Task, triggers: Container[str]) -> None:
    """Raise an error if `--rerun-triggers` leaves out the kind of change that made a result stale.

    Tables and figures are remade in any case, as is whatever depends on changed data.
    """
    changes = changes_by_trigger(task)
    for trigger in ("code", "params"):
        if changes[trigger] and trigger not in triggers and not STAGES[task.stage].presents_results:
            raise InputError(
                f"--rerun-triggers leaves out `{trigger}`, but no certificate may rest on the "
                f"stale {task.record}: {changes[trigger][0]}. {_REMEDY}"
            )


def list_changes_by_key(workflow: Any, tasks: Iterable[Task]) -> None:
    """Make `--list-changes` go by the keys of these tasks, and leave it as it is for other rules.

    Snakemake 9.27 sees no change in imported code, and for `params` lists a file of every job.
    """
    snakemakes_own = workflow.list_changes

    def list_changes(change_type: Any) -> None:
        with redirect_stdout(io.StringIO()) as printed:
            snakemakes_own(change_type)
        has_changed = dict.fromkeys(printed.getvalue().splitlines(), True)
        by_record = {str(task.record): task for task in tasks}
        for job in workflow.dag.jobs:
            files = list(map(str, job.output))
            if files and (task := by_record.get(files[0])):
                changes = changes_by_trigger(task)[change_type.name.lower()]
                has_changed |= dict.fromkeys(files, bool(changes))
        for file in filter(has_changed.get, has_changed):
            print(file)

    workflow.list_changes = list_changes


def make_python_shell_safe() -> None:
    """If Python's path needs quotes, point `sys.executable` at a script that starts this Python.

    Snakemake 9.27 puts `sys.executable` into shell commands unquoted, so a space would break them.
    """
    if (quoted := shlex.quote(sys.executable)) == sys.executable:
        return
    script = _SCRATCH / f"python-{digest(quoted)}"
    with atomic(script) as scratch:
        scratch.write_text(f'#!/bin/sh\nexec {quoted} "$@"\n', errors="surrogateescape")
        scratch.chmod(0o755)
    absolute = str(script.absolute())
    sys.executable = absolute if shlex.quote(absolute) == absolute else str(script)
