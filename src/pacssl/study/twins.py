"""Recipes that differ only by a constant factor in the loss train once.

Both objectives divide the loss by its range before they add the KL term, so the factor changes no
gradient, whatever the optimiser. Of such twins one trains, and the others copy its result into
folders and records of their own.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable

from pacssl.study.task import Task
from pacssl.utils.storage import Record, digest


def factored(settings: Record) -> tuple[float, Record]:
    """The loss's factor, and a training's settings without it. Only VICReg has two free weights."""
    recipe, loss = settings["recipe"], settings["recipe"]["loss"]
    if loss["name"] != "vicreg":
        return 1.0, settings
    ratio = f"{loss['lambda'] / loss['beta']:.10g}"  # `ratio` rounds λ to twelve digits
    return loss["beta"], settings | {
        "recipe": recipe | {"loss": loss | {"beta": 1, "lambda": ratio}}
    }


def pair_twins(tasks: Iterable[Task]) -> None:
    """Give each twin its `original`. Posteriors are twins only if they start from equal weights."""
    trainings = [task for task in tasks if task.trains]
    _pair([t for t in trainings if t.stage == "prior"], lambda t: t.inputs["data"])
    _pair([t for t in trainings if t.stage == "posterior"], _start)


def _pair(tasks: list[Task], start: Callable[[Task], Hashable]) -> None:
    families = defaultdict(list)
    for task in tasks:
        families[start(task), digest(factored(task.settings)[1])].append(task)
    for family in (family for family in families.values() if len(family) > 1):
        original = max(family, key=_progress)
        for task in family:
            if task is not original and not (task.up_to_date and _trained(task)):
                task.original = original


def _trained(task: Task) -> bool:
    return task.stored is not None and not task.stored.provenance.copied_from


def _progress(task: Task) -> tuple[bool, ...]:
    """The one that has come furthest goes on, so that no training is lost."""
    unchanged = task.stored is not None and not task.changes
    return task.up_to_date, unchanged, task.checkpoint.exists(), _trained(task)


def _start(posterior: Task) -> Hashable:
    """Stands for the weights that its prior will have."""
    own = posterior.inputs["prior"]
    for prior in (own, original := own.original or own):
        if prior.stored and not prior.changes:
            return posterior.inputs["data"], prior.stored.content["weights"]
    return original
