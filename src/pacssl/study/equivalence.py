"""Equivalent runs: those whose recipes differ only by a constant factor in the loss.

Both training objectives divide the loss by its range before they add the KL term, so the factor
changes no gradient, whatever the optimiser. Of equivalent runs only one trains. The others copy its
weights into folders and records of their own, by the rules `twin_prior` and `twin_posterior`.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable

from pacssl.study.tasks import Task
from pacssl.utils.storage import Record, digest


def split_loss_factor(settings: Record) -> tuple[float, Record]:
    """Return the constant factor in a training's loss, and its settings with a factor of 1."""
    recipe, loss = settings["recipe"], settings["recipe"]["loss"]
    if loss["name"] != "vicreg":  # no other loss has two free weights
        return 1.0, settings
    ratio = f"{loss['lambda'] / loss['beta']:.10g}"  # the setting `ratio` rounds λ to twelve digits
    unscaled = loss | {"beta": 1, "lambda": ratio}
    return loss["beta"], settings | {"recipe": recipe | {"loss": unscaled}}


def share_trainings(tasks: Iterable[Task]) -> None:
    """Turn each training that is equivalent to another into a copy of that one's result.

    Priors must have the same data, and posteriors must also start from equal weights.
    """
    trainings = [task for task in tasks if task.trains]
    priors = [task for task in trainings if task.stage == "prior"]
    posteriors = [task for task in trainings if task.stage == "posterior"]
    _share(priors, lambda prior: prior.inputs["data"])
    _share(posteriors, _starting_weights)


def _share(trainings: list[Task], start_of: Callable[[Task], Hashable]) -> None:
    classes = defaultdict(list)
    for task in trainings:
        classes[start_of(task), digest(split_loss_factor(task.settings)[1])].append(task)
    for equivalent in (tasks for tasks in classes.values() if len(tasks) > 1):
        original = max(equivalent, key=_progress)  # so that no training is lost
        for task in equivalent:
            if task is not original and not (task.up_to_date and _trained_itself(task)):
                task.original, task.rule = original, f"twin_{task.stage}"


def _trained_itself(task: Task) -> bool:
    return task.stored is not None and not task.stored.provenance.copied_from


def _progress(task: Task) -> tuple[bool, ...]:
    """A key that sorts trainings by how far they have come."""
    unchanged = task.stored is not None and not task.changes
    return task.up_to_date, unchanged, task.checkpoint.exists(), _trained_itself(task)


def _starting_weights(posterior: Task) -> Hashable:
    """A value that is equal for the posteriors whose priors will have equal weights."""
    prior = posterior.inputs["prior"]
    original = prior.original or prior
    for task in (prior, original):
        if task.stored and not task.changes:
            return posterior.inputs["data"], task.stored.content["weights"]
    return original
