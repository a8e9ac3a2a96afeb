"""A study's stages, one after another in this process."""

from collections.abc import Iterable

from pacssl.stages.running import Options, run_stage
from pacssl.store.layout import STAGES
from pacssl.study.plan import Plan
from pacssl.study.task import Task


def run_study(plan: Plan, until: str = "report") -> None:
    """Do what `pacssl run` would, up to the stage `until`."""
    stages = list(STAGES)[: list(STAGES).index(until) + 1]
    run_tasks(plan, (task for task in plan.wanted() if task.stage in stages))


def run_tasks(plan: Plan, tasks: Iterable[Task]) -> None:
    for task in [task for task in tasks if not task.up_to_date]:
        if (data := task.inputs.get("data")) and not data.has_files():  # they may be deleted
            run_task(plan, data)
        run_task(plan, task)


def run_task(plan: Plan, task: Task) -> None:
    module = "twin" if task.original else task.module
    run_stage(module, task.files, task.arguments(), task.settings, Options(**plan.options(task)))
