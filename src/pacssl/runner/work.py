"""What each planned job still has to do, counted in images."""

import json
import math
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

from safetensors import SafetensorError, safe_open

from pacssl.evaluation.pilot_sizes import pilot_images
from pacssl.store.kept import KeptResults
from pacssl.store.layout import STAGES
from pacssl.store.records import StageRecord
from pacssl.study.runs import Run
from pacssl.study.study import Study
from pacssl.study.tasks import Task

# Rough seconds on one core, for the work that no encoder does.
_START, _DECODE, _FIT, _PROBE_EPOCH = 0.3, 2e-4, 4e-4, 2e-5
_STARTS = {"certificate": 2, "figure": 5, "ratio_sweep": 5, "report": 3}


@dataclass(frozen=True)
class Work:
    other: float
    """Seconds outside the encoder."""
    trained: float = 0
    """Views that go forward and back. A shrunk one counts by its area."""
    forward: float = 0
    """Views and clean images that go forward only."""
    draws: float = 0
    """Of the weights, beyond one a batch."""

    def nominal_seconds(self, run: Run | None) -> float:
        """For one core and the papers' encoders. Good for comparing jobs, not for promising."""
        pixels = math.prod(run.data.survey.shape) if run else 0
        return self.other + 5e-7 * pixels * (3 * self.trained + self.forward)


def work_left(plan: Study, tasks: Collection[Task]) -> dict[Task, Work]:
    """Without kept results, and without the steps in a training's checkpoint."""
    left, results, asked = {}, dict[Task, StageRecord](), set(tasks)
    for task in plan.in_order(plan.tasks.values()):
        if task.up_to_date and task.stored:
            results[task] = task.stored
        elif kept := _kept(task, results):
            results[task] = kept
        if task not in asked:
            continue
        forced = task.up_to_date and not STAGES[task.stage].trains
        left[task] = _work(plan, task) if forced or task not in results else Work(_START)
    return left


def _kept(task: Task, results: dict[Task, StageRecord]) -> StageRecord | None:
    """The result that its job will reuse, given those that its inputs will have."""
    if not STAGES[task.stage].costly or not results.keys() >= set(task.inputs.values()):
        return None
    inputs = {label: results[other] for label, other in task.inputs.items()}
    return KeptResults(task.record).find(task.settings, task.code, inputs)


def _work(plan: Study, task: Task) -> Work:
    if task.stage == "data":
        survey = next(data.survey for data in plan.datasets.values() if data.folder == task.name)
        return Work(_START + _DECODE * sum(survey.sizes.values()))
    if not (task.run and STAGES[task.stage].costly) or task.original:
        return Work(_START * _STARTS.get(task.stage, 1))
    sizes = task.run.data.survey.sizes
    if task.rule == "encode":
        return Work(_START, forward=sum(sizes.values()) if task.run.data.survey.classes else 0)
    if task.run.classifier_alone:
        return Work(_START + _FIT * sizes["prior"])
    return _training(task, task.run) if task.trains else _measuring(task, task.run)


def _training(task: Task, run: Run) -> Work:
    recipe, survey, prior = run.recipe, run.data.survey, run.recipe.prior
    batches, early, area = survey.sizes["prior"] // recipe.batch_size, 0, 1.0
    steps = 0 if prior.kind == "random" else batches * prior.epochs
    if task.stage == "posterior":
        batches = (survey.sizes["prior"] + survey.sizes["certificate"]) // recipe.batch_size
        steps = batches * recipe.posterior.epochs
    elif prior.views.size:
        early = round(prior.views.share * steps)
        area = min(prior.views.size / max(survey.shape[:2]), 1) ** 2
    done = min(_steps_saved(task), steps)
    full_steps = steps - done - (1 - area) * max(early - done, 0)
    return Work(_START, trained=2 * recipe.batch_size * full_steps)


def _steps_saved(task: Task) -> int:
    if task.checkpoint.exists() and all(other.up_to_date for other in task.inputs.values()):
        with suppress(OSError, SafetensorError, ValueError, LookupError, TypeError):
            with safe_open(task.checkpoint, "np") as file:
                header = json.loads(file.metadata()["pacssl"])
            if task.resumes(header["key"]):
                return header["done"]
    return 0


def _measuring(task: Task, run: Run) -> Work:
    """A pass takes two views of one image of each unit, and for the probes, clean images."""
    survey, batch, given = run.data.survey, run.recipe.batch_size, task.settings
    sizes, frozen = survey.sizes, run.recipe.encoder.frozen  # whose clean images are kept features
    labelled = bool(survey.classes)
    if task.stage == "pilot":
        views, clean = pilot_images(sizes["prior"], labelled)
        return Work(_START + _FIT * clean, forward=views if frozen else views + clean)
    if own := given.get(task.stage):  # `probe` and `sigma` have settings of their own
        train, test = min(sizes["prior"] + sizes["certificate"], own["images"]), sizes["test"]
        if task.stage == "probe":
            return Work(_START + _PROBE_EPOCH * train * own["epochs"], forward=train + test)
        views = train * own["mean_views"] + 2 * test * own["views"]
        return Work(_START, forward=views + train + test)
    passes, test_passes = given["passes"], given["test_passes"]
    units = {split: n - n % batch or n for split, n in survey.units.items()}  # whole batches
    draws = 0
    if task.stage == "measure":
        if size := given["units_per_draw"]:  # once more, in smaller batches
            draws, passes = passes * (survey.units["certificate"] // size), 2 * passes
        clean = sizes["certificate"] * passes + sizes["test"] * test_passes
    else:  # one network sees each clean image once
        clean, test_passes = sizes["certificate"] + sizes["test"], min(passes, test_passes)
        if task.stage == "holdout" and not run.recipe.encoder.pretrained:
            test_passes += 1  # of the untrained network
    views = 2 * (units["certificate"] * passes + units["test"] * test_passes)
    return Work(_START, forward=views + clean if labelled and not frozen else views, draws=draws)
