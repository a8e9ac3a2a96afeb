"""Snakemake's options about changes. It knows file times, while a result is current by its key."""

import io
from collections.abc import Container, Iterable
from contextlib import redirect_stdout
from typing import Any

from pacssl.store.layout import STAGES
from pacssl.study.task import Task
from pacssl.utils.errors import InputError

_REMEDY = (
    "Run without the option. If the change cannot affect training, add "
    "`--config keep_weights=true`, which keeps the trained weights and measures them again."
)


def changes_by_trigger(task: Task) -> dict[str, list[str]]:
    """Return the task's changes in words, under Snakemake's names for their kinds."""
    if not (task.stored and task.changes):
        return {"code": [], "params": [], "input": []}
    params = task.stored.changes(task.settings, None)
    code = [text for text in task.stored.changes(task.settings, task.code) if text not in params]
    if task.stage in ("data", "prior"):  # their settings name their folders, so a file changed
        params = []
    others = [text for text in task.changes if text not in code + params]
    return {"code": code, "params": params, "input": others}


def refuse_touch(task: Task) -> None:
    if task.changes:
        raise InputError(f"--touch cannot make {task.record} current: {task.changes[0]}. {_REMEDY}")


def refuse_ignored_change(task: Task, triggers: Container[str]) -> None:
    """Stop if `--rerun-triggers` leaves out the kind of change that makes a measurement stale.

    Tables and figures are remade in any case, as is whatever depends on changed data.
    """
    changes = changes_by_trigger(task)
    for trigger in ("code", "params"):
        if changes[trigger] and trigger not in triggers and not STAGES[task.stage].presents:
            raise InputError(
                f"--rerun-triggers leaves out `{trigger}`, but no certificate may rest on the "
                f"stale {task.record}: {changes[trigger][0]}. {_REMEDY}"
            )


def list_changes_by_key(workflow: Any, tasks: Iterable[Task]) -> None:
    """Make `--list-changes` answer for these tasks by their keys, and as before for other rules.

    Snakemake 9.27 sees no change in imported code, and for `params` lists a file of every job.
    """
    original = workflow.list_changes

    def list_changes(change_type: Any) -> None:
        with redirect_stdout(io.StringIO()) as printed:
            original(change_type)
        listed = dict.fromkeys(printed.getvalue().splitlines(), True)
        by_record = {str(task.record): task for task in tasks}
        for files in (list(map(str, job.output)) for job in workflow.dag.jobs):
            if files and (task := by_record.get(files[0])):
                changed = changes_by_trigger(task)[change_type.name.lower()]
                listed |= dict.fromkeys(files, bool(changed))
        print(*(f"{file}\n" for file, changed in listed.items() if changed), sep="", end="")

    workflow.list_changes = list_changes
