"""How much of each task is still to do, once kept results and checkpoints are counted."""

import json
from collections.abc import Collection
from contextlib import suppress

from safetensors import SafetensorError, safe_open

from pacssl.errors import InputError
from pacssl.study.archive import Archive
from pacssl.study.cost import Costed, Work, costs
from pacssl.study.places import STAGES
from pacssl.study.plan import Plan
from pacssl.study.records import Stored
from pacssl.study.resumption import may_resume
from pacssl.study.task import Task


def unfinished(plan: Plan) -> list[Task]:
    """The tasks that a run would start."""
    stale = [task for task in plan.tasks.values() if not task.settled]
    read = {task.related["data"] for task in stale if STAGES[task.stage].costly}
    deleted = {data for data in read if not all(file.exists() for file in data.files)}
    return [task for task in plan.tasks.values() if not task.settled or task in deleted]


def work_left(plan: Plan, tasks: Collection[Task]) -> dict[Task, Costed]:
    """A settled task among them has been forced, and does all its work."""
    left, known, asked = {}, dict[Task, Stored](), set(tasks)
    for task, cost in costs(plan).items():  # a task comes after its inputs
        if task.settled and task.stored:
            known[task] = task.stored
        elif STAGES[task.stage].costly and (kept := _kept(task, known)):
            known[task], cost = kept, Costed(Work(light_starts=1), task.stage)
        elif cost.recipe and (views := cost.work.trained + cost.work.shrunk):
            done = 2 * cost.recipe.batch_size * _steps_saved(plan, task)
            shrunk = max(cost.work.shrunk - done, 0)  # they come first
            cost = cost._replace(work=Work(starts=1, trained=views - done - shrunk, shrunk=shrunk))
        if task in asked:
            left[task] = cost
    return left


def _kept(task: Task, known: dict[Task, Stored]) -> Stored | None:
    """The result that its job will reuse, given those that its inputs will have."""
    inputs = {label: known[other] for label, other in task.related.items() if other in known}
    entries = Archive(task.record).matching(task.settings, task.code, inputs)
    return next((e for e in entries if inputs.keys() >= e.provenance.inputs.keys()), None)


def _steps_saved(plan: Plan, task: Task) -> int:
    needs = ["data"] if task.stage == "prior" else ["data", "prior"]
    path = task.record.with_suffix(".checkpoint")
    if path.exists() and all(task.related[label].settled for label in needs):
        with suppress(InputError, OSError, SafetensorError, ValueError, LookupError, TypeError):
            with safe_open(path, "np") as file:
                header = json.loads(file.metadata()["pacssl"])
            if may_resume(plan.job(task, needs), header["key"]):
                return header["done"]
    return 0
